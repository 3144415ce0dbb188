"""Requests to the API server. A failed write says whether it may have happened all the same."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from berth.kube.api.credentials import Credentials, Identity
from berth.kube.api.errors import UNDECODABLE, ApiError, ConfigError
from berth.kube.api.kubeconfig import Access, choose_proxy

JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

DRY_RUN = "dryRun=All"

WRITE_TIMEOUT = 5.0
READ_TIMEOUT = 65.0  # The server gives up on a read after 60 s.
_CONNECT_TIMEOUT = 10.0
_SERVER_SHARE = 0.9  # Of a write's time; the rest lets the server's verdict travel back.
_SHORTEST_ATTEMPT = 0.05
_SHORTEST_PAUSE = 0.1

_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)

T = TypeVar("T")


class _Body(aiohttp.BytesPayload):
    """Is not sent after its deadline: a frozen process may get here before any timer fires."""

    def __init__(self, data: bytes, deadline: float) -> None:
        super().__init__(data)
        self._deadline = deadline

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError
        await super().write_with_length(writer, content_length)


class Client:
    """Use it in `async with`. Requests are never queued, so callers limit their own concurrency.

    A request is repeated only if it surely had no effect: after 429, while its time allows, and
    after 401, if there are new credentials. Every failure is an `ApiError`.
    """

    def __init__(self, access: Access, *, write_timeout: float = WRITE_TIMEOUT) -> None:
        self.access, self.write_timeout = access, write_timeout
        self._server = str(URL(access.cluster.server).with_user(None)).rstrip("/")
        self._credentials = Credentials(access)
        self._proxy = choose_proxy(access)

    async def __aenter__(self) -> Self:
        await self._credentials.renew()
        # A connection's buffers stay as large as its largest burst. In one pool, the busiest watch
        # would sooner or later run on each of the writers' connections, and enlarge them all.
        self._exchanges, self._streams = self._new_session(), self._new_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._credentials.close()
        await self._exchanges.close()
        await self._streams.close()

    def _new_session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
            headers={
                "Accept": JSON,
                "Accept-Encoding": "identity"
                if self.access.cluster.disable_compression
                else "gzip",
                "User-Agent": "berth",  # It also names the manager of the fields that we write.
            },
        )

    async def get(
        self,
        path: str,
        shape: type[T],
        query: Mapping[str, str] | None = None,
        *,
        timeout: float = READ_TIMEOUT,
    ) -> T:
        body = await self._exchange("GET", path, urlencode(query or {}), None, JSON, timeout)
        return decode_reply(body, shape, f"GET {self._server}{path}")

    async def get_protobuf(self, path: str, *, timeout: float = READ_TIMEOUT) -> bytes:
        return await self._exchange("GET", path, "", None, PROTOBUF, timeout)

    async def write(
        self,
        method: str,
        path: str,
        body: object,
        *,
        content_type: str = JSON,
        timeout: float | None = None,
        query: str = "",
    ) -> bytes:
        """Send `body`, as JSON unless it is bytes already, and return the reply's body.

        It ends within `timeout`, repeats included, and the server is told to give up by then too.
        A write that is cancelled is as uncertain as one that is not answered.
        """
        data = body if isinstance(body, bytes) else msgspec.json.encode(body)
        timeout = self.write_timeout if timeout is None else timeout
        return await self._exchange(method, path, query, data, content_type, timeout)

    async def stream(
        self, path: str, query: Mapping[str, str], *, silence: float
    ) -> AsyncGenerator[list[bytes], None]:
        """Yield whole lines as they come, until the server ends or is silent for that long."""
        partial = bytearray()
        async with aclosing(self.chunks(path, query, silence=silence)) as chunks:
            async for chunk in chunks:
                *lines, rest = chunk.split(b"\n")
                if lines:
                    lines[0] = bytes(partial + lines[0])
                    partial.clear()
                if lines or not chunk:
                    yield lines
                partial += rest

    async def chunks(
        self, path: str, query: Mapping[str, str], *, silence: float
    ) -> AsyncGenerator[bytes, None]:
        """Like `stream`, but cut anywhere. The first is empty: the server has accepted it."""
        limits = aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT, sock_read=silence)
        identity = await self._identity(math.inf)
        try:
            request = self._request(self._streams, "GET", path, urlencode(query), identity, limits)
            async with request as reply:
                if reply.status != HTTPStatus.OK:
                    raise self._refusal("GET", path, reply, await reply.read(), identity)
                yield b""
                async for chunk in reply.content.iter_any():
                    yield chunk
        except _NETWORK_ERRORS as error:
            raise self._failure("GET", path, error) from error

    async def _exchange(
        self, method: str, path: str, query: str, data: bytes | None, kind: str, timeout: float
    ) -> bytes:
        deadline = time.monotonic() + timeout
        payload = None if data is None else _Body(data, deadline)
        identity, renewed = await self._identity(deadline), False
        while True:
            left = deadline - time.monotonic()
            if left < _SHORTEST_ATTEMPT:
                raise ApiError(f"{method} {self._server}{path}: no time was left to send it")
            sent = query
            if data is not None:
                sent = f"timeout={int(left * _SERVER_SHARE * 1000)}ms{query and '&'}{query}"
            # Connecting has its own, shorter limit: failing there is certain to be harmless.
            limits = aiohttp.ClientTimeout(
                total=left, connect=min(left / 2, _CONNECT_TIMEOUT), ceil_threshold=math.inf
            )
            try:
                async with self._request(
                    self._exchanges, method, path, sent, identity, limits, payload, kind
                ) as reply:
                    body = await reply.read()
            except _NETWORK_ERRORS as error:
                raise self._failure(method, path, error) from error
            if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                return body
            refusal = self._refusal(method, path, reply, body, identity)
            if reply.status == HTTPStatus.UNAUTHORIZED and not renewed:
                rejected, identity, renewed = identity, await self._identity(deadline), True
                if identity != rejected:
                    continue
            elif reply.status == HTTPStatus.TOO_MANY_REQUESTS:
                asked = refusal.retry_after
                pause = 1.0 if asked is None else max(asked, _SHORTEST_PAUSE)
                if time.monotonic() + pause + 2 * _SHORTEST_ATTEMPT < deadline:
                    await asyncio.sleep(pause)
                    continue
            raise refusal

    async def _identity(self, deadline: float) -> Identity:
        if identity := self._credentials.fresh():
            return identity
        try:
            async with asyncio.timeout(min(deadline - time.monotonic(), READ_TIMEOUT)):
                return await self._credentials.renew()
        except TimeoutError:
            raise ApiError(f"{self.access.origin}: no credentials in time") from None
        except ConfigError as error:
            raise ApiError(str(error)) from error

    def _request(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        query: str,
        identity: Identity,
        limits: aiohttp.ClientTimeout,
        data: _Body | None = None,
        kind: str = JSON,
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        accepted = kind if data is None else JSON
        return session.request(
            method,
            URL(f"{self._server}{path}?{query}", encoded=True),
            data=data,
            headers=(*identity.headers, ("Content-Type", kind), ("Accept", accepted)),
            ssl=identity.tls,
            server_hostname=self.access.cluster.tls_server_name or None,
            timeout=limits,
            allow_redirects=False,
            middlewares=(_never_resend,) if method in ("PUT", "DELETE") else None,
        )

    def _refusal(
        self, method: str, path: str, reply: aiohttp.ClientResponse, body: bytes, sent: Identity
    ) -> ApiError:
        if reply.status == HTTPStatus.UNAUTHORIZED:
            self._credentials.rejected(sent)
        what = f"{method} {self._server}{path}"
        return ApiError.from_reply(what, body, reply.status, reply.headers.get("Retry-After", ""))

    def _failure(self, method: str, path: str, error: Exception) -> ApiError:
        uncertain = not isinstance(error, _NEVER_SENT)
        return ApiError(f"{method} {self._server}{path}: {_cause(error)}", uncertain=uncertain)


def decode_reply(body: bytes, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except UNDECODABLE as error:
        raise ApiError(f"{what}: unreadable reply: {error}", uncertain=True) from None


def timestamp() -> str:
    """Now, as the API's `MicroTime`."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or DELETE whose connection broke, unless the error is disguised.

    If the first had landed, the repeat's 409 or 404 would claim that nothing happened.
    """
    try:
        return await send(request)
    except _NEVER_SENT:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


def _cause(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
            return f"the server's certificate is not trusted: {cause}"
        case aiohttp.ClientProxyConnectionError():
            return f"cannot connect to the proxy: {error.strerror}"
        case aiohttp.ClientConnectorError():
            return f"cannot connect: {error.strerror or 'the connection was closed'}"
        case aiohttp.ClientHttpProxyError():  # Its own text holds the proxy's password.
            return f"the proxy answered {error.status} {error.message}"
        case TimeoutError():
            return "no answer in time"
    return str(error) or type(error).__name__
