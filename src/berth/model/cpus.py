"""A machine's cores and NUMA nodes, the rules by which kubelet hands them out, and who has them."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from berth.model.cards import Cards
from berth.model.cpusets import CpuSet, NumaSet, set_of, union
from berth.model.frozen import EMPTY, FrozenMap, Value, of_type
from berth.model.objects import Allotment, ClusterObject
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY, is_bytes

Groups = tuple[tuple[int, CpuSet], ...]
"""Sockets, NUMA nodes or caches: each one's number and CPUs, in order of number."""

ByNuma = tuple[tuple[NumaSet, int], ...]
"""Devices or bytes, by the NUMA nodes that they belong to. A device may have none, or several."""

Amounts = FrozenMap[int]
"""Whole CPUs, devices and bytes. A zero is kept, as it still sways kubelet's choice."""

Locality = Mapping[str, NumaSet]
"""By container, the NUMA nodes of its exclusive CPUs."""

STALE_AFTER = 30.0
"""Seconds for which a bound pod may be missing from its node's report."""

TopologyPolicy = Literal["none", "best-effort", "restricted", "single-numa-node"]


class Topology(Value, frozen=True):
    """Which CPUs share a core, a socket, a NUMA node or a cache."""

    cores: tuple[CpuSet, ...]
    """In order of their lowest CPU, which is also their number."""
    sockets: Groups
    numa: Groups
    """A NUMA node may have no CPUs."""
    l3: Groups = ()
    distances: tuple[tuple[int, ...], ...] = ()
    """Between NUMA nodes, in the order of `numa`. Empty if unknown."""

    @property
    def cpus(self) -> CpuSet:
        return union(self.cores)

    def numa_of(self, cpus: CpuSet) -> NumaSet:
        return set_of(number for number, own in self.numa if own & cpus)

    def split_by(self, cpus: CpuSet) -> CpuSet:
        """Those of `cpus` that share a core with a CPU outside them."""
        return union(core & cpus for core in self.cores if core & ~cpus)


class Rules(Value, frozen=True):
    """What kubelet's configuration says of its CPU and topology managers."""

    static: bool = False
    reserved: CpuSet = 0
    reserved_count: int = 0
    """How many CPUs kubelet picks for itself where `reserved` names none."""
    full_cores: bool = False
    across_numa: bool = False
    across_cores: bool = False
    by_socket: bool = False
    by_cache: bool = False
    policy: TopologyPolicy = "none"
    pod_scope: bool = False
    closest_numa: bool = False


class Machine(Value, frozen=True):
    """A node's detail: all that kubelet's answer depends on, but for the pods that it has."""

    topology: Topology
    rules: Rules
    stock: FrozenMap[ByNuma] = EMPTY
    """Plugins' devices, and memory and huge pages if the memory manager is static."""

    def manages(self, resource: str) -> bool:
        """Whether it matters to kubelet's answer which of this resource a pod gets."""
        if resource == CPU:
            return self.rules.static
        if is_bytes(resource):
            return MEMORY in self.stock
        return self.rules.policy != "none" and any(n for n, _ in self.stock.get(resource, ()))


class Unreadable(Value, frozen=True):
    """A node's detail in place of `Machine`, if its annotations cannot be used."""

    annotation: str
    cause: str

    def __str__(self) -> str:
        return f"its annotation {self.annotation} cannot be used: {self.cause}"


class Pinning(Allotment, frozen=True):
    """What kubelet gives one pod."""

    cpus: FrozenMap[CpuSet] = EMPTY
    """By container. Later containers may reuse an init container's."""
    numa: FrozenMap[ByNuma] = EMPTY
    """By resource, for the whole pod."""
    reported: bool = False
    """False while it is a prediction."""
    kept_for: "Asks" = ()
    """In place of all that: what a gang's member will ask, once it exists."""


