"""`berth rerun`."""

import click

from berth.cli.common import host, terminal
from berth.host.ipc import protocol
from berth.host.jobs.values import JobRef, new_token


@click.command("rerun")
@host.ref_argument
@click.option("--failed", is_flag=True, help="Only the tasks that did not succeed.")
def command(ref: JobRef, failed: bool) -> None:
    """Queue an ended job again, in its own folder and environment, and print the new id.

    If it had --after, it waits until those jobs, or their reruns, have succeeded.
    """
    request = protocol.Rerun(new_token(), ref, failed)
    with host.connected() as client, host.submitted(client, request) as accepted:
        terminal.echo_warnings(accepted.warnings)
        terminal.echo(str(accepted.jobs[0]))
