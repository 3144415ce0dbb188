"""Volcano's scheduler ConfigMap, followed once the cluster is seen to have Volcano's queues."""

import logging
from collections.abc import Callable
from http import HTTPStatus

from berth.engine.api import Event, ObjectSeen
from berth.formats.dialects import volcano
from berth.formats.kubernetes import schema
from berth.kube.api import Client, Ref, Reflector
from berth.kube.configuration import CONFIG_MAPS
from berth.kube.watch.objects import ObjectWatches
from berth.model.dialects import VolcanoSettings

log = logging.getLogger(__name__)

QUEUES = volcano.GROUP, "Queue"


class VolcanoConfig:
    """Without the usual ConfigMap, the chart's defaults apply. One that is `named` must exist."""

    def __init__(
        self,
        client: Client,
        objects: ObjectWatches,
        named: str | None,
        deliver: Callable[[Event], object],
    ) -> None:
        self._objects, self._named, self._deliver = objects, named, deliver
        self._is_good = False
        namespace, name = (named or volcano.CONFIG_MAP).split("/")
        self._reflector = Reflector(
            client,
            CONFIG_MAPS,
            schema.ConfigMap,
            on_update=self._seen,
            on_delete=self._gone,
            namespace=namespace,
            fields=f"metadata.name={name}",
        )

    @property
    def lag(self) -> str | None:
        error = self._reflector.error
        is_refused = error is not None and error.status == HTTPStatus.FORBIDDEN
        if self._objects.resource(QUEUES) and not (self._reflector.lists or is_refused):
            return "reading Volcano's configuration"
        return None

    async def run(self) -> None:
        if self._named:
            self._deliver(ObjectSeen(VolcanoSettings(fault=f"{self._named} cannot be read")))
        await self._objects.until_served(QUEUES)
        await self._reflector.run()

    def _seen(self, stored: schema.ConfigMap) -> None:
        """As in Volcano, a bad change leaves the last good settings in force."""
        settings = volcano.settings((stored.data or {}).get(volcano.CONFIG_KEY) or "")
        if settings.fault:
            log.error("Volcano's configuration cannot be used: %s", settings.fault)
        if not (settings.fault and self._is_good):
            self._is_good = not settings.fault
            self._deliver(ObjectSeen(settings))

    def _gone(self, _: Ref) -> None:
        """`helm uninstall` removes it, and must not change what the queues mean."""
        log.warning("Volcano's ConfigMap is gone; its settings stay until Berth restarts")
