"""`berth queue`."""

import click

from berth.cli.common import host, terminal
from berth.cli.common.output import Output, output_options
from berth.cli.common.terminal import MOST_ROWS, echo
from berth.cli.reports.jobs import echo_jobs
from berth.host.ipc import protocol


@click.command("queue")
@click.option("-e", "--ended", is_flag=True, help="Also the jobs that have ended, latest first.")
@output_options
def command(ended: bool, output: Output) -> None:
    """List this machine's jobs, why each waits, and when it will start."""
    most = None if output.show_all or output.is_json else MOST_ROWS
    with host.connected() as client:
        listing = client.ask(protocol.ListJobs(ended, most), protocol.Listing)
    if output.is_json:
        host.echo_as_json(listing)
        return
    if listing.jobs:
        echo_jobs(listing.jobs)
    tally = ", ".join(f"{count:,} {state}" for state, count in listing.counts.items())
    is_cut = sum(row.tasks for row in listing.jobs) < sum(listing.counts.values())
    echo(f"{tally}{'; --all shows them all' if is_cut else ''}.")
    terminal.echo_warnings(listing.warnings)
