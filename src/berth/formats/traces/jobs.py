"""A log's records as jobs for given nodes. One that is larger than a node becomes a gang."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

from berth.formats.traces.log import Log, Request
from berth.formats.traces.machines import PLENTY, Machine
from berth.formats.traces.trace import MOST_PODS_ON_A_NODE, Job, Trace
from berth.model.demand import Demand
from berth.model.frozen import FrozenMap
from berth.model.gangs import MOST_PLACEHOLDERS
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import CPU, MAX_AMOUNT, MEMORY, PODS
from berth.model.vendors import NVIDIA

_GPU = NVIDIA.count
_STEPS = {_GPU: 1, CPU: 1000, MEMORY: 2**20}
"""The units in which a job is divided."""


class _Sizes:
    """Divides jobs evenly, among as few pods as the nodes allow and no fewer than they had."""

    def __init__(self, machines: Sequence[Machine]) -> None:
        offers = [{_GPU: each.gpus, CPU: each.cpu, MEMORY: each.memory} for each in machines]
        self.limited = [name for name in _STEPS if any(it[name] is not None for it in offers)]
        self.offers = [
            FrozenMap(
                {name: PLENTY if (it := offer[name]) is None else it for name in self.limited}
                | {PODS: MOST_PODS_ON_A_NODE}
            )
            for offer in offers
        ]
        self._kinds = Counter(self.offers)
        self._demand = cache(Demand)

    def demands(self, request: Request) -> tuple[Demand, ...]:
        """A job that no division fits stays whole, and never starts."""
        asked = {_GPU: request.all_gpus, CPU: request.cpus * 1000, MEMORY: request.memory}
        steps = {name: math.ceil(asked[name] / _STEPS[name]) for name in self.limited}
        steps = {name: count for name, count in steps.items() if count}
        least = request.nodes if steps else 1
        counts = {max(least, _pods_on(kind, steps)) for kind in self._kinds}
        fitting = (it for it in sorted(counts) if it <= MOST_PLACEHOLDERS and self._hold(steps, it))
        pods = next(fitting, 1)
        return tuple(self._demand(_part(steps, pods, rank)) for rank in range(pods))

    def _hold(self, steps: dict[str, int], pods: int) -> bool:
        largest = _part(steps, pods, 0).items()
        return pods <= sum(
            nodes * min(kind[name] // each for name, each in largest)
            for kind, nodes in self._kinds.items()
        )


def _pods_on(kind: FrozenMap[int], steps: dict[str, int]) -> int:
    counts = (math.ceil(it / max(kind[name] // _STEPS[name], 1)) for name, it in steps.items())
    return max(counts, default=1)


def _part(steps: dict[str, int], pods: int, rank: int) -> FrozenMap[int]:
    parts = {name: count // pods + (rank < count % pods) for name, count in steps.items()}
    amounts = {name: min(it * _STEPS[name], MAX_AMOUNT) for name, it in parts.items() if it}
    return FrozenMap(amounts | {PODS: 1})


def trace_of(log: Log, machines: Sequence[Machine]) -> Trace:
    sizes = _Sizes(machines)
    nodes = [
        Node(it.name, offer, it.labels) for it, offer in zip(machines, sizes.offers, strict=True)
    ]
    gpus, cpu = sum(it.gpus for it in machines), sum(it.cpu or 0 for it in machines)
    by_gpus = gpus and (not cpu or any(record.request.gpus for record in log.records))
    demands, jobs, free = cache(sizes.demands), [], 0
    for position, record in enumerate(log.records):
        first, *others = parts = demands(record.request)
        free += len(first.resources) == 1
        # Slurm ends a job a little after its limit.
        limit = record.limit and max(record.limit, record.seconds)
        pod = Pod(str(position), record.name, first, position=position, time_limit=limit)
        size = round(1000 * (record.request.all_gpus if by_gpus else record.request.cpus))
        times = record.submitted, record.seconds
        jobs.append(Job(pod, size, record.queue, *times, record.user, parts if others else ()))
    warning = f"{log.file}: jobs that take nothing that the nodes limit, so never wait: {free:,}"
    warnings = log.warnings + [f"{warning}; give the nodes CPUs, as in 64x8,cpu=96"] * bool(free)
    unit, capacity = ("GPU", gpus * 1000) if by_gpus else ("CPU", cpu)
    return Trace(log.file, nodes, jobs, unit, capacity, warnings)
