"""Telling kubelet, in a pod's status, what its claims' devices take of the node."""

import contextlib

from berth.formats.dra import writing
from berth.formats.kubernetes import schema
from berth.kube.api import ApiError
from berth.kube.bind.stage import Placement, Stage
from berth.kube.watch.view import ClusterView
from berth.kube.write.writer import Writer, pod_key
from berth.model.claims import NodeResourceGrant
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal


async def patch_status(
    writer: Writer, view: ClusterView, pod: Pod, status: writing.Patch
) -> schema.Pod:
    """Of a pod that waits for its Binding, which must then name the new version."""
    async with writer.gate.take(pod_key(pod), "claim status"):
        before = view.waiting.get(pod.uid)
        stored = await writer.patch_pod_status(pod.namespace, pod.name, status, {"uid": pod.uid})
        view.wrote(before, stored)
    return stored


class NodeResourceStatus(Stage):
    """Kubelet sizes the pod's cgroup by it, and every scheduler counts it once the pod is bound."""

    def __init__(self, writer: Writer, view: ClusterView) -> None:
        self._writer, self._view = writer, view

    def concerns(self, placement: Placement) -> bool:
        return of_type(NodeResourceGrant, placement.allotments) is not None

    async def run(self, placement: Placement) -> Refusal | None:
        grant = of_type(NodeResourceGrant, placement.allotments)
        assert grant is not None
        status = writing.node_resource_status(grant.claims)
        try:
            await patch_status(self._writer, self._view, placement.pod, status)
        except ApiError as error:
            return Refusal("BindFailed", f"its status could not be written: {error.cause}")
        return None

    async def unreserve(self, placement: Placement) -> None:
        if placement.pod.uid in self._view.waiting:
            # If it stays, the next placement writes over it.
            with contextlib.suppress(ApiError):
                status = writing.node_resource_status(())
                await patch_status(self._writer, self._view, placement.pod, status)
