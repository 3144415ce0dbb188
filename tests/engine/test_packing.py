"""Small random gangs, against a judge that tries every way to place them."""

import random
from collections import Counter

import pytest

from berth.model.gangs import Role
from berth.model.topology import TopologyConstraint
from tests.support.model import Bench, node
from tests.support.queues import group, members


def can_place(free, pods, lacking, leads, homes):
    """`free` holds each node's CPU, memory and rack; `pods`, each one's CPU, memory, cell, role."""
    if not lacking or not pods:
        return not lacking and leads <= 0
    (cpu, memory, cell, role), *rest = pods
    for at, (cpus, gib, rack) in enumerate(free):
        if cpus >= cpu and gib >= memory and (not cell or homes.get(cell, rack) == rack):
            left = [*free[:at], (cpus - cpu, gib - memory, rack), *free[at + 1 :]]
            if can_place(left, rest, lacking - 1, leads - (role == "lead"), {**homes, cell: rack}):
                return True
    return can_place(free, rest, lacking, leads, homes)


@pytest.mark.parametrize("spares", [0, 2])
@pytest.mark.parametrize("cells", [[""], ["", "x", "y"]])
def test_a_small_gang_is_placed_exactly_if_it_fits(cells, spares):
    outcomes = Counter()
    for seed in range(150):
        chance = random.Random(seed)
        size, pick = chance.randint, chance.choice
        free = [(size(3, 8), size(3, 8), pick("ab")) for _ in range(size(2, 3))]
        asks = [
            (size(1, 4), size(1, 4), pick(cells), pick(["lead", "work"])) for _ in range(size(4, 7))
        ]
        minimum = len(asks) - spares
        bench = Bench(
            *(node(f"n{n}", cpu, gib, rack=rack) for n, (cpu, gib, rack) in enumerate(free)),
            group("g", minimum, roles=(Role("lead", 1),)),
        )
        for n, (cpu, gib, cell, role) in enumerate(asks):
            topology = TopologyConstraint("rack", True, cell) if cell else None
            bench.send(*members("g", 1, role, topology, start=n, cpu=cpu, memory=gib))
        placed, fits = len(bench.place()), can_place(free, asks, minimum, 1, {})
        assert placed >= minimum if fits else placed == 0, seed
        outcomes[fits] += 1
    assert min(outcomes[True], outcomes[False]) > 20
