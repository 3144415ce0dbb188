"""What each namespace has left of its ResourceQuotas on cards, for the webhook.

Every replica answers reviews, and only the leader has an engine, so this keeps its own counts.
It follows only the pods that carry a record.
"""

import asyncio
from collections.abc import Sequence

from berth.fit.shares.quota import Quotas
from berth.formats.hami import records
from berth.formats.hami.quotas import share_quotas
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.quotas import ResourceQuota
from berth.formats.objects.pods import PodReader
from berth.kube.api import PODS, Client, Ref, Reflector, Resource
from berth.model.frozen import of_type
from berth.model.shares import ShareGrant, ShareQuota
from berth.model.vendors import Vendor

RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")


class QuotaWatch:
    """Follows ResourceQuotas and pods' shares, to say what a namespace has left."""

    def __init__(self, client: Client, vendors: Sequence[Vendor]) -> None:
        self._reader, self._quotas = PodReader(vendors=vendors), Quotas()
        self._known: dict[str, ShareQuota] = {}
        self._grants: dict[str, ShareGrant] = {}
        self._reflectors = (
            Reflector(
                client,
                RESOURCE_QUOTAS,
                ResourceQuota,
                on_update=self._quota_seen,
                on_delete=self._quota_gone,
            ),
            Reflector(
                client,
                PODS,
                schema.Pod,
                on_update=self._pod_seen,
                on_delete=self._pod_gone,
                labels=records.NODE,
            ),
        )

    async def run(self) -> None:
        await asyncio.gather(*(reflector.run() for reflector in self._reflectors))

    def left(self, namespace: str) -> dict[str, int]:
        """It may be too generous while the watches lag. The engine checks again."""
        return self._quotas.left(namespace)

    def _quota_seen(self, stored: ResourceQuota) -> None:
        uid = stored.metadata.uid or ""
        self._quota_gone(Ref(uid, "", ""))
        for quota in share_quotas(stored):
            self._known[uid] = quota
            self._quotas.replace(None, quota)

    def _quota_gone(self, ref: Ref) -> None:
        if old := self._known.pop(ref.uid, None):
            self._quotas.replace(old, None)

    def _pod_seen(self, stored: schema.Pod) -> None:
        self._pod_gone(Ref(stored.metadata.uid or "", "", ""))
        if (pod := self._reader.read(stored)) and (grant := of_type(ShareGrant, pod.details)):
            self._grants[pod.uid] = grant
            self._quotas.add(grant.namespace, grant.total, 1)

    def _pod_gone(self, ref: Ref) -> None:
        if grant := self._grants.pop(ref.uid, None):
            self._quotas.add(grant.namespace, grant.total, -1)
