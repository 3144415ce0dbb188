"""HAMi's device ConfigMap. As in HAMi, it is read once, when the process starts."""

import asyncio
import logging
from http import HTTPStatus

from berth.formats.errors import InputError
from berth.formats.hami.config import DEFAULT_CONFIG_MAP, KEY, read_vendors
from berth.formats.kubernetes.schema import ConfigMap
from berth.kube.api import ApiError, Client
from berth.kube.configuration import CONFIG_MAPS
from berth.model.vendors import VENDORS, Vendor

log = logging.getLogger(__name__)

_PAUSE = 0.5


class DeviceConfig:
    """Gives the vendors, with the resource names that HAMi's ConfigMap sets."""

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
            stored = await self._client.get(CONFIG_MAPS.path(*name.split("/")), ConfigMap)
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
