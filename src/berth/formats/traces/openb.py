"""Alibaba's openb lists. A GPU becomes a card of 1,000 MiB, so that a MiB is a thousandth of it."""

import unicodedata
from collections.abc import Sequence
from functools import cache

from berth.formats.errors import InputError
from berth.formats.traces.log import Log, Record, Request
from berth.formats.traces.machines import MODEL, MOST_NODES, PLENTY, Machine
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
"""On one node. Each is a card that can be shared."""
NODE_COLUMNS = "sn", "cpu_milli", "memory_mib", "gpu"
POD_COLUMNS = "name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"
_MIB = 2**20


def read_openb(node_list: Lines, pod_list: Lines) -> Trace:
    return openb_trace(pod_list, read_machines(node_list), node_list.file)


def read_machines(node_list: Lines) -> list[Machine]:
    machines: dict[str, Machine] = {}
    for row in Sheet(node_list, NODE_COLUMNS):
        if (name := _name(row, "sn")) in machines:
            raise row.error(f"the node {name:.80} is listed twice")
        if len(machines) == MOST_NODES:
            raise row.error(f"there are more than the limit of {MOST_NODES:,} nodes")
        if (gpus := row.number("gpu")) > MOST_GPUS:
            raise row.error(f"gpu is above the limit of {MOST_GPUS} on one node")
        cpu, memory = row.number("cpu_milli"), row.number("memory_mib") * _MIB
        labels = FrozenMap({MODEL: row.text("model").upper()})
        machines[name] = Machine(name, gpus, cpu, memory, labels)
    return list(machines.values())


def openb_log(pod_list: Lines) -> Log:
    """A pod that was never scheduled has used nothing."""
    rows, records, unusable = Sheet(pod_list, POD_COLUMNS), [], 0
    column = "scheduled_time" if "scheduled_time" in rows.columns else "creation_time"
    for row in rows:
        start, end = row.optional(column), row.optional("deletion_time")
        if start is None or end is None:
            unusable += 1
            continue
        count, share = _gpus(row)
        gpus = (("", count * share / WHOLE),) if count else ()
        request = Request(gpus, row.number("cpu_milli") / 1000, row.number("memory_mib") * _MIB)
        times = row.optional("creation_time") or 0, start, max(end - start, 0)
        records.append(Record(_name(row, "name"), row.text("qos"), "", request, *times))
    warning = (
        f"{pod_list.file}: pods without a {column} or deletion_time are left out: {unusable:,}"
    )
    return Log(pod_list.file, records, [warning] * bool(unusable), has_dates=False)


def openb_trace(pod_list: Lines, machines: Sequence[Machine], source: str) -> Trace:
    """`source` names where the machines come from."""
    gpus = sum(machine.gpus for machine in machines)
    if any(machine.gpus > MOST_GPUS for machine in machines):
        raise InputError(source, None, f"for these pods, a node has at most {MOST_GPUS} GPUs")
    shape, jobs = cache(_shape), []
    spellings: dict[str, str] = {}
    asks_for_models = False
    for position, row in enumerate(Sheet(pod_list, POD_COLUMNS)):
        cpu, (count, share) = row.number("cpu_milli"), _gpus(row)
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
    cpus = sum(machine.cpu or 0 for machine in machines)
    unit, capacity = ("GPU", gpus * WHOLE) if gpus else ("CPU", cpus)
    warnings = []
    if asks_for_models and not any(machine.labels.get(MODEL) for machine in machines):
        warnings.append(f"{source}: no node has a model, so no pod with a gpu_spec fits")
    return Trace(pod_list.file, list(map(_node, machines)), jobs, unit, capacity, warnings)


def _name(row: Row, column: str) -> str:
    if not (name := row.text(column)):
        raise row.error(f"{column} is empty")
    return name


def _gpus(row: Row) -> tuple[int, int]:
    count, share = row.number("num_gpu"), 0
    if count and not 0 < (share := row.number("gpu_milli")) <= WHOLE:
        raise row.error(f"gpu_milli is {share}; with num_gpu above 0 it is from 1 to {WHOLE}")
    return count, share


def _node(machine: Machine) -> Node:
    name, count, cpu, memory, labels = machine
    model = labels.get(MODEL, "").upper()
    cards = tuple(Card(f"{name}-gpu-{n}", n, WHOLE, WHOLE, model=model) for n in range(count))
    offered = {
        CPU: PLENTY if cpu is None else cpu,
        MEMORY: PLENTY if memory is None else memory,
        PODS: MOST_PODS_ON_A_NODE,
    }
    totals = FrozenMap(dict.fromkeys((NVIDIA.count, NVIDIA.memory), count * WHOLE))
    details = (Cards(FrozenMap({NVIDIA.word: cards}), offered=totals),) if cards else ()
    return Node(name, FrozenMap(offered), FrozenMap({MODEL: model}), details=details)


def _shape(
    cpu: int, memory: int, count: int, share: int, models: str
) -> tuple[Demand, tuple[Shares, ...]]:
    amounts = {CPU: cpu, MEMORY: memory * _MIB, PODS: 1}
    allowed = sorted({model.strip() for model in models.upper().split("|")} - {""})
    selector = Selector((Requirement(MODEL, "In", tuple(allowed)),))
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
