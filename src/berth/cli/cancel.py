"""`berth cancel`."""

import click

from berth.cli.common import host
from berth.host.ipc import protocol
from berth.host.jobs.values import JobRef


@click.command("cancel")
@click.argument("refs", nargs=-1, required=True, metavar="JOB...", type=host.job_ref)
def command(refs: tuple[JobRef, ...]) -> None:
    """Cancel jobs. All their processes get TERM, and KILL if they outlast the grace period."""
    with host.connected() as client:
        if remark := client.ask(protocol.Cancel(refs), protocol.Done).text:
            host.tell(remark)
