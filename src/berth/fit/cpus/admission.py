"""Kubelet's answer to a pod: its verdict, and what each container would get."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from berth.fit.columns import Memo
from berth.fit.cpus.cpu_manager import CpuManager, StaticPolicy
from berth.fit.cpus.device_manager import DeviceManager
from berth.fit.cpus.hints import NO_HINT, Hint, Merger, ResourceHints, Subsets
from berth.fit.cpus.memory_manager import MemoryManager
from berth.fit.cpus.rejection import FREE_SOME, TOPOLOGY, Rejected, Rejection, amount_of, numa_nodes
from berth.model.cpus import (
    Amounts,
    Asks,
    ByNuma,
    Locality,
    Machine,
    Pinning,
    by_numa,
    left_of,
    peak,
)
from berth.model.cpusets import CpuSet, NumaSet, format_set, set_of, union
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.refusal import Refusal
from berth.model.resources import CPU, MEMORY, is_bytes
from berth.model.words import plural

static_policy = lru_cache(maxsize=256)(StaticPolicy)
_subsets = lru_cache(maxsize=32)(Subsets)


class Usage(NamedTuple):
    """All that a node's pods hold, without who holds it, so that equal nodes share an answer."""

    cpus: CpuSet = 0
    numa: FrozenMap[ByNuma] = EMPTY
    free: FrozenMap[ByNuma] = EMPTY
    """Kubelet's count of free memory, where it is known. It depends on the pods that have gone."""

    @classmethod
    def of(cls, pinnings: Iterable[Pinning]) -> "Usage":
        cpus = 0
        numa: defaultdict[str, Counter[NumaSet]] = defaultdict(Counter)
        for pinning in pinnings:
            for each in pinning.cpus.values():
                cpus |= each
            for resource, amounts in pinning.numa.items():
                numa[resource].update(dict(amounts))
        return cls(cpus, by_numa(numa))

    def plus(self, pinning: Pinning) -> "Usage":
        free = {name: left_of(each, pinning.numa.get(name, ())) for name, each in self.free.items()}
        both = self.of([Pinning(FrozenMap({"": self.cpus}), self.numa), pinning])
        return both._replace(free=by_numa(free))


class Admitted(NamedTuple):
    """What kubelet would give a pod that it admits."""

    cpus: tuple[CpuSet, ...]
    """For each container, in order."""
    numa: FrozenMap[ByNuma]

    def pinning(self, names: Sequence[str]) -> Pinning:
        pairs = zip(names, self.cpus, strict=True)
        return Pinning(FrozenMap([(name, cpus) for name, cpus in pairs if cpus]), self.numa)


