"""A client that follows a job: attached to its input, signals and output, or reading its log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from berth.host.client.connection import Client
from berth.host.client.streams import Session, has_terminal
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel
from berth.host.ipc.protocol import Ended, Reply, Started
from berth.host.ipc.wire import Wire
from berth.host.jobs.values import HostError, JobRef, Outcome

_POLL_SECONDS = 0.2
_READ_BYTES = 1 << 20


def attach(client: Client, ref: JobRef, on_start: Callable[[str], object]) -> Outcome:
    """Follow a job to its end, through evictions and restarts of the daemon.

    Ctrl-C goes to a running job. It raises `KeyboardInterrupt` while the job waits, or if it is
    pressed twice within a second.
    """
    announced = None
    while True:
        with client.exchange(protocol.Attach(ref)) as (reply, channel):
            if isinstance(reply, Ended):
                return reply.outcome
            assert isinstance(reply, Started)
            if reply.grant != announced:
                announced = reply.grant
                on_start(reply.description)
            raw = reply.terminal and has_terminal()
            if outcome := _relay(client, channel, raw, ref):
                return outcome


def enter(client: Client, request: protocol.Enter) -> Outcome:
    """Like `attach`, to a new command inside the job. It is hung up on if this client leaves."""
    with client.exchange(request) as (_, channel):
        outcome = _relay(client, channel, request.term is not None, request.ref)
    if outcome is None:
        raise HostError(f"job {request.ref} has ended")
    return outcome


def _relay(client: Client, channel: Channel[Reply], raw: bool, ref: JobRef) -> Outcome | None:
    outcome = Session(Wire(channel.socket, channel.unread), raw, client.tell, str(ref)).run()
    return None if outcome is None else msgspec.convert(outcome, Outcome)


def read_log(client: Client, ref: JobRef, *, follow: bool) -> Iterator[bytes]:
    """All that the task has written; with `follow`, until it ends."""
    reading: list[int] = []
    """The part that was read last. It stays open, to be known again after a rotation."""
    copied: dict[bytes, int] = {}
    while True:
        with client.exchange(protocol.OpenLog(ref)) as (reply, channel):
            assert isinstance(reply, protocol.Log)
            parts = channel.descriptors
        unread = parts
        if reading:
            same = [n for n, part in enumerate(parts) if os.path.sameopenfile(part, reading[0])]
            unread = reading + parts[(same[0] if same else 0) + 1 :]
            if not same:
                client.tell("the log was rotated faster than it was read; output may be missing")
        for part in unread:
            while data := os.read(part, _READ_BYTES):
                yield data
        for path in reply.files:
            yield from _rest_of(path, reply.owner, copied)
        everything, is_done = {*reading, *parts}, not (follow and reply.growing)
        reading = [] if is_done else unread[-1:]
        for part in everything.difference(reading):
            os.close(part)
        if is_done:
            for path in (each for each in reply.files if each not in copied):
                client.tell(f"its output went to {os.fsdecode(path)}, which cannot be read")
            return
        time.sleep(_POLL_SECONDS)


def _rest_of(path: bytes, owner: int, copied: dict[bytes, int]) -> Iterator[bytes]:
    """What has been added to a batch job's own file. It is read with this user's rights.

    The job's owner chose the path, so an administrator is shown only a file of theirs.
    """
    file = Path(os.fsdecode(path))
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                if owner not in (os.geteuid(), os.fstat(stream.fileno()).st_uid):
                    return
                start = copied.get(path, 0)
                copied[path] = stream.seek(start if start <= file.stat().st_size else 0)
                while data := stream.read(_READ_BYTES):
                    copied[path] += len(data)
                    yield data
