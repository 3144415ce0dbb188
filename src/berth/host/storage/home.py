"""A daemon's folder: where it is, and what lies in it. To change that, see `migrations`."""

import os
import re
from contextlib import suppress
from pathlib import Path

from berth.host.jobs.values import HostError, JobRef
from berth.host.storage import location
from berth.machine.files import stamp


class Home:
    """The paths in one daemon's folder."""

    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()
        self.socket = path / location.SOCKET
        self.database = path / "state.db"
        self.queue_file = path / "queues.yaml"
        self.storage_classes = path / "storage.yaml"
        self.daemon_log = path / "daemon.log"
        self.daemon_lock = path / "daemon.lock"
        self.start_lock = path / "start.lock"
        self.shared_mark = path / location.SHARED_MARK
        self.page_links = path / "page.json"
        self.runs = path / "runs"
        self.logs = path / "logs"
        self.shims = path / "bin"
        self.volumes = path / "volumes"

    @classmethod
    def find(cls) -> "Home":
        return cls(Path(location.find()))

    @classmethod
    def of_machine(cls) -> "Home":
        return cls(Path(location.of_machine()))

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
