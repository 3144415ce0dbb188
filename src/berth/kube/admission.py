"""The webhook's live half: it follows the namespaces and settings that a review depends on."""

import asyncio
from contextlib import suppress

from berth.formats.kubernetes import schema
from berth.formats.webhook.policy import Policy, Reach
from berth.formats.webhook.review import Json, Request, review
from berth.formats.yunikorn.settings import AdmissionSettings
from berth.kube.api import NAMESPACES, Client, Ref, Reflector
from berth.kube.configuration import Configuration
from berth.kube.device_config import DeviceConfig
from berth.kube.share_quotas import QuotaWatch
from berth.kube.waiting import as_long_as
from berth.model.vendors import Vendor

_NEW_NAMESPACE = 1.0
"""Seconds. A pod can arrive before the watch has told of its namespace."""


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
