"""The two building blocks of every value: immutable, comparable and cheap to hash twice."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

import msgspec

V = TypeVar("V")


class Value(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """Values never refer back to what holds them, so the garbage collector can skip them."""


def of_type(kind: type[V], values: Iterable[object]) -> V | None:
    for value in values:
        if type(value) is kind:
            return value
    return None


def all_of(kind: type[V], values: Iterable[object]) -> list[V]:
    return [value for value in values if isinstance(value, kind)]


class FrozenMap(dict[str, V]):
    """A hashable dict in key order. It stays a dict so that lookups run at C speed."""

    __slots__ = ("_hash",)

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        super().__init__(sorted((items if isinstance(items, dict) else dict(items)).items()))
        self._hash = hash(tuple(self.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a FrozenMap cannot be changed")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse


EMPTY: FrozenMap[Any] = FrozenMap()


_known: Callable[[Any], Any] = lru_cache(maxsize=8192)(lambda value: value)


def interned(value: V) -> V:
    """One object for equal values, so that comparing them is a test of identity."""
    same: V = _known(value)
    return same
