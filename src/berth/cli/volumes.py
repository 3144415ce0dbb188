"""`berth volumes`."""

import click

from berth.cli.common import host, terminal
from berth.cli.common.options import size
from berth.cli.common.output import Output, format_option
from berth.cli.common.terminal import Cell
from berth.host.ipc import protocol
from berth.host.ipc.protocol import VolumeRow
from berth.host.jobs.mounts import Claim
from berth.model.resources import MEMORY, format_amount

_HEADER = ["NAME", "USER", "CLASS", "SIZE", "STATE", "JOBS", "RUNNING", "BLOCKED"]


@click.group("volumes", invoke_without_command=True)
@format_option
@click.pass_context
def command(context: click.Context, output: Output) -> None:
    """List this machine's claims: their state, their jobs, what runs, and what is blocked."""
    if context.invoked_subcommand:
        return
    found = host.ask(protocol.ListVolumes(), protocol.Volumes)
    if output.is_json:
        host.echo_as_json(found)
        return
    if found.volumes:
        terminal.echo_table(_HEADER, list(map(_cells, found.volumes)), range(3, 4))
    else:
        terminal.echo("There are no volumes.")
    terminal.echo_warnings(found.warnings)


@command.command()
@click.argument("name")
@click.option("--size", "amount", type=size, required=True, metavar="SIZE", help="Such as 100G.")
@click.option("--class", "storage_class", default="", metavar="NAME", help="From storage.yaml.")
def create(name: str, amount: int, storage_class: str) -> None:
    """Make a claim, for `berth run -v claim=NAME:TARGET`. One that exists is left as it is."""
    claim = Claim(terminal.safe(name), amount, terminal.safe(storage_class))
    host.ask(protocol.CreateVolume(claim), protocol.Done)


@command.command()
@click.argument("name")
def delete(name: str) -> None:
    """Delete a claim that no job uses, with all its data."""
    host.ask(protocol.DeleteVolume(terminal.safe(name)), protocol.Done)


@command.command()
def prune() -> None:
    """Clean up after ended jobs. It deletes no claim, and nothing through a mount."""
    left = host.ask(protocol.PruneVolumes(), protocol.Volumes).warnings
    terminal.echo_warnings(left)
    raise SystemExit(1 if left else 0)


def _cells(row: VolumeRow) -> list[str | Cell]:
    jobs = [job if state == "mounted" else f"{job} ({state})" for job, state in row.jobs.items()]
    return [
        row.name,
        row.user,
        row.storage_class,
        format_amount(MEMORY, row.size),
        Cell(row.state, "red" if row.state == "uncertain" else None),
        terminal.listed(jobs, 3) or "-",
        terminal.listed(row.running, 2) or "-",
        terminal.listed(row.blocked, 1) or "-",
    ]
