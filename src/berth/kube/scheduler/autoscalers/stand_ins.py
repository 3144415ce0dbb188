"""Pods that ask autoscalers for nodes in another's place.

A stand-in names a scheduler that does not exist, so nothing binds it. It is owned by the pod it
speaks for, or its gang's oldest, so it goes with that pod even if Berth is not there.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from berth.formats.kubernetes import schema
from berth.formats.yunikorn import stand_ins
from berth.kube.api import PODS, ApiError, timestamp
from berth.kube.api.client import decode_reply
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import POD_SCHEDULED, ClusterView
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer
from berth.model.gangs import Gang
from berth.model.pod import Pod

WRITES_IN_A_ROW = 32
"""Then other gangs have a turn, and this one's needs are looked at again."""


OWN, MEMBERS = "own", "members"
"""A pod's stand-ins: one for itself, or those for its gang's members that do not exist yet."""


class Wanted(NamedTuple):
    """Some stand-ins of one pod."""

    owner: Pod
    roles: tuple[tuple[str, int], ...] = ((stand_ins.ITSELF, 1),)
    gang: Gang | None = None


class _StandIn(NamedTuple):
    namespace: str
    uid: str
    marked: bool
    leaving: bool
    """The server deletes in two steps, and stops after the first if its caller has gone."""


class StandInWriter:
    """Makes the stand-ins that are wanted, and removes all others."""

    def __init__(
        self, writer: Writer, view: ClusterView, scope: Scope, changed: Callable[[str], object]
    ) -> None:
        """`changed` is told the UID of a pod whose stand-ins have come or gone."""
        self._writer, self._view, self._scope, self._changed = writer, view, scope, changed
        self._wanted: dict[tuple[str, str], Wanted] = {}
        """By the owner's UID, and `OWN` or `MEMBERS`."""
        self._existing: dict[str, dict[str, _StandIn]] = {}
        """By the owner's UID, then by name."""
        self._places: dict[str, tuple[str, str]] = {}
        """By a stand-in's UID: its owner's, and its name."""
        self.work_queue: WorkQueue[str] = WorkQueue("standIn", self._attempt)
        view.pod_handlers.append(self)

    def want(self, owner: str, purpose: str, wanted: Wanted | None) -> None:
        if wanted != self._wanted.pop((owner, purpose), None):
            self.work_queue.add(owner)
        if wanted:
            self._wanted[owner, purpose] = wanted

    def has_own(self, owner: str) -> bool:
        existing = self._existing.get(owner)
        if not existing or (owner, OWN) not in self._wanted:
            return False
        [name] = stand_ins.names(owner, self._wanted[owner, OWN].roles)
        return name in existing and existing[name].marked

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
            self._changed(owner)

    def _is_ours(self, stored: schema.Pod) -> bool:
        scheduler = (stored.spec.scheduler_name or "").removesuffix(stand_ins.SCHEDULER_SUFFIX)
        return self._scope.covers(scheduler, stored.metadata.namespace or "")

    def _drop(self, owner: str) -> None:
        for purpose in (OWN, MEMBERS) if self._wanted else ():
            self.want(owner, purpose, None)

    def _record(self, owner: str, stored: schema.Pod) -> None:
        name, uid = stored.metadata.name or "", stored.metadata.uid or ""
        conditions = (stored.status and stored.status.conditions) or ()
        marked = any(each.type == POD_SCHEDULED for each in conditions)
        leaving = bool(stored.metadata.deletion_timestamp)
        stand_in = _StandIn(stored.metadata.namespace or "", uid, marked, leaving)
        self._existing.setdefault(owner, {})[name], self._places[uid] = stand_in, (owner, name)
        self._changed(owner)

    async def _attempt(self, owner: str) -> bool:
        wanted = [it for each in (OWN, MEMBERS) if (it := self._wanted.get((owner, each)))]
        existing = self._existing.get(owner, {})
        if not wanted and not existing:
            self._existing.pop(owner, None)
            return False
        roles = stand_ins.names(owner, (role for each in wanted for role in each.roles))
        kept = {name for name, each in existing.items() if name in roles and not each.leaving}
        writes: list[Callable[[], Awaitable[None]]] = [
            partial(self._mark if name in kept else self._delete, owner, name, each)
            for name, each in existing.items()
            if name not in kept or not each.marked
        ]
        for each in wanted:
            names = (name for name in stand_ins.names(owner, each.roles) if name not in existing)
            lacking = list(islice(names, WRITES_IN_A_ROW))
            if lacking and (source := await self._source(each)):
                writes += [partial(self._create, each.owner, source, roles[n], n) for n in lacking]
        for write in writes[:WRITES_IN_A_ROW]:
            await write()
        if writes:
            self.work_queue.add(owner)
        return bool(writes)

    async def _source(self, wanted: Wanted) -> schema.Pod | None:
        """The owner, or for members one that carries the task groups, which is usually the same."""

        def tells(pod: Pod) -> bool:
            return not wanted.gang or bool(
                pod.membership and pod.membership.declared == wanted.gang
            )

        waiting = (seen.pod for seen in self._view.waiting.values())
        pod = wanted.owner if tells(wanted.owner) else next(filter(tells, waiting), None)
        return await self._writer.fetch_pod(pod) if pod else None

    async def _create(self, owner: Pod, declarer: schema.Pod, role: str, name: str) -> None:
        image = self._scope.settings.placeholder_image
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
            "message": "it stands in for a pod that needs a new node",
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
