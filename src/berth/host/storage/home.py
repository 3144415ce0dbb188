"""A daemon's folder: where it is, and what lies in it. To change that, see `migrations`."""

import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from berth.host.jobs.values import HostError, JobRef
from berth.machine.files import stamp

SHARED_HOME = "/var/lib/berth"


class Home:
    """The paths in one daemon's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()
        self.socket = path / "socket"
        self.database = path / "state.db"
        self.queue_file = path / "queues.yaml"
        self.storage_classes = path / "storage.yaml"
        self.daemon_log = path / "daemon.log"
        self.daemon_lock = path / "daemon.lock"
        self.start_lock = path / "start.lock"
        self.shared_mark = path / "shared"
        self.runs = path / "runs"
        self.logs = path / "logs"
        self.shims = path / "bin"
        self.volumes = path / "volumes"

    @classmethod
    def find(cls) -> "Home":
        """The one that `BERTH_HOME` names, else the machine's shared one, else the user's own."""
        if named := os.environ.get("BERTH_HOME"):
            return cls(Path(named))
        if (shared := cls.of_machine()).is_shared:
            return shared
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        # Home folders are often on a file server, and each machine needs its own queue.
        return cls(Path(state, "berth", socket.gethostname()))

    @classmethod
    def of_machine(cls) -> "Home":
        return cls(Path(os.environ.get("BERTH_SHARED_HOME") or SHARED_HOME))

    @property
    def is_shared(self) -> bool:
        return os.access(self.shared_mark, os.F_OK)

    @property
    def has_queue_file(self) -> bool:
        return stamp(self.queue_file) is not None

    @property
    def restart_advice(self) -> str:
        how = "sudo systemctl restart berth" if self.is_shared else "berth daemon stop"
        return f"run `{how}`, and the next daemon adopts all its jobs"

    def require_own(self) -> None:
        """Whoever controls the database chooses what the daemon runs, and as whom."""
        for path in (self.path, self.database, self.runs, self.logs):
            with suppress(FileNotFoundError):
                if (owner := path.stat().st_uid) not in (0, os.geteuid()):
                    raise HostError(f"{path} belongs to another user, {owner}")

    def log(self, uid: int, ref: JobRef) -> Path:
        return self.logs / f"{uid}/{ref}.log"

    def script(self, uid: int, ref: JobRef) -> Path:
        """A batch script, while its task runs."""
        return self.logs / f"{uid}/{ref}.script"

    def last_logged_job(self) -> int:
        names = (path.name.partition(".")[0] for path in self.logs.glob("*/*.log"))
        return max((int(name) for name in names if re.fullmatch("[0-9]{1,15}", name)), default=0)
