"""What the pods that want accelerators have been like so far. The frugal policy expects more."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from berth.fit.columns import Memo
from berth.model.demand import NodeAffinity
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY, Resources, is_accelerator, is_accelerator_class
from berth.model.shares import Container, ShareRequest, Shares

REMEMBERED = 20_000
"""At this many pods all weights are halved, so that the mix follows a changing cluster."""
MOST_KINDS = 256
_STALE_AFTER = 1 / 8
"""The part of the mix that must be new before the policy's tables are made again."""
_ANY_CONTAINER = Container("")


class Kind(NamedTuple):
    """What a pod wants of one sort of accelerator."""

    resource: str
    cards: int
    ask: ShareRequest | None = None
    """How much of each card. None for a resource that nodes only count."""
    affinity: NodeAffinity | None = None
    is_class: bool = False
    """`resource` is a device class, which claims ask for."""


class Seen(NamedTuple):
    """The pods that want one resource."""

    kinds: list[tuple[Kind, float]]
    """The commonest, with their weights."""
    cpu: float
    memory: float
    """Summed over those."""


class Mix:
    """Counts the kinds of accelerator pod that have been seen."""

    def __init__(self, claimed: Callable[[Pod], Mapping[str, int]]) -> None:
        """`claimed` gives the whole devices that a pod's claims ask for, by class."""
        self._claimed = claimed
        self._pods: dict[Kind, list[float]] = {}
        """Their number, their CPU and their memory."""
        self.is_empty = True
        self._size = 0.0
        self._news = 0
        self._summary: dict[str, Seen] = {}
        self._counted: Memo[Resources, tuple[Kind, ...]] = Memo(_counted, limit=4096)
        self._shared: Memo[Shares, tuple[Kind, ...]] = Memo(_shared)

    def kinds(self, pod: Pod) -> tuple[Kind, ...]:
        if not pod.details:
            return self._counted[pod.demand.resources]
        shares = of_type(Shares, pod.details)
        kinds = self._shared[shares] if shares else self._counted[pod.demand.resources]
        return kinds + tuple(
            Kind(name, count, is_class=True)
            for name, count in self._claimed(pod).items()
            if is_accelerator_class(name)
        )

    def see(self, pod: Pod) -> None:
        """Once for each pod."""
        for kind in self.kinds(pod):
            demand = pod.demand
            if demand.node_affinity:
                kind = kind._replace(affinity=demand.node_affinity)
            if kind.resource not in self._summary:
                self._news = REMEMBERED
            sums = self._pods.setdefault(kind, [0.0, 0.0, 0.0])
            sums[0] += 1
            sums[1] += demand.resources.get(CPU, 0)
            sums[2] += demand.resources.get(MEMORY, 0)
            self.is_empty = False
            self._size += 1
            self._news += 1
            if self._size >= REMEMBERED:
                self._fade()

    @property
    def summary(self) -> dict[str, Seen]:
        """By resource. It stays the same object until enough has changed."""
        if self._news > self._size * _STALE_AFTER:
            self._news, self._summary = 0, self._summarise()
        return self._summary

    def _fade(self) -> None:
        kept = ((kind, sums) for kind, sums in self._pods.items() if sums[0] >= 1)
        self._pods = {kind: [each / 2 for each in sums] for kind, sums in kept}
        self._size = sum(sums[0] for sums in self._pods.values())

    def _summarise(self) -> dict[str, Seen]:
        commonest = sorted(self._pods, key=lambda kind: -self._pods[kind][0])
        summary = {}
        for resource in sorted({kind.resource for kind in commonest}):
            kinds = [kind for kind in commonest if kind.resource == resource][:MOST_KINDS]
            _, cpu, memory = map(sum, zip(*map(self._pods.__getitem__, kinds), strict=True))
            summary[resource] = Seen([(kind, self._pods[kind][0]) for kind in kinds], cpu, memory)
        return summary


def _counted(resources: Resources) -> tuple[Kind, ...]:
    return tuple(Kind(name, count) for name, count in resources.items() if is_accelerator(name))


def _shared(shares: Shares) -> tuple[Kind, ...]:
    """A pod of several containers counts as if all were like its largest."""
    kinds = []
    for resource in dict.fromkeys(ask.vendor.count for ask in shares.asks):
        asks = [ask for ask in shares.asks if ask.vendor.count == resource]
        largest = max(asks, key=lambda ask: (ask.percent, ask.memory, ask.cores))
        cards = max(sum(ask.count for ask in asks if ask.container.lasting), largest.count)
        kinds.append(Kind(resource, cards, replace(largest, container=_ANY_CONTAINER, count=1)))
    return tuple(kinds)
