"""Who may see the daemon's page.

Nothing listens, and no server is loaded, until someone asks for a link. Any user can reach a port
on loopback, so the socket, which knows who asks, hands out the tokens.

A page that is open goes on after a restart, so the tokens are kept. While no daemon runs, anyone
may listen on its port. A page therefore never sends its token, but signs with it a challenge that
each daemon makes anew. A daemon that does not get the same port drops the tokens, or whoever has
that port could pass its challenge on.
"""

import asyncio
import hmac
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from berth.host.jobs.values import HostError, Identity
from berth.model.words import strerror
from berth.picture.drawing import Drawing

log = logging.getLogger(__name__)

_PREFIX = "berth-page."
"""By this the page's script knows a token that it must not send."""
_KEPT_FOR = 24 * 3600
"""Seconds since a page last asked."""
_NOTED_EVERY = 3600

Draw = Callable[[Identity], Drawing]


class PageSite(NamedTuple):
    """What a server needs."""

    draw: Draw
    viewer_of: Callable[[bytes], Identity | None]
    challenge: str
    earlier_port: int | None


PageServer = Callable[[PageSite], AbstractAsyncContextManager[str]]
"""Serves the page for the length of a block, which gets the address."""


class _Kept(msgspec.Struct):
    port: int
    viewers: dict[str, Identity]
    """By token."""


class PageLinks:
    """Starts the page's server on first use, and gives each user a link with a token."""

    def __init__(self, server: PageServer, stack: AsyncExitStack, file: Path) -> None:
        self._server, self._stack, self._file = server, stack, file
        self._address, self._challenge = "", secrets.token_hex(16)
        self._starting = asyncio.Lock()
        self._tokens: dict[str, Identity] = {}
        self._viewers: dict[bytes, Identity] = {}
        """By token, and by its signature."""
        self._noted = 0.0

    async def link(self, caller: Identity, draw: Draw) -> str:
        async with self._starting:
            try:
                await self._start(draw, None)
            except OSError as error:
                raise HostError(f"the page cannot be served: {error.strerror}") from None
        own = (token for token, viewer in self._tokens.items() if viewer.uid == caller.uid)
        self._admit(token := next(own, _PREFIX + secrets.token_urlsafe(24)), caller)
        self._keep()
        return f"{self._address}/#token={token}"

    async def resume(self, draw: Draw) -> None:
        """Serves the pages that were open under the last daemon."""
        async with self._starting:
            with suppress(OSError, msgspec.DecodeError):
                kept = msgspec.json.decode(self._file.read_bytes(), type=_Kept)
                if time.time() - self._file.stat().st_mtime < _KEPT_FOR:
                    await self._start(draw, kept.port)
                    for token, viewer in kept.viewers.items() if self._port == kept.port else ():
                        self._admit(token, viewer)

    @property
    def _port(self) -> int:
        return int(self._address.rpartition(":")[2])

    async def _start(self, draw: Draw, port: int | None) -> None:
        if not self._address:
            site = PageSite(draw, self._viewer_of, self._challenge, port)
            self._address = await self._stack.enter_async_context(self._server(site))

    def _admit(self, token: str, viewer: Identity) -> None:
        signature = hmac.new(token.encode(), self._challenge.encode(), "sha256").hexdigest()
        self._tokens[token] = self._viewers[token.encode()] = viewer
        self._viewers[signature.encode()] = viewer

    def _viewer_of(self, offered: bytes) -> Identity | None:
        viewer = self._viewers.get(offered)
        if viewer and time.time() > self._noted + _NOTED_EVERY:
            self._keep()
        return viewer

    def _keep(self) -> None:
        self._noted = time.time()
        try:
            self._file.write_bytes(msgspec.json.encode(_Kept(self._port, self._tokens)))
        except OSError as error:
            log.warning("the page's links will not outlive this daemon: %s", strerror(error))