class Kubelet:
    """The resource managers of one machine and configuration."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.rules = machine, machine.rules
        self.static = static_policy(machine.topology, self.rules) if self.rules.static else None
        self.devices = [r for r in machine.stock if not is_bytes(r) and machine.manages(r)]
        self.managed = [*filter(machine.manages, (CPU, MEMORY)), *self.devices]
        """Memory stands for huge pages too."""
        self.merger = Merger(machine.topology, self.rules)

    @cached_property
    def subsets(self) -> Subsets:
        return _subsets(set_of(number for number, _ in self.machine.topology.numa))

    def admit(self, asks: Asks, usage: Usage) -> Admitted | Rejection:
        try:
            return _Admission(self, usage).run(asks)
        except Rejected as rejected:
            return rejected.rejection

    def is_fickle(self, asks: Asks) -> bool:
        """Whether less room can turn a refusal into an admission, by moving an earlier choice."""
        return len(asks) > 1 or self.rules.across_numa or self.machine.manages(MEMORY)

    def locality(self, pinning: Pinning) -> Locality:
        return {name: self.machine.topology.numa_of(cpus) for name, cpus in pinning.cpus.items()}

    def split_cores(self, pinning: Pinning) -> str | None:
        """A warning, if a container gets CPUs without their siblings under `full-pcpus-only`."""
        split_by = self.machine.topology.split_by
        if self.rules.full_cores and (halves := union(map(split_by, pinning.cpus.values()))):
            return f"kubelet splits a core for CPU {format_set(halves)}, despite full-pcpus-only"
        return None

    def split_reservation(self) -> str | None:
        """A warning, if the reservation undoes the promise of `full-pcpus-only`."""
        if self.static is None or not self.rules.full_cores:
            return None
        if not (exposed := self.static.reserved_cores & ~self.static.reserved):
            return None
        return (
            f"the reserved CPUs {format_set(self.static.reserved)} split a core, so"
            f" full-pcpus-only can grant half cores; reserve {format_set(exposed)} too"
        )


class _Admission:
    def __init__(self, kubelet: Kubelet, usage: Usage) -> None:
        self._kubelet = kubelet
        stock = kubelet.machine.stock
        self._cpus = kubelet.static and CpuManager(kubelet.static, usage.cpus)
        self._devices = {
            name: DeviceManager(name, kubelet.subsets, stock[name], usage.numa.get(name, ()))
            for name in kubelet.devices
        }
        self._memory = None
        if MEMORY in stock:
            self._memory = MemoryManager(kubelet.subsets, stock, usage.numa, usage.free)

    def run(self, asks: Asks) -> Admitted:
        pod_hint = self._hint(_pod_amounts(asks)) if self._kubelet.rules.pod_scope else None
        cpus = []
        for ask in asks:
            hint = pod_hint or self._hint(ask.amounts)
            for devices in self._devices.values():
                devices.allocate(ask, hint)
            cpus.append(self._cpus.allocate(ask, hint) if self._cpus else 0)
            if self._memory:
                self._memory.allocate(ask, hint)
        taken = {name: each.taken for name, each in self._devices.items() if each.taken}
        if self._memory:
            taken |= self._memory.taken
        return Admitted(tuple(cpus), by_numa(taken))

    def _hint(self, amounts: Amounts) -> Hint:
        if self._kubelet.rules.policy == "none":
            return NO_HINT
        managers = *self._devices.values(), self._cpus, self._memory
        offers = [offer for each in managers if each for offer in each.offers(amounts)]
        if hint := self._kubelet.merger.merge(offers):
            return hint
        raise Rejected(self._misfit(amounts, offers))

    def _misfit(self, amounts: Amounts, offers: list[ResourceHints]) -> Rejection:
        """Blame a resource that fails alone; else it is that they cannot agree."""
        single = self._kubelet.rules.policy == "single-numa-node"
        for offer in offers:
            if self._kubelet.merger.merge([offer]):
                continue
            width = 1 if single else offer.width
            if self._cpus and offer.resource == CPU:
                return self._cpus.misfit(amounts[CPU], width)
            if devices := self._devices.get(offer.resource):
                return devices.misfit(amounts[offer.resource], width)
            return MemoryManager.misfit(amounts, width)
        wanted = [amount_of(offer.resource, amounts[offer.resource]) for offer in offers]
        if len({offer.width for offer in offers}) == 1:
            where = plural(offers[0].width, "the same NUMA node")
            problem = f"needs {' and '.join(wanted)} on {where}, and they are free only apart"
            return Rejection(TOPOLOGY, "together", problem, FREE_SOME)
        pairs = zip(wanted, offers, strict=True)
        spans = " but ".join(f"{each} on {numa_nodes(offer.width)}" for each, offer in pairs)
        problem = f"needs {spans}, and kubelet wants one set of NUMA nodes for all"
        return Rejection(TOPOLOGY, "widths", problem, "size them to span equally many")


def _pod_amounts(asks: Asks) -> Amounts:
    """Kubelet overlooks huge pages that only init containers and sidecars ask for."""
    main = {resource for ask in asks if ask.role == "main" for resource in ask.amounts}
    return FrozenMap({r: n for r, n in peak(asks).items() if r in main or not is_bytes(r)})


class Answers(Memo[tuple[Kubelet, Asks, Usage], Admitted | Rejection]):
    """Kubelet's verdicts, which nodes in one state share, and its rejections as refusals."""

    def __init__(self) -> None:
        super().__init__(lambda key: key[0].admit(key[1], key[2]), limit=16_384)

    def is_curable(self, kubelet: Kubelet, need: Asks) -> bool:
        return isinstance(self[kubelet, need, Usage()], Admitted)

    def refusal(self, kubelet: Kubelet, need: Asks, rejection: Rejection) -> Refusal:
        advised = self.advised(kubelet, need, rejection)
        return Refusal(rejection.code, str(advised), self.is_curable(kubelet, need))

    def refusal_of_any(self, kubelet: Kubelet, needs: list[Asks], usage: Usage) -> Refusal | None:
        """If they were admitted in turn, the largest first."""
        for need in sorted(needs, key=lambda asks: (-peak(asks).get(CPU, 0), repr(asks))):
            answer = self[kubelet, need, usage]
            if isinstance(answer, Rejection):
                return self.refusal(kubelet, need, answer)
            usage = usage.plus(Pinning(FrozenMap({"": union(answer.cpus)}), answer.numa))
        return None

    def advised(self, kubelet: Kubelet, need: Asks, rejection: Rejection) -> Rejection:
        """Freeing room is no advice for a pod that the empty node would refuse too."""
        when_empty = self[kubelet, need, Usage()]
        if rejection.fix != FREE_SOME or isinstance(when_empty, Admitted):
            return rejection
        fix = "ask for less" if when_empty.fix == FREE_SOME else when_empty.fix
        return replace(rejection, fix=f"{fix}, as even an empty node would refuse it")
