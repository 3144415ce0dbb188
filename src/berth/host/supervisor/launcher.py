"""A small process that gives each job a supervisor.

The daemon is too large to fork quickly, and a fresh Python is slower still. Even a fork of this
process costs more than a trivial job, so a supervisor that is done stays a moment for the next.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress

from msgspec import Raw

from berth.host.ipc.channel import Channel
from berth.host.supervisor.messages import SHUTDOWN_SIGNAL, VERSION, Launch
from berth.host.supervisor.supervisor import Supervisor
from berth.machine import processes

_IDLE_MILLISECONDS = 1000
_KEPT_SIGNALS = {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}
"""Two cannot be set. Python ignores the others, and restores them in its children."""


class Launcher:
    """Hands each `Launch`, unread, to an idle supervisor process, or forks one."""

    def __init__(self, daemon: socket.socket) -> None:
        self._daemon: Channel[Raw] = Channel(daemon, Raw, descriptors=True)
        self._poller = select.poll()
        self._poller.register(daemon, select.POLLIN)
        self._busy: dict[int, socket.socket] = {}
        self._idle: list[socket.socket] = []

    def run(self) -> None:
        """Until the daemon has gone. What it sent before that is still started."""
        while True:
            ready = dict(self._poller.poll(_IDLE_MILLISECONDS if self._idle else None))
            while self._idle and not ready:
                self._idle.pop().close()
            for descriptor in ready.keys() & self._busy.keys():
                self._poller.unregister(descriptor)
                self._idle.append(self._busy.pop(descriptor))
            if self._daemon.socket.fileno() in ready and not self._daemon.fill():
                return
            while launch := self._daemon.pop():
                self._assign(launch, self._daemon.descriptors[0])
                os.close(self._daemon.descriptors.pop(0))

    def _assign(self, launch: Raw, listener: int) -> None:
        while True:
            worker = self._idle.pop() if self._idle else self._fork()
            try:
                with suppress(BlockingIOError):  # Take the byte by which it said that it is idle.
                    worker.recv(1, socket.MSG_DONTWAIT)
                Channel(worker, None).send(launch, [listener])
            except ConnectionError:  # It was killed.
                worker.close()
            else:
                self._busy[worker.fileno()] = worker
                self._poller.register(worker, select.POLLIN)
                return

    def _fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        if os.fork() == 0:
            try:
                for inherited in (ours, self._daemon.socket, *self._busy.values()):
                    inherited.close()
                for listener in self._daemon.descriptors:
                    os.close(listener)
                _work(theirs)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        theirs.close()
        return ours


def _work(launcher: socket.socket) -> None:
    os.setsid()
    processes.adopt_orphans()  # Nothing can leave a job's tree.
    channel: Channel[Launch] = Channel(launcher, Launch, descriptors=True)
    while launch := channel.receive():
        Supervisor(launch, socket.socket(fileno=channel.descriptors.pop())).run()
        with suppress(ConnectionError):
            launcher.send(b".")


def main() -> None:
    """Standard input is a socket to the daemon, and the argument is the daemon's version."""
    if sys.argv[1:] != [str(VERSION)]:
        raise SystemExit("no job can start: Berth was upgraded, and the daemon must be restarted")
    daemon = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    # What the first client ignored, as under nohup or in `$(...)`, every job would ignore too.
    for number in signal.valid_signals() - _KEPT_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(SHUTDOWN_SIGNAL, lambda *_: os._exit(0))
    gc.freeze()
    Launcher(daemon).run()


if __name__ == "__main__":
    main()
