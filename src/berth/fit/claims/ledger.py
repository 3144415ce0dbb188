"""The ledger of device claims."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.fit.capacity import Capacity, Colocation, Limit
from berth.fit.census import Census
from berth.fit.claims.allocations import Allocations
from berth.fit.claims.alternatives import solutions
from berth.fit.claims.answers import Answers
from berth.fit.claims.catalog import Catalog, claims_of, key_of, least_devices
from berth.fit.claims.counts import DeviceCounts
from berth.fit.claims.device_sets import DeviceSet
from berth.fit.claims.limits import ClaimLimits
from berth.fit.claims.matching import ClaimShape
from berth.fit.claims.problem import members
from berth.fit.columns import Mask, Memo
from berth.fit.labels import LabelLedger
from berth.fit.ledger import (
    Changed,
    Draft,
    Freed,
    Grants,
    Ledger,
    Miss,
    NodeChange,
    Predicate,
    Stale,
    Topic,
    Touched,
    bar,
)
from berth.fit.puzzles import Puzzles
from berth.fit.table import NodeTable
from berth.model.claims import (
    Allocation,
    Assumption,
    Claim,
    Claimed,
    ClaimGrant,
    ClaimKey,
    ClaimSpec,
    ClaimTemplate,
    Option,
)
from berth.model.demand import NodeAffinity
from berth.model.devices import DeviceClass, DeviceId, Slice, TaintRule
from berth.model.facts import Fact
from berth.model.frozen import EMPTY, Value
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources

ALLOCATED_ELSEWHERE = "ClaimAllocatedElsewhere"


class Need(Value, frozen=True):
    shape: ClaimShape | None = None
    pins: tuple[tuple[str, NodeAffinity], ...] = ()
    """The claims that are allocated already, and where they can be used."""
    backed: tuple[tuple[str, str], ...] = ()
    barred: Refusal | None = None
    watched: tuple[ClaimKey, ...] = ()
    """A claim that was made for the pod is not named here, so that replicas wait together. A
    change to such a claim makes its owner `Stale` instead."""
    shared: tuple[ClaimKey, ...] = ()
    """In a gang: its unallocated claims that another member names too."""


class _Found(NamedTuple):
    entry: str
    claim: Claim
    allocation: Allocation | None


class ClaimLedger(Ledger[Need, ClaimGrant]):
    reads = (Slice, DeviceClass, TaintRule, Claim, ClaimTemplate, Assumption)
    adds_charges = True

    def __init__(
        self, table: NodeTable, census: Census, labels: LabelLedger, puzzles: Puzzles
    ) -> None:
        self._table = table
        self._labels = labels
        self.allocated = Allocations()
        self.catalog = Catalog(self.allocated, census)
        self.answers = Answers(table, self.allocated, puzzles, topic=self)
        self.version = 0
        """Rises when devices are published or withdrawn, or classes or taint rules change."""
        self._counts: Memo[ClaimShape, DeviceCounts] = Memo(
            partial(DeviceCounts, table, self.answers), limit=16
        )
        self._limits = ClaimLimits(table, self.answers, lambda: (self.version, table.version))

    def screens_exactly(self, need: Need) -> bool:
        return False

    def need(self, pod: Pod) -> Need | None:
        backed = self.catalog.backed[pod.demand.resources] if self.catalog.classes else ()
        if not pod.details or not (wanted := claims_of(pod)):
            return Need(backed=backed) if backed else None
        watched, barred = [], None
        for each in wanted:
            claim = self.catalog.claim(pod, each)
            barred = barred or self.catalog.objection(pod, each, claim)
            if each.claim and (claim is None or claim.owner != pod.uid):
                watched.append(key_of(pod, each))
        found = self._found(pod)
        specs = tuple([(entry, claim.spec) for entry, claim, given in found if given is None])
        shape = barred or (self.catalog.shapes[specs] if specs else None)
        if isinstance(shape, Refusal):
            return Need(barred=shape, watched=tuple(watched))
        pins = [
            (entry, NodeAffinity(required=given.nodes))
            for entry, _, given in found
            if given and given.nodes is not None
        ]
        return Need(shape, tuple(pins), backed, watched=tuple(watched))

    def admits(self, need: Need, column: int) -> bool | None:
        if need.barred or need.backed:
            return None
        if not all(self._labels.admits(nodes, column) for _, nodes in need.pins):
            return False
        return need.shape is None or self.answers.admits(need.shape, column)

    def screen(self, need: Need, nodes: Mask) -> None:
        for predicate in self._fixed_predicates(need):
            nodes &= predicate.passes
        if need.shape:
            nodes &= self.answers.passing(need.shape)

    def predicates(self, need: Need) -> Iterable[Predicate]:
        yield from self._fixed_predicates(need)
        if shape := need.shape:
            for passes, curable in self.answers.refusals(shape):
                yield Predicate(
                    passes=passes,
                    topics=(self, *need.watched, *[Changed.ROOM] * curable),
                    refusal=partial(self.answers.refusal, shape),
                    miss=partial(self._miss, shape),
                    hopeless=None if curable else partial(np.invert, passes),
                    seldom_changes=not curable,
                )

    def needs_together(self, pods: Sequence[Pod]) -> Sequence[Need | None]:
        needs = [self.need(pod) for pod in pods]
        if not any(needs):
            return needs
        shared = self._shared(pods)
        return [
            need and replace(need, watched=(), shared=tuple(k for k in need.watched if k in shared))
            for need in needs
        ]

    def limits(self, need: Need) -> Iterable[Limit]:
        if need.shape is None or need.shared:
            return ()
        return self._limits.of_classes(need.shape)

    def capacity(self, need: Need, capacity: Capacity) -> None:
        for predicate in self._fixed_predicates(need):
            capacity.nodes &= predicate.passes
        capacity.exact = False
        if (shape := need.shape) is None:
            return
        refused = np.zeros_like(capacity.nodes)
        for passes, curable in self.answers.refusals(shape):
            if curable:
                refused |= ~passes
            else:
                capacity.nodes &= passes
        if not capacity.evicts_nearby:
            refused[list(self._limits.roaming(shape))] = False
        if not need.shared:
            capacity.needs_leaving(shape, refused, ClaimGrant)
            self._limits.add_to(capacity, shape)
        elif len(shape.claims) == len(need.shared) == 1:
            capacity.needs_leaving(shape, refused, ClaimGrant)
            nodes = np.flatnonzero(capacity.nodes).tolist()
            if all(self.answers.device_sets[column].is_local for column in nodes):
                capacity.colocations.append(Colocation(need.shared, self._table.names.of_node))

    def alternatives(
        self, need: Need, pod: Pod, draft: Draft, peers: Sequence[Need]
    ) -> Iterator[ClaimGrant]:
        if need.shape:
            matching = self.answers.matching(need.shape, draft.column)
            others = [self.answers.matching(it.shape, draft.column) for it in peers if it.shape]
            found, node = self._found(pod), self._table.node(draft.column).name
            pays = [self._pays(pod, claim) for _, claim, _ in found]
            for solution in solutions(matching, others):
                yield _grant(pod, found, pays, matching.allocations(solution, node))

    def topics(self, need: Need) -> Touched:
        return (self, *need.watched)

    def propose(self, need: Need, pod: Pod, draft: Draft) -> ClaimGrant | Refusal | None:
        fresh = []
        if need.shape:
            matching = self.answers.matching(need.shape, draft.column)
            if isinstance(solution := self.answers.solve(matching), Refusal):
                return solution
            fresh = matching.allocations(solution, self._table.node(draft.column).name)
        found = self._found(pod)
        pays = [self._pays(pod, claim) for _, claim, _ in found]
        return _grant(pod, found, pays, fresh) if found else None

    def confirms(self, need: Need, grant: ClaimGrant | None, column: int) -> bool:
        fresh = []
        for each in grant.claims if grant else ():
            claim, given = self.allocated.claims.get(each.key), self.allocated.allocation(each.key)
            if each.allocation is None or each.uid != (claim.uid if claim else ""):
                return False
            if given is None:
                fresh.append(each.allocation)
            elif given.results != each.allocation.results:
                return False
        return not need.shape or self.answers.matching(need.shape, column).allows(fresh)

    def adopt(self, pod: Pod, granted: Grants, earlier: ClaimGrant | None) -> ClaimGrant | None:
        if not pod.details or not (wanted := claims_of(pod)):
            return None
        before = {each.key: each for each in earlier.claims} if earlier else {}
        held: dict[ClaimKey, Claimed] = {}
        for each in wanted:
            claim = self.catalog.claim(pod, each)
            key = claim.key if claim else key_of(pod, each)
            was = before.get(key)
            # The pod's binding may be seen before its claim's allocation is.
            if claim and claim.allocation:
                unreserved = was and was.allocation and not claim.reserved_for
                pays = bool(was.charged) if was and unreserved else self._pays(pod, claim)
                held.setdefault(key, _claimed(each.entry, claim, claim.allocation, pays))
            else:
                held.setdefault(key, was or Claimed(each.entry, key, "", None))
        return ClaimGrant(pod.uid, tuple(held.values()))

    def least_charge(self, pod: Pod) -> Resources:
        if not pod.details or not claims_of(pod):
            return EMPTY
        # A gang's charges are added up, and its members may share a claim that is not their own.
        return least_devices(
            claim.spec
            for _, claim, given in self._found(pod)
            if given is None and (claim.owner == pod.uid or not pod.membership)
        )

    def least_charges(self, pods: Sequence[Pod]) -> Sequence[Resources]:
        shared = self._shared(pods)
        return [
            least_devices(
                claim.spec
                for _, claim, given in self._found(pod)
                if given is None and claim.key not in shared
            )
            for pod in pods
        ]

    def take(self, grant: ClaimGrant, column: int) -> Touched:
        for each in grant.claims:
            self.answers.device_sets.resupply(
                self.allocated.hold(each.key, grant.pod, each.allocation)
            )
        return [each.key for each in grant.claims]

    def release(self, grant: ClaimGrant, column: int) -> Touched:
        touched: list[Topic] = [each.key for each in grant.claims]
        for each in grant.claims:
            freed = self.allocated.let_go(each.key, grant.pod)
            touched += map(self._freed, self.answers.device_sets.resupply(freed))
        return touched

    def presume_gone(self, grant: ClaimGrant) -> None:
        for each in grant.claims:
            self.answers.device_sets.resupply(self.allocated.presume_gone(each.key, grant.pod))

    def observe(self, change: NodeChange) -> Touched:
        column, old, new = change
        if old and new and old.labels == new.labels:
            return [self] if old.allocatable != new.allocatable else ()
        self.answers.device_sets.forget([column])
        return [self] if old and new else ()

    def learn(self, old: Fact | None, new: Fact | None) -> Touched:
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
            case _:
                self.catalog.learn(old, new)
        self.version += not isinstance(old or new, ClaimTemplate)
        return [self, self.catalog]

    def usage(self, column: int) -> dict[DeviceId, object]:
        device_set = self.answers.device_sets[column]
        supply = device_set.supply
        return {device_set.offers[n].id: supply.rooms[n] for n in members(supply.in_use)}

    def whole_devices(self, pod: Pod) -> dict[str, int]:
        """By class, how many the pod's claims would like best. Shares and `All` are left out."""
        wanted: dict[str, int] = {}
        for _, claim, _ in self._found(pod):
            for first in (options[0] for options in claim.spec.requests):
                if first.count and not (first.admin or first.capacity):
                    wanted[first.device_class] = wanted.get(first.device_class, 0) + first.count
        return wanted

    def counts(self, device_class: str) -> DeviceCounts | None:
        """None if the class is missing, or cannot be evaluated."""
        any_one = self.catalog.shapes[(("", ClaimSpec(((Option("", device_class),),))),)]
        return None if isinstance(any_one, Refusal) else self._counts[any_one]

    def _shared(self, pods: Sequence[Pod]) -> set[ClaimKey]:
        """The unallocated claims that several of the pods name."""
        found = (each for pod in pods for each in self._found(pod)) if len(pods) > 1 else ()
        users = Counter(claim.key for _, claim, given in found if given is None)
        return {key for key, count in users.items() if count > 1}

    def _freed(self, device_set: DeviceSet) -> Topic:
        return Freed(*device_set.columns) if len(device_set.columns) == 1 else self

    def _learn_claim(self, old: Claim | None, new: Claim | None) -> Touched:
        either = old or new
        assert either is not None
        changed = self.allocated.observe(either.key, new)
        touched = self._after_change(either.key, changed, frees=bool(old and old.allocation))
        return [*touched, Stale(old.owner)] if old and old.owner else touched

    def _after_change(self, key: ClaimKey, changed: list[DeviceId], frees: bool) -> list[Topic]:
        device_sets = self.answers.device_sets.resupply(changed)
        claim = self.allocated.claims.get(key)
        pods = [*self.allocated.holders(key), *([claim.owner] if claim and claim.owner else ())]
        return [key, *map(Stale, pods), *map(self._freed, device_sets if frees else ())]

    def _found(self, pod: Pod) -> list[_Found]:
        """The pod's claims that exist, each once."""
        found: dict[ClaimKey, _Found] = {}
        for each in claims_of(pod):
            if claim := self.catalog.claim(pod, each):
                key = claim.key
                found.setdefault(key, _Found(each.entry, claim, self.allocated.allocation(key)))
        return list(found.values())

    def _pays(self, pod: Pod, claim: Claim) -> bool:
        """A shared claim counts in the queue of the pod that has used it longest."""
        present = self.allocated.consumers(claim.key)
        first = (uid for uid in claim.reserved_for if uid in present)
        return next(first, None) == pod.uid or present <= {pod.uid}

    def _fixed_predicates(self, need: Need) -> Iterator[Predicate]:
        """Those that no search is needed for."""
        if need.barred:
            topics = self.catalog, Changed.NAMESPACE_LABELS, *need.watched
            yield bar(self._table.width, need.barred, topics)
        for entry, nodes in need.pins:
            yield self._pin_predicate(entry, nodes, need)
        for resource, device_class in need.backed:
            yield self._backed_predicate(resource, device_class)

    def _pin_predicate(self, entry: str, nodes: NodeAffinity, need: Need) -> Predicate:
        passes = self._labels.allowed[nodes]
        message = f'the claim "{entry}" is allocated already, with devices that are out of reach'
        return Predicate(
            passes=passes,
            topics=(Changed.NODE_LABELS, *need.watched),
            refusal=lambda _: Refusal(ALLOCATED_ELSEWHERE, message),
            miss=lambda _: Miss(f'cannot reach the devices of "{entry}"', "use a new claim"),
            hopeless=partial(np.invert, passes),
        )

    def _backed_predicate(self, resource: str, device_class: str) -> Predicate:
        """Where a device plugin offers the resource, it is an ordinary one."""
        offered = [node is None or resource in node.allocatable for node in self._table.nodes]
        source = f'{resource} only through the device class "{device_class}"'
        message = f"could get {source}, which Berth does not support"
        return Predicate(
            passes=np.array(offered, dtype=np.bool_),
            topics=(self,),
            refusal=lambda _: Refusal("ExtendedResourceByClass", message),
            miss=lambda _: Miss(f"could give {source}", "ask for that class in a claim"),
        )

    def _miss(self, shape: ClaimShape, column: int) -> Miss:
        refusal, gap = self.answers.verdict(shape, column)
        problem = f"cannot meet the claims: {refusal.message}"
        if not refusal.curable:
            return Miss(problem, "add a node with such devices, or change the claim")
        matching = self.answers.matching(shape, column)
        shares = self.allocated.pods_using(matching.contested())
        return Miss(problem, "free devices there", lambda pod: shares[pod.uid], gap)


def _grant(
    pod: Pod, found: list[_Found], pays: list[bool], fresh: Iterable[Allocation]
) -> ClaimGrant:
    """`fresh` has an allocation for each claim that lacks one."""
    fresh = iter(fresh)
    claims = [
        _claimed(entry, claim, given or next(fresh), is_payer)
        for (entry, claim, given), is_payer in zip(found, pays, strict=True)
    ]
    return ClaimGrant(pod.uid, tuple(claims))


def _claimed(entry: str, claim: Claim, given: Allocation, pays: bool) -> Claimed:
    classes = {each.name: each.device_class for options in claim.spec.requests for each in options}
    results = [each for each in given.results if not each.admin] if pays else []
    charged = [classes[each.request] for each in results if each.request in classes]
    return Claimed(entry, claim.key, claim.uid, given, tuple(charged))
