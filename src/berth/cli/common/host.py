"""What the workstation's commands share. They load nothing that a quick `berth run` can spare."""

import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

import click
import msgspec

from berth.cli.common import terminal
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import CANCELLED_STATUS, HostError, JobRef, Outcome

if TYPE_CHECKING:
    from berth.host.client.connection import Client
    from berth.host.ipc.protocol import Accepted, Reply, Request, Rerun, Submit

R = TypeVar("R", bound="Reply")

_MAY_GO_ON = "interrupted, but the job may go on; see `berth queue`"
_REF = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


def parse_ref(text: str) -> JobRef | None:
    found = _REF.fullmatch(text)
    return JobRef(int(found[1]), int(found[2]) if found[2] else None) if found else None


def job_ref(text: str) -> JobRef:
    """A type for Click."""
    if (ref := parse_ref(text)) is None:
        raise ValueError(f'"{text}" is not a job, such as 12, or a task of one, such as 12.3')
    return ref


def tell(text: str) -> None:
    """Standard output is the job's alone."""
    terminal.echo(f"{terminal.styled('berth:', 'cyan')} {terminal.safe(text)}", err=True)


@contextmanager
def host_errors_exit() -> Iterator[None]:
    if sys.platform != "linux":
        terminal.fail("running jobs needs Linux; `berth plan` works here")
    try:
        yield
    except HostError as error:
        terminal.fail(str(error))


@contextmanager
def connected() -> "Iterator[Client]":
    with host_errors_exit():
        from berth.host.client.connection import Client
        from berth.host.storage.home import Home

        # A socket must not take the number of a standard stream that the caller has closed.
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(descriptor)
        yield Client(Home.find(), tell)


def echo_as_json(message: msgspec.Struct) -> None:
    from berth.host.ipc.channel import as_json

    terminal.echo_json(as_json(message).decode())


def ask(request: "Request", answer: type[R]) -> R:
    with connected() as client:
        return client.ask(request, answer)


@contextmanager
def submitted(client: "Client", request: "Submit | Rerun") -> "Iterator[Accepted]":
    """The daemon may have stored the job by the time of a Ctrl-C, and the user has no id for it."""
    from berth.host.ipc import protocol

    try:
        yield client.ask(request, protocol.Accepted)
    except KeyboardInterrupt:
        tell(_MAY_GO_ON)
        raise


def run_attached(client: "Client", request: "Submit", *, quiet: bool) -> int:
    """Submit one job and follow it. From the moment that it is sent, Ctrl-C cancels it."""
    from berth.host.ipc import protocol

    ref = None
    try:
        accepted = client.ask(request, protocol.Accepted)
        ref = JobRef(accepted.jobs[0])
        terminal.echo_warnings(accepted.warnings)
        return follow(client, ref, owns=True, quiet=quiet)
    except KeyboardInterrupt:
        return give_up(client, request, ref)


def give_up(client: "Client", request: "Submit", ref: JobRef | None = None) -> int:
    from berth.host.ipc import protocol

    said = _MAY_GO_ON
    with suppress(KeyboardInterrupt, HostError):
        # A repeated request gives the same id, and the command does not start without a client.
        ref = ref or JobRef(client.ask(request, protocol.Accepted).jobs[0])
        client.ask(protocol.Cancel(Selection.of(ref)), protocol.Done)
        said = f"job {ref} is cancelled"
    tell(said)
    return terminal.INTERRUPTED


def left(why: Exception) -> int:
    """The status of a client that has left its job running."""
    from berth.host.client.streams import Detached

    if not isinstance(why, Detached):
        terminal.fail(str(why))
    tell(str(why))
    return 0


def follow(client: "Client", ref: JobRef, *, owns: bool, quiet: bool = False) -> int:
    """Attach, and return the job's status. Giving up cancels a job that this command `owns`."""
    from berth.host.client import session, streams
    from berth.host.ipc import protocol

    started = False

    def on_start(description: str) -> None:
        nonlocal started
        started = True
        if not quiet:
            tell(f"job {ref} runs on {description}")

    try:
        outcome = session.attach(client, ref, on_start)
    except streams.Left as why:
        return left(why)
    except KeyboardInterrupt:
        if owns:
            client.ask(protocol.Cancel(Selection.of(ref)), protocol.Done)
            tell(f"job {ref} is cancelled")
        return terminal.INTERRUPTED
    if not started and outcome.status != CANCELLED_STATUS:
        tell(f"job {ref} has ended; `berth logs {ref}` has its output")
    return report(ref, outcome)


def enter(ref: JobRef, argv: Sequence[str], wants_terminal: bool = True) -> int:
    """Run a command inside a job, and return its status."""
    from berth.host.ipc import protocol

    with connected() as client:
        from berth.host.client import session, streams

        has_terminal = wants_terminal and streams.has_terminal()
        term = os.environb.get(b"TERM", b"dumb") if has_terminal else None
        try:
            outcome = session.enter(
                client, protocol.Enter(ref, tuple(map(os.fsencode, argv)), term)
            )
        except streams.Detached:
            return 0
        except streams.Left as why:
            return left(why)
        if outcome.note:
            tell(outcome.note)
        return outcome.status


def requeue(selection: Selection) -> None:
    """A job that requeues itself gets TERM at once, and must not see this fail of it."""
    from berth.host.ipc import protocol

    if "BERTH_RUN" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if remark := ask(protocol.Requeue(selection), protocol.Done).text:
        tell(remark)


def report(ref: JobRef, outcome: Outcome) -> int:
    if outcome.note:
        tell(f"job {ref} {outcome.state}: {outcome.note}")
    return outcome.status


ref_argument = click.argument("ref", metavar="JOB", type=job_ref)
