"""What a job mounts. Mounts are stored: see `storage.migrations`."""

import os

from msgspec import Struct


class _Source(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class HostPath(_Source, frozen=True):
    """A file or folder of this machine."""

    path: bytes
    create: bool = False
    is_file: bool = False


class Scratch(_Source, frozen=True):
    """Empty at the start of each run, and gone at its end."""

    name: str
    memory: bool = False
    size: int = 0


class File(Struct, frozen=True):
    """One key of a ConfigMap or Secret."""

    path: str
    data: bytes
    mode: int = 0o644


class Files(_Source, frozen=True):
    """A read-only folder, made from a ConfigMap or Secret."""

    name: str
    files: tuple[File, ...]


class Claim(_Source, frozen=True):
    """One of its user's volumes. With a `size`, it is made if they have none of that name."""

    name: str
    size: int = 0
    storage_class: str = ""
    exclusive: bool = False
    """Only one job at a time may mount it."""
    ephemeral: bool = False
    """Each task has one of its own, which is deleted after it."""


class Mount(Struct, frozen=True, omit_defaults=True):
    """A volume, and where a command sees it."""

    source: HostPath | Scratch | Files | Claim
    target: bytes
    read_only: bool = False
    sub_path: str = ""


def parse_mount(text: str, is_here: bool = True) -> Mount:
    """`SOURCE:TARGET[:ro]`, where SOURCE is a path or `claim=NAME`. Raises ValueError."""
    source, target, mode, *extra = [*text.split(":"), "", ""]
    if not (source and target.startswith("/")) or mode not in ("", "ro", "rw") or any(extra):
        raise ValueError(f'"{text}" is not SOURCE:TARGET or SOURCE:TARGET:ro, with TARGET absolute')
    if source.startswith("claim="):
        return Mount(Claim(source.removeprefix("claim=")), os.fsencode(target), mode == "ro")
    if not is_here:
        if not source.startswith("/"):
            raise ValueError(f"{source}: a node's path must be absolute")
        return Mount(HostPath(os.fsencode(source)), os.fsencode(target), mode == "ro")
    try:
        path = os.path.realpath(os.path.expanduser(source), strict=True)  # noqa: PTH111
    except OSError as error:
        raise ValueError(f"{source}: {str(error.strerror).lower()}") from None
    return Mount(HostPath(os.fsencode(path)), os.fsencode(target), mode == "ro")
