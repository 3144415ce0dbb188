"""Read a collection a page at a time, so that neither side holds all of it."""

from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus

import msgspec

from berth.kube.api.client import Client
from berth.kube.api.errors import ApiError

PAGE_SIZE = 500


class _ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "next_page": "continue"}):
    version: str
    next_page: str = ""


class Page(msgspec.Struct):
    """One reply to a list request."""

    metadata: _ListMeta
    items: list[msgspec.Raw] | None
    """Undecoded, so that one bad object spoils no other. Built-in kinds' items have no `kind`."""


async def pages(
    client: Client,
    path: str,
    query: Mapping[str, str] | None = None,
    *,
    size: int = PAGE_SIZE,
    consistent: bool = True,
) -> AsyncIterator[Page]:
    """The collection as it is now: naming no version makes the server consult etcd.

    That moment can be compacted away before the last page is read. The list then fails with 410
    or, if it need not be `consistent`, takes the remaining pages from a later moment.
    """
    query = {**(query or {}), "limit": str(size)}
    while True:
        try:
            page = await client.get(path, Page, query)
        except ApiError as error:
            if consistent or error.status != HTTPStatus.GONE or not error.next_page:
                raise
            query["continue"] = error.next_page
            continue
        yield page
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page
