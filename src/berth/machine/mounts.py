"""The mount table, and removing files without ever passing through a mount.

`os.path.ismount` and `st_dev` miss a bind from the same filesystem, and `shutil.rmtree` empties
such a bind's source before it fails. Only the kernel's own mount ids tell.
"""

import errno
import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_ESCAPE = re.compile(rb"\\([0-3][0-7]{2})")
_FEWEST_FIELDS = 10
_MOUNT_ID = re.compile(rb"mnt_id:\s*([0-9]+)")
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_OPEN_FOLDERS = 64
_ACL_VERSION, _NO_ID = 2, 2**32 - 1
_ACL_OWNER, _ACL_USER, _ACL_GROUP, _ACL_MASK, _ACL_OTHER = 0x01, 0x02, 0x04, 0x10, 0x20


class MountInfo(NamedTuple):
    """One line of /proc/PID/mountinfo."""

    root: str
    """The folder of its filesystem that shows at `point`."""
    point: str
    kind: str
    options: list[str]


def read_table(mountinfo: bytes) -> Iterator[MountInfo]:
    """Only a space parts fields, and only a newline rows: the kernel escapes both in names."""
    for row in mountinfo.split(b"\n"):
        if len(fields := row.split(b" ")) >= _FEWEST_FIELDS:
            root, point, kind, options = map(_unescaped, (*fields[3:5], fields[-3], fields[-1]))
            yield MountInfo(root, point, kind, options.split(","))


def _unescaped(field: bytes) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), field))


def mounts_under(path: Path) -> list[Path]:
    """The mount points at or below a path without symlinks. It touches none, so it cannot hang."""
    top, table = f"{str(path).rstrip('/')}/", read_table(Path("/proc/self/mountinfo").read_bytes())
    return [Path(each.point) for each in table if f"{each.point}/".startswith(top)]


def remove_mount_point(path: Path) -> None:
    """Raises OSError if it is still mounted, or holds anything."""
    _refuse_mounts(path)
    with suppress(FileNotFoundError):
        path.rmdir()


def remove_tree(path: Path) -> None:
    """Raises OSError if anything is mounted in it, also if that happens while it is at work."""
    path = path.parent.resolve() / path.name
    _refuse_mounts(path)
    try:
        parent = os.open(path.parent, _FOLDER)
    except FileNotFoundError:
        return
    trail = [(parent, [path.name])]
    try:
        home = _mount_id(parent)
        while trail[0][1]:
            folder, names = trail[-1]
            if not names:
                os.close(trail.pop()[0])
                os.rmdir(trail[-1][1].pop(), dir_fd=trail[-1][0])
                continue
            try:
                inner = os.open(names[-1], _FOLDER, dir_fd=folder)
            except FileNotFoundError:
                names.pop()
            except NotADirectoryError:
                os.unlink(names.pop(), dir_fd=folder)
            else:
                trail.append((inner, []))
                if _mount_id(inner) != home:
                    raise _mounted(path.parent.joinpath(*(each[-1] for _, each in trail[:-1])))
                opened = Path(f"/proc/self/fd/{inner}")
                opened.chmod(stat.S_IRWXU)
                if len(trail) <= _MOST_OPEN_FOLDERS:
                    trail[-1][1].extend(each.name for each in opened.iterdir())
                    continue
                # A deep tree would use up the process's descriptors, so its rest moves to the top.
                os.close(trail.pop()[0])
                (top, later), name = trail[1], os.urandom(12).hex()
                os.rename(names.pop(), name, src_dir_fd=folder, dst_dir_fd=top)
                later.insert(0, name)
    finally:
        for descriptor, _ in trail:
            os.close(descriptor)


def make_private_folder(path: Path, uid: int) -> None:
    """A folder that only `uid` may pass through, and in which even they can rename nothing."""
    with suppress(FileExistsError):
        path.mkdir(0o700)
    if not stat.S_ISDIR((found := path.lstat()).st_mode) or found.st_uid != os.geteuid():
        raise FileExistsError(errno.EEXIST, "something else has that name", str(path))
    if uid != os.geteuid():
        entries = [(_ACL_OWNER, 7, _NO_ID), (_ACL_USER, 1, uid), (_ACL_GROUP, 0, _NO_ID)]
        entries += [(_ACL_MASK, 1, _NO_ID), (_ACL_OTHER, 0, _NO_ID)]
        packed = b"".join(struct.pack("<HHI", *entry) for entry in entries)
        os.setxattr(path, "system.posix_acl_access", struct.pack("<I", _ACL_VERSION) + packed)


def _refuse_mounts(path: Path) -> None:
    if mounted := mounts_under(path):
        raise _mounted(mounted[0])


def _mounted(path: Path) -> OSError:
    return OSError(errno.EBUSY, "it is still mounted", str(path))


def _mount_id(descriptor: int) -> bytes:
    found = _MOUNT_ID.search(Path(f"/proc/self/fdinfo/{descriptor}").read_bytes())
    if found is None:
        raise OSError(errno.ENOSYS, "this kernel does not say which mount a file is on")
    return found[1]
