"""A client that follows a job: attached to its input, signals and output, or reading its log."""

import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel
from berth.host.ipc.protocol import Consumed, Ended, Notice, Output, Reply, Started
from berth.host.jobs.values import Grant, HostError, JobRef, Outcome
from berth.host.supervisor.messages import FromClient, Input, Resize, Signal
from berth.model.words import strerror

DETACH_KEY = b"\x1d"
"""Ctrl-], as in telnet."""

_DOUBLE_INTERRUPT_SECONDS = 1.0
_HANDLED = (signal.SIGINT, signal.SIGWINCH)

_POLL_SECONDS = 0.2
_READ_BYTES = 1 << 20


class Detached(Exception):
    """The user has left the job running."""


def has_terminal() -> bool:
    """Whether a person is at all three standard streams, and this process is in the foreground."""
    try:
        return all(map(os.isatty, range(3))) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def attach(client: Client, ref: JobRef, on_start: Callable[[Grant], object]) -> Outcome:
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
                on_start(announced := reply.grant)
            raw = reply.terminal and has_terminal()
            if outcome := _Session(channel, raw, client.tell).run():
                return outcome


def enter(client: Client, request: protocol.Enter) -> Outcome:
    """Like `attach`, to a new command inside the job. It is hung up on if this client leaves."""
    with client.exchange(request) as (_, channel):
        outcome = _Session(channel, request.term is not None, client.tell).run()
    if outcome is None:
        raise HostError(f"job {request.ref} has ended")
    return outcome


class _Session:
    def __init__(self, channel: Channel[Reply], raw: bool, tell: Callable[[str], object]) -> None:
        self._channel, self._raw, self._tell = channel, raw, tell
        self._may_send = True
        self._interrupted = -_DOUBLE_INTERRUPT_SECONDS

    def run(self) -> Outcome | None:
        """None if the supervisor hangs up without one."""
        with ExitStack() as stack:
            stack.enter_context(_handling(signal.SIGINT, self._interrupt))
            # In the background, reading the terminal then fails instead of stopping this process.
            stack.enter_context(_handling(signal.SIGTTIN, signal.SIG_IGN))
            if self._raw:
                stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
                stack.enter_context(_handling(signal.SIGTERM, _leave))
                tty.setraw(0, termios.TCSADRAIN)
                stack.enter_context(_handling(signal.SIGWINCH, self._resize))
            self._resize()
            return self._relay()

    def _relay(self) -> Outcome | None:
        channel = self._channel
        while True:
            while (message := channel.pop_known()) is not None:
                match message:
                    case Output(stream, data):
                        self._write(stream, data)
                    case Consumed():
                        self._may_send = True
                    case Notice(text):
                        self._tell(text)
                    case Ended(_, outcome):
                        return outcome
            connection = channel.socket.fileno()
            ready, _, _ = select.select([connection, 0] if self._may_send else [connection], [], [])
            if connection in ready and not channel.fill():
                return None
            if 0 in ready:
                self._pass_input()

    def _pass_input(self) -> None:
        try:
            data = os.read(0, protocol.CHUNK)
        except OSError:
            data = b""
        if self._raw and DETACH_KEY in data:
            raise Detached
        self._may_send = False
        self._send(Input(data))

    def _write(self, stream: int, data: bytes) -> None:
        try:
            while data:
                select.select([], [stream], [])  # Another process may have made it non-blocking.
                with suppress(BlockingIOError):
                    data = data[os.write(stream, data) :]
        except BrokenPipeError:
            self._send(Signal(signal.SIGPIPE))
        except OSError as error:
            why = strerror(error)
            raise HostError(f"the output cannot be written: {why}; the job goes on") from None

    def _interrupt(self, *_: object) -> None:
        last, self._interrupted = self._interrupted, time.monotonic()
        if self._interrupted - last < _DOUBLE_INTERRUPT_SECONDS:
            raise KeyboardInterrupt
        self._send(Signal(signal.SIGINT))

    def _resize(self, *_: object) -> None:
        """The first one also tells the supervisor that this client is ready."""
        self._send(Resize(*(termios.tcgetwinsize(0) if self._raw else (0, 0))))

    def _send(self, message: FromClient) -> None:
        """Signal handlers send too, and must not cut into a message."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        with suppress(ConnectionError):
            self._channel.send(message)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _leave(number: int, _: object) -> None:
    """Dying at once would leave the terminal raw."""
    raise SystemExit(128 + number)


@contextmanager
def _handling(number: int, handler: Callable[..., None] | signal.Handlers) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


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
            yield from _rest_of(path, copied)
        everything, is_done = {*reading, *parts}, not (follow and reply.growing)
        reading = [] if is_done else unread[-1:]
        for part in everything.difference(reading):
            os.close(part)
        if is_done:
            for path in (each for each in reply.files if each not in copied):
                client.tell(f"its output went to {os.fsdecode(path)}, which cannot be read")
            return
        time.sleep(_POLL_SECONDS)


def _rest_of(path: bytes, copied: dict[bytes, int]) -> Iterator[bytes]:
    """What has been added to a batch job's own file. It is read with this user's rights."""
    file = Path(os.fsdecode(path))
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                start = copied.get(path, 0)
                copied[path] = stream.seek(start if start <= file.stat().st_size else 0)
                while data := stream.read(_READ_BYTES):
                    copied[path] += len(data)
                    yield data
