"""The workstation's commands that only send the daemon one request, and print its reply."""

import click

from berth.cli.common import host, terminal
from berth.cli.common.output import Output, output_options
from berth.cli.common.terminal import MOST_ROWS, echo
from berth.cli.reports.jobs import echo_jobs
from berth.host.ipc import protocol
from berth.host.jobs.values import JobRef, new_token


@click.command()
@click.option("-e", "--ended", is_flag=True, help="Also the jobs that have ended, latest first.")
@output_options
def queue(ended: bool, output: Output) -> None:
    """List this machine's jobs, why each waits, and when it will start."""
    most = None if output.show_all or output.is_json else MOST_ROWS
    listing = host.ask(protocol.ListJobs(ended, most), protocol.Listing)
    if output.is_json:
        host.echo_as_json(listing)
        return
    if listing.jobs:
        echo_jobs(listing.jobs)
    tally = ", ".join(f"{count:,} {state}" for state, count in listing.counts.items())
    is_cut = sum(row.tasks for row in listing.jobs) < sum(listing.counts.values())
    echo(f"{tally}{'; --all shows them all' if is_cut else ''}.")
    terminal.echo_warnings(listing.warnings)


@click.command()
@host.ref_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
def logs(ref: JobRef, follow: bool) -> None:
    """Print what a job has written, on both of its streams."""
    with host.connected() as client:
        from berth.host.client.session import read_log

        for data in read_log(client, ref, follow=follow):
            terminal.echo_bytes(data)


@click.command()
@host.ref_argument
def attach(ref: JobRef) -> None:
    """Reconnect to a job, and exit with its status. `berth logs` has its earlier output.

    Ctrl-] leaves a job that has a terminal; Ctrl-C leaves one that still waits.
    """
    with host.connected() as client:
        raise SystemExit(host.follow(client, ref, owns=False))


@click.command()
@click.argument("refs", nargs=-1, metavar="[JOB]...", type=host.job_ref)
def wait(refs: tuple[JobRef, ...]) -> None:
    """Wait until these jobs have ended, or else all of yours.

    The exit status is 0, or that of the first that did not succeed.
    """
    ended = host.ask(protocol.Wait(refs), protocol.Ended)
    if ended.outcome.status and not ended.outcome.note:
        host.tell(f"job {ended.ref} failed with status {ended.outcome.status}")
    raise SystemExit(host.report(ended.ref, ended.outcome))


@click.command()
@click.argument("refs", nargs=-1, required=True, metavar="JOB...", type=host.job_ref)
def cancel(refs: tuple[JobRef, ...]) -> None:
    """Cancel jobs. All their processes get TERM, and KILL if they outlast the grace period."""
    if remark := host.ask(protocol.Cancel(refs), protocol.Done).text:
        host.tell(remark)


@click.command()
@host.ref_argument
@click.option("--failed", is_flag=True, help="Only the tasks that did not succeed.")
def rerun(ref: JobRef, failed: bool) -> None:
    """Queue an ended job again, in its own folder and environment, and print the new id.

    If it had --after, it waits until those jobs, or their reruns, have succeeded.
    """
    request = protocol.Rerun(new_token(), ref, failed)
    with host.connected() as client, host.submitted(client, request) as accepted:
        terminal.echo_warnings(accepted.warnings)
        terminal.echo(str(accepted.jobs[0]))


@click.command()
def page() -> None:
    """Print a link to the page that shows this machine's cards, cores and jobs.

    The link is yours alone, and is good until the daemon stops. From another computer, first
    forward its port, as with `ssh -L 9081:127.0.0.1:9081 HOST`.
    """
    terminal.echo(host.ask(protocol.OpenPage(), protocol.Done).text)


@click.command()
@click.argument("card", required=False, metavar="[GPU]")
@click.option("--lift", is_flag=True, help="Give it out again.")
def cordon(card: str | None, lift: bool) -> None:
    """Start no more jobs on a GPU, named by index or UUID, or else on the whole machine.

    Jobs that run are left alone.
    """
    host.ask(protocol.Cordon(card and terminal.safe(card), not lift), protocol.Done)
    subject = "The machine" if card is None else f"GPU {terminal.safe(card)}"
    terminal.echo(f"{subject} {'takes jobs again' if lift else 'is cordoned'}.")
