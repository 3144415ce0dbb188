"""Reconciling each node's locks: one for a pod that awaits Allocate, and no other.

Nothing is cleared or restored on the word of a watch alone: the owner is first read afresh.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from http import HTTPStatus

from berth.formats.hami import locks
from berth.formats.hami.locks import Claimant, Lock, Verdict, Who
from berth.formats.kubernetes import schema
from berth.kube import metrics
from berth.kube.api import PODS, ApiError
from berth.kube.bind.shares.node_locks import NodeLockCache, NodeLockState
from berth.kube.watch.view import ClusterView
from berth.kube.write.events import EventRecorder
from berth.kube.write.writer import Writer
from berth.operations.table import Key
from berth.operations.waiting import until_set

log = logging.getLogger(__name__)

GRACE = 0.2
"""Seconds left to a plugin to release its own lock."""
LONG_GRACE = 2.0
"""For one that would remove the next pod's instead. Its client may be throttled."""
POLL = 0.5
"""Between looks at an owner that no watch reports on."""
AT_ONCE = 16
_TIDY_AFTER = 0.5
_NAME = "locks"


class _FirstSeen:
    """Since when each of one node's annotations has been waited on, at its present value."""

    def __init__(self) -> None:
        self._since: dict[str, tuple[str | None, float]] = {}

    def remaining(self, key: str, value: str | None, seconds: float) -> float:
        now = time.monotonic()
        if key not in self._since or self._since[key][0] != value:
            self._since[key] = value, now
        return self._since[key][1] + seconds - now


def _owner(state: NodeLockState, lock: Lock) -> Claimant | None:
    if lock.owner:
        return next((pod for pod in state.pods.values() if pod.who == lock.owner), None)
    return locks.likely_owner(lock, state.pods.values())


