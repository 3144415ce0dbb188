"""Kubelet's static CPU policy."""

from functools import cached_property
from itertools import accumulate

from berth.fit.cpus.distribution import distribute
from berth.fit.cpus.hints import Hint, ResourceHints, Subsets
from berth.fit.cpus.picker import Picker
from berth.fit.cpus.rejection import (
    SMT,
    TOPOLOGY,
    UNEXPECTED,
    Rejected,
    Rejection,
    amount_of,
    ask_for,
    numa_nodes,
    only,
)
from berth.model.cpus import Amounts, CpuRequest, Rules, Topology
from berth.model.cpusets import CpuSet, NumaSet, format_set, union
from berth.model.resources import CPU


class StaticPolicy:
    """What follows from a machine's layout and options alone."""

    def __init__(self, topology: Topology, rules: Rules) -> None:
        self.topology, self.rules = topology, rules
        self.picker = Picker(topology)
        self.step = self.picker.threads if rules.full_cores else 1
        """Every request must be a multiple of this."""
        self.reserved = rules.reserved or self.pick(self.picker.cpus, rules.reserved_count)
        self.reserved_cores = union(core for core in topology.cores if core & self.reserved)
        self.numa = [(1 << number, cpus) for number, cpus in topology.numa if cpus]
        self.capacity = reach([cpus.bit_count() for _, cpus in self.numa])

    @cached_property
    def subsets(self) -> Subsets:
        return Subsets(union(node for node, _ in self.numa))

    def pick(self, free: CpuSet, count: int) -> CpuSet:
        rules = self.rules
        if rules.across_numa:
            return distribute(self.picker, free, count, self.step)
        return self.picker.pack(
            free, count, by_cache=rules.by_cache, across_cores=rules.across_cores
        )

    def width(self, count: int) -> int:
        """The NUMA nodes that `count` CPUs take on an empty machine, reserved CPUs included."""
        return min(sum([most < count for most in self.capacity]) + 1, len(self.numa))

    def per_numa(self, cpus: CpuSet) -> list[tuple[NumaSet, int]]:
        return [(node, (own & cpus).bit_count()) for node, own in self.numa]

    def cpus_in(self, nodes: NumaSet) -> CpuSet:
        return union([cpus for node, cpus in self.numa if node & nodes])

    def sockets_of(self, nodes: NumaSet) -> list[CpuSet]:
        cpus = self.cpus_in(nodes)
        return [socket for socket in self.picker.sockets if socket & cpus]


def reach(counts: list[int]) -> list[int]:
    """The most that one of them holds, then two, and so on."""
    return list(accumulate(sorted(counts, reverse=True)))


class CpuManager:
    """The policy's state while one pod is admitted."""

    def __init__(self, policy: StaticPolicy, held: CpuSet) -> None:
        self._policy = policy
        self._free = policy.picker.cpus & ~policy.reserved & ~held
        self._reusable = 0
        """What init containers have, and no later container has taken over."""

    def offers(self, amounts: Amounts) -> list[ResourceHints]:
        if not (count := amounts.get(CPU)):
            return []
        policy = self._policy
        possible = policy.subsets.holding(policy.per_numa(self._free | self._reusable), count)
        if self._reusable:
            tied = policy.topology.numa_of(self._reusable)
            possible = [nodes for nodes in possible if nodes & tied == tied]
        offer = ResourceHints.of(CPU, possible, policy.width(count))
        if policy.rules.by_socket:
            fewest = -(-offer.width // (len(policy.numa) // len(policy.picker.sockets)))
            aligned = [nodes for nodes in possible if len(policy.sockets_of(nodes)) == fewest]
            offer = offer._replace(preferred={*offer.preferred, *aligned})
        return [offer]

    def allocate(self, ask: CpuRequest, hint: Hint) -> CpuSet:
        if not (count := ask.amounts.get(CPU)):
            return 0
        policy, usable = self._policy, self._free | self._reusable
        if policy.rules.full_cores:
            self._check_whole_cores(count)
        if policy.rules.by_socket:
            near = usable & union(policy.sockets_of(hint.nodes))
        else:
            near = usable & policy.cpus_in(hint.nodes)
        cpus = self._pick(near, min(count, near.bit_count()))
        if count > usable.bit_count():
            raise Rejected(self._too_few(count, usable.bit_count()))
        cpus |= self._pick(usable & ~cpus, count - cpus.bit_count())
        self._free &= ~cpus
        self._reusable = self._reusable | cpus if ask.role == "init" else self._reusable & ~cpus
        return cpus

    def misfit(self, count: int, width: int) -> Rejection:
        """Why `count` CPUs cannot be had on `width` NUMA nodes."""
        policy = self._policy
        within = reach([n for _, n in policy.per_numa(self._free | self._reusable)])
        need = f"needs {amount_of(CPU, count)} within {numa_nodes(width)}"
        if (most := within[width - 1]) >= count:
            tied = format_set(policy.topology.numa_of(self._reusable))
            problem = f"{need}, but an init container ties it to NUMA node {tied}"
            fix = "give the init container a fraction of a CPU, so that it is not pinned"
            return Rejection(TOPOLOGY, "init container", problem, fix)
        works = self._workable(within)
        smaller = max((n for sizes in works for n in sizes[-1:] if n < count), default=0)
        larger = min((n for sizes in works for n in sizes[:1] if n > count), default=0)
        problem = f"{need}, and {only(most)} free there"
        return Rejection(TOPOLOGY, CPU, problem, ask_for(smaller, larger), most)

    def _workable(self, within: list[int]) -> list[range]:
        """The requests that would be admitted on one NUMA node, on two, and so on."""
        policy, step = self._policy, self._policy.step
        ceiling = self._whole() if policy.rules.full_cores else within[-1]
        widths = 1 if policy.rules.policy == "single-numa-node" else len(within)
        return [
            range((narrower // step + 1) * step, min(free, ceiling) + 1, step)
            for narrower, free in zip([0, *policy.capacity], within[:widths], strict=False)
        ]

    def _whole(self) -> int:
        """Kubelet's count of CPUs on whole cores. It forgets those that could be reused."""
        return (self._free & ~self._policy.reserved_cores).bit_count()

    def _check_whole_cores(self, count: int) -> None:
        step, wanted = self._policy.step, amount_of(CPU, count)
        if odd := count % step:
            problem = f"{wanted} is not a multiple of {step} threads per core"
            fix = ask_for(count - odd, count - odd + step)
            raise Rejected(Rejection(SMT, f"{step} threads", problem, fix))
        if count > (whole := self._whole()):
            problem = f"needs {wanted} on whole cores, and {only(whole)} free"
            if self._reusable:
                problem += " beside its init containers'"
            fix = ask_for(whole - whole % step)
            raise Rejected(Rejection(SMT, "whole cores", problem, fix, whole))

    def _pick(self, free: CpuSet, count: int) -> CpuSet:
        cpus = self._policy.pick(free, count)
        if self._policy.rules.across_numa and cpus.bit_count() != count:
            problem = f"kubelet would fail to spread {amount_of(CPU, count)} over its NUMA nodes"
            raise Rejected(Rejection(UNEXPECTED, "spread", problem, "ask for another number"))
        return cpus

    @staticmethod
    def _too_few(count: int, usable: int) -> Rejection:
        problem = f"needs {amount_of(CPU, count)} to itself, and {only(usable)} free"
        return Rejection(UNEXPECTED, CPU, problem, ask_for(usable), usable)
