"""The GPUs of each model: how many are free, and how many of those a pod could be given."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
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
        self.held = list(engine.cache.assignments.values())
        self.pods: list[Pod] = [held.pod for held in self.held]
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


class CardsByQueue:
    """A queue is charged one for each of HAMi's shares. This adds up the parts of cards."""

    def __init__(self, queue_of: Callable[[int], str | None]) -> None:
        """`queue_of` takes a holder."""
        self._queue_of = queue_of
        self._parts: defaultdict[tuple[str | None, str], float] = defaultdict(float)
        self._shared: set[str] = set()

    def add(self, banks: Iterable[Bank]) -> None:
        for bank in banks:
            if bank.source == "HAMi":
                self._shared.add(bank.kind)
            for holder, part in (each for card in bank.cards for each in card.parts):
                if holder is not None:
                    self._parts[self._queue_of(holder), bank.kind] += part

    def totals(self, paths: Iterable[str]) -> dict[str, dict[str, float]]:
        """For each queue with those below it, by each resource that HAMi shares on some node."""
        totals = {path: dict.fromkeys(sorted(self._shared), 0.0) for path in paths}
        for (path, resource), part in self._parts.items():
            while path and resource in self._shared:
                if path in totals:
                    totals[path][resource] += part
                path = path.rpartition(".")[0]
        return {path: {k: round(n, 2) for k, n in own.items()} for path, own in totals.items()}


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
