"""Binding a placement's volume claims, before anything else is done about it.

Kubernetes' volume controller is asked to bind each claim as granted, and a provisioner may take
minutes, or for ever. Nothing that is written is taken back: the engine reads it back, and sends the
pod to the same place next time.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from berth.fit.volumes.bindings import Bindings
from berth.fit.volumes.ledger import awaited
from berth.formats.kubernetes.volumes import BOUND_BY_CONTROLLER, SELECTED_NODE
from berth.kube.api import MERGE_PATCH, ApiError, Ref, Resource
from berth.kube.bind.stage import Placement, Stage
from berth.kube.watch.objects import KindKey
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.kube.write.conditions import ConditionWriter
from berth.kube.write.writer import Writer
from berth.model.frozen import of_type
from berth.model.refusal import Reason, Refusal
from berth.model.volumes import Use, VolumeGrant
from berth.operations.table import Key
from berth.operations.waiting import until_set

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")

WRITERS = 16
_NAME = "volume binding"

_Subject = tuple[str, str, str]
"""A kind, a namespace and a name."""

REPORT_AFTER = 1.0
"""Seconds that a pod waits before its condition says for what. Most claims are bound sooner."""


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


class VolumeBinding(Stage):
    """Has all of a pod's volume claims bound at once, within the configured time."""

    def __init__(
        self, binder: VolumeBinder, bindings: Bindings, scope: Scope, conditions: ConditionWriter
    ) -> None:
        self._binder, self._bindings = binder, bindings
        self._scope, self._conditions = scope, conditions

    def concerns(self, placement: Placement) -> bool:
        return bool(self._unbound(placement))

    async def run(self, placement: Placement) -> Refusal | None:
        pod, seconds = placement.pod, self._scope.settings.volume_bind_timeout
        uses = self._unbound(placement)
        left, refusal = dict.fromkeys(uses), None

        def reasons() -> tuple[Reason, ...]:
            return tuple(Reason(awaited(use)) for use in left)

        async def bind(use: Use) -> None:
            await self._binder.bind(use)
            del left[use]
            if pod.uid in self._conditions.delays:
                self._conditions.report_delay(pod, reasons())

        try:
            with self._conditions.delay(pod, placement.node, REPORT_AFTER, reasons):
                async with asyncio.timeout(seconds), asyncio.TaskGroup() as binds:
                    for use in uses:
                        binds.create_task(bind(use))
        except* TimeoutError:
            refusal = NotBound(next(iter(left), uses[0]), f"was not bound in {seconds:g} s").refusal
        except* NotBound as failures:
            refusal = next(it.refusal for it in failures.exceptions if isinstance(it, NotBound))
        return refusal

    def _unbound(self, placement: Placement) -> list[Use]:
        grant, claims = of_type(VolumeGrant, placement.allotments), self._bindings.claims
        uses = grant.uses if grant else ()
        return [use for use in uses if not (use.key in claims and claims[use.key].bound)]
