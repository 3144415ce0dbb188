"""The page's routes. Only its scripts read those below `/page`, which may change at any time."""

import gzip
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from berth.picture.drawing import Drawing
from berth.picture.values import Picture
from berth.web.access import bearer_token, unauthorized
from berth.web.page import document
from berth.web.page.snapshots import SnapshotCache, Viewer
from berth.web.server import serving

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_JSON = "application/json"

USUAL_PORT = 9081


def routes(
    begin: Callable[[Viewer], Drawing | Picture], admit: Callable[[web.Request], Viewer]
) -> list[web.RouteDef]:
    """`admit` says who asks, or raises the HTTP error that turns them away."""
    snapshots = SnapshotCache(begin)

    async def page(request: web.Request) -> web.Response:
        policy = f"{document.policy(live=True)}; frame-ancestors 'none'"
        headers, status = _HEADERS | {"Content-Security-Policy": policy}, HTTPStatus.OK
        try:
            admit(request)
        except web.HTTPUnauthorized:
            # An address bar cannot send a token. The refusal is the empty page, which asks for one.
            headers, status = headers | {"WWW-Authenticate": "Bearer"}, HTTPStatus.UNAUTHORIZED
        return web.Response(
            status=status, body=document.shell(), content_type="text/html", headers=headers
        )

    async def picture(request: web.Request) -> web.Response:
        latest = await snapshots.picture(admit(request))
        headers, body = _HEADERS | {"ETag": f'"{latest.tag}"'}, latest.packed
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            headers["Content-Encoding"] = "gzip"
        else:
            body = gzip.decompress(body)
        return web.Response(body=body, content_type=_JSON, headers=headers)

    async def job_details(request: web.Request) -> web.Response:
        job = request.query.get("namespace", ""), request.query.get("job", "")
        body = await snapshots.job_details(admit(request), job)
        return web.Response(body=body, content_type=_JSON, headers=_HEADERS)

    return [
        web.get("/", page),
        web.get("/page/picture", picture),
        web.get("/page/job", job_details),
    ]


@asynccontextmanager
async def serving_page(
    begin: Callable[[Viewer], Drawing],
    viewer_of: Callable[[bytes], Viewer | None],
    challenge: str,
    port: int | None,
) -> AsyncIterator[str]:
    """Serve for the length of the block, which gets the address. Raises OSError if it cannot.

    The page alone, on loopback, for a machine where each user has a token of their own.
    """

    def admit(request: web.Request) -> Viewer:
        if (viewer := viewer_of(bearer_token(request))) is None:
            refusal = unauthorized()
            refusal.headers["Berth-Challenge"] = challenge
            raise refusal
        return viewer

    app = web.Application()
    app.add_routes(routes(begin, admit))
    chosen = USUAL_PORT if port is None else port
    async with serving(app, "127.0.0.1", chosen, or_any_port=port is None) as url:
        yield str(url)
