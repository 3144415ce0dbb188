"""KAI's time-based fair share: what a queue has used lately lowers its part of the surplus."""

from collections.abc import Mapping

from berth.model.dialects import KaiUsageSettings
from berth.model.resources import CPU, GPUS, MEMORY
from berth.model.usage import Amounts
from berth.queues.meter import Meter, Subject
from berth.queues.tree import Queue


def mean_use(
    meter: Meter, queue: Queue, settings: KaiUsageSettings, first: float
) -> dict[str, float]:
    """Over the window, or since the history began at `first`; in the units of its quota."""
    now, total = meter.now, Amounts()
    since = max(settings.window_start(now), first)

    def weight(start: float, end: float) -> float:
        """In proportion to the weighed seconds."""
        start, end = max(start, since), max(min(end, now), since)
        if not (half_life := settings.half_life):
            return max(end - start, 0)
        return max(0.5 ** ((now - end) / half_life) - 0.5 ** (max(now - start, 0) / half_life), 0.0)

    if not (whole := weight(since, now)):
        return {}
    for _, start, end, amounts in meter.spans(Subject(queue.spec.path)):
        total = total.plus(amounts, weight(start, end) / whole / (end - start))
    return {GPUS: total.gpus * 1000, CPU: total.cpus * 1000, MEMORY: total.gib * 2**30}


def surplus_weights(
    weights: Mapping[Queue, float], used: Mapping[Queue, float], k_value: float
) -> dict[Queue, float]:
    """Among the queues that want more. `used` is each one's part of the cluster."""
    total = sum(weights.values())
    parts = {queue: weight / total for queue, weight in weights.items()}
    moved = {queue: part + k_value * (part - used.get(queue, 0)) for queue, part in parts.items()}
    return {queue: weight for queue, weight in moved.items() if weight > 0}
