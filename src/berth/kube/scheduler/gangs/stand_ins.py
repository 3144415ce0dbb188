"""Pods that stand in for a gang's members that do not exist yet, as autoscalers see only pods.

A stand-in names a scheduler that does not exist, so nothing binds it. It is owned by the gang's
oldest member, so it goes with that pod even if Berth is not there to remove it.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from berth.engine.api import GangChanged
from berth.formats.kubernetes import schema
from berth.formats.yunikorn import stand_ins
from berth.kube.api import PODS, ApiError, timestamp
from berth.kube.api.client import decode_reply
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import POD_SCHEDULED, ClusterView
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer
from berth.model.gangs import GangKey
from berth.model.pod import Pod

WRITES_IN_A_ROW = 32
"""Then other gangs have a turn, and this one's needs are looked at again."""


class _StandIn(NamedTuple):
    namespace: str
    uid: str
    marked: bool
    leaving: bool
    """The server deletes in two steps, and stops after the first if its caller has gone."""


class StandInWriter:
    """Makes and removes stand-ins. Unless `enabled`, it only removes an earlier leader's."""

    def __init__(self, writer: Writer, view: ClusterView, scope: Scope, enabled: bool) -> None:
        self._writer, self._view, self._scope, self._enabled = writer, view, scope, enabled
        self._wanted: dict[str, GangChanged] = {}
        self._existing: dict[str, dict[str, _StandIn]] = {}
        """Both are by the owner's UID; this one, then by name."""
        self._owners: dict[GangKey, str] = {}
        self._places: dict[str, tuple[str, str]] = {}
        """By a stand-in's UID: its owner's, and its name."""
        self.work_queue: WorkQueue[str] = WorkQueue("standIn", self._attempt)
        view.pod_handlers.append(self)

    def changed(self, status: GangChanged) -> None:
        self._drop(self._owners.get(status.gang.key, ""))
        if self._enabled and status.missing and (owner := status.oldest):
            self._wanted[owner.uid], self._owners[status.gang.key] = status, owner.uid
            self.work_queue.add(owner.uid)

    def pod_seen(self, stored: schema.Pod) -> None:
        if stored.metadata.deletion_timestamp:
            self._drop(stored.metadata.uid or "")
        if (owner := stand_ins.owner_of(stored)) and self._is_ours(stored):
            self._record(owner, stored)
            self.work_queue.add(owner)

    def pod_gone(self, uid: str) -> None:
        self._drop(uid)
        if place := self._places.pop(uid, None):
            owner, name = place
            if (known := self._existing.get(owner, {}).get(name)) and known.uid == uid:
                del self._existing[owner][name]
            self.work_queue.add(owner)

    def _is_ours(self, stored: schema.Pod) -> bool:
        scheduler = (stored.spec.scheduler_name or "").removesuffix(stand_ins.SCHEDULER_SUFFIX)
        return self._scope.covers(scheduler, stored.metadata.namespace or "")

    def _drop(self, owner: str) -> None:
        if status := self._wanted.pop(owner, None):
            del self._owners[status.gang.key]
            self.work_queue.add(owner)

    def _record(self, owner: str, stored: schema.Pod) -> None:
        name, uid = stored.metadata.name or "", stored.metadata.uid or ""
        conditions = (stored.status and stored.status.conditions) or ()
        marked = any(each.type == POD_SCHEDULED for each in conditions)
        leaving = bool(stored.metadata.deletion_timestamp)
        stand_in = _StandIn(stored.metadata.namespace or "", uid, marked, leaving)
        self._existing.setdefault(owner, {})[name], self._places[uid] = stand_in, (owner, name)

    async def _attempt(self, owner: str) -> bool:
        status, existing = self._wanted.get(owner), self._existing.get(owner, {})
        if status is None and not existing:
            self._existing.pop(owner, None)
            return False
        roles = stand_ins.names(owner, status.missing if status else ())
        kept = {name for name, each in existing.items() if name in roles and not each.leaving}
        writes: list[Callable[[], Awaitable[None]]] = [
            partial(self._mark if name in kept else self._delete, owner, name, each)
            for name, each in existing.items()
            if name not in kept or not each.marked
        ]
        lacking = list(islice((name for name in roles if name not in existing), WRITES_IN_A_ROW))
        if status and lacking and (declarer := await self._declarer(status)):
            writes += [partial(self._create, status, declarer, roles[n], n) for n in lacking]
        for write in writes[:WRITES_IN_A_ROW]:
            await write()
        if writes:
            self.work_queue.add(owner)
        return bool(writes)

    async def _declarer(self, status: GangChanged) -> schema.Pod | None:
        """A member that carries the task groups. It is usually the oldest."""

        def declares(pod: Pod | None) -> bool:
            return bool(pod and pod.membership and pod.membership.declared == status.gang)

        waiting = (seen.pod for seen in self._view.waiting.values())
        pod = status.oldest if declares(status.oldest) else next(filter(declares, waiting), None)
        return await self._writer.fetch_pod(pod) if pod else None

    async def _create(
        self, status: GangChanged, declarer: schema.Pod, role: str, name: str
    ) -> None:
        assert status.oldest is not None
        owner, image = status.oldest, self._scope.settings.placeholder_image
        if (manifest := stand_ins.manifest(name, role, owner, declarer, image)) is None:
            raise ApiError(f"{declarer.metadata.name} no longer has the task group {role}")
        path = PODS.path(owner.namespace)
        reply = await self._writer.write("POST", path, manifest)
        self._record(owner.uid, decode_reply(reply, schema.Pod, f"POST {path}"))

    async def _mark(self, owner: str, name: str, stand_in: _StandIn) -> None:
        condition = {
            "type": POD_SCHEDULED,
            "status": "False",
            "reason": "Unschedulable",
            "message": "it stands in for a member of a gang that is short of nodes",
            "lastTransitionTime": timestamp(),
        }
        status, only_if = {"conditions": [condition]}, {"uid": stand_in.uid}
        with self._unless_gone(stand_in):
            stored = await self._writer.patch_pod_status(stand_in.namespace, name, status, only_if)
            if stand_in.uid in self._places:
                self._record(owner, stored)

    async def _delete(self, owner: str, name: str, stand_in: _StandIn) -> None:
        options = {"preconditions": {"uid": stand_in.uid}}
        with self._unless_gone(stand_in):
            await self._writer.write("DELETE", PODS.path(stand_in.namespace, name), options)
            self.pod_gone(stand_in.uid)

    @contextmanager
    def _unless_gone(self, stand_in: _StandIn) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if not error.outdated:
                raise
            self.pod_gone(stand_in.uid)
