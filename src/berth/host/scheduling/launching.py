"""The daemon's end of the launcher, and the cgroups in which that one's jobs are put.

Under systemd the launcher gets a scope of its own. The daemon's unit cannot hold the jobs' groups:
while it hands out controllers it takes no process, and so could not be restarted. A scope lasts
until its last job has ended, whichever daemon has adopted it.
"""

import logging
import socket
import subprocess
import sys

from berth.host.ipc.channel import Channel
from berth.host.supervisor.messages import SHUTDOWN_SIGNAL, VERSION, Launch
from berth.machine import cgroups, systemd

log = logging.getLogger(__name__)


class LauncherLink:
    """Starts the launcher, and another whenever that one has died."""

    def __init__(self, *, use_cgroups: bool, daemon_unit: str | None) -> None:
        """With the daemon's unit, it makes a scope, which at shutdown is stopped after that."""
        self._use_cgroups, self._daemon_unit = use_cgroups, daemon_unit
        self.cgroups = cgroups.Parents()
        self.fault = ""
        """Why systemd gave no scope, if it did not."""
        self._start()

    def revive(self) -> None:
        if self._process.poll() is not None:
            self._channel.socket.close()
            self._start()

    def send(self, launch: Launch, listener: socket.socket) -> None:
        """Raises OSError if the launcher has died since the grant, whose scope went with it."""
        self._channel.send(launch, [listener.fileno()])

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "berth.host.supervisor.launcher", str(VERSION)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        self._channel: Channel[None] = Channel(ours, None)
        self.cgroups, self.fault = cgroups.Parents(), ""
        if self._daemon_unit:
            try:
                return self._enter_scope(self._process.pid, self._daemon_unit)
            except OSError as error:
                self.fault = f"jobs have no scope of their own, so limits may be weaker: {error}"
                log.warning("%s", self.fault)
        if self._use_cgroups:
            self.cgroups = cgroups.find_parents(is_managed=systemd.is_running())
        return None

    def _enter_scope(self, pid: int, daemon_unit: str) -> None:
        systemd.move_to_scope(
            pid, f"berth-jobs-{pid}.scope", "Berth's jobs", [daemon_unit], SHUTDOWN_SIGNAL
        )
        if self._use_cgroups:
            self.cgroups = cgroups.take_over(pid)
