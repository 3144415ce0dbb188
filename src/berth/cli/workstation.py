"""The workstation's commands that only send the daemon one request, and print its reply."""

import os
import re

import click

from berth.cli.common import host, terminal
from berth.cli.common.output import Output, output_options
from berth.cli.common.targets import Chosen, Place, place_options, selection_options
from berth.cli.common.terminal import MOST_ROWS, echo
from berth.cli.reports.jobs import echo_jobs
from berth.host.ipc import protocol
from berth.host.jobs.selection import OPEN_STATES
from berth.host.jobs.values import JobRef, new_token


@click.command()
@selection_options
@click.option("-e", "--ended", is_flag=True, help="Also the jobs that have ended, latest first.")
@place_options
@output_options
def queue(chosen: Chosen, ended: bool, place: Place, output: Output) -> None:
    """List this machine's jobs, why each waits, and when it will start.

    A JOB may be a range, such as 10-20 or 12.3-9. The ended tasks of an array are one line,
    unless it is the only JOB.
    """
    most = None if output.show_all or output.is_json else MOST_ROWS
    ended = ended or bool(chosen.jobs) or not set(chosen.states).issubset(OPEN_STATES)
    fold = not (output.is_json or _is_one_job(chosen))
    if place.is_cluster:
        from berth.cli import cluster_jobs

        listing = cluster_jobs.listing(place, chosen, ended, fold)
        listing.jobs[:] = listing.jobs[:most]
    else:
        request = protocol.ListJobs(ended, most, chosen.selection(), fold, output.is_json)
        if output.is_json:
            terminal.echo_json(host.ask(request, protocol.Json).text.decode())
            return
        listing = host.ask(request, protocol.Listing)
    if output.is_json:
        host.echo_as_json(listing)
        return
    if listing.jobs:
        echo_jobs(listing.jobs)
    tally = ", ".join(f"{count:,} {state}" for state, count in listing.counts.items())
    is_cut = sum(row.tasks for row in listing.jobs) < sum(listing.counts.values())
    echo(f"{tally}{'; --all shows them all' if is_cut else ''}.")
    terminal.echo_warnings(listing.warnings)


def _is_one_job(chosen: Chosen) -> bool:
    return len(chosen.jobs) == 1 and not re.fullmatch("[0-9]+-[0-9]+|.*,.*", chosen.jobs[0])


@click.command()
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@place_options
def logs(job: str, follow: bool, place: Place) -> None:
    """Print what a job has written, on both of its streams."""
    if place.is_cluster:
        from berth.cli import cluster_jobs

        cluster_jobs.logs(place, job, follow)
        return
    ref = click.types.convert_type(host.job_ref).convert(job, None, click.get_current_context())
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


@click.command(context_settings={"allow_interspersed_args": False})
@host.ref_argument
@click.argument("argv", nargs=-1, metavar="[[--] COMMAND...]", type=click.UNPROCESSED)
def shell(ref: JobRef, argv: tuple[str, ...]) -> None:
    """Open a shell, or run a command, inside a running job.

    It has the job's cards, cores, memory, mounts, folder and variables, and ends with the job.

    \b
      berth shell 12
      berth shell 12 -- nvidia-smi
    """
    argv = argv[1:] if argv[:1] == ("--",) else argv
    raise SystemExit(host.enter(ref, argv or (os.environ.get("SHELL") or "sh",)))


@click.command()
@selection_options
@place_options
def wait(chosen: Chosen, place: Place) -> None:
    """Wait until these jobs have ended, or else all of yours.

    The exit status is 0, or that of the first that did not succeed.
    """
    if place.is_cluster:
        from berth.cli import cluster_jobs

        raise SystemExit(cluster_jobs.wait(place, chosen))
    ended = host.ask(protocol.Wait(chosen.selection()), protocol.Ended)
    if ended.outcome.status and not ended.outcome.note:
        host.tell(f"job {ended.ref} failed with status {ended.outcome.status}")
    raise SystemExit(host.report(ended.ref, ended.outcome))


@click.command()
@selection_options
@place_options
def cancel(chosen: Chosen, place: Place) -> None:
    """Cancel jobs. All their processes get TERM, and KILL if they outlast the grace period.

    A range, such as 10-20, and the flags take only your own jobs, unless --user names others.
    """
    if place.is_cluster:
        from berth.cli import cluster_jobs

        cluster_jobs.cancel(place, chosen.required())
    elif remark := host.ask(protocol.Cancel(chosen.required().selection()), protocol.Done).text:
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

    The link is yours alone, and an open page outlasts a restart. From another computer, first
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
