"""The GPUs of each model: how many are free, and how many of those a pod could be given."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count

from berth.engine.api import Engine
from berth.model.answers import GpuModel
from berth.model.pod import Pod
from berth.model.resources import resource_title
from berth.picture import cards
from berth.picture.stranding import MinRequests
from berth.picture.values import Bank


class Survey:
    """Every node's cards, with their holders as places in `pods`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._min_requests = engine, MinRequests()
        self.pods: list[Pod] = [held.pod for held in engine.cache.assignments.values()]
        self._places = dict(zip(engine.cache.assignments, count()))
        for pod in (*self.pods, *(task.pod for task in engine.tasks.values())):
            self._min_requests.learn(pod)
        self.banks = list(self._banks())
        """Each with its node."""

    def _banks(self) -> Iterator[tuple[str | None, Bank]]:
        cluster, published = self._engine.cluster, defaultdict(list)
        for pool in cluster.claims.answers.device_sets.pools:
            for name, bank in cards.published(cluster.claims, pool, self._places):
                published[name].append(bank)
        yield from ((None, bank) for bank in published.get(None, ()))
        for node in map(cluster.table.node, cluster.table.by_name.tolist()):
            held, own = list(self._engine.cache.on(node.name)), published.get(node.name, [])
            used = cluster.resources.usage(cluster.table.columns[node.name])
            for bank in cards.of_node(node, used, held, own, self._places, self._min_requests):
                yield node.name, bank


def by_model(survey: Survey) -> tuple[GpuModel, ...]:
    """The most numerous first."""
    totals = Counter[tuple[str, str, str]]()
    free: defaultdict[tuple[str, str, str], defaultdict[str, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for _, bank in survey.banks:
        key: tuple[str, str, str] = bank.model or resource_title(bank.kind), bank.source, bank.kind
        for card in bank.cards if bank.is_accelerator else ():
            totals[key] += card.size
            free[key][card.stranded] += card.free
    models = []
    for key in sorted(totals, key=lambda each: (-totals[each], each)):
        usable = round(free[key].pop("", 0), 2)
        causes = {cause: round(it, 2) for cause, it in free[key].items() if round(it, 2)}
        stranded = round(sum(causes.values()), 2)
        models.append(
            GpuModel(*key, totals[key], round(usable + stranded, 2), usable, stranded, causes)
        )
    return tuple(models)
