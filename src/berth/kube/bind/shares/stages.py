"""What comes before the Binding of a pod with shares: its turn, the locks, and the annotations."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus

from msgspec.structs import replace

from berth.fit.table import NodeTable
from berth.formats.hami import locks, records
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import is_label_value
from berth.kube.api import DRY_RUN, NODES, PODS, ApiError
from berth.kube.bind.shares.node_locks import NodeLockCache, NodeLockState
from berth.kube.bind.stage import Placement, Stage, Write
from berth.kube.watch.view import ClusterView
from berth.kube.write.conditions import ConditionWriter
from berth.kube.write.writer import Writer, pod_key
from berth.model.cards import Cards
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.shares import ShareGrant, Shares
from berth.model.vendors import LockKind
from berth.operations.table import Key
from berth.operations.waiting import until_set

log = logging.getLogger(__name__)

_MOST_TRIES = 8
_PAUSE = 0.1
_LOOK_AGAIN = 5.0
"""A pod becomes overdue without any event."""
_REPORT_AFTER = 3.0
"""Seconds in a node's queue before a pod's condition says so. Most have their turn sooner."""
_NEVER_SERVED = {
    "phase": "Failed",
    "reason": "NodeLockExpired",
    "message": "No device plugin served it before its node lock expired",
}

_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


def _grant(placement: Placement) -> ShareGrant | None:
    return of_type(ShareGrant, placement.allotments)


def _kinds(placement: Placement) -> set[LockKind]:
    """Two vendors may share a key, which is then taken once."""
    grant = _grant(placement)
    return {allocation.vendor.lock for allocation in grant.allocations} if grant else set()


def _locks(placement: Placement) -> dict[str, str | None]:
    pod = placement.pod
    return locks.take(_kinds(placement), locks.Who(pod.namespace, pod.name), pod.uid, time.time())


def _may_pass(error: ApiError) -> bool:
    return error.uncertain or error.status == HTTPStatus.CONFLICT


def _refusal(placement: Placement, what: str, error: ApiError) -> Refusal:
    return Refusal("BindFailed", f"{what} for {placement.node} failed: {error.cause}")


class NodeLock(Write):
    """Takes the node's locks, which tell a device plugin whose Allocate call comes next."""

    name = "node lock"

    def __init__(self, writer: Writer, lock_cache: NodeLockCache) -> None:
        self._writer, self._lock_cache = writer, lock_cache

    def concerns(self, placement: Placement) -> bool:
        return _grant(placement) is not None

    async def run(self, placement: Placement) -> None:
        state = self._lock_cache.at(placement.node)
        await self._take(placement, state, state.node)

    async def dry_run(self, placement: Placement) -> None:
        path, metadata = NODES.path(name=placement.node), {"annotations": _locks(placement)}
        await self._writer.patch_metadata(path, metadata, schema.Object, DRY_RUN)

    async def recover(self, placement: Placement, error: ApiError) -> Refusal | None:
        """A lock that lands after this has given up is found abandoned, and cleared."""
        state, deadline = self._lock_cache.at(placement.node), time.monotonic() + self._timeout
        tries = 0
        while _may_pass(error) and (tries < _MOST_TRIES or time.monotonic() < deadline):
            changed, tries = state.changed, tries + 1
            try:
                node = await self._lock_cache.read_afresh(state)
                held = locks.read_locks(node.annotations or {})
                if _kinds(placement) <= {
                    each.kind for each in held if each.uid == placement.pod.uid
                }:
                    state.placing = True
                    return None
                await self._take(placement, state, node)
                return None
            except ApiError as again:
                error = again
            if state.placing:
                await asyncio.sleep(_PAUSE * error.uncertain)
            else:
                await until_set(changed, _PAUSE)
        return _refusal(placement, "the node lock", error)

    @property
    def _timeout(self) -> float:
        return self._writer.client.write_timeout

    async def _take(
        self, placement: Placement, state: NodeLockState, node: schema.Metadata | None
    ) -> None:
        if node is None or not state.is_free(_kinds(placement), node):
            if state.placing:
                state.placing = False
                self._lock_cache.notify(state)
            raise _Taken(f"{placement.node}: another pod has it")
        state.placing = True
        await self._give_up_on_overdue(state)
        if (grant := _grant(placement)) and locks.is_unlocked_early(grant.allocations):
            await self._hide_served(state)
        await self._lock_cache.patch(state, node, _locks(placement))

    async def _give_up_on_overdue(self, state: NodeLockState) -> None:
        """Only now that another needs the node, as until then a slow kubelet could still come."""
        for pod in [pod for pod in state.pods.values() if pod.awaits]:
            log.warning("giving up on a pod that no plugin served", extra={"pod": str(pod.who)})
            await self._fail_unadmitted(pod)
            await self._annotate(pod, locks.giving_up(pod))

    async def _fail_unadmitted(self, pod: locks.Claimant) -> None:
        """Should kubelet admit it after all, the plugin would give it the next pod's share.

        Kubelet admits no pod that has failed, and gives a start time to each that it has admitted.
        """
        stored = await self._writer.find(PODS.path(*pod.who), schema.Pod)
        if stored is None or (now := locks.claimant(stored)).uid != pod.uid or not now.awaits:
            return
        if now.due <= time.time() and not (stored.status and stored.status.start_time):
            only_if = {"resourceVersion": stored.metadata.resource_version}
            await self._writer.patch_pod_status(*pod.who, _NEVER_SERVED, only_if)

    async def _hide_served(self, state: NodeLockState) -> None:
        """Kubelet's next call comes before a lock can be restored. The plugin then takes the first
        Pending pod with a bind time, so none but the new pod may have one."""
        for pod in [pod for pod in state.pods.values() if pod.findable and not pod.awaits]:
            await self._annotate(pod, {records.BIND_TIME: None})

    async def _annotate(self, pod: locks.Claimant, annotations: locks.Annotations) -> None:
        try:
            await self._writer.patch_pod(*pod.who, {"uid": pod.uid, "annotations": annotations})
        except ApiError as error:
            if error.reason not in ("NotFound", "Invalid"):  # Gone, or a namesake by now.
                raise


