"""The daemon's queues.yaml, which is read again whenever it changes."""

import logging
from pathlib import Path

from berth.formats.errors import InputError
from berth.host.jobs.values import HostError
from berth.machine.files import stamp
from berth.model.queues import QueueConfig

log = logging.getLogger(__name__)


class QueueFile:
    """The queue configuration that is in force, and its file."""

    def __init__(self, path: Path) -> None:
        """Raises `HostError` for a bad file, as there is no good one to fall back on."""
        self._path, self._stamp = path, stamp(path)
        self.config = self._read()
        """The last good one. None if there is no file."""
        self.fault = ""
        """Why the file is not in force, if it is not."""

    def reload(self) -> bool:
        """Whether `config` has changed."""
        if (now := stamp(self._path)) == self._stamp:
            return False
        self._stamp, before = now, self.config
        try:
            self.config, self.fault = self._read(), ""
        except HostError as error:
            self.fault = f"the queues stay as they were: {error}"
            log.warning("%s", self.fault)
        return self.config != before

    def _read(self) -> QueueConfig | None:
        if self._stamp is None:
            return None
        from berth.formats.yunikorn.reader import read_path

        if not self._stamp.size:  # As it is for a moment, while it is being saved.
            raise HostError(f"{self._path} is empty; remove it to have no queues")
        try:
            file = read_path(self._path)
        except InputError as error:
            raise HostError(str(error)) from None
        for warning in file.warnings:
            log.warning("%s", warning)
        return file.config
