"""Read from a cluster what `plan` needs, a page at a time.

The kinds are those of `checks.kinds`, so whatever `plan` learns to read is saved too.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from typing import IO, Any

import msgspec

from berth.formats import kueue, usage
from berth.formats.dialects import volcano
from berth.formats.documents.json_values import INCOMPLETE
from berth.formats.errors import InputError
from berth.formats.files.checks.kinds import every_type
from berth.formats.hami import config as hami
from berth.formats.kubernetes import schema
from berth.formats.kueue import configuration
from berth.formats.objects.abridge import MARK, abridge, abridge_settings
from berth.formats.workloads.roles import Workload
from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES
from berth.kube.api import NODES, PODS, Access, ApiError, Client, ClusterError, Resource
from berth.kube.api.pages import pages
from berth.kube.api.resources import discover

Warn = Callable[[str], object]
TypedList = dict[str, Any]
"""Such as a `PodList`, with its `items` already in JSON."""

_REQUIRED = (NODES, PODS)
_START = b'{"apiVersion":"v1","kind":"List","items":[\n'


class _Names(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    metadata: _Names


class _ConfigMap(_Named, rename="camel"):
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


def read(access: Access, warn: Warn, *, whole_workloads: bool = False) -> Iterator[TypedList]:
    """Objects come abridged. `whole_workloads` is for readers that save nothing."""
    with asyncio.Runner() as runner:
        lists = _read(access, warn, whole_workloads)

        async def advance() -> TypedList | None:
            return await anext(lists, None)

        while page := runner.run(advance()):
            yield page


def write(lists: Iterable[TypedList], file: IO[bytes]) -> int:
    """Write one JSON List, an object to a line, and return how many it holds."""
    count, incomplete = 0, dict[str, None]()
    for page in lists:
        incomplete |= dict.fromkeys(page.get(INCOMPLETE, ()))
        for item in page["items"]:
            file.writelines((b",\n" if count else _START, item))
            count += 1
    note = b',"%s":%s' % (INCOMPLETE.encode(), msgspec.json.encode(list(incomplete)))
    file.writelines((b"" if count else _START, b"\n]", note if incomplete else b"", b"}\n"))
    return count


def is_snapshot(blocks: Iterator[bytes]) -> bool:
    """Whether `write` wrote all of this. kubectl lays a list out otherwise, and `>>` adds to it."""
    rest = next(blocks, b"")
    if not rest.startswith(_START):
        return False
    while (end := rest.find(b"\n]")) < 0:
        if not (block := next(blocks, b"")):
            return True  # It was cut short.
        rest = rest[-1:] + block
    return b"\n" not in (rest[end:] + next(blocks, b"")).strip()


async def _read(access: Access, warn: Warn, whole: bool) -> AsyncGenerator[TypedList, None]:
    async with Client(access) as client:
        groups = {"": await discover(client, "")}
        for (group, kind), shape in every_type().items():
            resource = None
            try:
                if group not in groups:
                    groups[group] = await discover(client, group)
                if not (resource := groups[group].get(kind)):
                    continue
                async for page in pages(client, resource.path(), consistent=False):
                    items = _items(page.items or (), resource, shape, warn, whole)
                    yield {
                        "apiVersion": resource.api_version,
                        "kind": f"{kind}List",
                        "items": items,
                    }
                    if len(items) < len(page.items or ()):
                        yield _lacking(kind)
            except ApiError as error:
                if resource in _REQUIRED or error.status in (0, HTTPStatus.UNAUTHORIZED):
                    raise
                warn(f"{kind} objects are missing: {error}")
                yield _lacking(kind)
        try:
            items = await _queue_files(client, groups[""]["ConfigMap"])
            kept = partial(_config_maps, client, groups[""]["ConfigMap"])
            items += await kept(hami.DEFAULT_CONFIG_MAP, hami.KEY)
            items += await kept(volcano.CONFIG_MAP, volcano.CONFIG_KEY, volcano.abridged)
            items += await _kueue_configs(client, groups[""]["ConfigMap"], warn)
            items += await _usage(client, groups[""]["ConfigMap"])
            yield {"apiVersion": "v1", "kind": "ConfigMapList", "items": items}
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            warn(f"queue systems' and HAMi's ConfigMaps, if there are any, are missing: {error}")
            yield _lacking("ConfigMap")


def _lacking(kind: str) -> TypedList:
    """So that whoever plans on a snapshot is warned too, and not only whoever saves it."""
    return {"apiVersion": "v1", "kind": "List", "items": [], INCOMPLETE: [kind]}


def usage_history(access: Access) -> list[TypedList]:
    """The ConfigMaps alone."""

    async def fetch() -> list[TypedList]:
        async with Client(access) as client:
            items = await _usage(client, Resource("v1", "ConfigMap", "configmaps"))
        return [{"apiVersion": "v1", "kind": "ConfigMapList", "items": items}]

    return asyncio.run(fetch())


async def _usage(client: Client, resource: Resource) -> list[msgspec.Raw]:
    kind, kept = {"apiVersion": resource.api_version, "kind": resource.kind}, []
    async for page in pages(client, resource.path(), {"labelSelector": usage.LABEL}):
        for each in (msgspec.json.decode(item, type=schema.ConfigMap) for item in page.items or ()):
            names, data = each.metadata, {usage.KEY: (each.binary_data or {}).get(usage.KEY)}
            labels = {usage.LABEL: (names.labels or {}).get(usage.LABEL)}
            metadata = {"name": names.name, "namespace": names.namespace, "labels": labels}
            kept.append({**kind, "metadata": metadata, "binaryData": data})
    return [msgspec.Raw(msgspec.json.encode(each)) for each in kept]


async def _queue_files(client: Client, resource: Resource) -> list[msgspec.Raw]:
    """YuniKorn's two ConfigMaps, asked for by name so that no other leaves the cluster."""
    found = [
        msgspec.json.decode(item, type=_ConfigMap)
        for name in CONFIG_MAP_NAMES
        async for page in pages(client, resource.path(), {"fieldSelector": f"metadata.name={name}"})
        for item in page.items or ()
    ]
    groups = {"queues", *(each.data.get("service.policyGroup", "queues") for each in found)}
    abridged = (
        {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": each.metadata,
            "data": abridge_settings(each.data, groups),
            "binaryData": abridge_settings(each.binary_data, groups),
        }
        for each in found
    )
    return [msgspec.Raw(msgspec.json.encode(each)) for each in abridged]


