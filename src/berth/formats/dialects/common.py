"""What reading any queue object involves."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from berth.formats.budgets import read_budgets, stops_jobs
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.disruption import MOVABLE
from berth.model.dialects import Dialect, QueueObject
from berth.model.frozen import FrozenMap
from berth.model.quantities import read_list, whole
from berth.model.resources import Resources

BUDGET, WHEN_SPENT = "berth/budget-gpu-hours", "berth/budget-when-spent"

T = TypeVar("T", bound=schema.Object)
V = TypeVar("V")


def amounts(written: schema.ResourceList | None) -> Resources:
    """Zeros are kept: they allow nothing."""
    millis = read_list(written)
    if negative := [name for name, amount in millis.items() if amount < 0]:
        raise ValueError(f"{negative[0]} is negative")
    return FrozenMap({**dict.fromkeys(millis, 0), **whole(millis)})


def annotation(written: schema.Object, key: str, shape: type[V]) -> V | None:
    """One that holds JSON."""
    text = (written.metadata.annotations or {}).get(key)
    try:
        return msgspec.json.decode(text, type=shape) if text else None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the annotation {key}: {error}") from None


def converter(
    dialect: Dialect, read: Callable[[T, QueueObject], QueueObject]
) -> Callable[[T], Iterator[QueueObject]]:
    """`read` completes the queue that it is given. A bad value stops only that queue."""

    def convert(written: T) -> Iterator[QueueObject]:
        metadata, created = written.metadata, written.metadata.creation_timestamp
        named = QueueObject(
            dialect,
            metadata.name or "",
            metadata.namespace or "",
            created=created.timestamp() if created else math.inf,
        )
        try:
            yield read(written, _with_own_settings(named, metadata.annotations or {}))
        except ValueError as error:
            is_local = dialect in (Dialect.ELASTIC_QUOTA, Dialect.KOORDINATOR)
            fault = f"cannot be read: {error}"
            yield replace(named, fault=fault, namespaces=(named.namespace,) * is_local)

    return convert


def _with_own_settings(queue: QueueObject, annotations: Mapping[str, str | None]) -> QueueObject:
    try:
        budgets = read_budgets(annotations.get(key := BUDGET) or "")
        stops = stops_jobs(annotations.get(key := WHEN_SPENT) or "stop")
    except ValueError as error:
        raise ValueError(f"the annotation {key}: {error}") from None
    movable = (annotations.get(MOVABLE) or "").lower() == "true"
    return replace(queue, budgets=budgets, spent_stops=stops, movable=movable)