class LockReconciler:
    """Runs a task for each node with locks, which clears stale ones and restores missing ones."""

    def __init__(
        self, writer: Writer, view: ClusterView, lock_cache: NodeLockCache, events: EventRecorder
    ) -> None:
        self._writer, self._view, self._lock_cache, self._events = writer, view, lock_cache, events
        self._slots = asyncio.Semaphore(AT_ONCE)
        self._tasks = asyncio.TaskGroup()
        self._active: set[NodeLockState] = set()

    async def run(self) -> None:
        """Run until cancelled."""
        await self._view.catch_up()
        async with self._tasks:
            self._lock_cache.on_change = self._notice
            try:
                for state in self._lock_cache:
                    self._notice(state)
                await asyncio.Event().wait()
            finally:
                self._lock_cache.on_change = lambda _: None

    def judged(self, state: NodeLockState) -> Iterator[tuple[Lock, Who | None, Verdict]]:
        """Each of a node's locks, its owner, and what the watches alone say of it."""
        for lock in locks.read_locks(state.annotations):
            owner = _owner(state, lock)
            verdict = Verdict.HELD if state.placing else self._judge(state, lock, owner)
            yield lock, lock.owner or (owner.who if owner else None), verdict

    def _notice(self, state: NodeLockState) -> None:
        if state not in self._active and state.needs_reconciling:
            self._active.add(state)
            self._tasks.create_task(self._watch_node(state))

    async def _watch_node(self, state: NodeLockState) -> None:
        first_seen, key, backoff = _FirstSeen(), Key(("node", state.name)), self._writer.backoff
        while state.needs_reconciling:
            changed = state.changed
            try:
                async with self._slots:
                    pause = await self._reconcile(state, first_seen)
                backoff.forget(key, _NAME)
            except ApiError as error:
                log.warning(
                    "cannot reconcile a node's locks: %s", error, extra={"node": state.name}
                )
                await self._writer.pause_after_failure(key, _NAME)
            else:
                await until_set(changed, None if pause == math.inf else pause)
        backoff.forget(key, _NAME)
        self._active.remove(state)

    async def _reconcile(self, state: NodeLockState, first_seen: _FirstSeen) -> float:
        """Make at most one write, and return the seconds until the next look."""
        if (node := state.node) is None or state.placing:
            return math.inf
        if self._view.lag:
            return POLL
        held, pause = locks.read_locks(state.annotations), math.inf
        for lock in held:
            if (wait := await self._review(state, node, lock, first_seen)) <= 0:
                return 0
            pause = min(pause, wait)
        if awaiting := state.awaiting():
            first = min(awaiting, key=lambda pod: (pod.bound_at, pod.who))
            if first.awaits - {lock.kind for lock in held}:
                pause = min(pause, await self._restore(state, node, first, held))
            return min(pause, first.due - time.time())
        if not held and not state.queued and locks.NOTE in state.annotations:
            pause = first_seen.remaining(locks.NOTE, state.annotations[locks.NOTE], _TIDY_AFTER)
            if pause <= 0:
                await self._write(state, node, {locks.NOTE: None})
        return pause

    async def _review(
        self, state: NodeLockState, node: schema.Metadata, lock: Lock, first_seen: _FirstSeen
    ) -> float:
        """Clear the lock, or return the seconds until it must be looked at again."""
        owner = _owner(state, lock)
        verdict = self._judge(state, lock, owner)
        if verdict is Verdict.SERVED:
            # Two pods' locks may read the same, as one format holds only the second.
            grace = LONG_GRACE if owner and owner.unlocks_blindly else GRACE
            if (wait := first_seen.remaining(lock.kind.key, lock.value + lock.uid, grace)) > 0:
                return wait
        if verdict is Verdict.HELD:
            return max((lock.since or 0) + lock.kind.expiry - time.time(), 0.01)
        if lock.owner and verdict not in (Verdict.EXPIRED, Verdict.MALFORMED):
            owner = await self._fetch(lock.owner)
            if (verdict := self._judge(state, lock, owner)) is Verdict.HELD:
                return POLL
        if verdict is Verdict.EXPIRED and owner:
            state.given_up.add(owner.uid)
        if await self._write(state, node, {lock.kind.key: None}):
            metrics.LOCKS_CLEARED.labels(verdict.name.lower()).inc()
            note = f'Cleared {lock.kind.key}="{lock.value[:300]}", as {verdict.value}'
            log.info("%s", note, extra={"node": state.name})
            if verdict in (Verdict.EXPIRED, Verdict.MALFORMED):
                self._events.about_node(node, f"NodeLock{verdict.name.title()}", "Unlocking", note)
        return 0

    def _judge(self, state: NodeLockState, lock: Lock, owner: Claimant | None) -> Verdict:
        idle = bool(lock.uid) or (owner is not None and owner.uid in self._view.waiting)
        return locks.judge(lock, state.name, owner, time.time(), idle=idle)

    async def _restore(
        self, state: NodeLockState, node: schema.Metadata, pod: Claimant, held: list[Lock]
    ) -> float:
        """Usually the node's watch is only ahead of the pod's, and nothing is missing."""
        fresh = await self._fetch(pod.who)
        missing = fresh.awaits - {lock.kind for lock in held} if fresh else frozenset()
        if not (fresh and fresh.uid == pod.uid and missing):
            return POLL
        if await self._write(state, node, locks.take(missing, pod.who, pod.uid, pod.bound_at)):
            log.info("restored a lock", extra={"node": state.name, "pod": str(pod.who)})
        return 0

    async def _write(
        self, state: NodeLockState, node: schema.Metadata, annotations: dict[str, str | None]
    ) -> bool:
        try:
            await self._lock_cache.patch(state, node, annotations)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            await self._lock_cache.read_afresh(state)
            return False
        return True

    async def _fetch(self, who: Who) -> Claimant | None:
        stored = await self._writer.find(PODS.path(*who), schema.Pod)
        return locks.claimant(stored) if stored else None
