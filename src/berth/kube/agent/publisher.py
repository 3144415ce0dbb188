"""Keeping a Node's annotations equal to the inspector's, with a write only when they differ."""

import asyncio
import logging
import time

import msgspec

from berth.formats.kubernetes import schema
from berth.kube.agent.inspector import Annotations, NodeInspector
from berth.kube.api import MERGE_PATCH, NODES, ApiError, Client, Ref, Reflector
from berth.machine.checkpoints import CheckpointUnreadable

log = logging.getLogger(__name__)

POLL = 0.05
"""Seconds between looks at the checkpoints' times. A node's next exclusive pod waits on this."""
THOROUGH = 60.0
"""Seconds between looks at sysfs and the configuration."""
_LONGEST_PAUSE = 5.0
_QUIET_FAILURES = 3
"""Catching kubelet in the middle of a write is usual, and not worth a warning."""


class Publisher:
    """Writes what the inspector finds to its Node's annotations."""

    def __init__(self, client: Client, node: str, inspector: NodeInspector) -> None:
        self._client, self._node, self._inspector = client, node, inspector
        self._wanted: Annotations = {}
        self._stored: schema.Metadata | None = None
        """The Node as last seen; None while there is none."""

    async def run(self) -> None:
        """Run until cancelled. The annotations stay, so that an upgrade leaves no gap."""
        watch = Reflector(
            self._client,
            NODES,
            schema.Object,
            on_update=self._node_seen,
            on_delete=self._node_gone,
            fields=f"{schema.NODE_NAME_FIELD}={self._node}",
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            await watch.synced.wait()
            if self._stored is None:
                log.warning("waiting for the Node to appear", extra={"node": self._node})
            await self._follow()

    async def _follow(self) -> None:
        inspected, due, failures = None, 0.0, 0
        while True:
            stamp, thorough = self._inspector.stamp(), time.monotonic() >= due
            try:
                if thorough or stamp != inspected:
                    self._wanted = await asyncio.to_thread(
                        self._inspector.inspect, thorough=thorough
                    )
                    inspected, due = stamp, time.monotonic() + THOROUGH if thorough else due
                await self._publish()
                failures = 0
            except (CheckpointUnreadable, ApiError) as error:
                failures += 1
                if failures > _QUIET_FAILURES:
                    log.warning("cannot report: %s", error)
            await asyncio.sleep(min(POLL * 2 ** min(failures, 10), _LONGEST_PAUSE))

    async def _publish(self) -> None:
        if (stored := self._stored) is None:
            return
        present = stored.annotations or {}
        if all(present.get(key) == text for key, text in self._wanted.items()):
            return
        # All of them together, so that no reader can pair one report's with another's.
        patch = {"metadata": {"annotations": self._wanted}}
        path = NODES.path(name=self._node)
        reply = await self._client.write("PATCH", path, patch, content_type=MERGE_PATCH)
        log.debug("reported")
        if self._stored is stored:  # Otherwise the watch has spoken, and may be ahead of the reply.
            self._stored = msgspec.json.decode(reply, type=schema.Object).metadata

    def _node_seen(self, node: schema.Object) -> None:
        self._stored = node.metadata

    def _node_gone(self, _: Ref) -> None:
        self._stored = None
