"""`berth topology`."""

import os
import shutil
import sys
from contextlib import closing

import click

from berth.cli.common import terminal
from berth.cli.common.inputs import Input, input_options
from berth.cli.common.options import pretended_cards
from berth.cli.common.output import Output, output_options
from berth.cli.common.terminal import echo
from berth.cli.reports.links import LinkedCard, linked_cards
from berth.cli.reports.topology import draw
from berth.formats.kubernetes.names import is_domain
from berth.machine.sysfs import discover, usable_cpus
from berth.model.answers import Result
from berth.model.cpus import Occupancy
from berth.model.cpusets import format_set


class Layout(Result, frozen=True):
    """Sets of CPUs are in the kernel's list syntax."""

    cores: list[str]
    sockets: dict[int, str]
    numa: dict[int, str]
    l3: dict[int, str]
    unavailable: str
    holders: dict[str, dict[str, str]]
    """By holder, then by container."""
    warnings: list[str]
    cards: list[LinkedCard]


@click.command("topology")
@click.argument("node", required=False)
@click.option("--network", is_flag=True, help="Draw the blocks and racks, with their free cards.")
@input_options
@output_options
def command(node: str | None, network: bool, given: Input, output: Output) -> None:
    """Draw sockets, NUMA nodes, caches, cores and their holders, and the links between cards.

    Without NODE, of this machine. A node is drawn as its agent last reported it, from the live
    cluster unless PATH names a dump. --network takes no NODE, and reads the same way.
    """
    if network:
        return _network(given._replace(paths=(node, *given.paths)) if node else given, output)
    if not (given.is_empty if node is None else is_domain(node)):
        raise click.UsageError("Name the NODE to draw, before any PATH.")
    found = _this_machine() if node is None else _node(node, given.or_cluster())
    output.show(_as_result(found), lambda *_: echo("\n".join(draw(found, _columns()))))
    return None


def _network(given: Input, output: Output) -> None:
    from berth.cli.reports.network import echo_network
    from berth.offline.network import network

    with terminal.progress_bar() as progress:
        found = network(given.or_cluster().sources(), progress)
    output.show(found, echo_network)


def _columns() -> int:
    return shutil.get_terminal_size((100, 24)).columns


def _this_machine() -> Occupancy:
    if sys.platform != "linux":
        terminal.fail("only Linux shows its topology; name a NODE instead")
    from berth.host.scheduling.workstation import Workstation
    from berth.machine import pretend
    from berth.machine.nvml import Nvml

    try:
        topology = discover()
    except (OSError, ValueError) as error:
        terminal.fail(f"cannot read this machine's topology: {error}")
    barred = topology.cpus & ~usable_cpus()
    try:
        sizes = pretended_cards(text) if (text := os.environ.get(pretend.VARIABLE)) else ()
    except ValueError as error:
        terminal.fail(f"{pretend.VARIABLE}: {error}")
    with closing(pretend.PretendGpus(sizes) if sizes else Nvml()) as source:
        reading = source.read()
    cards = Workstation(topology, 0, reading.gpus, reading.links).cards()
    return Occupancy("this machine", topology, barred, "outside this process's cpuset", cards=cards)


def _node(name: str, given: Input) -> Occupancy:
    from berth.offline.cores import occupancy

    with terminal.progress_bar() as progress:
        return occupancy(given.sources(), name, progress)


def _as_result(found: Occupancy) -> Layout:
    topology = found.topology
    sockets, numa, l3 = (
        {number: format_set(cpus) for number, cpus in groups}
        for groups in (topology.sockets, topology.numa, topology.l3)
    )
    holders = {
        holder: {name: format_set(cpus) for name, cpus in containers.items()}
        for holder, containers in found.holders.items()
    }
    cores, barred = list(map(format_set, topology.cores)), format_set(found.barred)
    return Layout(
        cores, sockets, numa, l3, barred, holders, list(found.warnings), linked_cards(found.cards)
    )
