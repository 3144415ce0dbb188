"""YuniKorn's way of writing JSON, and making much of it without holding up the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from functools import lru_cache
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from berth.formats.yunikorn.amounts import VCORE
from berth.model.resources import CPU, ON_NODES, Resources

T = TypeVar("T")
Json = dict[str, Any]

PARTITION = "default"
_SLICE = 0.003


class Failure(Exception):
    """An error that is answered in YuniKorn's JSON form."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Pacer:
    """One for each answer, so that loops within loops share a slice."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _SLICE

    async def over(self, items: Iterable[T]) -> AsyncIterator[T]:
        """The items as they are now, with pauses in which other tasks run."""
        for item in list(items):
            if time.monotonic() > self._ends:
                await asyncio.sleep(0)
                self._ends = time.monotonic() + _SLICE
            yield item


def encoded(value: object) -> msgspec.Raw:
    """A part of a long answer, which then only has to be copied."""
    return msgspec.Raw(msgspec.json.encode(value))


def present(**fields: object) -> Json:
    """Go's `omitempty`."""
    return {name: value for name, value in fields.items() if value}


def amounts(resources: Mapping[str, T]) -> dict[str, T]:
    return {
        VCORE if name == CPU else name: amount
        for name, amount in resources.items()
        if ON_NODES not in name
    }


@lru_cache(maxsize=1024)
def encoded_amounts(resources: Resources) -> msgspec.Raw:
    return encoded(amounts(resources))


def percentages(used: Mapping[str, int], capacity: Mapping[str, int]) -> dict[str, int]:
    shared = (name for name in capacity if name in used)
    return amounts({n: 100 * used[n] // capacity[n] if capacity[n] else 100 for n in shared})


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000


def duration(seconds: float) -> str:
    """As Go prints one."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:g}ms"
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{rest:g}s"
