"""The one way by which the scheduler changes the cluster."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TypeVar

from berth.formats.kubernetes import schema
from berth.kube.api import MERGE_PATCH, PODS, STRATEGIC_PATCH, ApiError, Client
from berth.kube.api.client import JSON, decode_reply
from berth.kube.lease import Lease
from berth.model.pod import Pod
from berth.operations.gate import Backoff, OperationGate
from berth.operations.table import Key

T = TypeVar("T")
Fields = Mapping[str, object]

WHILE_STRAINED = 8
"""Requests at a time."""
_LONGEST_PAUSE = 4.0


class Writer:
    """Sends one term's requests while its Lease is safe, and has the table that orders them."""

    def __init__(self, client: Client, lease: Lease) -> None:
        self.client, self.lease = client, lease
        self.gate, self.backoff = OperationGate(), Backoff()
        self._few = asyncio.Semaphore(WHILE_STRAINED)

    async def write(
        self, method: str, path: str, body: object, content_type: str = JSON, query: str = ""
    ) -> bytes:
        async with self._paced():
            # Checked here, because a process that was frozen may get here before any timer fires.
            if not self.lease.safe:
                raise ApiError(f"{method} {path}: the Lease has run out")
            return await self.client.write(
                method, path, body, content_type=content_type, query=query
            )

    async def patch_metadata(
        self, path: str, metadata: Fields, shape: type[T], query: str = ""
    ) -> T:
        reply = await self.write("PATCH", path, {"metadata": metadata}, MERGE_PATCH, query)
        return decode_reply(reply, shape, f"PATCH {path}")

    async def patch_pod(
        self, namespace: str, name: str, metadata: Fields, query: str = ""
    ) -> schema.Pod:
        return await self.patch_metadata(PODS.path(namespace, name), metadata, schema.Pod, query)

    async def patch_pod_status(
        self, namespace: str, name: str, status: Fields, only_if: Fields
    ) -> schema.Pod:
        """`only_if` has the pod's `uid` or its `resourceVersion`. Other conditions stay."""
        path, patch = PODS.path(namespace, name, "status"), {"metadata": only_if, "status": status}
        reply = await self.write("PATCH", path, patch, STRATEGIC_PATCH)
        return decode_reply(reply, schema.Pod, f"PATCH {path}")

    async def get(self, path: str, shape: type[T]) -> T:
        """The object as it is now, for a write that must not rest on a watch."""
        async with self._paced():
            return await self.client.get(path, shape, timeout=self.client.write_timeout)

    async def find(self, path: str, shape: type[T]) -> T | None:
        try:
            return await self.get(path, shape)
        except ApiError as error:
            if error.reason == "NotFound":  # A load balancer's 404 proves nothing.
                return None
            raise

    async def fetch_pod(self, pod: Pod) -> schema.Pod | None:
        """None if it is gone, whether or not a namesake has come."""
        stored = await self.find(PODS.path(pod.namespace, pod.name), schema.Pod)
        return stored if stored and stored.metadata.uid == pod.uid else None

    async def pause_after_failure(self, key: Key, name: str) -> None:
        """Longer each time, but never long: something is held until the work succeeds."""
        await asyncio.sleep(min(self.backoff.failed(key, name), _LONGEST_PAUSE))

    def _paced(self) -> AbstractAsyncContextManager[None]:
        """On a slow server, a burst would crowd out the Lease's renewal. The term would end, and
        the next would begin with the same burst."""
        return self._few if self.lease.strained else nullcontext()


def pod_key(pod: Pod) -> Key:
    """Writes to one pod take turns: each names a version, so of two at once, one would fail."""
    return Key(("pod", pod.uid))
