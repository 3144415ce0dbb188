"""Asking the daemon, which is started if need be. A request is repeated if the daemon dies."""

import fcntl
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel
from berth.host.ipc.protocol import Failure, Notice, Reply, Request, Stopping
from berth.host.jobs.values import HostError
from berth.host.storage.home import Home
from berth.machine.sockets import connect, peer
from berth.model.words import strerror

R = TypeVar("R", bound=Reply)

READY = "ready"
"""What a daemon prints once it listens. Anything else is why it could not start."""

_MOST_ATTEMPTS = 10
_RETRY_SECONDS = 0.2


class Client:
    """Sends requests to the daemon of one folder. `tell` gets its notices."""

    def __init__(self, home: Home, tell: Callable[[str], object] = lambda _: None) -> None:
        self.home, self.tell = home, tell

    def ask(self, request: Request, answer: type[R]) -> R:
        with self.exchange(request) as (reply, _):
            if not isinstance(reply, answer):
                raise HostError(f"the daemon gave an unexpected answer, {type(reply).__name__}")
            return reply

    @contextmanager
    def exchange(self, request: Request) -> Iterator[tuple[Reply, Channel[Reply]]]:
        """The answer, and the connection that it came on."""
        waits = isinstance(request, protocol.Attach | protocol.Wait)
        connection, attempts = self._open(), 1
        while True:
            with connection:
                channel: Channel[Reply] = Channel(connection, Reply, descriptors=True)
                reply = self._answer(channel, request)
                if isinstance(reply, Failure):
                    raise HostError(reply.text)
                if reply is not None and not isinstance(reply, Stopping):
                    yield reply, channel
                    return
            if waits and (reply is not None or self.home.is_shared):
                self.tell("the daemon has stopped; waiting for it to be started again")
                connection = self._await_daemon()
            elif waits or attempts < _MOST_ATTEMPTS:
                time.sleep(min(0.01 * attempts**2, 2))
                connection, attempts = self._open(), attempts + 1
            else:
                raise HostError(f"the daemon does not answer; see {self.home.daemon_log}")

    def stop_daemon(self) -> bool:
        """False if none was running. Returns once it has exited."""
        if (connection := self.reach()) is None:
            return False
        with connection:
            channel: Channel[Reply] = Channel(connection, Reply)
            if isinstance(reply := self._answer(channel, protocol.Shutdown()), Failure):
                raise HostError(reply.text)
            channel.receive()
        return True

    def reach(self) -> socket.socket | None:
        """A connection, if the daemon runs."""
        try:
            connection = connect(self.home.socket)
        except OSError as error:
            raise self._unusable(error) from None
        if connection and (owner := peer(connection)[1]) not in (0, os.geteuid()):
            connection.close()  # It would be sent the environment, with any secrets in it.
            raise HostError(f"the daemon in {self.home.path} belongs to another user, {owner}")
        return connection

    def _answer(self, channel: Channel[Reply], request: Request) -> Reply | None:
        with suppress(ConnectionError):  # It may have said why before it hung up.
            channel.send(protocol.enveloped(request))
        try:
            while isinstance(reply := channel.receive(), Notice):
                self.tell(reply.text)
        except ValueError as error:
            raise HostError(str(error)) from None
        return reply

    def _await_daemon(self) -> socket.socket:
        time.sleep(_RETRY_SECONDS)
        while (connection := self.reach()) is None:
            if not self.home.path.exists():
                raise HostError(f"{self.home.path} was removed")
            time.sleep(_RETRY_SECONDS)
        return connection

    def _open(self) -> socket.socket:
        if not self.home.is_shared and Home.of_machine().is_shared:
            raise HostError("this machine has a daemon that all share; unset BERTH_HOME to use it")
        if connection := self.reach():
            return connection
        if self.home.is_shared:
            raise HostError(
                "this machine's shared daemon is not running;"
                " an administrator can start it with `systemctl start berth`"
            )
        if os.access(self.home.runs / f"{os.environ.get('BERTH_RUN')}.record", os.F_OK):
            # It would be confined to that job's cores, and killed at its end with all it started.
            raise HostError("the daemon is not running, and one of its own jobs cannot start it")
        try:
            self.home.path.mkdir(0o700, parents=True, exist_ok=True)
            self.home.require_own()
            with self.home.start_lock.open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                for _ in range(_MOST_ATTEMPTS):
                    if connection := self.reach():
                        return connection
                    self._start_daemon()
        except OSError as error:
            raise self._unusable(error) from None
        raise HostError(f"the daemon does not start; see {self.home.daemon_log}")

    def _start_daemon(self) -> None:
        import subprocess

        with self.home.daemon_log.open("ab") as log:
            started = subprocess.run(
                [sys.executable, "-P", "-m", "berth", "daemon", "serve", "--detach"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                env=os.environ | {"BERTH_HOME": str(self.home.path)},
                start_new_session=True,
            )
        if (said := started.stdout.decode(errors="replace").strip()) not in (READY, ""):
            raise HostError(said)
        if started.returncode > 0:  # It never got as far as a daemon, and a retry would not either.
            lines = self.home.daemon_log.read_text(errors="replace").strip().splitlines()
            # A usage error is followed by a line that only points to the help.
            said = next((line for line in reversed(lines) if "--help`" not in line), "")
            raise HostError(f"the daemon does not start: {said.removeprefix('error: ')}")

    def _unusable(self, error: OSError) -> HostError:
        return HostError(f"{self.home.path} cannot be used: {strerror(error)}")
