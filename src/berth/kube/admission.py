"""The webhook's live half: it follows the namespaces and settings that a review depends on."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from berth.fit.shares.quota import Quotas
from berth.formats.hami import records
from berth.formats.hami.reading import share_quotas
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.quotas import ResourceQuota
from berth.formats.objects.pods import PodReader
from berth.formats.webhook.policy import Policy, Reach
from berth.formats.webhook.review import Json, Request, review
from berth.formats.yunikorn.settings import AdmissionSettings
from berth.kube.api import NAMESPACES, PODS, Client, Ref, Reflector, Resource
from berth.kube.configuration import Configuration, DeviceConfig
from berth.model.frozen import of_type
from berth.model.shares import ShareGrant, ShareQuota
from berth.model.vendors import Vendor
from berth.operations.waiting import as_long_as

_NEW_NAMESPACE = 1.0
"""Seconds. A pod can arrive before the watch has told of its namespace."""

RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")


class QuotaWatch:
    """Follows ResourceQuotas and pods' shares, to say what a namespace has left.

    Every replica answers reviews, and only the leader has an engine, so this keeps its own counts.
    It follows only the pods that carry a record.
    """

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


class Reviewer:
    """Answers admission reviews, from what its watches last showed."""

    def __init__(
        self,
        client: Client,
        reach: Reach,
        configuration: Configuration | None,
        devices: DeviceConfig,
    ) -> None:
        self._client, self._devices = client, devices
        self._vendors: tuple[Vendor, ...] = ()
        self._quotas: QuotaWatch | None = None
        self._reach, self._configuration = reach, configuration
        self._metadata: dict[str, schema.Metadata] = {}
        self._namespaces = Reflector(
            client, NAMESPACES, schema.Namespace, on_update=self._seen, on_delete=self._gone
        )

    async def run(self) -> None:
        self._vendors = await self._devices.vendors()
        # Even a bare yes or no would tell any caller what is left, by trying sizes.
        if self._reach.cards and self._reach.authenticated:
            self._quotas = QuotaWatch(self._client, self._vendors)
        await asyncio.gather(*(each.run() for each in (self._namespaces, self._quotas) if each))

    def unready(self) -> str | None:
        """Once it has read everything, it answers from what it last knew."""
        if not self._namespaces.lists:
            return "listing namespaces"
        if self._configuration and not self._configuration.loaded.is_set():
            return "reading the ConfigMaps"
        return None

    async def review(self, request: Request, mutating: bool) -> Json:
        namespace = request.namespace
        with suppress(TimeoutError):
            async with asyncio.timeout(_NEW_NAMESPACE):
                await as_long_as(lambda: namespace and namespace not in self._metadata)
        policy = self._policy(namespace)
        if request.kind.kind == "ConfigMap":  # A large queue file would hold up the scheduler.
            return await asyncio.to_thread(review, request, policy, mutating=mutating)
        return review(request, policy, mutating=mutating)

    def _policy(self, namespace: str) -> Policy:
        source, metadata = self._configuration, self._metadata.get(namespace, schema.NO_METADATA)
        return Policy(
            namespace,
            self._reach,
            source.settings.admission if source else AdmissionSettings(),
            schema.strings(metadata.annotations),
            dict(source.config_maps) if source and source.namespace == namespace else None,
            schema.strings(metadata.labels),
            self._vendors,
            self._quotas.left(namespace) if self._quotas else {},
        )

    def _seen(self, namespace: schema.Namespace) -> None:
        self._metadata[namespace.metadata.name or ""] = namespace.metadata

    def _gone(self, ref: Ref) -> None:
        self._metadata.pop(ref.name, None)
