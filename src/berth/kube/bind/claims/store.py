"""Changing one claim, and knowing for sure whether it has changed.

Every write names the claim's version. So one that got no clear answer is settled once the claim is
at any other version, and until then it is simply sent again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from http import HTTPStatus

from berth.formats.dra import GROUP
from berth.formats.dra.writing import FINALIZER, Patch, StoredClaim, StoredClass
from berth.formats.kubernetes import schema
from berth.kube import metrics
from berth.kube.api import MERGE_PATCH, ApiError, Ref, Resource, protobuf
from berth.kube.api.client import PROTOBUF, decode_reply
from berth.kube.watch.objects import KindKey, ObjectWatches
from berth.kube.write.writer import Writer
from berth.model.claims import ClaimKey
from berth.operations.table import Key

log = logging.getLogger(__name__)

CLAIMS = GROUP, "ResourceClaim"
CLASSES = GROUP, "DeviceClass"
IN_FLIGHT = 32
_MOST_CONFLICTS = 8
_LISTING_TIMEOUT = 10.0

Change = Callable[[StoredClaim], Awaitable[Patch | None]]
"""The next patch that the claim needs, or None once it is as it should be."""


class Declined(Exception):
    """The claim is no longer as the decision took it to be. Its text follows the claim's name."""


class ClaimStore:
    """Reads and writes ResourceClaims, and knows how far the watch has caught up with each."""

    def __init__(self, writer: Writer, objects: ObjectWatches) -> None:
        self._writer, self._objects = writer, objects
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._classes: dict[str, StoredClass] = {}
        self._watched: dict[str, int] = {}
        """By UID, the version of each claim that the engine has been told of."""
        self._reached: dict[str, int] = {}
        """The same, as replies have shown it to the holder of the claim's turn."""
        self._changes: dict[str, asyncio.Event] = {}
        objects.handlers[CLAIMS].append(self)
        objects.handlers[CLASSES].append(self)

    def seen(self, kind: KindKey, stored: schema.Object) -> None:
        metadata = stored.metadata
        if kind == CLASSES:
            self._classes = {}
        elif metadata.uid:
            self._watched[metadata.uid] = int(metadata.resource_version or 0)
            self._announce(metadata.uid)

    def gone(self, kind: KindKey, ref: Ref) -> None:
        self._watched.pop(ref.uid, None)
        self._reached.pop(ref.uid, None)
        self._announce(ref.uid)

    def turn(self, key: ClaimKey, purpose: str) -> AbstractAsyncContextManager[None]:
        """Hold it from before `change` until after `shown`."""
        return self._writer.gate.take(_key(key), purpose)

    async def next_change(self, uid: str) -> None:
        """Return once the engine has been told of the claim's next change."""
        await self._changes.setdefault(uid, asyncio.Event()).wait()

    async def shown(self, uid: str) -> None:
        """Return once the engine has been told all that `change` has done or seen."""
        version = self._reached.pop(uid, 0)
        while self._watched.get(uid, version) < version:
            await self.next_change(uid)

    async def listed(self, uid: str) -> None:
        """Return once the engine has been told of a new claim. One that went at once never is."""
        try:
            async with asyncio.timeout(_LISTING_TIMEOUT):
                while uid not in self._watched:
                    await self.next_change(uid)
        except TimeoutError:
            self._announce(uid)
            raise Declined("was made, but the watch does not show it") from None

    async def find(self, key: ClaimKey) -> StoredClaim | None:
        async with self._slots:
            return await self._writer.find(self._path(CLAIMS, *key), StoredClaim)

    async def create(self, key: ClaimKey, manifest: Callable[[str], object]) -> str:
        """Returns its UID. `manifest` is given the API version that the cluster serves."""
        resource = self._resource(CLAIMS, key.name)
        path = resource.path(key.namespace)
        async with self._writing():
            reply = await self._writer.write("POST", path, manifest(resource.api_version))
        uid = decode_reply(reply, StoredClaim, f"POST {path}").metadata.uid
        await self.listed(uid)
        return uid

    async def delete(self, key: ClaimKey, uid: str) -> None:
        options = {"preconditions": {"uid": uid}}
        try:
            async with self._writing():
                await self._writer.write("DELETE", self._path(CLAIMS, *key), options)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    async def device_class(self, name: str) -> StoredClass:
        known = self._classes  # replaced on any change, so that a slow reply is not kept
        if name not in known:
            async with self._slots:
                known[name] = await self._writer.get(self._path(CLASSES, "", name), StoredClass)
        return known[name]

    async def change(self, key: ClaimKey, uid: str, change: Change) -> bool:
        """False if the claim is gone. When it returns or raises, no write of its can still land."""
        claim: StoredClaim | None = None
        in_doubt, conflicts = None, 0
        try:
            while True:
                try:
                    if (claim := claim or await self._fetch(key, uid)) is None:
                        return False
                    version = claim.metadata.resource_version
                    self._reached[uid] = int(version)
                    in_doubt = in_doubt if in_doubt == version else None
                    if (patch := await change(claim)) is None:
                        return True
                    try:
                        claim = await self._patch(key, claim, patch)
                    except ApiError as error:
                        in_doubt = version if error.uncertain else in_doubt
                        raise
                except ApiError as error:
                    claim = None
                    if error.status == HTTPStatus.CONFLICT and conflicts < _MOST_CONFLICTS:
                        conflicts += 1
                        continue
                    if in_doubt is None:
                        raise
                    log.warning("cannot tell yet whether a claim was written: %s", error)
                    await self._writer.pause_after_failure(_key(key), "claim")
        finally:
            self._writer.backoff.forget(_key(key), "claim")

    def _announce(self, uid: str) -> None:
        if changed := self._changes.pop(uid, None):
            changed.set()

    def _resource(self, kind: KindKey, name: str) -> Resource:
        if (resource := self._objects.resource(kind)) is None:
            raise ApiError(f"{kind[1]} {name}: the cluster no longer serves this kind")
        return resource

    def _path(self, kind: KindKey, namespace: str, name: str, subresource: str = "") -> str:
        return self._resource(kind, name).path(namespace, name, subresource)

    async def _fetch(self, key: ClaimKey, uid: str) -> StoredClaim | None:
        claim = await self.find(key)
        return claim if claim and claim.metadata.uid == uid else None

    async def _patch(self, key: ClaimKey, claim: StoredClaim, patch: Patch) -> StoredClaim:
        path = self._path(CLAIMS, *key, "status" if "status" in patch else "")
        async with self._writing():
            reply = await self._send(path, claim, patch)
        return decode_reply(reply, StoredClaim, f"PATCH {path}")

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[None]:
        try:
            async with self._slots:
                yield
        except ApiError as error:
            metrics.CLAIM_WRITES.labels(error.outcome).inc()
            raise
        metrics.CLAIM_WRITES.labels("written").inc()

    async def _send(self, path: str, claim: StoredClaim, patch: Patch) -> bytes:
        writer, version = self._writer, claim.metadata.resource_version
        if "status" not in patch and claim.spec.devices.config:  # JSON may not survive the trip
            stored = await writer.client.get_protobuf(path, timeout=writer.client.write_timeout)
            body = protobuf.with_finalizer(stored, version, FINALIZER)
            return await writer.write("PUT", path, body, PROTOBUF)
        metadata = {**patch.get("metadata", {}), "resourceVersion": version}
        return await writer.write("PATCH", path, {**patch, "metadata": metadata}, MERGE_PATCH)


def _key(claim: ClaimKey) -> Key:
    return Key(("claim", claim))
