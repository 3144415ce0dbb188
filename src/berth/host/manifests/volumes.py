"""A pod's volumes as mounts. The ConfigMaps, Secrets and claims that it names come with it."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from msgspec import UNSET, UnsetType

from berth.formats.documents import Document
from berth.formats.files.inventory import Entry
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.volumes.storage import ask_of
from berth.host.jobs.mounts import Claim, File, Files, HostPath, Mount, Scratch
from berth.model.quantities import QuantityError, to_millis
from berth.model.volumes import ONE_POD


class VolumeMount(schema.Fields, frozen=True):
    """An entry of a container's `volumeMounts`."""

    name: str
    mount_path: str
    read_only: bool | None = None
    sub_path: str | None = None
    sub_path_expr: str | None = None


class _HostPath(schema.Fields, frozen=True):
    path: str
    type: str | None = None


class _EmptyDir(schema.Fields, frozen=True):
    medium: str | None = None
    size_limit: schema.Quantity = None


class _Item(schema.Fields, frozen=True):
    key: str
    path: str
    mode: int | None = None


class _Projection(schema.Named, frozen=True):
    secret_name: str | None = None
    items: tuple[_Item, ...] | None = None
    default_mode: int | None = None
    optional: bool | None = None


class _ClaimSource(schema.Fields, frozen=True):
    claim_name: str
    read_only: bool | None = None


class _ClaimSpec(schema.VolumeClaimSpec, frozen=True):
    data_source: object = None
    data_source_ref: object = None


class _ClaimTemplate(schema.VolumeClaimTemplate, frozen=True):
    spec: _ClaimSpec | None = None


class _Ephemeral(schema.Fields, frozen=True):
    volume_claim_template: _ClaimTemplate | None = None


class _StoredClaim(schema.Object, frozen=True):
    spec: _ClaimSpec | None = None


class Volume(schema.Fields, frozen=True):
    """An entry of a pod's `volumes`."""

    name: str
    host_path: _HostPath | None = None
    empty_dir: _EmptyDir | UnsetType | None = UNSET
    config_map: _Projection | None = None
    secret: _Projection | None = None
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _Ephemeral | None = None


class _ConfigMap(schema.Object, frozen=True):
    data: dict[str, str] | None = None
    binary_data: dict[str, bytes] | None = None


class _Secret(schema.Object, frozen=True):
    string_data: dict[str, str] | None = None
    data: dict[str, bytes] | None = None


_KINDS: dict[str, type[schema.Object]] = {
    "ConfigMap": _ConfigMap,
    "Secret": _Secret,
    "PersistentVolumeClaim": _StoredClaim,
}


_PATH_TYPES = {
    "Directory": stat.S_ISDIR,
    "DirectoryOrCreate": stat.S_ISDIR,
    "File": stat.S_ISREG,
    "FileOrCreate": stat.S_ISREG,
    "Socket": stat.S_ISSOCK,
    "CharDevice": stat.S_ISCHR,
    "BlockDevice": stat.S_ISBLK,
}


def unenforced(volumes: Iterable[Volume], mounts: Sequence[VolumeMount]) -> Iterator[str]:
    """What the mounted volumes go without. A `sizeLimit` holds for memory mounted once, whole."""
    for volume in volumes:
        if not (own := [each for each in mounts if each.name == volume.name]):
            continue
        if (host := volume.host_path) and host.type and host.type not in _PATH_TYPES:
            yield f'the unknown type "{host.type}" of "{volume.name}"'
        if not ((empty := volume.empty_dir) and empty.size_limit):
            continue
        if empty.medium != "Memory" or len(own) > 1 or own[0].sub_path:
            yield f'the sizeLimit of "{volume.name}"'


