"""Following the API server's version, which an upgrade changes under a running scheduler."""

import asyncio
from collections.abc import Callable

from berth.formats.kubernetes.version import ServerVersion
from berth.kube.api import ApiError, Client
from berth.model.versions import KubernetesVersion

ASK_AGAIN = 60.0
_AFTER_FAILURE = 0.5


class VersionWatch:
    """Tells `changed` the server's version, first and whenever it is another."""

    def __init__(self, client: Client, changed: Callable[[KubernetesVersion], object]) -> None:
        self.current: KubernetesVersion | None = None
        self._client, self._changed = client, changed

    @property
    def lag(self) -> str | None:
        return None if self.current else "asking for the server's version"

    def is_from(self, minor: int) -> bool:
        return self.current is not None and self.current.minor >= minor

    async def run(self) -> None:
        while True:
            try:
                version = (await self._client.get("/version", ServerVersion)).version
            except ApiError:
                await asyncio.sleep(_AFTER_FAILURE)
                continue
            if version != self.current:
                self.current = version
                self._changed(version)
            await asyncio.sleep(ASK_AGAIN)