class Report(Value, frozen=True):
    """A node's detail: what the agent last read in kubelet's checkpoints."""

    pods: FrozenMap[Pinning] = EMPTY
    """By UID. An entry counts only while its pod does: kubelet drops the rest before it admits."""
    strays: tuple[str, ...] = ()
    """The entries that count though their pods are unknown, as in a dump of nodes alone."""
    free: FrozenMap[ByNuma] = EMPTY
    """Kubelet's own count of free memory, for the resources where `pods` would suggest another."""

    @classmethod
    def of(
        cls, cpus: Mapping[str, FrozenMap[CpuSet]], numa: Mapping[str, FrozenMap[ByNuma]]
    ) -> "Report":
        def entry(uid: str) -> Pinning:
            return Pinning(cpus.get(uid, EMPTY), numa.get(uid, EMPTY), reported=True)

        return cls(FrozenMap({uid: entry(uid) for uid in (*cpus, *numa)}))


class StaleAgent(ClusterObject, frozen=True):
    """A pod on this node has gone unreported for too long, so its report is not to be trusted."""

    node: str

    @property
    def key(self) -> str:
        return self.node


class CpuRequest(Value, frozen=True):
    """One container's part in what kubelet's managers hand out."""

    amounts: Amounts
    role: Literal["init", "sidecar", "main"] = "main"


Asks = tuple[CpuRequest, ...]
"""In kubelet's order: init containers and sidecars first."""


class Containers(Value, frozen=True):
    """A pod's detail, if it is Guaranteed or asks for devices."""

    names: tuple[str, ...]
    asks: Asks
    static_uid: str = ""
    """For a mirror pod, the UID by which kubelet knows the static pod."""

    @classmethod
    def of_size(cls, amounts: Amounts) -> "Containers":
        """For a pod of which only the size is known, such as a gang's absent member."""
        return cls(("",), (CpuRequest(amounts),))


class CoreRequest(Value, frozen=True):
    """A pod's detail: it wants whole cores, from a node whose own detail is a bare `Topology`."""

    threads: int


class CoreGrant(Allotment, frozen=True):
    """The answer to a `CoreRequest`. A bound pod has it as a detail, and so keeps its cores."""

    cpus: CpuSet
    held: CpuSet
    """The whole cores around `cpus`."""


class Occupancy(NamedTuple):
    """One machine's cores, and who holds each."""

    name: str
    topology: Topology
    barred: CpuSet
    why_barred: str
    holders: Mapping[str, Mapping[str, CpuSet]] = EMPTY
    """By holder, then by container. A pod that the input lacks goes by its UID."""
    stock: Mapping[str, ByNuma] = EMPTY
    held: Mapping[str, ByNuma] = EMPTY
    rules: Rules | None = None
    warnings: Sequence[str] = ()
    cards: Cards | None = None


def kubelet_uid(pod: Pod) -> str:
    containers = of_type(Containers, pod.details)
    return (containers and containers.static_uid) or pod.uid


def by_numa(amounts: Mapping[str, Mapping[NumaSet, int]]) -> FrozenMap[ByNuma]:
    if not amounts:
        return EMPTY
    return FrozenMap({name: tuple(sorted(each.items())) for name, each in amounts.items()})


def left_of(stock: ByNuma, held: ByNuma) -> dict[NumaSet, int]:
    """What is held across several NUMA nodes comes from the lowest first, as kubelet takes it."""
    left = dict(stock)
    for nodes, amount in sorted(held, key=lambda each: each[0].bit_count()):
        for place in [nodes] if nodes in left else [each for each in left if each & nodes]:
            part = min(left[place], amount)
            left[place], amount = left[place] - part, amount - part
    return left


def peak(asks: Asks) -> Amounts:
    """The most that the containers hold at once."""
    running: dict[str, int] = {}
    most: dict[str, int] = {}
    for ask in asks:
        for resource, amount in ask.amounts.items():
            together = running.get(resource, 0) + amount
            most[resource] = max(most.get(resource, 0), together)
            if ask.role != "init":
                running[resource] = together
    return FrozenMap(most)
