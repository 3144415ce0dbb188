"""The node annotations that the agent writes and the scheduler reads. See docs/guides/cores.md."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, TypeVar

import msgspec

from berth.formats.kubelet.kubelet import Configuration, to_rules
from berth.formats.kubernetes import schema
from berth.model.cpus import ByNuma, Groups, Machine, Report, Topology, Unreadable, by_numa
from berth.model.cpusets import MOST_CPUS, format_set, lowest, members, parse_set, set_of, union
from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.resources import CPU, MAX_AMOUNT, MEMORY, is_bytes

T = TypeVar("T")

TOPOLOGY = "berth/cpu-topology"
CPUS_HELD = "berth/cpu-held"
NUMA_STOCK = "berth/numa-resources"
NUMA_HELD = "berth/numa-held"
FREE = "free"
"""In place of a UID in `NUMA_HELD`."""
ANNOTATIONS = (TOPOLOGY, CPUS_HELD, NUMA_STOCK, NUMA_HELD)

# Kubelet's work doubles with each NUMA node, and so does that of following it.
MOST_HINTED_NUMA = 16
MOST_DISTRIBUTED_NUMA = 12
_MOST_NUMA = 1024

_Number = Annotated[int, msgspec.Meta(ge=0, lt=MOST_CPUS)]
_Amounts = dict[str, dict[str, Annotated[int, msgspec.Meta(ge=0, le=MAX_AMOUNT)]]]
"""By resource, then by a list of NUMA nodes."""


class Layout(schema.Fields, frozen=True):
    """The JSON of a node's topology annotation."""

    cores: list[str]
    sockets: dict[int, str] | None = None
    numa: dict[_Number, str] | None = None
    l3: dict[int, str] | None = None
    distances: tuple[tuple[int, ...], ...] | None = None
    kubelet: Configuration | None = None


class _Unusable(Exception):
    """Its arguments are those of `Unreadable`."""


def to_details(annotations: schema.StringMap | None) -> tuple[Value, ...]:
    """A node's `Machine` and `Report`; or `Unreadable`; or nothing, without an agent."""
    if not annotations or not (layout := annotations.get(TOPOLOGY)):
        return ()
    cpus, stock, numa = (annotations.get(name) or "{}" for name in ANNOTATIONS[1:])
    try:
        machine = _machine(layout, stock)
        return machine, _report(machine.topology, cpus, numa)
    except _Unusable as unusable:
        return (Unreadable(*unusable.args),)


def to_annotations(
    topology: Topology, config: Configuration, stock: Mapping[str, ByNuma], report: Report
) -> dict[str, str | None]:
    """Equal states give equal text. None marks an annotation that should not be there."""

    def groups(each: Groups) -> dict[int, str]:
        return {number: format_set(cpus) for number, cpus in each}

    def amounts(each: Mapping[str, ByNuma]) -> _Amounts:
        return {name: {format_set(n): amount for n, amount in each[name]} for name in sorted(each)}

    layout = Layout(
        [format_set(core) for core in topology.cores],
        groups(topology.sockets),
        groups(topology.numa),
        groups(topology.l3),
        topology.distances or None,
        config,
    )
    pods = report.pods.items()
    cpus = {uid: {c: format_set(s) for c, s in p.cpus.items()} for uid, p in pods if p.cpus}
    numa = {uid: amounts(pinning.numa) for uid, pinning in pods if pinning.numa}
    numa |= {FREE: amounts(report.free)} if report.free else {}
    return {
        TOPOLOGY: _text(layout),
        CPUS_HELD: _text(cpus),
        NUMA_STOCK: _text(amounts(stock)) if stock else None,
        NUMA_HELD: _text(numa) if stock else None,
    }


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _read(annotation: str, convert: Callable[[], T]) -> T:
    try:
        return convert()
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _Unusable(annotation, str(error)) from None


@lru_cache(maxsize=1024)
def _machine(layout: str, stock: str) -> Machine:
    bare = _read(TOPOLOGY, lambda: _bare_machine(layout))
    return _read(NUMA_STOCK, lambda: _stocked(bare, msgspec.json.decode(stock, type=_Amounts)))


