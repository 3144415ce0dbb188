"""The ledger of device claims."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from berth.fit.capacity import Capacity, Limit
from berth.fit.claims.allocations import Allocations
from berth.fit.claims.answers import Answers
from berth.fit.claims.catalog import Catalog, claims_of, key_of, least_devices
from berth.fit.claims.device_sets import DeviceSet
from berth.fit.claims.extended import ExtendedClaims, ExtendedNeed
from berth.fit.claims.grants import ClaimGrants, Resolved
from berth.fit.claims.limits import ClaimLimits, DeviceCounts
from berth.fit.claims.matching import ClaimShape
from berth.fit.claims.problem import Solution
from berth.fit.claims.revision import Far, count_far, solutions
from berth.fit.claims.rules import ClaimRules, Need
from berth.fit.columns import Mask, Memo
from berth.fit.extended import ExtendedResources
from berth.fit.hints import Freed, QueueingHint, QueueingHints, Stale
from berth.fit.labels import LabelFilter
from berth.fit.ledger import Chargeable, Draft, NodeChange
from berth.fit.pod_index import PodSelectorIndex
from berth.fit.predicates import Predicate
from berth.fit.solver_jobs import SolverJobs
from berth.fit.table import NodeTable
from berth.model.claims import (
    EXTENDED_ENTRY,
    Assumption,
    Claim,
    Claimed,
    ClaimGrant,
    ClaimKey,
    ClaimSpec,
    ClaimTemplate,
    Option,
    PodClaim,
    PodClaims,
)
from berth.model.cpus import Locality
from berth.model.cpusets import NumaSet, members, set_of, union
from berth.model.demand import NodeAffinity
from berth.model.devices import DeviceClass, DeviceId, Slice, TaintRule, UnhealthyPlugins
from berth.model.frozen import EMPTY, of_type
from berth.model.node import Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.model.versions import KubernetesVersion


class ClaimLedger(Chargeable[Need, ClaimGrant]):
    """Allocates devices to ResourceClaims, as the DRA allocator does."""

    reads = (Slice, DeviceClass, TaintRule, Claim, ClaimTemplate, Assumption, KubernetesVersion)

    def __init__(
        self,
        table: NodeTable,
        pod_index: PodSelectorIndex,
        labels: LabelFilter,
        solver_jobs: SolverJobs,
        resources: ExtendedResources,
    ) -> None:
        self._table = table
        self._labels = labels
        self.allocated = allocated = Allocations()
        self.catalog = Catalog(allocated, pod_index)
        self.answers = Answers(table, allocated, solver_jobs, hint=self)
        self.extended = ExtendedClaims(table, resources, self.catalog, allocated)
        self.version = 0
        """Rises when devices are published or withdrawn, or classes or taint rules change."""
        self._counts: Memo[ClaimShape, DeviceCounts] = Memo(
            partial(DeviceCounts, table, self.answers), limit=16
        )
        self._plain_needs: Memo[ExtendedNeed, Need] = Memo(lambda it: Need(extended=it))
        self.grants = ClaimGrants(self.catalog, allocated, self.extended)
        limits = ClaimLimits(table, self.answers, lambda: (self.version, table.version))
        self._rules = ClaimRules(
            table, labels, allocated, self.answers, limits, self.extended, (self, self.catalog)
        )

    def screens_exactly(self, need: Need) -> bool:
        return False

    def need(self, pod: Pod) -> Need | None:
        if not pod.details or not (wanted := claims_of(pod)):
            wanted, extended = (), self.extended.need(pod, ())
            if extended is None or not extended.allocated:
                return self._plain_needs[extended] if extended else None
        watched, barred = [], None
        for each in wanted:
            claim = self.catalog.claim(pod, each)
            barred = barred or self.catalog.objection(pod, each, claim)
            if each.claim and (claim is None or claim.owner != pod.uid):
                watched.append(key_of(pod, each))
        found = self.grants.own(pod)
        specs = tuple([(it.entry, it.claim.spec) for it in found if it.allocation is None])
        shape = barred or (self.catalog.shapes[specs] if specs else None)
        if isinstance(shape, Refusal):
            return Need(barred=shape, watched=tuple(watched))
        given = [(each.entry, each.allocation) for each in found]
        if (extended := self.extended.need(pod, specs)) and extended.allocated:
            given.append((EXTENDED_ENTRY, self.allocated.allocation(self.extended.key(pod))))
        pins = [
            (entry, NodeAffinity(required=each.nodes))
            for entry, each in given
            if each and each.nodes is not None
        ]
        return Need(None if extended else shape, tuple(pins), extended, watched=tuple(watched))

    def admits(self, need: Need, column: int) -> bool | None:
        if need.barred:
            return None
        if not all(self._labels.admits(nodes, column) for _, nodes in need.pins):
            return False
        shape = self.extended.shape_on(need.extended, column) if need.extended else need.shape
        if isinstance(shape, Refusal):
            return False
        return shape is None or self.answers.admits(shape, column)

    def screen(self, need: Need, nodes: Mask) -> None:
        self._rules.screen(need, nodes)

    def predicates(self, need: Need) -> Iterable[Predicate]:
        return self._rules.predicates(need)

    def needs_of_job(self, pods: Sequence[Pod]) -> Sequence[Need | None]:
        needs = [self.need(pod) for pod in pods]
        if not any(needs):
            return needs
        shared = self.grants.shared(pods)
        return [
            need and replace(need, watched=(), shared=tuple(k for k in need.watched if k in shared))
            for need in needs
        ]

    def limits(self, need: Need) -> Iterable[Limit]:
        return self._rules.limits(need)

    def is_counted(self, need: Need, column: int) -> bool:
        """Only where device plugins serve all that it asks."""
        if need.extended is None or need.extended.allocated or need.pins:
            return False
        return self.extended.shape_on(need.extended, column) is None

    def capacity(self, need: Need, capacity: Capacity) -> None:
        self._rules.capacity(need, capacity)

    def alternatives(
        self, need: Need, pod: Pod, draft: Draft, peers: Sequence[Need]
    ) -> Iterator[ClaimGrant]:
        column = draft.column
        if shape := self._shape_on(need, column):
            matching = self.answers.matching(shape, column)
            shapes = filter(None, (self._shape_on(each, column) for each in peers))
            others = [self.answers.matching(each, column) for each in shapes]
            found, node = self.grants.on(pod, column), self._table.node(column).name
            for solution in solutions(matching, others):
                yield self.grants.proposed(pod, found, matching.allocations(solution, node))

    def hints(self, need: Need) -> QueueingHints:
        return (self, *need.watched)

    def propose(self, need: Need, pod: Pod, draft: Draft) -> ClaimGrant | Refusal | None:
        column, fresh = draft.column, []
        if self.is_counted(need, column) and not claims_of(pod):
            return None
        found = self.grants.on(pod, column)
        if shape := self._shape_on(need, column):
            matching = self.answers.matching(shape, column)
            if isinstance(solution := self.answers.solve(matching), Refusal):
                return solution
            if shape.has_choices and (left := draft.allowances):
                # If all are too dear, it is for the queue to say so.
                solution = self.answers.affordable(shape, matching, solution, left) or solution
            if locality := draft.locality(pod):
                far = _far(found, locality, matching.device_set)
            else:
                far = self.answers.far_from_claimed_cpus(matching, solution)
            solution = self.answers.nearest(matching, solution, far)
            held = _held(found, matching.device_set)
            solution = self.answers.best_linked(matching, solution, far, held)
            fresh = matching.allocations(solution, self._table.node(column).name)
        return self.grants.proposed(pod, found, fresh) if found else None

    def remoteness(self, need: Need, pod: Pod, column: int, locality: Locality) -> float:
        if (shape := self._shape_on(need, column)) is None:
            return 0
        matching = self.answers.matching(shape, column)
        far = _far(self.grants.on(pod, column), locality, matching.device_set)
        if not any(far) or not isinstance(solution := self.answers.solve(matching), Solution):
            return 0
        solution = self.answers.nearest(matching, solution, far)
        return count_far(solution, far) / sum(it.bit_count() for _, it in solution.picks)

    def numa_nodes(self, draft: Draft) -> NumaSet:
        """Those of the devices that the draft's claims have, such as a NIC."""
        if (grant := of_type(ClaimGrant, (each for _, each in draft.grants))) is None:
            return 0
        device_set = self.answers.device_sets[draft.column]
        return set_of(device_set.numa_nodes(_held(grant.claims, device_set)))

    def confirms(self, need: Need, grant: ClaimGrant | None, column: int) -> bool:
        fresh, claims = [], grant.claims if grant else ()
        for each in claims:
            claim, given = self.allocated.claims.get(each.key), self.allocated.allocation(each.key)
            is_same = each.extended or each.uid == (claim.uid if claim else "")
            if each.allocation is None or not is_same:
                return False
            if given is None:
                fresh.append(each.allocation)
            elif given.results != each.allocation.results:
                return False
        asked = [(it.resource, it.option.device_class) for each in claims for it in each.extended]
        if asked != (self.extended.served_on(need.extended, column) if need.extended else []):
            return False
        shape = self._shape_on(need, column)
        return not shape or self.answers.matching(shape, column).allows(fresh)

    def adopt(self, pod: Pod, earlier: ClaimGrant | None) -> ClaimGrant | None:
        return self.grants.adopted(pod, earlier) if pod.details or earlier else None

    def least_charge(self, pod: Pod) -> Resources:
        if not pod.details or not claims_of(pod):
            return EMPTY
        # A gang's charges are added up, and its members may share a claim that is not their own.
        return least_devices(
            *(
                each.claim.spec
                for each in self.grants.own(pod)
                if each.allocation is None and (each.claim.owner == pod.uid or not pod.membership)
            )
        )

    def least_charges(self, pods: Sequence[Pod]) -> Sequence[Resources]:
        if not any(map(claims_of, pods)):
            return [EMPTY] * len(pods)
        shared = self.grants.shared(pods)
        return [
            least_devices(
                *(
                    each.claim.spec
                    for each in self.grants.own(pod)
                    if each.allocation is None and each.claim.key not in shared
                )
            )
            for pod in pods
        ]

    def charge_varies(self, pod: Pod) -> bool:
        if self.extended.requests(pod):
            return True
        claims = (self.catalog.claim(pod, each) for each in claims_of(pod))
        return any(len(options) > 1 for it in claims if it for options in it.spec.requests)

    def take(self, grant: ClaimGrant, column: int) -> QueueingHints:
        for each in grant.claims:
            self.answers.device_sets.resupply(
                self.allocated.hold(each.key, grant.pod, each.allocation)
            )
        return [each.key for each in grant.claims]

    def release(self, grant: ClaimGrant, column: int) -> QueueingHints:
        touched: list[QueueingHint] = [each.key for each in grant.claims]
        for each in grant.claims:
            freed = self.allocated.let_go(each.key, grant.pod)
            touched += map(self._freed, self.answers.device_sets.resupply(freed))
        return touched

    def remade(self, pod: Pod) -> Pod:
        """A claim that other pods use too stays where it is."""

        def anew(wanted: PodClaim) -> PodClaim:
            claim = self.catalog.claim(pod, wanted)
            if claim is None or self.allocated.consumers(claim.key) - {pod.uid}:
                return wanted
            return PodClaim(wanted.entry, template="", users=wanted.users, spec=claim.spec)

        others = tuple(each for each in pod.details if not isinstance(each, PodClaims))
        claims = tuple(map(anew, claims_of(pod)))
        return replace(pod, details=(*others, PodClaims(claims)) if claims else others)

    def presume_gone(self, grant: ClaimGrant) -> None:
        for each in grant.claims:
            self.answers.device_sets.resupply(self.allocated.presume_gone(each.key, grant.pod))

    def observe(self, change: NodeChange) -> QueueingHints:
        column, old, new = change
        if relisted := _listing(old) != _listing(new):
            self.extended.nodes_changed()
        if old and new and old.labels == new.labels:
            return [self] if relisted else ()
        self.answers.device_sets.forget([column])
        return [self] if old and new else ()

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> QueueingHints:
        resources: Iterable[str] = ()
        match old, new:
            case Claim() | None, Claim() | None:
                return self._learn_claim(old, new)
            case (_, Assumption(key, _)) | (Assumption(key, _), None):
                changed = self.allocated.assume(
                    key, new.allocation if isinstance(new, Assumption) else None
                )
                return self._after_change(key, changed, frees=new is None)
            case Slice() | None, Slice() | None:
                self.answers.device_sets.replace_slice(old, new)
            case KubernetesVersion() | None, KubernetesVersion() | None:
                self.answers.device_sets.follow(new or KubernetesVersion())
            case _:
                self.catalog.learn(old, new)
                resources = self.extended.catalog_changed()
        self.version += not isinstance(old or new, ClaimTemplate)
        return [self, self.catalog, *resources]

    def usage(self, column: int) -> dict[DeviceId, object]:
        device_set = self.answers.device_sets[column]
        supply = device_set.supply
        return {device_set.offers[n].id: supply.rooms[n] for n in members(supply.in_use)}

    def whole_devices(self, pod: Pod) -> dict[str, int]:
        """By class, how many the pod would like best. Shares and `All` are left out."""
        firsts = [each.option for each in self.extended.requests(pod)]
        for each in self.grants.own(pod):
            firsts += [options[0] for options in each.claim.spec.requests]
        wanted: dict[str, int] = {}
        for first in firsts:
            if first.count and not (first.admin or first.capacity):
                wanted[first.device_class] = wanted.get(first.device_class, 0) + first.count
        return wanted

    def counts(self, device_class: str) -> DeviceCounts | None:
        """None if the class is missing, or cannot be evaluated."""
        any_one = self.catalog.shapes[(("", ClaimSpec(((Option("", device_class),),))),)]
        return None if isinstance(any_one, Refusal) else self._counts[any_one]

    def _shape_on(self, need: Need, column: int) -> ClaimShape | None:
        """What is left to allocate on a node that has passed the screen."""
        shape = self.extended.shape_on(need.extended, column) if need.extended else need.shape
        return shape if isinstance(shape, ClaimShape) else None

    def _freed(self, device_set: DeviceSet) -> QueueingHint:
        return Freed(*device_set.columns) if len(device_set.columns) == 1 else self

    def _learn_claim(self, old: Claim | None, new: Claim | None) -> QueueingHints:
        either = old or new
        assert either is not None
        changed = self.allocated.observe(either.key, new)
        touched = self._after_change(either.key, changed, frees=bool(old and old.allocation))
        return [*touched, Stale(old.owner)] if old and old.owner else touched

    def _after_change(
        self, key: ClaimKey, changed: list[DeviceId], frees: bool
    ) -> list[QueueingHint]:
        device_sets = self.answers.device_sets.resupply(changed)
        claim = self.allocated.claims.get(key)
        pods = [*self.allocated.holders(key), *([claim.owner] if claim and claim.owner else ())]
        return [key, *map(Stale, pods), *map(self._freed, device_sets if frees else ())]


def _listing(node: Node | None) -> object:
    return node and (node.allocatable, of_type(UnhealthyPlugins, node.details))


def _held(found: Iterable[Resolved | Claimed], device_set: DeviceSet) -> int:
    given = (it.device for each in found if each.allocation for it in each.allocation.results)
    return union(1 << device_set.numbers[it] for it in given if it in device_set.numbers)


def _far(found: Iterable[Resolved], locality: Locality, device_set: DeviceSet) -> Far:
    """A request that no container names goes by the CPUs of them all."""
    far = []
    for each in (each for each in found if each.allocation is None):
        for options in each.claim.spec.requests:
            request = options[0].name.partition("/")[0]
            users = [name for name, only in each.users if only.partition("/")[0] in ("", request)]
            numa = union(locality.get(name, 0) for name in users or locality)
            far.append(device_set.outside(numa) if numa else 0)
    return tuple(far)
