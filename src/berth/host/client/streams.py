"""This process's standard streams and signals, joined to a running job's through its supervisor."""

from __future__ import annotations

import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from berth.host.ipc.wire import CHUNK, Wire
from berth.model.words import strerror

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DETACH_KEY = b"\x1d"
"""Ctrl-], as in telnet."""

_DOUBLE_INTERRUPT_SECONDS = 1.0
_HANDLED = (signal.SIGINT, signal.SIGWINCH)


class Left(Exception):
    """This client leaves the job running. It says why, or how to return."""


class Detached(Left):
    """The user wanted that."""


def has_terminal() -> bool:
    """Whether a person is at all three standard streams, and this process is in the foreground."""
    try:
        return all(map(os.isatty, range(3))) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


class Session:
    """Its messages are those of `supervisor.messages` and `ipc.protocol`, which never change."""

    def __init__(self, wire: Wire, raw: bool, tell: Callable[[str], object], job: str) -> None:
        self._wire, self._raw, self._tell, self._job = wire, raw, tell, job
        self._may_send = True
        self._interrupted = -_DOUBLE_INTERRUPT_SECONDS

    def run(self) -> dict[str, Any] | None:
        """The outcome, or None if the supervisor hangs up without one."""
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

    def _relay(self) -> dict[str, Any] | None:
        wire = self._wire
        while True:
            while (message := wire.pop()) is not None:
                match message:
                    case {"type": "Output", "stream": stream, "data": data}:
                        self._write(stream, data)
                    case {"type": "Consumed"}:
                        self._may_send = True
                    case {"type": "Notice", "text": text}:
                        self._tell(text)
                    case {"type": "Ended", "outcome": dict(outcome)}:
                        return outcome
            connection = wire.socket.fileno()
            ready, _, _ = select.select([connection, 0] if self._may_send else [connection], [], [])
            if connection in ready and not wire.fill():
                return None
            if 0 in ready:
                self._pass_input()

    def _pass_input(self) -> None:
        try:
            data = os.read(0, CHUNK)
        except OSError:
            data = b""
        if self._raw and DETACH_KEY in data:
            raise Detached(f"detached; `berth attach {self._job}` returns to the job")
        self._may_send = False
        self._send("Input", data=data)

    def _write(self, stream: int, data: bytes) -> None:
        try:
            while data:
                select.select([], [stream], [])  # Another process may have made it non-blocking.
                with suppress(BlockingIOError):
                    data = data[os.write(stream, data) :]
        except BrokenPipeError:
            self._send("Signal", number=signal.SIGPIPE.value)
        except OSError as error:
            why = strerror(error)
            raise Left(f"the output cannot be written: {why}; the job goes on") from None

    def _interrupt(self, *_: object) -> None:
        last, self._interrupted = self._interrupted, time.monotonic()
        if self._interrupted - last < _DOUBLE_INTERRUPT_SECONDS:
            raise KeyboardInterrupt
        self._send("Signal", number=signal.SIGINT.value)

    def _resize(self, *_: object) -> None:
        """The first one also tells the supervisor that this client is ready."""
        rows, columns = termios.tcgetwinsize(0) if self._raw else (0, 0)
        self._send("Resize", rows=rows, columns=columns)

    def _send(self, kind: str, **fields: object) -> None:
        """Signal handlers send too, and must not cut into a message."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
        with suppress(ConnectionError):
            self._wire.send({"type": kind, **fields})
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
