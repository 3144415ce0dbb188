"""Making and removing the claim for a pod's extended resources.

The pod's status names the claim only while that exists: it is written last, and cleared first.
Callers hold the claim's turn.
"""

from collections.abc import Callable
from http import HTTPStatus

from berth.formats.dra import writing
from berth.formats.dra.writing import Patch, StoredClaim
from berth.formats.kubernetes import schema
from berth.kube.api import ApiError
from berth.kube.bind.claims.node_resources import patch_status
from berth.kube.bind.claims.store import ClaimStore, Declined
from berth.kube.watch.view import ClusterView
from berth.kube.write.writer import Writer
from berth.model.claims import Claimed, ClaimKey
from berth.model.pod import Pod


class ExtendedClaims:
    """Creates and deletes the claim through which devices meet a pod's extended resources."""

    def __init__(self, store: ClaimStore, writer: Writer, view: ClusterView) -> None:
        self._store, self._writer, self._view = store, writer, view

    async def create(self, pod: Pod, claimed: Claimed) -> str:
        """Returns its UID. One that an earlier attempt has left is used, if it asks the same."""

        def manifest(api_version: str) -> object:
            return writing.extended_claim(api_version, claimed.key.name, pod, claimed.extended)

        try:
            return await self._store.create(claimed.key, manifest)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        left = await self._store.find(claimed.key)
        if left and not left.belongs_to(pod.uid):
            raise Declined("was made for another pod")
        is_sound = left and not left.metadata.deletion_timestamp
        if left and is_sound and writing.asks_for(left, claimed.extended):
            await self._store.listed(left.metadata.uid)
            return left.metadata.uid
        await self.remove(pod, claimed.key, lambda: True)
        return await self._store.create(claimed.key, manifest)

    async def announce(self, pod: Pod, claimed: Claimed) -> None:
        stored = await self._patch(pod, writing.extended_status(claimed.key.name, claimed.extended))
        if not (stored.status and stored.status.extended_resource_claim_status):
            raise Declined("needs the API server's feature gate DRAExtendedResource")

    async def remove(self, pod: Pod, key: ClaimKey, allowed: Callable[[], bool]) -> None:
        """`allowed` is asked once: a placement that is made later waits for the claim's turn."""
        if (claim := await self._store.find(key)) is None or not claim.belongs_to(pod.uid):
            return
        stored = await self._writer.fetch_pod(pod)
        if not allowed() or (stored and stored.spec.node_name):
            return
        if stored and stored.status and stored.status.extended_resource_claim_status:
            await self._patch(pod, {writing.EXTENDED_STATUS: None})

        async def change(claim: StoredClaim) -> Patch | None:
            if claim.status.allocation:
                return writing.reserved_only_for([])
            is_protected = writing.FINALIZER in claim.metadata.finalizers
            return writing.end_of_protection(claim) if is_protected else None

        uid = claim.metadata.uid
        found = await self._store.change(key, uid, change)
        await self._store.shown(uid)
        if found:
            await self._store.delete(key, uid)

    async def _patch(self, pod: Pod, status: Patch) -> schema.Pod:
        return await patch_status(self._writer, self._view, pod, status)
