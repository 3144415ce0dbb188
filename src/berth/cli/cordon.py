"""`berth cordon`."""

import click

from berth.cli.common import host, terminal
from berth.host.ipc import protocol


@click.command("cordon")
@click.argument("card", required=False, metavar="[GPU]")
@click.option("--lift", is_flag=True, help="Give it out again.")
def command(card: str | None, lift: bool) -> None:
    """Start no more jobs on a GPU, named by index or UUID, or else on the whole machine.

    Jobs that run are left alone.
    """
    with host.connected() as client:
        client.ask(protocol.Cordon(card and terminal.safe(card), not lift), protocol.Done)
    subject = "The machine" if card is None else f"GPU {terminal.safe(card)}"
    terminal.echo(f"{subject} {'takes jobs again' if lift else 'is cordoned'}.")
