"""YuniKorn's two ConfigMaps, followed in one namespace: the queue file and the settings beside it.

Every replica follows them for as long as it lives, so a new leader has the last good file too.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from berth.formats.errors import InputError
from berth.formats.kubernetes import schema
from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES, ConfigMap, merge
from berth.formats.yunikorn.reader import read_config_maps
from berth.formats.yunikorn.settings import Settings, read_settings
from berth.kube.api import Client, Ref, Reflector, Resource
from berth.kube.waiting import as_long_as
from berth.model.queues import QueueConfig

log = logging.getLogger(__name__)

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")


class Configuration:
    """The last good queue file and settings, and what is wrong with the present ones."""

    def __init__(self, client: Client, namespace: str, *, optional: bool = False) -> None:
        """If it is `optional`, ConfigMaps that Berth may not read count as absent."""
        self.namespace, self._optional = namespace, optional
        self.queues: QueueConfig | None = None
        """The last good queue file; None if there has been none."""
        self.problem: str | None = None
        """Why `queues` is not what the ConfigMaps hold now."""
        self.settings = Settings()
        """The last good ones. A bad queue file does not hold them back."""
        self.config_maps: dict[str, ConfigMap] = {}
        self.loaded = asyncio.Event()
        """Set once both have been looked for, and whatever was there has been read."""
        self.listeners: set[Callable[[], object]] = set()
        """Called after each reading."""
        self._changed = asyncio.Event()
        # One watch for each name, so that RBAC can grant these two and no other.
        self._reflectors = [
            Reflector(
                client,
                CONFIG_MAPS,
                schema.ConfigMap,
                on_update=self._seen,
                on_delete=self._gone,
                namespace=namespace,
                fields=f"metadata.name={name}",
            )
            for name in CONFIG_MAP_NAMES
        ]

    @property
    def unusable(self) -> str | None:
        """Why nothing may be decided: to go on without its file would lift every quota."""
        if not self.loaded.is_set():
            return "reading the ConfigMaps"
        return "the queue file cannot be used" if self.problem and not self.queues else None

    @property
    def unfollowed(self) -> str | None:
        """Why a change would go unnoticed."""
        return next((str(each.error) for each in self._reflectors if each.error), None)

    @property
    def is_known(self) -> bool:
        """Whether the ConfigMaps have ever been read, or seen to be absent."""
        return all(each.lists for each in self._reflectors)

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for reflector in self._reflectors:
                tasks.create_task(reflector.run())
            while self.settings.hot_refresh:
                await as_long_as(lambda: not all(map(self._has_answered, self._reflectors)))
                self._changed.clear()
                await self._read()
                self.loaded.set()
                for listener in list(self.listeners):
                    listener()
                await self._changed.wait()
            log.warning("service.enableConfigHotRefresh is off: changes count after a restart")

    def _has_answered(self, reflector: Reflector[schema.ConfigMap]) -> bool:
        forbidden = reflector.error is not None and reflector.error.status == HTTPStatus.FORBIDDEN
        return reflector.synced.is_set() or (self._optional and forbidden)

    def _seen(self, stored: schema.ConfigMap) -> None:
        name = stored.metadata.name or ""
        self.config_maps[name] = ConfigMap(name, stored.data or {}, stored.binary_data or {})
        self._changed.set()

    def _gone(self, ref: Ref) -> None:
        self.config_maps.pop(ref.name, None)
        self._changed.set()

    async def _read(self) -> None:
        present = [self.config_maps[name] for name in CONFIG_MAP_NAMES if name in self.config_maps]
        if present:
            with suppress(InputError):  # Reading the file reports it.
                self.settings = read_settings(merge(present), [])
        try:
            file = await asyncio.to_thread(read_config_maps, *present)
        except InputError as error:
            self.problem = str(error)
        else:
            for warning in file.warnings:
                log.warning("%s", warning)
            self.problem = "the queue file is gone" if self.queues and not file.present else None
            if file.present:
                self.queues = file.config
                log.info("read the queue file", extra={"checksum": file.config.checksum})
        if self.problem:
            outcome = (
                "the last good queues stay"
                if self.queues
                else "no pod is placed until it is put right"
            )
            log.error("%s; %s", self.problem, outcome)
