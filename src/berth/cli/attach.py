"""`berth attach`."""

import click

from berth.cli.common import host
from berth.host.jobs.values import JobRef


@click.command("attach")
@host.ref_argument
def command(ref: JobRef) -> None:
    """Reconnect to a job, and exit with its status. `berth logs` has its earlier output.

    Ctrl-] leaves a job that has a terminal; Ctrl-C leaves one that still waits.
    """
    with host.connected() as client:
        raise SystemExit(host.follow(client, ref, owns=False))
