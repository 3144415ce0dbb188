"""The HTTP servers. A route is guarded unless it is listed as public, or is the webhook's."""

import errno
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from yarl import URL

from berth.formats.webhook.review import BadRequest, Json, Request, read_request
from berth.web.access import Guard

PUBLIC = frozenset({"/healthz", "/readyz", "/metrics"})
_PAGE = "/"
"""It asks the guard itself, as it has its own way to refuse."""
_GUARD = web.AppKey("guard", Guard)

LARGEST_REVIEW = 8 * 2**20
"""It holds an object twice, and the API server accepts none above 3 MiB."""


HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def reply(value: object, status: int = HTTPStatus.OK) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(status=status, body=body, content_type="application/json", headers=HEADERS)


def routes(
    unready: Callable[[], str | None],
    registry: CollectorRegistry,
    reports: Mapping[str, Callable[[], object]],
    series: Callable[[bool], Awaitable[bytes]] | None = None,
) -> list[web.RouteDef]:
    """`series` makes more metrics. It is told whether the caller may see workloads' names."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = unready()
        return web.Response(status=503 if why else 200, text=f"{why or 'ok'}\n")

    async def metrics(request: web.Request) -> web.Response:
        more = await series(request.app[_GUARD].admits(request)) if series else b""
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry) + more, headers=headers)

    async def report(make: Callable[[], object], _: web.Request) -> web.Response:
        return reply(make())

    return [
        web.get("/healthz", healthz),
        web.get("/readyz", readyz),
        web.get("/metrics", metrics),
        *(web.get(f"/{name}", partial(report, make)) for name, make in reports.items()),
    ]


def application(table: list[web.RouteDef], host: str, token_file: Path | None) -> web.Application:
    guard = Guard(host, token_file)

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in PUBLIC and request.path != _PAGE:
            guard.admit(request)
        return await handler(request)

    app = web.Application(middlewares=[guarded])
    app[_GUARD] = guard
    app.add_routes(table)
    return app


@asynccontextmanager
async def serving(
    app: web.Application,
    host: str,
    port: int,
    *,
    or_any_port: bool = False,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[URL]:
    """Serve for the length of the block, which gets the address. Raises OSError if it cannot."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            if not or_any_port or error.errno != errno.EADDRINUSE:
                raise
            await web.TCPSite(runner, host, 0, ssl_context=tls).start()
        yield URL.build(scheme="https" if tls else "http", host=host, port=runner.addresses[0][1])
    finally:
        await runner.cleanup()


def webhook_application(
    review: Callable[[Request, bool], Awaitable[Json]], unready: Callable[[], str | None]
) -> web.Application:
    """The admission webhook's routes. Callers are checked by TLS, if at all: see `Reach`."""

    async def answer(mutating: bool, request: web.Request) -> web.Response:
        if why := unready():  # The API server then follows the webhook's failure policy.
            raise web.HTTPServiceUnavailable(text=f"{why}\n")
        try:
            asked = read_request(await request.read())
        except BadRequest as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        body = msgspec.json.encode(await review(asked, mutating))
        return web.Response(body=body, content_type="application/json")

    app = web.Application(client_max_size=LARGEST_REVIEW)
    app.router.add_post("/mutate", partial(answer, True))
    app.router.add_post("/validate", partial(answer, False))
    return app
