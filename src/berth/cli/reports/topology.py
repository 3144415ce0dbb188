"""A machine's cores, drawn with their holders."""

import string
from collections.abc import Iterator, Mapping

from berth.cli.common.terminal import Cell, safe, styled
from berth.cli.reports.links import draw_links, linked_cards
from berth.model.cpus import Occupancy, Topology, left_of
from berth.model.cpusets import CpuSet, format_set, lowest, members, union
from berth.model.resources import describe_amount, format_amount
from berth.model.words import counted

_FREE, _BARRED = Cell("."), Cell("#", "bright_black")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase + string.digits
_COLOURS = ("green", "cyan", "yellow", "magenta", "blue", "red")


def draw(cores: Occupancy, width: int) -> Iterator[str]:
    topology = cores.topology
    owned = {holder: union(each.values()) for holder, each in cores.holders.items()}
    marks = {
        holder: Cell(_LETTERS[n] if n < len(_LETTERS) else "*", _COLOURS[n % len(_COLOURS)])
        for n, holder in enumerate(sorted(owned, key=lambda holder: lowest(owned[holder])))
    }
    mark_of = dict.fromkeys(members(cores.barred), _BARRED)
    mark_of |= {cpu: marks[holder] for holder, cpus in owned.items() for cpu in members(cpus)}
    free = topology.cpus & ~cores.barred & ~union(owned.values())

    yield from _heading(cores)
    for socket, in_socket in topology.sockets:
        yield f"\nSocket {socket}"
        for number, in_numa in topology.numa:
            if cpus := in_socket & in_numa:
                spare = f"{(cpus & free).bit_count()} of {counted(cpus.bit_count(), 'CPU')}"
                yield f"  NUMA {number}, free: {', '.join([spare, *_stock(cores, 1 << number)])}"
                yield from _caches(topology, cpus, mark_of, width)
    for number, in_numa in topology.numa:
        if not in_numa:
            yield f"\nNUMA {number}: {', '.join(['no CPUs', *_stock(cores, 1 << number)])}"
    for nodes in sorted({n for each in cores.stock.values() for n, _ in each}):
        if nodes.bit_count() != 1:
            where = f"NUMA {format_set(nodes)}" if nodes else "No NUMA node"
            yield f"\n{where}, free: {', '.join(_stock(cores, nodes))}"

    yield f"\n{styled(*_FREE)}  free: {format_set(free) or 'none'}"
    if cores.barred:
        yield f"{styled(*_BARRED)}  {cores.why_barred}: {format_set(cores.barred)}"
    for holder, mark in marks.items():
        parts = [f"{name} {format_set(cpus)}" for name, cpus in cores.holders[holder].items()]
        yield f"{styled(*mark)}  {safe(holder)}: {safe('; '.join(parts))}"
    yield from draw_links(linked_cards(cores.cards))


def _heading(cores: Occupancy) -> Iterator[str]:
    topology, rules = cores.topology, cores.rules
    sizes = {
        "socket": len(topology.sockets),
        "NUMA node": len(topology.numa),
        "core": len(topology.cores),
        "CPU": topology.cpus.bit_count(),
    }
    counts = ", ".join(counted(size, noun) for noun, size in sizes.items())
    yield f"{styled(cores.name, bold=True)}: {counts}"
    if rules:
        cpus = ("static" if rules.static else "none") + ", full-pcpus-only" * rules.full_cores
        scope = (
            "" if rules.policy == "none" else ", by pod" if rules.pod_scope else ", by container"
        )
        yield f"CPU policy {cpus}; topology policy {rules.policy}{scope}"


def _stock(cores: Occupancy, nodes: int) -> Iterator[str]:
    for resource, stock in cores.stock.items():
        if total := dict(stock).get(nodes):
            left = left_of(stock, cores.held.get(resource, ()))[nodes]
            yield safe(f"{format_amount(resource, left)} of {describe_amount(resource, total)}")


def _caches(
    topology: Topology, cpus: CpuSet, mark_of: Mapping[int, Cell], width: int
) -> Iterator[str]:
    caches = [(f"L3 {number}", own & cpus) for number, own in topology.l3]
    caches.append(("", cpus & ~union(own for _, own in caches)))
    label_width = max(len(label) for label, _ in caches)
    name_width = max(len(format_set(core)) for core in topology.cores)
    threads = max(map(int.bit_count, topology.cores))
    in_a_row = max((width - label_width - 4) // (name_width + threads + 4), 1)
    for label, own in caches:
        cells = [
            f" [{format_set(core):>{name_width}} "
            + "".join(styled(*mark_of.get(cpu, _FREE)) for cpu in members(core))
            + "]"
            + " " * (threads - core.bit_count())
            for core in topology.cores
            if core & own
        ]
        for start in range(0, len(cells), in_a_row):
            row = "".join(cells[start : start + in_a_row])
            yield f"    {'' if start else label:{label_width}}{row}".rstrip()
