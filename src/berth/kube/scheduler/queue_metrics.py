"""The dialects' queues as metrics. A queue can have a user's name, so they are served guarded."""

from collections.abc import Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from berth.engine.api import Engine
from berth.model.dialects import BOUND_WORDS
from berth.model.resources import IN_THOUSANDTHS, MAX_AMOUNT, ON_NODES

NAME, LABELS = "berth_queue_resource", ("dialect", "queue", "resource", "kind")


class QueueMetrics(Collector):
    """Each queue's bounds in its dialect's words, what it uses, and what its pods request."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def text(self) -> bytes:
        return generate_latest(self) if self._engine.applications.tree.forest.roots else b""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        meaning = "A queue's bounds and usage, in cores, GPUs, bytes or units."
        family = GaugeMetricFamily(NAME, meaning, labels=LABELS)
        for queue in self._engine.applications.tree.walk():
            if (source := queue.spec.source) is None or queue.parent is None:
                continue
            bounds: dict[str, Mapping[str, float]] = {
                "guaranteed": queue.spec.guaranteed,
                "owed": queue.share,
                "max": queue.spec.maxima,
            }
            figures = {word: bounds[field] for field, word in BOUND_WORDS[source.dialect].items()}
            asked = self._engine.quota.requests.of_queue[queue]
            # A series that vanished when it fell to zero would leave a gap in a graph.
            zeros = dict.fromkeys([name for each in figures.values() for name in each], 0)
            figures |= {"allocated": zeros | queue.account.used, "request": zeros | asked}
            for kind, amounts in figures.items():
                for name, amount in amounts.items():
                    unit = 1000 if name.partition(ON_NODES)[0] in IN_THOUSANDTHS else 1
                    if amount < MAX_AMOUNT:
                        names = source.dialect.value, queue.spec.path, name, kind.replace(" ", "_")
                        family.add_metric(names, amount / unit)
        yield family