class _Taken(ApiError):
    """What the server would answer."""

    status = HTTPStatus.CONFLICT


class Annotations(Write):
    """Writes the chosen cards on the pod, where the device plugin reads them."""

    name = "annotations"

    def __init__(self, writer: Writer, view: ClusterView, table: NodeTable) -> None:
        self._writer, self._view, self._table = writer, view, table

    def concerns(self, placement: Placement) -> bool:
        return _grant(placement) is not None

    async def run(self, placement: Placement) -> None:
        pod = placement.pod
        annotations = placement.annotations = self._record(placement)
        label = placement.node if is_label_value(placement.node) else None
        metadata = {
            "resourceVersion": placement.version,
            "annotations": annotations,
            "labels": {records.NODE: label},
        }
        if seen := self._view.read(await self._writer.patch_pod(pod.namespace, pod.name, metadata)):
            placement.pod, placement.version = seen.pod, seen.version

    async def dry_run(self, placement: Placement) -> None:
        pod, metadata = placement.pod, {"annotations": self._record(placement)}
        await self._writer.patch_pod(pod.namespace, pod.name, metadata, DRY_RUN)

    def _record(self, placement: Placement) -> dict[str, str | None]:
        pod, node, grant = placement.pod, self._table.get(placement.node), _grant(placement)
        shares, cards = of_type(Shares, pod.details), of_type(Cards, node.details if node else ())
        assert shares is not None
        assert grant is not None
        if cards is None or not cards.has(allocation.card for allocation in grant.allocations):
            raise ApiError(f"{placement.node}: it no longer lists the chosen cards")
        return records.annotate(shares, grant.allocations, placement.node, cards, time.time())

    async def recover(self, placement: Placement, error: ApiError) -> Refusal | None:
        """Each write names a version, so of those that were not answered, at most one lands."""
        pod = placement.pod
        for _ in range(_MOST_TRIES):
            if not _may_pass(error):
                break
            await asyncio.sleep(_PAUSE * error.uncertain)
            try:
                stored = await self._writer.fetch_pod(pod)
                seen = stored and self._view.read(stored)
                if not seen or _unlabelled(seen.pod) != _unlabelled(pod):
                    break
                placement.version = seen.version
                await self.run(placement)
                return None
            except ApiError as again:
                error = again
        return _refusal(placement, "writing its annotations", error)

    async def unreserve(self, placement: Placement) -> None:
        """HAMi would count an unbound pod's record as usage. Berth does not, so this may fail."""
        pod, annotations = placement.pod, placement.annotations
        if not annotations:
            return
        async with self._writer.gate.take(pod_key(pod), self.name):
            with contextlib.suppress(ApiError):
                stored = await self._writer.fetch_pod(pod)
                if stored and not stored.spec.node_name:
                    metadata = {
                        "resourceVersion": stored.metadata.resource_version,
                        "annotations": dict.fromkeys(annotations),
                        "labels": {records.NODE: None},
                    }
                    await self._writer.patch_pod(pod.namespace, pod.name, metadata)


