"""`berth hold`, `release`, `update` and `requeue`."""

from typing import Any

import click

from berth.cli.common import host
from berth.cli.common.options import whole_number
from berth.cli.common.targets import Chosen, selection_options
from berth.cli.settings import NONE, or_none
from berth.host.ipc import protocol
from berth.model.times import duration


def _send(request: protocol.Request) -> None:
    if remark := host.ask(request, protocol.Done).text:
        host.tell(remark)


@click.command()
@selection_options
def hold(chosen: Chosen) -> None:
    """Keep waiting jobs from starting, until `berth release`. An array's running tasks go on."""
    _send(protocol.Hold(chosen.required().selection(), True))


@click.command()
@selection_options
def release(chosen: Chosen) -> None:
    """Let held jobs start. Only an administrator can release what one has held."""
    _send(protocol.Hold(chosen.required().selection(), False))


@click.command()
@selection_options
@click.option(
    "-p",
    "--priority",
    type=whole_number(-(10**9), 10**9),
    metavar="N",
    help="Higher goes first, among one user's jobs.",
)
@click.option(
    "-t", "--time", "limit", type=or_none(duration), metavar="TIME", help="A limit, or none."
)
def update(chosen: Chosen, priority: int | None, limit: Any) -> None:
    """Change the priority or the time limit of waiting jobs. They keep their ids and their age."""
    if priority is None and limit is None:
        raise click.UsageError("Give --priority or --time.")
    _send(protocol.Update(chosen.required().selection(), priority, 0 if limit == NONE else limit))


@click.command()
@selection_options
def requeue(chosen: Chosen) -> None:
    """Stop running jobs as `cancel` would, and queue them again under their own ids."""
    host.requeue(chosen.required().selection())
