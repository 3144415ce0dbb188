"""What the functions that answer from files share: their arguments, and a quiet collector."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from berth.formats.documents import Source
from berth.formats.errors import InputError
from berth.formats.kubernetes.names import suggestion
from berth.model.node import Node

StrPath = str | os.PathLike[str]
Sources = Source | Iterable[Source]
Progress = Callable[[str, int, int], None]
"""Told the name of a phase, how much of it is done, and how much there is."""


def as_names(given: str | Iterable[str]) -> tuple[str, ...]:
    """One name is not a collection of letters."""
    return (given,) if isinstance(given, str) else tuple(given)


def flattened(sources: Iterable[Sources]) -> Iterator[Source]:
    for source in sources:
        if isinstance(source, str | os.PathLike | Mapping):
            yield source
        elif isinstance(source, Iterable) and not isinstance(source, bytes):
            yield from flattened(source)
        else:
            raise TypeError(f"a source is a path, a mapping or a list of those, not {source!r:.60}")


def named_node(nodes: dict[str, Node], name: str, option: str) -> Node:
    if name not in nodes:
        hint = suggestion(name, nodes, likeness=0.6)
        raise InputError(option, None, f'the input has no node "{name}"{hint}')
    return nodes[name]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Little is garbage while a large input is read and planned, and looking for it is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collector_spared() -> Iterator[None]:
    """What exists now stays, so the collector need not look at it again and again."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
