"""KAI's Queue."""

from msgspec.structs import replace

from berth.formats.dialects.common import converter
from berth.formats.kubernetes import schema
from berth.model import go_text
from berth.model.dialects import NODE_POOL, Dialect, QueueObject
from berth.model.frozen import FrozenMap
from berth.model.resources import CPU, GPUS, MAX_AMOUNT, MEMORY

GROUP = "scheduling.run.ai"
_UNITS = {GPUS: 1000, CPU: 1, MEMORY: 10**6}
_DEFAULT_PRIORITY = 100


class Bounds(schema.Fields, frozen=True):
    """For one resource. -1 is unlimited, and what is left out is 0."""

    quota: float | None = None
    limit: float | None = None
    over_quota_weight: float | None = None


class QueueResources(schema.Fields, frozen=True):
    """In GPUs, thousandths of a core, and megabytes."""

    gpu: Bounds | None = None
    cpu: Bounds | None = None
    memory: Bounds | None = None


class QueueSpec(schema.Fields, frozen=True):
    """A KAI queue's place in the tree, its bounds, and how long its jobs run undisturbed."""

    parent_queue: str | None = None
    priority: schema.Int32 | None = None
    resources: QueueResources | None = None
    preempt_min_runtime: str | None = None
    reclaim_min_runtime: str | None = None


class Queue(schema.Object, frozen=True):
    """A Queue of `scheduling.run.ai`."""

    spec: QueueSpec | None = None


def _queue(written: Queue, named: QueueObject) -> QueueObject:
    spec = written.spec or QueueSpec()
    stated = spec.resources or QueueResources()
    bounds = {
        GPUS: stated.gpu or Bounds(),
        CPU: stated.cpu or Bounds(),
        MEMORY: stated.memory or Bounds(),
    }

    def bounded(numbers: dict[str, float | None]) -> FrozenMap[int]:
        return FrozenMap(
            (name, round(min((number or 0) * _UNITS[name], MAX_AMOUNT)))
            for name, number in numbers.items()
            if (number or 0) >= 0
        )

    return replace(
        named,
        parent=spec.parent_queue or "",
        node_pool=(written.metadata.labels or {}).get(NODE_POOL) or "",
        priority=_DEFAULT_PRIORITY if spec.priority is None else spec.priority,
        entitlement=bounded({name: each.quota for name, each in bounds.items()}),
        ceiling=bounded({name: each.limit for name, each in bounds.items()}),
        weights=FrozenMap((name, each.over_quota_weight or 0) for name, each in bounds.items()),
        preempt_min_runtime=_seconds("preemptMinRuntime", spec.preempt_min_runtime),
        reclaim_min_runtime=_seconds("reclaimMinRuntime", spec.reclaim_min_runtime),
    )


def _seconds(field: str, text: str | None) -> float | None:
    try:
        return None if text is None else max(go_text.seconds(text), 0)
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None


queues = converter(Dialect.KAI, _queue)
