"""Handing a fraction of a GPU to KAI's binder, which reserves the card and then binds the pod."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from berth.engine.api import BindFailed, Engine, Event, PodGone, PodSeen
from berth.formats.dialects.bind_requests import API_VERSION, KIND, BindRequest, bind_request
from berth.formats.dialects.fractions import reserved_group
from berth.formats.dialects.naming import KAI_SCHEDULER
from berth.kube.api import DRY_RUN, ApiError, Resource
from berth.kube.api.pages import pages
from berth.kube.bind.stage import Placement, Stage, Write
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.kube.write.writer import Writer, pod_key
from berth.model.fractions import WHOLE_GPU, Fraction, GroupGrant
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal

log = logging.getLogger(__name__)

BIND_REQUESTS = Resource(API_VERSION, KIND, "bindrequests")
_FIRST_LOOK, _SLOWEST_LOOK = 0.25, 8.0
_RELEASE_TIMEOUT = 30.0


class BindRequests(Write):
    """Stands for the Binding. The pod keeps its room until it is bound or its request is gone."""

    name = KIND

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        sent: dict[str, str],
        tasks: asyncio.TaskGroup,
        tell: Callable[[Event], object],
    ) -> None:
        """`sent` is the Binding's: by UID, where Berth has sent each pod."""
        self._writer, self._view, self._sent = writer, view, sent
        self._tasks, self._tell = tasks, tell

    def concerns(self, placement: Placement) -> bool:
        return of_type(GroupGrant, placement.allotments) is not None

    async def run(self, placement: Placement) -> None:
        if placement.pod.uid in self._view.waiting:
            self._sent[placement.pod.uid] = placement.node
        await self._send(placement)
        self._tasks.create_task(self._follow_own(placement.pod))

    async def dry_run(self, placement: Placement) -> None:
        await self._send(placement, DRY_RUN)

    async def recover(self, placement: Placement, error: ApiError) -> Refusal | None:
        """It has the pod's name, so sending it again tells whether the first has landed."""
        pod, key = placement.pod, pod_key(placement.pod)
        try:
            while error.uncertain and pod.uid in self._view.waiting:
                await self._writer.pause_after_failure(key, self.name)
                try:
                    await self.run(placement)
                    return None
                except ApiError as again:
                    if again.reason in ("AlreadyExists", "Forbidden", "Invalid", "NotFound"):
                        self._tasks.create_task(self._follow_own(pod))
                        return None
        finally:
            self._writer.backoff.forget(key, self.name)
        self._sent.pop(pod.uid, None)
        return Refusal("BindFailed", f"its {KIND} for {placement.node} failed: {error.cause}")

    async def inherit(self, scope: Scope) -> None:
        """Before the first decision: the pods of earlier requests count as if they were bound."""
        if scope.schedulers and KAI_SCHEDULER not in scope.schedulers:
            return
        for request in await self._list():
            if (seen := self._view.waiting.get(request.pod_uid)) and request.spec.node:
                details = seen.pod.details
                if (fraction := of_type(Fraction, details)) and request.spec.groups:
                    details += (GroupGrant(tuple(sorted(request.spec.groups)), fraction),)
                self._tell(PodSeen(replace(seen.pod, node=request.spec.node, details=details)))
                self._tasks.create_task(self._follow_inherited(seen.pod))

    async def _send(self, placement: Placement, query: str = "") -> None:
        if grant := of_type(GroupGrant, placement.allotments):
            pod, path = placement.pod, BIND_REQUESTS.path(placement.pod.namespace)
            request = bind_request(pod, placement.node, grant)
            await self._writer.write("POST", path, request, query=query)

    async def _list(self) -> list[BindRequest]:
        while True:
            try:
                return [
                    msgspec.json.decode(item, type=BindRequest)
                    async for page in pages(self._writer.client, BIND_REQUESTS.path())
                    for item in page.items or ()
                ]
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    log.warning("cannot list BindRequests: %s", error)
                if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                    return []
            await asyncio.sleep(1)

    async def _follow_own(self, pod: Pod) -> None:
        if cause := await self._failure(pod):
            self._sent.pop(pod.uid, None)
            self._tell(BindFailed(pod.uid, Refusal("BindFailed", f"its {KIND} {cause}")))

    async def _follow_inherited(self, pod: Pod) -> None:
        if await self._failure(pod):
            self._tell(PodGone(pod.uid))
            self._tell(PodSeen(self._view.waiting[pod.uid].pod))

    async def _failure(self, pod: Pod) -> str | None:
        """Why the pod is unbound with its request gone. None once it is bound or has left."""
        path = BIND_REQUESTS.path(pod.namespace, pod.name)
        pause, cause = _FIRST_LOOK, "is missing"
        while True:
            await asyncio.sleep(pause)
            if pod.uid not in self._view.waiting:
                return None
            try:
                request = await self._writer.find(path, BindRequest)
                if request is None or request.pod_uid != pod.uid:
                    stored = await self._writer.fetch_pod(pod)
                    if stored and not stored.spec.node_name and pod.uid in self._view.waiting:
                        return cause
                elif request.status.phase == "Failed":  # The binder retries it while it exists.
                    cause = f"for {request.spec.node} failed: {(request.status.reason or '')[:300]}"
                    only_if = {"preconditions": {"uid": request.metadata.uid}}
                    await self._writer.write("DELETE", path, only_if)
                    pause = _FIRST_LOOK
            except ApiError as error:
                log.warning("cannot tell yet what became of a BindRequest: %s", error)
            pause = min(2 * pause, _SLOWEST_LOOK)


class ReservationsEnded(Stage):
    """Holds back a pod for whole cards while the reservation pods of empty groups have them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def concerns(self, placement: Placement) -> bool:
        return WHOLE_GPU in placement.pod.demand.resources and self._is_short(placement.node)

    async def run(self, placement: Placement) -> Refusal | None:
        for _ in range(int(_RELEASE_TIMEOUT / _FIRST_LOOK)):
            if not self._is_short(placement.node):
                return None
            await asyncio.sleep(_FIRST_LOOK)
        lingering = "KAI's binder has not ended the reservation pod of an empty GPU group"
        return Refusal("BindFailed", f"{lingering} on {placement.node}")

    def _is_short(self, node: str) -> bool:
        cluster = self._engine.cluster
        reserved = {reserved_group(each.pod) for each in self._engine.cache.on(node)} - {None}
        if not reserved or (column := cluster.table.columns.get(node)) is None:
            return False
        empty = reserved.difference(cluster.fractions.groups.get(column, ()))
        return len(empty) > int(cluster.resources.supplies[WHOLE_GPU].free[column])
