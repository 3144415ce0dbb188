"""The folders that last for one run: scratch space, and the files of configMaps and secrets."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from berth.host.jobs.mounts import Files, Scratch
from berth.host.jobs.values import Identity
from berth.machine import mounts

_SHARED_MEMORY = Path("/dev/shm")
_NAME = re.compile(r"berth-([0-9a-f]+)")


class RunFolders:
    """Makes and removes runs' folders. Each run has one under `root`, for later daemons to find."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def tokens(self) -> set[str]:
        """`root` may be a link or a mount that leads to other files. Those are never removed."""
        return {ours[1] for each in self._root.iterdir() if (ours := _NAME.fullmatch(each.name))}

    def make(
        self, token: str, owner: Identity, sources: Iterable[Scratch | Files]
    ) -> dict[Scratch | Files, Path]:
        on_disk, in_memory = self._places(token)
        mounts.make_private_folder(on_disk, owner.uid)
        made = {}
        for number, source in enumerate(sources):
            parent = in_memory if isinstance(source, Scratch) and source.memory else on_disk
            mounts.make_private_folder(parent, owner.uid)
            made[source] = folder = parent / str(number)
            folder.mkdir(0o700)
            for file in source.files if isinstance(source, Files) else ():
                (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
                (folder / file.path).write_bytes(file.data)
                (folder / file.path).chmod(file.mode & 0o777)
            # The top comes last, as from then on its owner can change what is in it.
            for path in [*folder.rglob("*"), folder] if owner.uid != os.geteuid() else ():
                os.chown(path, owner.uid, owner.gid)
        return made

    def remove(self, token: str) -> None:
        for place in reversed(self._places(token)):
            mounts.remove_tree(place)

    def _places(self, token: str) -> tuple[Path, Path]:
        return self._root / f"berth-{token}", _SHARED_MEMORY / f"berth-{token}"
