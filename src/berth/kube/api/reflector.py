"""Follow one kind: list it, watch it, and list it again whenever the watch has lost its place.

The objects themselves go to the caller. Only their names, UIDs and versions are kept, which is
enough to tell what changed or vanished between two lists.
"""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Generic, NamedTuple, NoReturn, TypeVar

import msgspec

from berth.kube.api.client import Client
from berth.kube.api.errors import UNDECODABLE, ApiError
from berth.kube.api.pages import PAGE_SIZE, pages
from berth.kube.api.resources import Resource

log = logging.getLogger(__name__)

T = TypeVar("T")

_SLICE = 0.005  # Seconds of work on a list before other tasks get a turn.
_HEALTHY_WATCH = 1.0  # Seconds. A watch that ends sooner counts as a failure.


class Ref(NamedTuple):
    """Names an object that has been deleted."""

    uid: str
    namespace: str
    name: str


class Pace(NamedTuple):
    """A reflector's page size and timing. Times are in seconds."""

    page_size: int = PAGE_SIZE
    watch: float = 30
    """The server is asked to end each watch after about this long."""
    grace: float = 10
    """One that stays silent this much longer has lost its connection."""
    first_backoff: float = 0.1
    longest_backoff: float = 5
    absent: float = 30
    """Between looks for a kind that the cluster lacks."""


class _Meta(msgspec.Struct, rename="camel", gc=False):
    resource_version: str
    uid: str = ""
    namespace: str = ""
    name: str = ""


class _Object(msgspec.Struct, gc=False):
    metadata: _Meta


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Known(msgspec.Struct, gc=False):
    uid: str
    version: str


_USUAL_PACE = Pace()
_decode_object = msgspec.json.Decoder(_Object).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Reflector(Generic[T]):
    """Calls `on_update` for each new version of an object, and `on_delete` once it is gone.

    An object that stops matching the selectors is gone. A namesake's deletion comes before its
    successor. An object that does not decode as `shape` is only logged, but its deletion is
    reported like any other. An `optional` kind is empty while the cluster lacks it.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        shape: type[T],
        on_update: Callable[[T], object],
        on_delete: Callable[[Ref], object],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        optional: bool = False,
        pace: Pace = _USUAL_PACE,
    ) -> None:
        self.resource = resource
        self.synced = asyncio.Event()
        """Set once a consistent list has been delivered whole; clear while another is due."""
        self.error: ApiError | None = None
        """Why the view may be falling behind, until the server is heard from again."""
        self.lists = 0

        self._client, self._path, self._pace = client, resource.path(namespace), pace
        self._decode = msgspec.json.Decoder(shape).decode
        self._on_update, self._on_delete = on_update, on_delete
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        self._selectors = {key: value for key, value in selectors.items() if value}
        self._optional = optional
        self._known: dict[str, _Known] = {}  # By "namespace/name".
        self._version = ""  # Where the next watch starts; empty when a list is due.

    @property
    def version(self) -> str:
        """Every change up to it has been delivered. Empty while a list is due."""
        return self._version

    async def run(self) -> NoReturn:
        """Run until cancelled. Only a callback's exception ends it otherwise."""
        pace = self._pace
        backoff = pace.first_backoff
        while True:
            started, pause = math.inf, 0.0
            try:
                if not self._version:
                    await self._list()
                started = time.monotonic()
                await self._watch()
            except ApiError as error:
                pause = self._recover(error)
            if time.monotonic() - started >= _HEALTHY_WATCH:
                backoff = pace.first_backoff
            else:
                pause = max(pause, backoff * random.uniform(0.5, 1))
                backoff = min(2 * backoff, pace.longest_backoff)
            await asyncio.sleep(pause)

    def _recover(self, error: ApiError) -> float:
        """Decide what a failure means, and return the least pause that it calls for."""
        if error.status == HTTPStatus.NOT_FOUND and self._optional:
            self._version, self.error = "", None
            for key in list(self._known):
                self._forget(key)
            self.synced.set()
            return self._pace.absent
        # The history is gone or, after etcd was restored from a backup, has yet to happen.
        if error.status == HTTPStatus.GONE or "Too large resource version" in str(error):
            self._lose_place(str(error))
        else:
            if str(error) != str(self.error):
                log.warning(
                    "cannot follow %s, and will keep trying: %s", self.resource.plural, error
                )
            self.error = error
        return error.retry_after or 0.0

    def _lose_place(self, why: str) -> None:
        log.info("listing %s again: %s", self.resource.plural, why)
        self._version = ""
        self.synced.clear()

    async def _list(self) -> None:
        unseen = set(self._known)
        async for page in pages(
            self._client, self._path, self._selectors, size=self._pace.page_size
        ):
            self.synced.clear()
            turn_ends = time.monotonic() + _SLICE
            for item in page.items or ():
                try:
                    meta = _decode_object(item).metadata
                except UNDECODABLE as error:
                    log.warning("skipping a nameless %s: %s", self.resource.kind, error)
                    continue
                unseen.discard(self._update(meta, item))
                turn_ends = await _share(turn_ends)
        for key in sorted(unseen):
            self._forget(key)
            turn_ends = await _share(turn_ends)
        self._version, self.error = page.metadata.version, None
        self.lists += 1
        self.synced.set()

    async def _watch(self) -> None:
        # Jitter keeps the watches of several kinds from all reconnecting at once.
        seconds = math.ceil(self._pace.watch * random.uniform(0.8, 1))
        query = {
            "watch": "true",
            **self._selectors,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        stream = self._client.stream(self._path, query, silence=seconds + self._pace.grace)
        async with contextlib.aclosing(stream):
            async for lines in stream:
                self.error = None
                for line in lines:
                    try:
                        event = _decode_event(line)
                        if event.type == "ERROR":
                            raise ApiError.from_reply(f"watch {self._path}", bytes(event.object))
                        meta = _decode_object(event.object).metadata
                    except UNDECODABLE as error:
                        self._lose_place(f"unreadable event: {error}")
                        return
                    if event.type == "DELETED":
                        self._forget(f"{meta.namespace}/{meta.name}")
                    elif event.type != "BOOKMARK":
                        self._update(meta, event.object)
                    self._version = meta.resource_version

    def _update(self, meta: _Meta, raw: msgspec.Raw) -> str:
        key = f"{meta.namespace}/{meta.name}"
        if known := self._known.get(key):
            if known.uid != meta.uid:
                self._forget(key)
            elif known.version == meta.resource_version:
                return key
        self._known[key] = _Known(meta.uid, meta.resource_version)
        try:
            # From a copy: a `Raw` field in the result would otherwise pin the whole page.
            decoded = self._decode(bytes(raw))
        except UNDECODABLE as error:
            log.warning("cannot read %s %s: %s", self.resource.kind, key.lstrip("/"), error)
        else:
            self._on_update(decoded)
        return key

    def _forget(self, key: str) -> None:
        if known := self._known.pop(key, None):
            self._on_delete(Ref(known.uid, *key.split("/", 1)))


async def _share(turn_ends: float) -> float:
    """Let other tasks run if this one's turn is over, and return when the turn ends."""
    if time.monotonic() < turn_ends:
        return turn_ends
    await asyncio.sleep(0)
    return time.monotonic() + _SLICE
