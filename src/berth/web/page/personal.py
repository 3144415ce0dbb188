"""The page alone, on loopback, for a machine where each user has a token of their own."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from berth.picture.drawing import Drawing
from berth.web.access import bearer_token, unauthorized
from berth.web.page.routes import routes
from berth.web.page.snapshots import Viewer
from berth.web.server import serving

USUAL_PORT = 9081


@asynccontextmanager
async def serving_page(
    begin: Callable[[Viewer], Drawing],
    viewer_of: Callable[[bytes], Viewer | None],
    port: int | None,
) -> AsyncIterator[str]:
    """Serve for the length of the block, which gets the address. Raises OSError if it cannot."""

    def admit(request: web.Request) -> Viewer:
        if (viewer := viewer_of(bearer_token(request))) is None:
            raise unauthorized()
        return viewer

    app = web.Application()
    app.add_routes(routes(begin, admit))
    chosen = USUAL_PORT if port is None else port
    async with serving(app, "127.0.0.1", chosen, or_any_port=port is None) as url:
        yield str(url)
