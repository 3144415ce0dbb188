"""The admission webhook's routes. Callers are checked by TLS, if at all: see `Reach`."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import web

from berth.formats.webhook.review import BadRequest, Json, Request, read_request

LARGEST_REVIEW = 8 * 2**20
"""It holds an object twice, and the API server accepts none above 3 MiB."""


def webhook_application(
    review: Callable[[Request, bool], Awaitable[Json]], unready: Callable[[], str | None]
) -> web.Application:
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
