"""Claims, and what may have been done for them. Nothing is asked of a driver until it is here.

Only intent is kept. After a crash each step that was intended is uncertain, and is repeated or
undone, which the CSI specification makes safe.
"""

import msgspec

from berth.host.jobs.mounts import Claim
from berth.host.jobs.values import Identity
from berth.host.storage.database import Database, as_json


class StorageClass(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """An entry of `storage.yaml`: a CSI driver, and how to call it."""

    socket: str
    default: bool = False
    parameters: dict[str, str] = {}
    fs_type: str = ""
    mount_options: list[str] = []
    timeout_seconds: float = 120.0


class VolumeRecord(msgspec.Struct):
    """What is stored of a claim."""

    id: str
    """Its name for the driver, and its folder's."""
    owner: Identity
    claim: Claim
    storage: StorageClass
    """As it was when the claim was made."""
    handle: str = ""
    context: dict[str, str] = {}
    steps: set[str] = set()
    """Of `create`, `attach` and `stage`, those that may have taken effect."""
    jobs: set[str] = set()
    """Those for which it may be published."""
    deleting: bool = False


class VolumeStore:
    """Reads and writes the table `volumes`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._saved: dict[str, str] = dict(database.select("id, record FROM volumes"))
        self.found = [database.decode(text, VolumeRecord) for text in self._saved.values()]

    def save(self, record: VolumeRecord) -> None:
        if (text := as_json(record)) != self._saved.get(record.id):
            with self._database.transaction() as db:
                db.execute("REPLACE INTO volumes VALUES (?, ?)", (record.id, text))
            self._saved[record.id] = text

    def forget(self, record: VolumeRecord) -> None:
        with self._database.transaction() as db:
            db.execute("DELETE FROM volumes WHERE id = ?", (record.id,))
        self._saved.pop(record.id, None)
