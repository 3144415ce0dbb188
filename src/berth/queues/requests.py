"""What each queue's pods ask for, running or waiting. Shares that follow demand rest on this."""

from collections import Counter, defaultdict
from typing import NamedTuple

from berth.model.resources import Resources
from berth.queues.tree import Queue, add_usage


class Request(NamedTuple):
    """One pod's."""

    leaf: Queue | None
    amounts: Resources
    """As its queue is charged."""
    holds: Resources
    """What it takes of its node; nothing, until it is bound."""


class Requests:
    """Kept only while some dialect's queues exist."""

    def __init__(self) -> None:
        self.of_pod: dict[str, Request] = {}
        self.of_queue: defaultdict[Queue, Counter[str]] = defaultdict(Counter)
        """With those of the queues below."""
        self.offered: dict[str, int] = {}
        """By the name of each node limit, what its nodes offer."""
        self.revision = 0
        self._held: defaultdict[Queue | None, Counter[str]] = defaultdict(Counter)

    def put(self, uid: str, request: Request | None) -> None:
        if (old := self.of_pod.pop(uid, None)) != request:
            self.revision += 1
            for each, sign in (old, -1), (request, 1):
                if each:
                    lineage = each.leaf.lineage if each.leaf else ()
                    for queue in lineage if lineage and lineage[0].spec.source else ():
                        add_usage(self.of_queue[queue], each.amounts, sign)
                    add_usage(self._held[lineage[-1] if lineage else None], each.holds, sign)
        if request:
            self.of_pod[uid] = request

    def held_outside(self, root: Queue) -> Counter[str]:
        """By the bound pods that are not below this root."""
        return sum((held for top, held in self._held.items() if top is not root), Counter())