def _unlabelled(pod: Pod) -> Pod:
    labels = FrozenMap({k: v for k, v in pod.demand.labels.items() if k != records.NODE})
    return replace(pod, demand=replace(pod.demand, labels=labels))


class NodeQueue(Stage):
    """Pods with shares go to a node one at a time, each once the one before has been served."""

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        conditions: ConditionWriter,
        lock_cache: NodeLockCache,
    ) -> None:
        self._writer, self._view, self._lock_cache = writer, view, lock_cache
        self._conditions = conditions

    def concerns(self, placement: Placement) -> bool:
        return _grant(placement) is not None

    async def run(self, placement: Placement) -> None:
        await placement.held.enter_async_context(self.turn(placement))

    @contextlib.asynccontextmanager
    async def turn(self, placement: Placement) -> AsyncIterator[None]:
        state, pod, kinds = self._lock_cache.at(placement.node), placement.pod, _kinds(placement)
        text = f"waits for its turn at the device plugin of {placement.node}; see `berth locks`"
        reasons = (Reason(Refusal("NodeLocked", text)),)
        state.queued += 1
        try:
            async with contextlib.AsyncExitStack() as held:
                with self._conditions.delay(pod, placement.node, _REPORT_AFTER, lambda: reasons):
                    turn = self._writer.gate.take(Key(("node", state.name)), "bind")
                    await held.enter_async_context(turn)
                    while not state.is_free(kinds, state.node):
                        await until_set(state.changed, _LOOK_AGAIN)
                try:
                    yield
                finally:
                    state.placing = False
                    if placement.done and pod.uid in self._view.waiting:
                        self._lock_cache.add_pod(_just_bound(placement, kinds))
        finally:
            state.queued -= 1
            self._lock_cache.notify(state)


def _just_bound(placement: Placement, kinds: set[LockKind]) -> locks.Claimant:
    """The pod, until a watch shows it bound."""
    pod, now = placement.pod, time.time()
    who = locks.Who(pod.namespace, pod.name)
    return locks.Claimant(who, pod.uid, placement.node, pod.created, now, frozenset(kinds))


class DryRun(Stage):
    """Refuses a gang's member if the API server would refuse one of its writes.

    That shows before the gang's first Binding. A node takes such pods one at a time, so their locks
    cannot all be taken beforehand, as claims are. Instead each member's writes are sent as dry
    runs, and it waits until its node's queue has moved.
    """

    def __init__(self, queue: NodeQueue, stages: Sequence[Write]) -> None:
        self._queue, self._stages = queue, stages

    def concerns(self, placement: Placement) -> bool:
        return placement.pod.membership is not None and self._queue.concerns(placement)

    async def run(self, placement: Placement) -> Refusal | None:
        for stage in self._stages:
            try:
                await stage.dry_run(placement)
            except ApiError as error:
                if error.status in _REFUSED:  # Anything else may pass, and the stage copes with it.
                    what = f"its {stage.name} for {placement.node}"
                    return Refusal("BindFailed", f"a dry run of {what} failed: {error.cause}")
        async with self._queue.turn(placement):
            return None
