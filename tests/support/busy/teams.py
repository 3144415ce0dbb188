"""The queue tree: four organisations, each with its own resource, divided among teams.

Guarantees add up to 80% of each resource. Some teams borrow, and others are owed.
"""

import json
from collections import Counter

from tests.support.busy.pools import CARD_MIB, DEVICES, GPU, GPU_MEMORY, POOLS, WHOLE_CARD_POOLS

SYSTEM = "kube-system"
"""The daemons' team. Its queue has no limit."""
OVERSPENT = "train-3"
"""Its past use is twice its budget."""
_GUARANTEED = 0.8
_MOST = 2.2
"""A team's maximum, in equal parts of its organisation's."""
_MIN_REQUESTS = (3, 0.4, 1.5, 0.3)


def queue_of(team):
    return "root.system" if team == SYSTEM else f"root.{team.split('-')[0]}.{team}"


class Teams:
    """A team's name is also its namespace."""

    def __init__(self, size, random):
        cards = {name: pool.cards * pool.nodes(size) for name, pool in POOLS.items()}
        self._totals = {
            "train": (GPU, sum(cards[pool] for pool in WHOLE_CARD_POOLS)),
            "lab": (DEVICES, cards["dra"]),
            "serve": (GPU_MEMORY, CARD_MIB * cards["l4"]),
            "web": ("vcore", POOLS["cpu"].cpus * POOLS["cpu"].nodes(size)),
        }
        self._count = max(4, round(size**0.5 / 2))
        self._names = {org: [f"{org}-{k}" for k in range(self._count)] for org in self._totals}
        self._random, self._used = random, Counter()
        self.budgets = {
            team: self._most(org) * 24 * 31 for org in ("train", "lab") for team in self._names[org]
        }
        """GPU hours a month."""

    def any_of(self, org):
        return self._random.choice(self._names[org])

    def charge(self, org, amount):
        """Charges a team that has that much quota left, and returns it; or None."""
        able = {
            team: _MIN_REQUESTS[k % len(_MIN_REQUESTS)]
            for k, team in enumerate(self._names[org])
            if self._used[team] + amount <= self._most(org)
        }
        if not able:
            return None
        [team] = self._random.choices(list(able), list(able.values()))
        self._used[team] += amount
        return team

    def queue_file(self):
        queues = [*map(self._subtree, self._totals), {"name": "system"}]
        root = {"name": "root", "submitacl": "*", "queues": queues}
        root["properties"] = {"berth.fair-share.half-life": "7d"}
        partition = {"name": "default", "placementrules": [{"name": "provided"}], "queues": [root]}
        return json.dumps({"partitions": [partition]}, indent=1)

    def _most(self, org):
        _, total = self._totals[org]
        return int(total * _MOST / self._count)

    def _subtree(self, org):
        unit, total = self._totals[org]
        guaranteed = int(total * _GUARANTEED)

        def queue(name, least, most):
            return {"name": name, "resources": {"guaranteed": {unit: least}, "max": {unit: most}}}

        least, most = guaranteed // self._count, self._most(org)
        teams = [queue(team, least, most) for team in self._names[org]]
        for each in (it for it in teams if it["name"] in self.budgets):
            each["properties"] = {"berth.budget.gpu-hours": f"{self.budgets[each['name']]}/month"}
        return queue(org, guaranteed, total) | {"queues": teams}
