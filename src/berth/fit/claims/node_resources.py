"""The CPU, memory and huge pages that a claim's devices take of their node.

A bound pod's status lists them, and they are then among its requests. Until then they are held
here, as a loan from the ledger of resources.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from berth.fit.capacity import Capacity
from berth.fit.claims.catalog import claims_of
from berth.fit.claims.ledger import ClaimLedger
from berth.fit.columns import Mask
from berth.fit.hints import QueueingHints
from berth.fit.ledger import Allocator, Draft
from berth.fit.predicates import Predicate
from berth.fit.resources import Loan, ResourceLedger
from berth.model.claims import Claimed, ClaimGrant, ClaimTakes, NodeResourceGrant, PodClaims
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.quantities import whole
from berth.model.refusal import Refusal
from berth.model.resources import Resources, describe_amount, format_amount


class NodeResourceLedger(Allocator[Resources, NodeResourceGrant]):
    """Asked after the claims' ledger, whose choice of devices it prices."""

    borrows = True

    def __init__(self, claims: ClaimLedger, resources: ResourceLedger) -> None:
        self._claims, self._resources = claims, resources
        self._pools = claims.answers.device_sets.pools
        self._held: dict[int, Counter[str]] = {}

    def need(self, pod: Pod) -> Resources | None:
        if self._pools.with_node_resources and self._claims.need(pod):
            return pod.demand.resources
        return None

    def predicates(self, need: Resources) -> Iterable[Predicate]:
        return ()

    def screen(self, need: Resources, nodes: Mask) -> None:
        return

    def screens_exactly(self, need: Resources) -> bool:
        return False

    def is_local(self, need: Resources) -> bool:
        return False

    def capacity(self, need: Resources, capacity: Capacity) -> None:
        capacity.exact = False

    def hints(self, need: Resources) -> QueueingHints:
        return (self._claims,)

    def propose(
        self, need: Resources, pod: Pod, draft: Draft
    ) -> NodeResourceGrant | Refusal | None:
        grant = of_type(ClaimGrant, (each for _, each in draft.grants))
        takes = tuple(self._takes(pod, grant.claims)) if grant else ()
        if not takes:
            return None
        for each in takes:
            if each.mapped and self._claims.allocated.consumers(each.claim) - {pod.uid}:
                message = f'the claim "{each.claim.name}" has a node\'s own resources for one pod'
                return Refusal("ClaimFull", message)
        extra = dict(whole(sum((each.total for each in takes), Counter[str]())))
        named = of_type(PodClaims, pod.details)
        for name, spare in named.spare.items() if named else ():
            if (amount := extra.pop(name, 0)) > spare:
                return _refusal(name, amount, f"the pod's own request leaves {_some(name, spare)}")
        for name, amount in extra.items():
            left = int(self._resources.supplies[name].free[draft.column]) - need.get(name, 0)
            if amount > left:
                return _refusal(name, amount, f"its requests leave {_some(name, left)}", True)
        return NodeResourceGrant(takes, FrozenMap(extra))

    def adopt(self, pod: Pod, earlier: NodeResourceGrant | None) -> NodeResourceGrant | None:
        named = earlier and of_type(PodClaims, pod.details)
        return None if named and named.in_requests else earlier

    def take(self, grant: NodeResourceGrant, column: int) -> QueueingHints:
        self._add(grant, column, 1)
        return ()

    def release(self, grant: NodeResourceGrant, column: int) -> QueueingHints:
        self._add(grant, column, -1)
        return ()

    def usage(self, column: int) -> dict[str, int]:
        return dict(self._held.get(column, ()))

    def _add(self, grant: NodeResourceGrant, column: int, sign: int) -> None:
        held = self._held.pop(column, Counter())
        for name, amount in grant.extra.items():
            held[name] += sign * amount
            self._resources.loans.setdefault(name, _loan(name))
            self._resources.lend(name, column, held[name])
        if held := +held:
            self._held[column] = held

    def _takes(self, pod: Pod, claims: Iterable[Claimed]) -> Iterator[ClaimTakes]:
        users = {each.entry: tuple(name for name, _ in each.users) for each in claims_of(pod)}
        for claimed in claims:
            mapped, per_pod, per_container = Counter[str](), Counter[str](), Counter[str]()
            for result in claimed.allocation.results if claimed.allocation else ():
                pool = self._pools.get(result.device[:2])
                offer = pool.offers.get(result.device.name) if pool else None
                for name, cost in offer.device.node_resources.items() if offer else ():
                    mapped[name] += cost.mapped(result.share)
                    per_pod[name] += cost.per_pod
                    per_container[name] += cost.per_container
            if any(amounts := [FrozenMap(+each) for each in (mapped, per_pod, per_container)]):
                yield ClaimTakes(claimed.key, users.get(claimed.entry, ()), *amounts)


def _loan(name: str) -> Loan:
    def part(_: Pod, grants: Iterable[object], column: int) -> float:
        grant = of_type(NodeResourceGrant, grants)
        return grant.extra.get(name, 0) if grant else 0

    return Loan(part, "claims' devices take")


def _some(name: str, amount: int) -> str:
    return format_amount(name, amount) if amount > 0 else "none"


def _refusal(name: str, amount: int, cause: str, curable: bool = False) -> Refusal:
    message = f"its devices take {describe_amount(name, amount)} of the node, and {cause}"
    return Refusal(f"OutOf{name}", message, curable=curable)
