"""Asking Kubernetes' volume controller to bind a claim as granted, and waiting until it has."""

import asyncio
import contextlib
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from berth.fit.volumes.bindings import Bindings
from berth.formats.kubernetes.volumes import BOUND_BY_CONTROLLER, SELECTED_NODE
from berth.kube.api import MERGE_PATCH, ApiError, Ref, Resource
from berth.kube.watch.objects import KindKey
from berth.kube.watch.view import ClusterView
from berth.kube.write.writer import Writer
from berth.model.refusal import Refusal
from berth.model.volumes import Use
from berth.operations.table import Key
from berth.operations.waiting import until_set

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")

WRITERS = 16
_NAME = "volume binding"

_Subject = tuple[str, str, str]
"""A kind, a namespace and a name."""


class NotBound(Exception):
    """A volume claim cannot be bound as it was granted."""

    def __init__(self, use: Use, what: str) -> None:
        self.refusal = Refusal("VolumeBindFailed", f'the volume claim "{use.key[1]}" {what}')


class VolumeBinder:
    """Has volume claims bound, by naming a volume or a node for the volume controller."""

    def __init__(self, writer: Writer, view: ClusterView, bindings: Bindings) -> None:
        self._writer, self._bindings = writer, bindings
        self._versions: dict[_Subject, str] = {}
        self._written: set[_Subject] = set()
        """Those that have been written to since the watch last showed them."""
        self._watchers: dict[_Subject, set[asyncio.Event]] = {}
        self._slots = asyncio.Semaphore(WRITERS)
        for resource in (CLAIMS, VOLUMES):
            view.objects.handlers["", resource.kind].append(self)

    def seen(self, kind: KindKey, stored: Any) -> None:
        subject = kind[1], stored.metadata.namespace or "", stored.metadata.name
        if self._versions.get(subject) != stored.metadata.resource_version:
            self._versions[subject] = stored.metadata.resource_version
            self._notify(subject)

    def gone(self, kind: KindKey, ref: Ref) -> None:
        subject = kind[1], ref.namespace or "", ref.name
        self._versions.pop(subject, None)
        self._notify(subject)

    def _notify(self, subject: _Subject) -> None:
        self._written.discard(subject)
        for watcher in self._watchers.get(subject, ()):
            watcher.set()

    async def bind(self, use: Use) -> None:
        """Until the claim is bound. Each write names a version, so none rests on a stale view."""
        claim: _Subject = (CLAIMS.kind, *use.key)
        subject = (VOLUMES.kind, "", use.volume) if use.volume else claim
        key, asked = Key(subject), False
        with self._watching(claim, subject) as changed:
            while not self._is_bound(use):
                changed.clear()
                pause = None
                if self._shows(use):
                    asked = True
                elif subject not in self._written:
                    if asked:
                        raise NotBound(use, "could not be bound there, and needs another place")
                    async with self._writer.gate.take(key, _NAME), self._slots:
                        if changed.is_set():
                            continue
                        asked = await self._write(use, subject)
                    if not asked:
                        pause = self._writer.backoff.failed(key, _NAME)
                await until_set(changed, pause)

    def _is_bound(self, use: Use) -> bool:
        claim = self._bindings.claims.get(use.key)
        if claim is None or claim.uid != use.uid or claim.deleting:
            raise NotBound(use, "was deleted")
        return claim.bound

    def _shows(self, use: Use) -> bool:
        """Whether the cluster already says what was granted, or has itself named a volume."""
        claim = self._bindings.claims[use.key]
        if claim.volume:
            return True
        if not use.volume:
            if claim.selected_node not in ("", use.node):
                raise NotBound(use, f"is being provisioned for {claim.selected_node} instead")
            return bool(claim.selected_node)
        volume = self._bindings.volumes.get(use.volume)
        if volume and volume.claim == use.key and volume.claim_uid in ("", use.uid):
            return True
        if volume is None or not volume.is_free:
            raise NotBound(use, f'cannot have the volume "{use.volume}" after all')
        return False

    async def _write(self, use: Use, subject: _Subject) -> bool:
        """False if it may not have landed."""
        if subject in self._written:
            return True
        version = self._versions[subject]
        metadata: dict[str, object] = {"resourceVersion": version}
        patch: dict[str, object] = {"metadata": metadata}
        if use.volume:
            namespace, name = use.key
            reference = {"apiVersion": "v1", "kind": CLAIMS.kind, "uid": use.uid}
            patch["spec"] = {"claimRef": {**reference, "namespace": namespace, "name": name}}
            metadata["annotations"] = {BOUND_BY_CONTROLLER: "yes"}
            path = VOLUMES.path(name=use.volume)
        else:
            metadata["annotations"] = {SELECTED_NODE: use.node}
            path = CLAIMS.path(*use.key)
        try:
            await self._writer.write("PATCH", path, patch, MERGE_PATCH)
        except ApiError as error:
            if (
                error.uncertain
                or error.outdated
                or error.status in (0, HTTPStatus.TOO_MANY_REQUESTS)
            ):
                return False
            raise NotBound(use, f"cannot be bound: {error.cause}") from None
        if self._versions.get(subject) == version:
            self._written.add(subject)
        return True

    @contextlib.contextmanager
    def _watching(self, *subjects: _Subject) -> Iterator[asyncio.Event]:
        changed = asyncio.Event()
        for subject in subjects:
            self._watchers.setdefault(subject, set()).add(changed)
        try:
            yield changed
        finally:
            for subject in set(subjects):
                self._watchers[subject].remove(changed)
                if not self._watchers[subject]:
                    del self._watchers[subject]
                    self._writer.backoff.forget(Key(subject), _NAME)
