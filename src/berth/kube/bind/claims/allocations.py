"""Writing a placement's claims before its Binding, and undoing that if it comes to nothing."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from berth.engine.api import Engine, Event, ObjectGone, ObjectSeen
from berth.formats.dra import requests, writing
from berth.formats.dra.writing import Patch, StoredClaim
from berth.kube.api import ApiError
from berth.kube.bind.claims.extended import ExtendedClaims
from berth.kube.bind.claims.store import ClaimStore, Declined
from berth.kube.bind.stage import Placement, Stage
from berth.model.claims import Allocation, Assumption, Claimed, ClaimGrant, ClaimKey
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal

log = logging.getLogger(__name__)


class ClaimAllocation(Stage):
    """Allocates and reserves a placement's device claims.

    The engine may withdraw a placement while a write for it is under way, so the write runs in a
    task of its own, and an `Assumption` keeps its devices taken meanwhile.
    """

    def __init__(
        self,
        store: ClaimStore,
        extended: ExtendedClaims,
        engine: Engine,
        tasks: asyncio.TaskGroup,
        tell: Callable[[Event], object],
    ) -> None:
        self._store, self._engine, self._tasks, self._tell = store, engine, tasks, tell
        self._extended = extended

    def concerns(self, placement: Placement) -> bool:
        return bool(_claims(placement))

    async def run(self, placement: Placement) -> Refusal | None:
        for claimed in _claims(placement):
            outcome: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
            self._tasks.create_task(self._write(placement, claimed, outcome))
            if trouble := await outcome:
                return Refusal("BindFailed", f'its claim "{claimed.key.name}" {trouble}')
        return None

    async def unreserve(self, placement: Placement) -> None:
        uid, assignments = placement.pod.uid, self._engine.cache.assignments

        def is_unbound() -> bool:  # someone else may have bound it
            return uid not in assignments or assignments[uid].pod.node is None

        for claimed in _claims(placement):
            try:
                if claimed.extended:
                    await self.remove(placement.pod, claimed.key, is_unbound)
                else:
                    await self.release(claimed.key, claimed.uid, uid, is_unbound)
            except ApiError as error:
                log.warning("cannot take back a reservation: %s", error)

    async def remove(self, pod: Pod, key: ClaimKey, allowed: Callable[[], bool]) -> None:
        """Delete the claim that was made for the pod's extended resources."""
        async with self._store.turn(key, "removal"):
            await self._extended.remove(pod, key, allowed)

    async def release(
        self,
        key: ClaimKey,
        uid: str,
        pod: str,
        allowed: Callable[[], bool],
        *,
        even_unreserved: bool = False,
    ) -> None:
        """Remove the pod's reservation, and the allocation if no other is left."""

        async def change(claim: StoredClaim) -> Patch | None:
            unused = even_unreserved and claim.status.allocation and not claim.status.reserved_for
            wanted = (claim.reserves(pod) or unused) and allowed()
            return writing.release(claim, pod) if wanted else None

        async with self._store.turn(key, "release"):
            await self._store.change(key, uid, change)
            await self._store.shown(uid)

    async def _write(
        self, placement: Placement, claimed: Claimed, outcome: asyncio.Future[str | None]
    ) -> None:
        async with self._store.turn(claimed.key, "allocation"):
            uid, trouble = claimed.uid, None
            try:
                if claimed.extended and not outcome.cancelled():
                    uid = await self._extended.create(placement.pod, claimed)
                if not outcome.cancelled():
                    await self._reserve(placement, replace(claimed, uid=uid))
                if claimed.extended and not outcome.cancelled():
                    await self._extended.announce(placement.pod, claimed)
            except Declined as declined:
                trouble = str(declined)
            except ApiError as error:
                trouble = f"could not be written: {error.cause}"
            if not outcome.cancelled():
                outcome.set_result(trouble)
            await self._store.shown(uid)
            self._tell(ObjectGone(Assumption, claimed.key))

    async def _reserve(self, placement: Placement, claimed: Claimed) -> None:
        pod, given = placement.pod, claimed.allocation
        assert given is not None

        async def change(claim: StoredClaim) -> Patch | None:
            stored = claim.status.allocation
            if stored and requests.allocation(stored).results != given.results:
                raise Declined("was given other devices")
            if claim.reserves(pod.uid):
                return None
            if claim.metadata.deletion_timestamp:
                raise Declined("is being deleted")
            if writing.FINALIZER not in claim.metadata.finalizers:
                return writing.protection(claim)
            if stored:
                return writing.reservation(claim, pod)
            names = {claim.options[each.request].device_class_name or "" for each in given.results}
            classes = {name: await self._store.device_class(name) for name in sorted(names)}
            await self._assume(placement, claimed, given)
            return writing.allocation(claim, given, pod, classes)

        if not await self._store.change(claimed.key, claimed.uid, change):
            raise Declined("was deleted")

    async def _assume(self, placement: Placement, claimed: Claimed, given: Allocation) -> None:
        """The last look at the devices. The engine must know by then that the claim has none."""
        cache = self._engine.cache
        if (Assumption, claimed.key) in cache.cluster_objects:  # this is the same write, sent again
            return
        await self._store.shown(claimed.uid)
        held = cache.assignments.get(placement.pod.uid)
        if not (held and held.allotments == placement.allotments and self._engine.still_fits(held)):
            raise Declined("has lost its devices")
        self._tell(ObjectSeen(Assumption(claimed.key, given)))


def _claims(placement: Placement) -> tuple[Claimed, ...]:
    grant = of_type(ClaimGrant, placement.allotments)
    return grant.claims if grant else ()
