"""The ConfigMaps that steer Berth: YuniKorn's queue file and settings, and HAMi's devices.

Every replica follows YuniKorn's for as long as it lives, so a new leader has the last good file.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from berth.formats.errors import InputError
from berth.formats.hami.config import DEFAULT_CONFIG_MAP, KEY, read_vendors
from berth.formats.kubernetes import schema
from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES, ConfigMap, merge
from berth.formats.yunikorn.reader import read_config_maps
from berth.formats.yunikorn.settings import Settings, read_settings
from berth.kube.api import ApiError, Client, Ref, Reflector, Resource
from berth.model.queues import QueueConfig
from berth.model.vendors import VENDORS, Vendor
from berth.operations.waiting import as_long_as

log = logging.getLogger(__name__)

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")

_PAUSE = 0.5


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


class DeviceConfig:
    """Gives the vendors, with the resource names that HAMi's ConfigMap sets.

    As in HAMi, it is read once, when the process starts.
    """

    def __init__(self, client: Client, named: str | None = None) -> None:
        """`named` is NAMESPACE/NAME. That one must be there; the usual one need not."""
        self._client, self._named = client, named
        self._vendors: tuple[Vendor, ...] | None = None
        self._reading = asyncio.Lock()

    async def vendors(self) -> tuple[Vendor, ...]:
        """It waits for as long as the answer is not known."""
        async with self._reading:
            said = ""
            while self._vendors is None:
                try:
                    self._vendors = await self._read()
                except (ApiError, InputError) as error:
                    if str(error) != said:
                        log.error("cannot read HAMi's device configuration: %s", error)
                    said = str(error)
                    await asyncio.sleep(_PAUSE)
            return self._vendors

    async def _read(self) -> tuple[Vendor, ...]:
        name = self._named or DEFAULT_CONFIG_MAP
        try:
            stored = await self._client.get(CONFIG_MAPS.path(*name.split("/")), schema.ConfigMap)
        except ApiError as error:
            if self._named or error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
            if error.status == HTTPStatus.FORBIDDEN:
                log.info("cards have HAMi's default names, as %s may not be read", name)
            return VENDORS
        if (text := (stored.data or {}).get(KEY)) is None:
            raise InputError(name, None, f"it has no key {KEY}")
        vendors = read_vendors(text, f"{name}/{KEY}")
        log.info("read HAMi's device configuration", extra={"configMap": name})
        return vendors
