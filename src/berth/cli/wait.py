"""`berth wait`."""

import click

from berth.cli.common import host
from berth.host.ipc import protocol
from berth.host.jobs.values import JobRef


@click.command("wait")
@click.argument("refs", nargs=-1, metavar="[JOB]...", type=host.job_ref)
def command(refs: tuple[JobRef, ...]) -> None:
    """Wait until these jobs have ended, or else all of yours.

    The exit status is 0, or that of the first that did not succeed.
    """
    with host.connected() as client:
        ended = client.ask(protocol.Wait(refs), protocol.Ended)
    if ended.outcome.status and not ended.outcome.note:
        host.tell(f"job {ended.ref} failed with status {ended.outcome.status}")
    raise SystemExit(host.report(ended.ref, ended.outcome))
