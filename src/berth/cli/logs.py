"""`berth logs`."""

import click

from berth.cli.common import host, terminal
from berth.host.jobs.values import JobRef


@click.command("logs")
@host.ref_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
def command(ref: JobRef, follow: bool) -> None:
    """Print what a job has written, on both of its streams."""
    with host.connected() as client:
        from berth.host.client import logs

        for data in logs.read(client, ref, follow=follow):
            terminal.echo_bytes(data)
