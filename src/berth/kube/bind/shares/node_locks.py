"""For each node with cards: its locks and its pods, as last seen, and a way to wait for a change.

What is seen here may be stale. So every write to a node names the version that it was based on.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

from berth.formats.hami import locks, records
from berth.formats.hami.locks import Claimant
from berth.formats.kubernetes import schema
from berth.kube.api import NODES
from berth.kube.write.writer import Writer
from berth.model.selectors import Selector
from berth.model.vendors import LOCKS, LockKind

_LOCK_KEYS = frozenset({locks.NOTE, *(kind.key for kind in LOCKS)})


@dataclass(slots=True, eq=False)
class NodeLockState:
    """One node's lock annotations, and the pods that hold or wait for its locks."""

    name: str
    node: schema.Metadata | None = None
    """None until the node is seen, and after it has gone."""
    pods: dict[str, Claimant] = field(default_factory=dict)
    """By UID, the bound pods that a scheduler has annotated."""
    given_up: set[str] = field(default_factory=set)
    """The pods whose locks expired."""
    queued: int = 0
    """Placements that wait here, with the one whose turn it is."""
    placing: bool = False
    """That one has taken the locks, or may have."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set by the next change, and then replaced."""

    @property
    def annotations(self) -> Mapping[str, str | None]:
        return (self.node and self.node.annotations) or {}

    @property
    def needs_reconciling(self) -> bool:
        marked = not _LOCK_KEYS.isdisjoint(self.annotations)
        return self.node is not None and (marked or bool(self.awaiting()))

    def awaiting(self) -> list[Claimant]:
        """The pods that await Allocate and are still waited for."""
        now = time.time()
        pods = (pod for pod in self.pods.values() if pod.awaits and pod.uid not in self.given_up)
        return [pod for pod in pods if pod.due > now]

    def is_free(self, kinds: Collection[LockKind], node: schema.Metadata | None) -> bool:
        """Whether these locks can be taken on that version of the node.

        Taking any replaces the note. So it waits for a lock that only the note ties to a pod which
        is not here: the reconciler is about to clear that one, and could not afterwards.
        """
        held = locks.read_locks((node and node.annotations) or {})
        return not self.awaiting() and not any(
            lock.kind in kinds
            or (not lock.kind.names_owner and lock.uid and lock.uid not in self.pods)
            for lock in held
        )

    def notify(self) -> None:
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()


class NodeLockCache:
    """Each node's `NodeLockState`, kept from the watches. Pods without cards leave no trace."""

    def __init__(self, writer: Writer, nodes: Selector) -> None:
        """Nodes outside `nodes` are another scheduler's, and their locks are left alone."""
        self.on_change: Callable[[NodeLockState], object] = lambda _: None
        self._writer, self._nodes = writer, nodes
        self._states: dict[str, NodeLockState] = {}
        self._node_of: dict[str, str] = {}

    def __iter__(self) -> Iterator[NodeLockState]:
        return iter(self._states.values())

    def at(self, name: str) -> NodeLockState:
        return self._states.get(name) or self._states.setdefault(name, NodeLockState(name))

    def node_seen(self, stored: schema.Node) -> None:
        name = stored.metadata.name or ""
        if self._nodes.matches(schema.strings(stored.metadata.labels)):
            self.at(name).node = stored.metadata
            self.notify(self.at(name))
        else:
            self.node_gone(name)

    def node_gone(self, name: str) -> None:
        if state := self._states.get(name):
            state.node = None
            self.notify(state)

    def pod_seen(self, stored: schema.Pod) -> None:
        annotations = stored.metadata.annotations
        if annotations and stored.spec.node_name and records.NODE in annotations:
            self.add_pod(locks.claimant(stored))
        elif stored.spec.node_name:
            self.pod_gone(stored.metadata.uid or "")

    def pod_gone(self, uid: str) -> None:
        if name := self._node_of.pop(uid, None):
            state = self._states[name]
            del state.pods[uid]
            state.given_up.discard(uid)
            self.notify(state)

    def add_pod(self, pod: Claimant) -> None:
        assert pod.node is not None
        state = self.at(pod.node)
        if state.pods.get(pod.uid) != pod:
            state.pods[pod.uid], self._node_of[pod.uid] = pod, pod.node
            self.notify(state)

    def notify(self, state: NodeLockState) -> None:
        state.notify()
        if state.node is None and not state.pods and not state.queued:
            self._states.pop(state.name, None)
        self.on_change(state)

    async def patch(
        self, state: NodeLockState, based_on: schema.Metadata, annotations: Mapping[str, str | None]
    ) -> None:
        """It fails with 409 if the node has changed since `based_on`."""
        path, before = NODES.path(name=state.name), state.node
        metadata = {"resourceVersion": based_on.resource_version, "annotations": annotations}
        stored = await self._writer.patch_metadata(path, metadata, schema.Object)
        self._take_reply(state, before, stored)

    async def read_afresh(self, state: NodeLockState) -> schema.Metadata:
        before = state.node
        stored = await self._writer.get(NODES.path(name=state.name), schema.Object)
        self._take_reply(state, before, stored)
        return stored.metadata

    def _take_reply(
        self, state: NodeLockState, before: schema.Metadata | None, reply: schema.Object
    ) -> None:
        """Unless the watch has spoken meanwhile: it may be further on, and will catch up if not."""
        if before and state.node is before and before != reply.metadata:
            state.node = reply.metadata
            self.notify(state)
