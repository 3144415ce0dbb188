"""`berth shell`: commands inside a run that are not the job's own, each with its own client."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress

from berth.host.ipc import protocol
from berth.host.ipc.channel import framed
from berth.host.jobs.values import Identity, JobRef, Outcome
from berth.host.supervisor.relay import Relay, Watch
from berth.machine import processes
from berth.model.words import strerror

_MOST = 32


class _Guest:
    def __init__(self, owner: Identity, terminal: bool) -> None:
        with processes.acting_as(owner.uid, owner.gid, owner.groups):
            self.relay = Relay(None, terminal, self.signal)
        self.process: subprocess.Popen[bytes] | None = None
        self.status: int | None = None

    def signal(self, number: int) -> None:
        if self.process and self.status is None:
            with suppress(OSError):
                os.killpg(self.process.pid, number)


class Guests:
    """Their output is not logged, their status is not the job's, and they hold nothing up."""

    def __init__(self, ref: JobRef, owner: Identity) -> None:
        self._ref, self._owner = ref, owner
        self._guests: list[_Guest] = []

    def start(
        self,
        client: socket.socket,
        terminal: bool,
        start: Callable[[Relay], subprocess.Popen[bytes] | int],
    ) -> None:
        try:
            if len(self._guests) >= _MOST:
                raise OSError(f"a job takes {_MOST} commands at once")
            guest = _Guest(self._owner, terminal)
        except OSError as error:
            with client, suppress(OSError):
                client.send(
                    framed(protocol.Ended(self._ref, Outcome("failed", 2, strerror(error))))
                )
            return
        self._guests.append(guest)
        guest.relay.serve(client)
        if isinstance(started := start(guest.relay), int):
            guest.status = started
        else:
            guest.process = started

    def exited(self, pid: int, wait_status: int) -> None:
        for guest in self._guests:
            if guest.process and guest.process.pid == pid and guest.status is None:
                guest.process.returncode = code = os.waitstatus_to_exitcode(wait_status)
                guest.status = 128 - code if code < 0 else code
                guest.relay.drain()

    def watches(self) -> Iterator[Watch]:
        for guest in list(self._guests):
            if not guest.relay.has_clients or (guest.status is not None and guest.relay.is_flushed):
                self._end(guest, "")
            else:
                yield from guest.relay.watches()

    def hang_up(self) -> None:
        """An interactive shell ignores TERM."""
        for guest in self._guests:
            guest.signal(signal.SIGHUP)

    def close(self) -> None:
        for guest in list(self._guests):
            self._end(guest, "the job has ended")

    def _end(self, guest: _Guest, note: str) -> None:
        guest.signal(signal.SIGHUP)
        self._guests.remove(guest)
        status = guest.status or 0
        outcome = Outcome("failed" if status else "succeeded", status, note)
        guest.relay.close(protocol.Ended(self._ref, outcome), wait=False)
