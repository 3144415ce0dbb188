"""`berth page`."""

import click

from berth.cli.common import host, terminal
from berth.host.ipc import protocol


@click.command("page")
def command() -> None:
    """Print a link to the page that shows this machine's cards, cores and jobs.

    The link is yours alone, and is good until the daemon stops. From another computer, first
    forward its port, as with `ssh -L 9081:127.0.0.1:9081 HOST`.
    """
    with host.connected() as client:
        terminal.echo(client.ask(protocol.OpenPage(), protocol.Done).text)