async def _config_maps(
    client: Client, resource: Resource, usual: str, key: str, abridged: Callable[[str], str] = str
) -> list[msgspec.Raw]:
    """One key of those that have the `usual` name, in whichever namespace."""
    selector = {"fieldSelector": f"metadata.name={usual.partition('/')[2]}"}
    found = [
        msgspec.json.decode(item, type=_ConfigMap)
        async for page in pages(client, resource.path(), selector)
        for item in page.items or ()
    ]
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}
    kept = (
        {**kind, "metadata": each.metadata, "data": {key: abridged(each.data[key])}}
        for each in found
        if key in each.data
    )
    return [msgspec.Raw(msgspec.json.encode(each)) for each in kept]


async def _kueue_configs(client: Client, resource: Resource, warn: Warn) -> list[msgspec.Raw]:
    """Kueue's, if it has the name that its manifests and its chart give it by default."""
    selector, kept = {"fieldSelector": f"metadata.name={kueue.CONFIG_MAP}"}, []
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}
    async for page in pages(client, resource.path(), selector):
        for each in (msgspec.json.decode(item, type=_ConfigMap) for item in page.items or ()):
            try:
                config = configuration.from_text(each.data.get(kueue.CONFIG_KEY, ""))
            except InputError as error:
                warn(f"Kueue's Configuration is left out: {error}")
                continue
            if config:
                data = {kueue.CONFIG_KEY: configuration.abridged(config)}
                kept.append({**kind, "metadata": each.metadata, "data": data})
    return [msgspec.Raw(msgspec.json.encode(each)) for each in kept]


def _items(
    items: Iterable[msgspec.Raw],
    resource: Resource,
    shape: type[schema.Object],
    warn: Warn,
    whole: bool,
) -> list[msgspec.Raw]:
    is_workload, kept = issubclass(shape, Workload), []
    for item in items:
        try:
            value = msgspec.json.decode(item, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            names = msgspec.json.decode(item, type=_Named).metadata
            subject = f"{resource.kind} {f'{names.namespace}/{names.name}'.lstrip('/')}"
            if resource in _REQUIRED:  # A plan without it would see room that is not there.
                raise ClusterError(f"cannot read {subject}: {error}") from None
            warn(f"{subject} is left out: {error}")
            continue
        if is_workload and whole:
            kept.append(item)
            continue
        plain = {"apiVersion": resource.api_version, "kind": resource.kind, **abridge(value)}
        if is_workload:
            plain["metadata"].setdefault("annotations", {})[MARK] = "true"
        kept.append(msgspec.Raw(msgspec.json.encode(plain)))
    return kept
