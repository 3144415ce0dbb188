"""A cluster's pods come in few shapes, so each distinct piece of spec is worked out only once.

Equal results are one object, which later layers compare by identity.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import msgspec

H = TypeVar("H", bound=Hashable)

MOST_ENTRIES = 40_000
MOST_BYTES = 32 << 20
"""Of the pieces. A tenant can rewrite an annotation of 256 KiB for ever."""

_ABSENT: Any = object()
_encode = msgspec.json.Encoder().encode


class Memo:
    """Keeps what was used in this generation or the last, so it is bounded, yet an entry in
    steady use is never lost."""

    def __init__(self) -> None:
        self._newer: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}
        self._bytes = 0

    def part(self, convert: Callable[..., H], *fields: object) -> H:
        key = convert, _encode(fields)
        part: H = self._newer.get(key, _ABSENT)
        if part is _ABSENT:
            part = self._older[key] if key in self._older else convert(*fields)
            return self._keep(key, self.intern(part), len(key[1]))
        return part

    def intern(self, value: H) -> H:
        known: H | None = self._newer.get(value)
        return self._keep(value, self._older.get(value, value)) if known is None else known

    def age(self) -> None:
        """Forget what has not been used since the last time."""
        self._older, self._newer, self._bytes = self._newer, {}, 0

    def _keep(self, key: Hashable, value: H, size: int = 0) -> H:
        if len(self._newer) >= MOST_ENTRIES or self._bytes > MOST_BYTES:
            self.age()
        self._newer[key] = value
        self._bytes += size
        return value
