"""A placement's last stage: the Binding, which cannot be undone.

It names the pod's UID and version, so it cannot land on a namesake or on a pod that has changed.
That is also how an unanswered one is settled: once the pod is at any later version, it never will.
"""

import logging

from berth.kube import metrics
from berth.kube.api import DRY_RUN, PODS, PROTOBUF, ApiError, protobuf
from berth.kube.bind.stage import Placement, Write
from berth.kube.watch.view import ClusterView, ObservedPod
from berth.kube.write.conditions import ConditionWriter
from berth.kube.write.events import EventRecorder
from berth.kube.write.writer import Writer, pod_key
from berth.model.fractions import GroupGrant
from berth.model.frozen import of_type
from berth.model.refusal import Reason, Refusal

log = logging.getLogger(__name__)

_MOST_RESENDS = 3


class Binding(Write):
    """Sends the Binding, and finds out what became of one that had no clear answer."""

    name = "Binding"

    def __init__(
        self, writer: Writer, view: ClusterView, conditions: ConditionWriter, events: EventRecorder
    ) -> None:
        self._writer, self._view, self._conditions, self._events = writer, view, conditions, events
        self.sent: dict[str, str] = {}
        """By UID, the node of each pod whose Binding may have landed, until a watch shows that."""

    def concerns(self, placement: Placement) -> bool:
        return of_type(GroupGrant, placement.allotments) is None  # KAI's binder binds those.

    async def run(self, placement: Placement) -> None:
        pod = placement.pod
        if pod.uid in self._view.waiting:
            self.sent[pod.uid] = placement.node
        try:
            await self._send(placement)
        except ApiError as error:
            metrics.BINDINGS.labels(error.outcome).inc()
            raise
        metrics.BINDINGS.labels("bound").inc()
        self._announce(placement)

    async def dry_run(self, placement: Placement) -> None:
        await self._send(placement, DRY_RUN)

    async def recover(self, placement: Placement, error: ApiError) -> Refusal | None:
        resends = 0
        while error.uncertain or error.outdated:
            seen = await self._settle(placement, error)
            if seen is None or seen.pod.node:  # The watch will tell the engine.
                if seen and seen.pod.node == placement.node and error.uncertain:
                    self._announce(placement)
                return None
            changed = not (placement.pod.written or placement.pod).asks_the_same(seen.pod)
            if error.uncertain or changed or resends == _MOST_RESENDS:
                break
            # Something changed that scheduling does not read, so the pod keeps its room.
            placement.version, resends = seen.version, resends + 1
            try:
                await self.run(placement)
                return None
            except ApiError as again:
                error = again
        self.sent.pop(placement.pod.uid, None)
        return _refusal(placement, error)

    async def _send(self, placement: Placement, query: str = "") -> None:
        pod = placement.pod
        binding = protobuf.new_object(
            "Binding",
            metadata={"name": pod.name, "uid": pod.uid, "resourceVersion": placement.version},
            target={"kind": "Node", "name": placement.node},
        )
        path = PODS.path(pod.namespace, pod.name, "binding")
        await self._writer.write("POST", path, binding, PROTOBUF, query)

    def _announce(self, placement: Placement) -> None:
        log.debug("bound", extra={"pod": placement.pod.full_name, "node": placement.node})
        self._events.scheduled(placement.pod, placement.node)

    async def _settle(self, placement: Placement, error: ApiError) -> ObservedPod | None:
        """The pod, at a moment from which the Binding can no longer land. None if it has left."""

        def may_yet_land(seen: ObservedPod) -> bool:
            return error.uncertain and seen.version == placement.version

        key = pod_key(placement.pod)
        try:
            while True:
                try:
                    seen = await self._fetch(placement)
                    if seen and may_yet_land(seen):
                        # The message holds the version, so this write is never a no-op.
                        await self._conditions.write(seen, (Reason(_refusal(placement, error)),))
                        seen = await self._fetch(placement)
                    if not (seen and may_yet_land(seen)):
                        return seen
                except ApiError as failure:
                    log.warning("cannot tell yet whether a Binding landed: %s", failure)
                    if placement.pod.uid not in self._view.waiting:
                        return None
                await self._writer.pause_after_failure(key, self.name)
        finally:
            self._writer.backoff.forget(key, self.name)

    async def _fetch(self, placement: Placement) -> ObservedPod | None:
        stored = await self._writer.fetch_pod(placement.pod)
        return self._view.read(stored) if stored else None


def _refusal(placement: Placement, error: ApiError) -> Refusal:
    if error.uncertain:
        outcome = f"at version {placement.version} had no clear answer"
    else:
        outcome = f"failed: {error.cause}"
    return Refusal("BindFailed", f"its Binding to {placement.node} {outcome}")