class MountReader:
    """Turns a container's `volumeMounts` into mounts, with the objects that they name."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._objects: dict[tuple[str, str, str | None], Any] = {}
        for document in documents:
            if document.api_version == "v1" and document.kind in _KINDS:
                value = document.decode(_KINDS[document.kind])
                self._objects[document.kind, value.namespace, value.metadata.name] = value

    def mounts(
        self, entry: Entry, volumes: Iterable[Volume], written: Iterable[VolumeMount]
    ) -> tuple[Mount, ...]:
        """One container's. Raises `InputError`."""
        by_name, mounts = {volume.name: volume for volume in volumes}, []
        for each in written:

            def fail(cause: str, name: str = each.name) -> NoReturn:
                raise entry.error(f'{entry}: the volume "{name}" {cause}')

            if (volume := by_name.get(each.name)) is None:
                fail("is mounted, but is not under `volumes`")
            if each.sub_path_expr:
                fail("has a subPathExpr, which cannot be used here; give a subPath")
            try:
                source = self._source(volume, entry.key.namespace, fail)
            except QuantityError as error:
                fail(f"has a bad size: {error}")
            claim = volume.persistent_volume_claim
            read_only = bool(each.read_only or (claim and claim.read_only))
            mounts.append(
                Mount(source, os.fsencode(each.mount_path), read_only, each.sub_path or "")
            )
        return tuple(mounts)

    def _source(
        self, volume: Volume, namespace: str, fail: Callable[[str], NoReturn]
    ) -> HostPath | Scratch | Files | Claim:
        if host := volume.host_path:
            if not host.path.startswith("/"):
                fail("has a hostPath that is not absolute")
            if "\0" in host.path:
                fail("has a hostPath with a NUL in it")
            _check_type(host, fail)
            is_file = host.type == "FileOrCreate"
            create = is_file or host.type == "DirectoryOrCreate"
            return HostPath(os.fsencode(host.path), create, is_file)
        if empty := volume.empty_dir:
            size = max(to_millis(empty.size_limit) // 1000, 0)
            return Scratch(volume.name, empty.medium == "Memory", size)
        if projection := volume.config_map or volume.secret:
            kind = "ConfigMap" if volume.config_map else "Secret"
            name = projection.name or projection.secret_name
            if (
                not (found := self._objects.get((kind, namespace, name)))
                and not projection.optional
            ):
                fail(f'needs the {kind} "{name}", which the input lacks')
            return Files(volume.name, _files(_contents(found), projection, fail))
        if named := volume.persistent_volume_claim:
            found = self._objects.get(("PersistentVolumeClaim", namespace, named.claim_name))
            if found is None:
                return Claim(named.claim_name)
            return _claim(named.claim_name, _ClaimTemplate(found.metadata, found.spec), fail)
        if volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
            return _claim(volume.name, template, fail, ephemeral=True)
        if volume.empty_dir is None:  # A bare `emptyDir:`, which the API server takes too.
            return Scratch(volume.name)
        return fail("is not a hostPath, emptyDir, configMap, secret, claim or ephemeral volume")


def _check_type(host: _HostPath, fail: Callable[[str], NoReturn]) -> None:
    if not host.type or host.type not in _PATH_TYPES:
        return
    with suppress(OSError):  # One that is still missing when the job starts fails it then.
        if not _PATH_TYPES[host.type](Path(host.path).stat().st_mode):
            fail(f"has a hostPath of the type {host.type}, which {host.path} is not")


def _claim(
    name: str,
    template: _ClaimTemplate,
    fail: Callable[[str], NoReturn],
    *,
    ephemeral: bool = False,
) -> Claim:
    ask = ask_of(template)
    if ask.block or (template.spec and (template.spec.volume_name or template.spec.selector)):
        fail("asks for a block device or a particular PersistentVolume, which is not offered here")
    if template.spec and (template.spec.data_source or template.spec.data_source_ref):
        fail("has a dataSource, but a volume here always starts empty")
    if ask.size <= 0:
        fail("needs a size, as resources.requests.storage")
    return Claim(name, ask.size, ask.storage_class or "", ONE_POD in ask.modes, ephemeral)


def _contents(found: _ConfigMap | _Secret | None) -> dict[str, bytes]:
    if found is None:
        return {}
    if isinstance(found, _ConfigMap):
        texts, binaries = found.data, found.binary_data
    else:
        texts, binaries = found.string_data, found.data
    return {**(binaries or {}), **{key: text.encode() for key, text in (texts or {}).items()}}


def _files(
    contents: dict[str, bytes], projection: _Projection, fail: Callable[[str], NoReturn]
) -> tuple[File, ...]:
    files = []
    for item in projection.items or [_Item(key, key) for key in contents]:
        if item.key in contents:
            mode = next(it for it in (item.mode, projection.default_mode, 0o644) if it is not None)
            files.append(File(item.path, contents[item.key], mode))
        elif not projection.optional:
            fail(f'names the key "{item.key}", which its source lacks')
    return tuple(files)
