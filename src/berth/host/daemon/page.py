"""The daemon's page. Nothing listens, and no server is loaded, until someone asks for a link.

Any user can reach a port on loopback, so the socket, which knows who asks, hands out the tokens.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from berth.host.jobs.values import HostError, Identity
from berth.picture.drawing import Drawing

Draw = Callable[[Identity], Drawing]
ViewerOf = Callable[[bytes], Identity | None]
PageServer = Callable[[Draw, ViewerOf], AbstractAsyncContextManager[str]]
"""Serves the page for the length of a block, which gets the address."""


class PageLinks:
    """Starts the page's server on first use, and gives each user a link with a token."""

    def __init__(self, server: PageServer, stack: AsyncExitStack) -> None:
        self._server, self._stack = server, stack
        self._address = ""
        self._starting = asyncio.Lock()
        self._tokens: dict[int, bytes] = {}
        self._viewers: dict[bytes, Identity] = {}

    async def link(self, caller: Identity, draw: Draw) -> str:
        """It is good until the daemon stops."""
        async with self._starting:
            try:
                self._address = self._address or await self._stack.enter_async_context(
                    self._server(draw, self._viewers.get)
                )
            except OSError as error:
                raise HostError(f"the page cannot be served: {error.strerror}") from None
        token = self._tokens.setdefault(caller.uid, secrets.token_urlsafe(24).encode())
        self._viewers[token] = caller
        return f"{self._address}/#token={token.decode()}"
