"""What the webhooks of Volcano, KAI and ElasticQuota would say of their queue objects."""

from collections.abc import Iterator, Mapping, Sequence

from berth.model.dialects import BOUND_WORDS, Dialect, QueueObject
from berth.model.resources import format_amount

_MOST_PARENTS = 64
"""A longer line is refused for its depth."""


def faults(queues: Sequence[QueueObject]) -> Iterator[tuple[QueueObject, str]]:
    """A missing parent is none, as the file may hold only some of the queues."""
    parents = {(queue.dialect, queue.name): queue.parent for queue in queues}
    for queue in queues:
        if queue.fault:
            yield queue, f"it {queue.fault}"
        elif cycle := _cycle(queue, parents):
            yield queue, f"its parents form a cycle: {' > '.join(cycle)}"


def doubts(queue: QueueObject) -> Iterator[str]:
    words = BOUND_WORDS[queue.dialect]
    for name, most in queue.ceiling.items():
        if (owed := queue.entitlement.get(name, 0)) > most:
            least = f"{words.get('guaranteed') or words['owed']} of {format_amount(name, owed)}"
            yield f"its {least} {name} is above its {words['max']} of {format_amount(name, most)}"


def _cycle(queue: QueueObject, parents: Mapping[tuple[Dialect, str], str]) -> list[str]:
    line = [queue.name]
    while len(line) <= _MOST_PARENTS and (parent := parents.get((queue.dialect, line[-1]))):
        line.append(parent)
        if parent == queue.name:
            return line
    return []
