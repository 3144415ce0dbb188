"""The status of PodGroups, in each convention's own words.

Kubeflow's training operator creates no pod while a Volcano group's phase is empty or `Pending`.
What to write is decided against the group as it stands, so a new leader repeats nothing.
"""

from http import HTTPStatus
from typing import Any, NamedTuple

from berth.engine.api import GangChanged
from berth.formats.gangs.conventions import (
    MAY_LACK_STATUS,
    POD_GROUP_APIS,
    Convention,
    pod_group_of,
)
from berth.formats.objects.pod_groups import PodGroup, PodGroupStatus
from berth.kube.api import MERGE_PATCH, STRATEGIC_PATCH, ApiError, Ref, timestamp
from berth.kube.watch.objects import KindKey, ObjectWatches
from berth.kube.write.conditions import condition_message, condition_reason, says
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer

SPACING = 1.0
"""Seconds between two writes to one group. Each member that is bound changes its status."""
_KIND = "PodGroup"
_VOLCANO, _KUBERNETES = POD_GROUP_APIS[Convention.VOLCANO], POD_GROUP_APIS[Convention.KUBERNETES]
_NOT_ADMITTED = (None, "", "Pending")

Json = dict[str, Any]


class _Name(NamedTuple):
    api: str
    namespace: str
    name: str


class Progress(NamedTuple):
    """A gang's status, with the number of members that have succeeded."""

    status: GangChanged
    succeeded: int

    @property
    def is_finished(self) -> bool:
        return self.status.oldest is None and self.succeeded >= self.status.gang.minimum


def patch_for(api_version: str, progress: Progress, current: PodGroupStatus) -> Json | None:
    """What its status lacks, if anything."""
    api, _, version = api_version.partition("/")
    status = progress.status
    if api == _KUBERNETES:
        kind = "PodGroupScheduled" if version == "v1alpha2" else "PodGroupInitiallyScheduled"
        return _scheduled(kind, status, current)
    if api == POD_GROUP_APIS[Convention.KAI]:
        return _unschedulable(status, current)
    if api == _VOLCANO:
        admitted, finished = "Inqueue", "Completed"
    else:
        admitted, finished = "Scheduling" if status.oldest else "Pending", "Finished"
    phase = admitted if status.phase == "Admitted" else status.phase
    wanted = finished if progress.is_finished else phase, status.bound, progress.succeeded
    if wanted == (current.phase, current.running or 0, current.succeeded or 0):
        return None
    return dict(zip(("phase", "running", "succeeded"), wanted, strict=True))


def _unschedulable(status: GangChanged, current: PodGroupStatus) -> Json | None:
    """KAI's has no phase. It has one condition, for as long as the group waits."""
    known = [(each.reason, each.message) for each in current.scheduling_conditions or ()]
    if status.phase == "Running" or not status.reasons:
        return {"schedulingConditions": None} if known and status.phase == "Running" else None
    said = {
        "reason": condition_reason(status.reasons),
        "message": condition_message(status.reasons),
    }
    if known == [tuple(said.values())]:
        return None
    condition = {"type": "UnschedulableOnNodePool", "nodePool": "default", "status": "True", **said}
    return {
        "schedulingConditions": [
            {**condition, "reasons": [said], "lastTransitionTime": timestamp()}
        ]
    }


def _scheduled(kind: str, status: GangChanged, current: PodGroupStatus) -> Json | None:
    """Kubernetes' own has one condition, which stays true once it has been."""
    known = next((each for each in current.conditions or () if each.type == kind), None)
    if known and known.status == "True":
        return None
    if status.phase == "Running":
        condition = {"status": "True", "reason": "Scheduled", "message": "its pods are bound"}
    elif status.reasons and not says(known, status.reasons):
        reason, message = condition_reason(status.reasons), condition_message(status.reasons)
        condition = {"status": "False", "reason": reason, "message": message}
    else:
        return None
    return {"conditions": [{"type": kind, "lastTransitionTime": timestamp(), **condition}]}


class PodGroupWriter:
    """Keeps each PodGroup's status equal to its gang's progress."""

    def __init__(self, writer: Writer, objects: ObjectWatches, admits_empty: bool) -> None:
        """A group without pods does not say whose it is, so `admits_empty` does."""
        self._writer, self._objects, self._admits_empty = writer, objects, admits_empty
        self._stored: dict[_Name, PodGroup] = {}
        self._wanted: dict[_Name, Progress] = {}
        self._ours: set[_Name] = set()
        """Those that have had pods of Berth's."""
        self.work_queue: WorkQueue[_Name] = WorkQueue("podGroup", self._attempt, SPACING)
        for api in POD_GROUP_APIS.values():
            objects.handlers[api, _KIND].append(self)

    def changed(self, progress: Progress, foreign: bool) -> None:
        gang = progress.status.gang
        group = pod_group_of(gang.name)
        if group is None or (name := _Name(group[0], gang.namespace, group[1])) not in self._stored:
            return
        if foreign:
            self._wanted.pop(name, None)
            return
        if progress.status.oldest or progress.succeeded > gang.succeeded:
            self._ours.add(name)
        self._wanted[name] = progress
        self.work_queue.add(name)

    def seen(self, kind: KindKey, stored: PodGroup) -> None:
        name = _Name(kind[0], stored.metadata.namespace or "", stored.metadata.name or "")
        self._stored[name] = stored
        if name in self._wanted:
            self.work_queue.add(name)

    def gone(self, kind: KindKey, ref: Ref) -> None:
        name = _Name(kind[0], ref.namespace, ref.name)
        self._stored.pop(name, None)
        self._ours.discard(name)
        self.work_queue.add(name)

    async def _attempt(self, name: _Name) -> bool:
        progress, stored = self._wanted.get(name), self._stored.get(name)
        resource = self._objects.resource((name.api, _KIND))
        if not (progress and stored and resource):
            self._wanted.pop(name, None)
            return False
        current = stored.status or PodGroupStatus()
        is_awaited = name.api == _VOLCANO and current.phase in _NOT_ADMITTED
        if not (name in self._ours or (self._admits_empty and is_awaited)):
            return False
        if (status := patch_for(resource.api_version, progress, current)) is None:
            return False
        patch = {
            "metadata": {"resourceVersion": stored.metadata.resource_version},
            "status": status,
        }
        style = STRATEGIC_PATCH if name.api == _KUBERNETES else MERGE_PATCH
        path = resource.path(name.namespace, name.name)
        try:
            await self._writer.write("PATCH", f"{path}/status", patch, style)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND or name.api not in MAY_LACK_STATUS:
                raise
            await self._writer.write("PATCH", path, patch, style)
        return True