@lru_cache(maxsize=256)
def _bare_machine(text: str) -> Machine:
    layout = msgspec.json.decode(text, type=Layout)
    topology = _topology(layout)
    try:
        rules = to_rules(layout.kubelet or Configuration(), topology)
    except ValueError as error:
        raise ValueError(f"kubelet would not start: {error}") from None
    if rules.policy != "none":
        _check_hintable(topology)
    if rules.across_numa and sum(bool(c) for _, c in topology.numa) > MOST_DISTRIBUTED_NUMA:
        raise ValueError(f"Berth distributes CPUs over at most {MOST_DISTRIBUTED_NUMA} NUMA nodes")
    return Machine(topology, rules)


def _check_hintable(topology: Topology) -> None:
    if topology.numa[-1][0] >= MOST_HINTED_NUMA:
        raise ValueError(f"Berth aligns only NUMA nodes numbered below {MOST_HINTED_NUMA}")


def _topology(layout: Layout) -> Topology:
    cores = tuple(sorted(filter(None, map(parse_set, layout.cores)), key=lowest))
    if not (cpus := _disjoint("cores", cores)):
        raise ValueError("it lists no cores")

    def groups(field: str, given: dict[int, str] | None) -> Groups:
        if len(given or ()) > _MOST_NUMA:
            raise ValueError(f"{field} has more than {_MOST_NUMA:,} entries")
        parsed = tuple(sorted((n, parse_set(text)) for n, text in (given or {}).items()))
        listed = _disjoint(field, [each for _, each in parsed])
        if unknown := listed & ~cpus:
            raise ValueError(f"{field} lists CPU {lowest(unknown)}, which is in no core")
        if given and field != "l3" and (missing := cpus & ~listed):
            raise ValueError(f"{field} lacks CPU {lowest(missing)}")
        group_of = {cpu: number for number, each in parsed for cpu in members(each)}
        for core in cores:
            if len(set(map(group_of.get, members(core)))) > 1:
                raise ValueError(f"{field} splits the core {format_set(core)}")
        return tuple(pair for pair in parsed if pair[1] or field == "numa")

    numa, distances = groups("numa", layout.numa) or ((0, cpus),), layout.distances or ()
    if distances and {len(distances), *map(len, distances)} != {len(numa)}:
        raise ValueError("distances needs a row and a column for each NUMA node")
    sockets = groups("sockets", layout.sockets) or ((0, cpus),)
    return Topology(cores, sockets, numa, groups("l3", layout.l3), distances)


def _disjoint(field: str, sets: Iterable[int]) -> int:
    seen = 0
    for each in sets:
        if each & seen:
            raise ValueError(f"{field} lists CPU {lowest(each & seen)} twice")
        seen |= each
    return seen


def _stocked(bare: Machine, given: _Amounts) -> Machine:
    stock = _by_numa(given, bare.topology)
    if CPU in stock:
        raise ValueError(f"CPUs belong in {TOPOLOGY}")
    for resource in filter(is_bytes, stock):
        if any(nodes.bit_count() != 1 for nodes, _ in stock[resource]):
            raise ValueError(f"{resource} must be given for one NUMA node at a time")
    if MEMORY in stock:
        _check_hintable(bare.topology)
    return Machine(bare.topology, bare.rules, stock)


def _by_numa(given: _Amounts, topology: Topology) -> FrozenMap[ByNuma]:
    known = set_of(number for number, _ in topology.numa)
    amounts = {name: {parse_set(n): each[n] for n in each} for name, each in given.items()}
    if unknown := union(nodes for each in amounts.values() for nodes in each) & ~known:
        raise ValueError(f"there is no NUMA node {lowest(unknown)}")
    return by_numa(amounts)


def _report(topology: Topology, cpus_text: str, numa_text: str) -> Report:
    def read_cpus() -> dict[str, FrozenMap[int]]:
        given = msgspec.json.decode(cpus_text, type=dict[str, dict[str, str]])
        held = {
            uid: FrozenMap({name: parse_set(text) for name, text in containers.items()})
            for uid, containers in given.items()
        }
        if (
            unknown := union(cpus for pod in held.values() for cpus in pod.values())
            & ~topology.cpus
        ):
            raise ValueError(f"it lists CPU {lowest(unknown)}, which is in no core")
        return held

    def read_numa() -> dict[str, FrozenMap[ByNuma]]:
        given = msgspec.json.decode(numa_text, type=dict[str, _Amounts])
        return {uid: _by_numa(amounts, topology) for uid, amounts in given.items()}

    cpus, numa = _read(CPUS_HELD, read_cpus), _read(NUMA_HELD, read_numa)
    free = numa.pop(FREE, EMPTY)
    return msgspec.structs.replace(Report.of(cpus, numa), free=free)
