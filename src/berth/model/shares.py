"""Shares of cards: what a pod asks for, and is given. The units are those of `cards`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from berth.model.cards import ANY_CARD, Card, Filter, Span
from berth.model.frozen import EMPTY, Value, of_type
from berth.model.objects import Allotment, Namespaced
from berth.model.pod import Pod
from berth.model.resources import Resources, beyond
from berth.model.selectors import EVERYTHING, Labels, Selector
from berth.model.vendors import Vendor


class Container(Value, frozen=True):
    """The container that a share is for."""

    name: str
    position: int = 0
    """Among all of its pod's containers, init containers first."""
    lasting: bool = True
    """False for an init container, unless it is a sidecar."""


class ShareRequest(Value, frozen=True):
    """What one container wants of one vendor: `count` cards, and this much of each."""

    container: Container
    vendor: Vendor
    count: int = 1
    memory: int = 0
    percent: int = 0
    """Of the card's memory, where `memory` is 0."""
    cores: int = 0
    filter: Filter = ANY_CARD

    def memory_on(self, card: Card) -> int:
        return self.memory or card.memory * self.percent // 100

    def cores_on(self, card: Card) -> int:
        if self.vendor.compute_units:
            return max(card.cores * self.cores // 100, 1)
        return self.cores


CardOrder = Literal["spread", "binpack", "numa"]
NodeOrder = Literal["spread", "binpack"]


class Weights(NamedTuple):
    """How much slots, cores and memory each count in a card's score."""

    slot: int = 1
    core: int = 1
    memory: int = 1


class CardPolicy(Value, frozen=True):
    """How a pod wants its cards to be chosen within a node."""

    order: tuple[CardOrder, ...] = ()
    """Each breaks the ties of the one before. Empty if the pod leaves it to the scheduler."""
    idle_only: bool = False
    by_links: bool = False
    weights: Weights = Weights()

    @property
    def puts_links_first(self) -> bool:
        return self.by_links or not self.order


class Shares(Value, frozen=True):
    """All that a pod asks of cards."""

    asks: tuple[ShareRequest, ...]
    """In the order of their containers."""
    containers: int = 1
    """How many the pod has, counting those that ask for nothing."""
    plain: bool = False
    """It names only a number of cards, so a node that merely counts its cards will also do."""
    card_policy: CardPolicy = CardPolicy()
    node_policy: NodeOrder | None = None


class MpsClient(Value, frozen=True):
    """Among a pod's details if it reaches its cards through an MPS that serves one user."""

    user: str


class DeviceAllocation(Value, frozen=True):
    """One container's share of one card."""

    container: Container
    vendor: Vendor
    card: str
    memory: int
    cores: int
    profile: str = ""
    span: Span | None = None

    @property
    def lasting(self) -> bool:
        """A MIG instance is kept for as long as its pod, even if an init container had it."""
        return self.container.lasting or self.span is not None


class Load(NamedTuple):
    """What is taken of one card."""

    slots: int = 0
    memory: int = 0
    cores: int = 0
    spans: tuple[Span, ...] = ()

    @classmethod
    def of(cls, allocation: DeviceAllocation) -> "Load":
        return cls(
            1, allocation.memory, allocation.cores, (allocation.span,) if allocation.span else ()
        )

    def plus(self, other: "Load") -> "Load":
        slots, memory, cores, spans = other
        if spans:
            spans = tuple(sorted(self.spans + spans))
        return Load(
            self.slots + slots, self.memory + memory, self.cores + cores, spans or self.spans
        )

    def at_least(self, other: "Load") -> "Load":
        slots, memory, cores = map(max, self[:3], other[:3])
        return Load(slots, memory, cores, self.spans)

    def minus(self, other: "Load") -> "Load":
        spans = list(self.spans)
        for span in other.spans:
            spans.remove(span)
        slots, memory, cores, _ = other
        return Load(self.slots - slots, self.memory - memory, self.cores - cores, tuple(spans))


IDLE = Load()


def peak(steps: Iterable[tuple[Load, bool]]) -> Load:
    """The most that is held at once by containers that start in turn, and last or do not."""
    running = most = IDLE
    for load, lasting in steps:
        together = running.plus(load)
        if lasting:
            running = together
        else:
            most = together.at_least(most)
    return running if most is IDLE else running.at_least(most)


def card_loads(allocations: Sequence[DeviceAllocation]) -> Iterator[tuple[Vendor, str, Load]]:
    """What allocations, in the order of their containers, take of each of their cards."""
    if len(allocations) == 1:
        return iter([(allocations[0].vendor, allocations[0].card, Load.of(allocations[0]))])
    steps: dict[tuple[Vendor, str], list[tuple[Load, bool]]] = {}
    for allocation in allocations:
        steps.setdefault((allocation.vendor, allocation.card), []).append(
            (Load.of(allocation), allocation.lasting)
        )
    return ((vendor, card, peak(each)) for (vendor, card), each in steps.items())


def amounts(loads: Iterable[tuple[Vendor, Load]]) -> dict[str, int]:
    """Loads summed under their vendors' resource names, and in those resources' units."""
    total: dict[str, int] = {}
    for vendor, load in loads:
        memory = -(-load.memory // vendor.memory_unit)
        pairs = (vendor.count, load.slots), (vendor.memory, memory), (vendor.cores, load.cores)
        for name, amount in pairs:
            if name and amount:
                total[name] = total.get(name, 0) + amount
    return total


class QuotaScopes(Value, frozen=True):
    """A pod's detail: what a ResourceQuota's scopes can tell it by, such as `PriorityClass`."""

    labels: Labels


def scopes_of(pod: Pod) -> Labels:
    found = of_type(QuotaScopes, pod.details)
    return found.labels if found else EMPTY


class ShareGrant(Allotment, frozen=True):
    """All of a pod's allocations on one node. A bound pod has its record as a detail."""

    uid: str
    namespace: str
    node: str
    allocations: tuple[DeviceAllocation, ...]
    """In the order of their containers."""
    requests: Resources = EMPTY
    """The pod's own."""
    initialised: bool = False
    """Its init containers have finished, and given up their allocations."""
    scopes: Labels = EMPTY

    @classmethod
    def of(
        cls, pod: Pod, node: str, allocations: Iterable[DeviceAllocation], initialised: bool = False
    ) -> "ShareGrant":
        requests, scopes = pod.demand.resources, scopes_of(pod)
        return cls(pod.uid, pod.namespace, node, tuple(allocations), requests, initialised, scopes)

    @property
    def held(self) -> Sequence[DeviceAllocation]:
        return (
            [allocation for allocation in self.allocations if allocation.lasting]
            if self.initialised
            else self.allocations
        )

    @property
    def total(self) -> dict[str, int]:
        return amounts((vendor, load) for vendor, _, load in card_loads(self.held))

    @property
    def charge(self) -> Resources:
        return beyond(self.total, self.requests)


def has_record(pod: Pod) -> bool:
    """Whether a bound pod says which cards it has. If not, the ledger can only guess."""
    record = of_type(ShareGrant, pod.details)
    return record is not None and bool(record.allocations)


class ShareQuota(Namespaced, frozen=True):
    """A ResourceQuota's `limits.*` on extended resources, which the API server does not enforce."""

    limits: Resources
    """By resource name. Zero is a limit."""
    scopes: Selector = EVERYTHING
    """The pods that it counts and limits, by their `QuotaScopes`."""
