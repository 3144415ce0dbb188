"""The room of gangs' missing members, which an autoscaler takes to be free."""

from collections import Counter

from berth.engine.api import Engine
from berth.model.resources import Resources


class HeldRoom:
    """Tells the requests that would fit a node but for its placeholders."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rooms: list[Counter[str]] = []
        self._verdicts: dict[Resources, bool] = {}

    def seems_to_fit(self, requests: Resources) -> bool:
        if requests not in self._verdicts:
            self._verdicts[requests] = self._judge(requests)
        return self._verdicts[requests]

    def review(self, asked: set[Resources]) -> set[Resources]:
        """Those of `asked` whose verdict has changed. All others are forgotten."""
        cache, kept = self._engine.cache, self._engine.reservations.placeholders.values()
        names = sorted({place.node for each in kept for place in each.places.values()})
        rooms = []
        for node in filter(None, map(cache.cluster.table.get, names)):
            rooms.append(room := Counter(node.allocatable))
            for pod in (each.pod for each in cache.on(node.name) if not each.pod.is_placeholder):
                room.subtract(pod.demand.resources)
        before = {each: it for each, it in self._verdicts.items() if each in asked}
        self._verdicts = dict(before) if rooms == self._rooms else {}
        self._rooms = rooms
        return {each for each, verdict in before.items() if self.seems_to_fit(each) != verdict}

    def _judge(self, requests: Resources) -> bool:
        return any(all(n <= room[name] for name, n in requests.items()) for room in self._rooms)
