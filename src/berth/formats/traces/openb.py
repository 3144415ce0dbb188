"""Alibaba's openb lists. A GPU becomes a card of 1,000 MiB, so that a MiB is a thousandth of it."""

import unicodedata
from functools import cache

from berth.formats.traces.sheet import Row, Sheet
from berth.formats.traces.trace import MOST_PODS_ON_A_NODE, Job, Lines, Trace
from berth.model.cards import Card, Cards
from berth.model.demand import Demand, NodeAffinity
from berth.model.frozen import FrozenMap
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY, PODS
from berth.model.selectors import Requirement, Selector
from berth.model.shares import Container, ShareRequest, Shares
from berth.model.vendors import NVIDIA

WHOLE = 1000
MOST_GPUS = 64
"""On one node."""
MOST_NODES = 100_000
_MODEL = "nvidia.com/gpu.product"
_MIB = 2**20


def read_openb(node_list: Lines, pod_list: Lines) -> Trace:
    nodes: dict[str, Node] = {}
    gpus = 0
    for row in Sheet(node_list, ("sn", "cpu_milli", "memory_mib", "gpu")):
        if (node := _node(row)).name in nodes:
            raise row.error(f"the node {node.name:.80} is listed twice")
        if len(nodes) == MOST_NODES:
            raise row.error(f"there are more than the limit of {MOST_NODES:,} nodes")
        nodes[node.name] = node
        gpus += row.number("gpu")
    shape, jobs = cache(_shape), []
    spellings: dict[str, str] = {}
    asks_for_models = False
    rows = Sheet(pod_list, ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
    for position, row in enumerate(rows):
        cpu, count, share = row.number("cpu_milli"), row.number("num_gpu"), 0
        if count and not 0 < (share := row.number("gpu_milli")) <= WHOLE:
            raise row.error(f"gpu_milli is {share}; with num_gpu above 0 it is from 1 to {WHOLE}")
        models = row.text("gpu_spec") if count else ""
        asks_for_models |= bool(models)
        demand, details = shape(cpu, row.number("memory_mib"), min(count, 2**31 - 1), share, models)
        pod = Pod(
            str(position),
            _name(row, "name"),
            demand,
            position=position,
            details=details,
            time_limit=row.optional("time_limit") or None,
        )
        # Queues ignore case, so the first spelling stands for all.
        queue = unicodedata.normalize("NFKC", row.text("qos"))
        queue = spellings.setdefault(queue.casefold(), queue)
        jobs.append(Job(pod, count * share if gpus else cpu, queue, *_times(row)))
    cpus = sum(node.allocatable[CPU] for node in nodes.values())
    unit, capacity = ("GPU", gpus * WHOLE) if gpus else ("CPU", cpus)
    warnings = []
    if asks_for_models and not any(node.labels[_MODEL] for node in nodes.values()):
        warnings.append(f"{node_list.file}: no node has a model, so no pod with a gpu_spec fits")
    return Trace(pod_list.file, list(nodes.values()), jobs, unit, capacity, warnings)


def _name(row: Row, column: str) -> str:
    if not (name := row.text(column)):
        raise row.error(f"{column} is empty")
    return name


def _node(row: Row) -> Node:
    name, model = _name(row, "sn"), row.text("model").upper()
    if (count := row.number("gpu")) > MOST_GPUS:
        raise row.error(f"gpu is above the limit of {MOST_GPUS} on one node")
    cards = tuple(Card(f"{name}-gpu-{n}", n, WHOLE, WHOLE, model=model) for n in range(count))
    offered = {
        CPU: row.number("cpu_milli"),
        MEMORY: row.number("memory_mib") * _MIB,
        PODS: MOST_PODS_ON_A_NODE,
    }
    totals = FrozenMap(dict.fromkeys((NVIDIA.count, NVIDIA.memory), count * WHOLE))
    details = (Cards(FrozenMap({NVIDIA.word: cards}), offered=totals),) if cards else ()
    return Node(name, FrozenMap(offered), FrozenMap({_MODEL: model}), details=details)


def _shape(
    cpu: int, memory: int, count: int, share: int, models: str
) -> tuple[Demand, tuple[Shares, ...]]:
    amounts = {CPU: cpu, MEMORY: memory * _MIB, PODS: 1}
    allowed = sorted({model.strip() for model in models.upper().split("|")} - {""})
    selector = Selector((Requirement(_MODEL, "In", tuple(allowed)),))
    demand = Demand(
        FrozenMap({name: amount for name, amount in amounts.items() if amount}),
        node_affinity=NodeAffinity(selector) if allowed else None,
    )
    return demand, (
        Shares((ShareRequest(Container("main"), NVIDIA, count, share),)),
    ) if count else ()


def _times(row: Row) -> tuple[float, float | None]:
    """A pod that was never scheduled is taken to run for as long as it existed.

    As in the Standard Workload Format, none runs past its limit.
    """
    created, deleted = row.optional("creation_time"), row.optional("deletion_time")
    if created is None or deleted is None:
        return created or 0, None
    scheduled = row.optional("scheduled_time")
    runs_for = max(deleted - (created if scheduled is None else scheduled), 0)
    return created, min(runs_for, row.optional("time_limit") or runs_for)
