"""Users' claims by name, and the storage classes that the daemon's administrator offers.

Classes come only from the daemon's folder. A driver runs as root, so a class or a volume handle
from a manifest could reach data that its user may not.
"""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from berth.formats.errors import InputError
from berth.host.jobs.mounts import Claim
from berth.host.jobs.values import HostError, Identity
from berth.host.volumes.reconciler import Reconciler, Volume
from berth.host.volumes.store import StorageClass, VolumeRecord

_LARGEST_FILE = 1 << 20
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")


class ClaimRegistry:
    """Finds a user's claim by name, or makes it in a storage class."""

    def __init__(self, reconciler: Reconciler, classes: Path) -> None:
        self._reconciler, self._classes = reconciler, classes

    def find(self, owner: Identity, name: str) -> Volume | None:
        for volume in self._reconciler.volumes.values():
            record = volume.record
            if (record.owner.uid, record.claim.name) == (owner.uid, name) and not record.deleting:
                return volume
        return None

    def check(self, owner: Identity, claim: Claim) -> None:
        if not _NAME.fullmatch(claim.name):
            raise HostError(f'"{claim.name}" is not a name of letters, digits, ".", "_" and "-"')
        if claim.ephemeral or self.find(owner, claim.name) is None:
            self._new(owner, claim)

    def record(self, owner: Identity, claim: Claim) -> VolumeRecord:
        """As it is, or as it would be made."""
        found = None if claim.ephemeral else self.find(owner, claim.name)
        return found.record if found else self._new(owner, claim)

    def obtain(self, owner: Identity, claim: Claim, job: str = "") -> Volume:
        claim = replace(claim, name=own_name(claim, job))
        return self.find(owner, claim.name) or self._reconciler.add(self._new(owner, claim))

    def _new(self, owner: Identity, claim: Claim) -> VolumeRecord:
        if not 0 < claim.size < 2**63:
            raise HostError(f'you have no volume "{claim.name}"; see `berth volumes create`')
        classes = self._read_classes()
        usual = (name for name, each in classes.items() if each.default or len(classes) == 1)
        if (name := claim.storage_class or next(usual, "")) not in classes:
            wanted = f'storage class "{name}"' if name else "default storage class"
            raise HostError(f'the volume "{claim.name}" needs a {wanted} in {self._classes}')
        claim = replace(claim, storage_class=name)
        return VolumeRecord(f"berth-{os.urandom(12).hex()}", owner, claim, classes[name])

    def _read_classes(self) -> dict[str, StorageClass]:
        from berth.formats.documents.reader import only_document
        from berth.formats.documents.sources import read_file

        if not os.path.lexists(self._classes):
            return {}
        try:
            document = only_document(read_file(self._classes, _LARGEST_FILE))
            classes = document.decode(dict[str, StorageClass]) if document else {}
        except InputError as error:
            raise HostError(str(error)) from None
        for name, each in classes.items():
            if not each.socket.startswith("/") or not 0 < each.timeout_seconds <= 86400:
                cause = "socket must be an absolute path, and timeoutSeconds from 0 to 86400"
                raise HostError(f"{self._classes}: {name}: {cause}")
        return classes


def own_name(claim: Claim, job: str) -> str:
    """No name that a user gives has a slash."""
    return f"{job}/{claim.name}" if claim.ephemeral else claim.name
