"""Problems too large for brute force, and full of symmetry: the search must agree with the solver,
which knows nothing of equivalent choices."""

import random
from collections import Counter

import pytest

from berth.fit.claims import solver
from berth.fit.claims.problem import Choice, DeviceRequest, Layout, Problem, Rule, Solution, Supply
from berth.fit.claims.search import Search


def tiled(seed):
    """Copies of one small parent with partitions or shares, and copies of a few requests."""
    chance = random.Random(seed)
    parents, size, shared = chance.randint(2, 4), chance.randint(2, 4), chance.random() < 0.4
    count = parents * size
    blocks = tuple(((1 << size) - 1) << parent * size for parent in range(parents))
    weights = [chance.randint(1, 3) for _ in range(size)]
    layout = Layout(
        shareable=(1 << count) - 1 if shared else 0,
        draws=tuple(((device // size, weights[device % size]),) for device in range(count)),
        capacity_names=(("memory",) if shared else (),) * count,
        counter_names=("cores",) * parents,
        counter_totals=(5,) * parents,
        blocks=blocks,
        topology=(),
    )
    rooms = tuple((chance.choice([7, 7, 7, 4]),) if shared else () for _ in range(count))
    supply = Supply(0, 0, rooms, tuple(chance.choice([5, 5, 5, 3]) for _ in blocks))
    requests, rules = [], []
    for _ in range(chance.randint(1, 3)):
        parts = [
            (chance.randint(1, 2), chance.randrange(1, 1 << size), chance.randint(2, 5))
            for _ in range(chance.randint(1, 2))
        ]
        distinct = chance.choice([None, False, False, True])
        for _ in range(chance.randint(1, 3)):
            under = () if distinct is None else (len(rules),)
            rules += [Rule("parent", blocks, distinct)] if under else []
            for wanted, pattern, cost in parts:
                candidates = sum(pattern << parent * size for parent in range(parents))
                costs = ((cost,),) * count if shared else ()
                name = f"r{len(requests)}"
                requests.append((Choice(name, 0, wanted, candidates, False, costs, under),))
    return Problem(layout, supply, DeviceRequest(tuple(requests), tuple(rules)))


def test_the_search_agrees_with_the_solver_wherever_it_had_to_go_back():
    verdicts = Counter()
    for seed in range(1500):
        search = Search(problem := tiled(seed))
        answer = search.solve()
        straight = 2 + sum(choice.count for (choice,) in problem.ask.requests)
        fits = isinstance(answer, Solution)
        if answer is not None and search.steps > (straight if fits else 1):
            assert type(solver.solve(problem, 1)[0]) is type(answer), f"seed {seed}"
            verdicts[fits] += 1
    assert min(verdicts[True], verdicts[False]) > 15


@pytest.mark.parametrize("kind", ["topology", "blocks", "shareable"])
@pytest.mark.parametrize("broken", range(4))
def test_the_solver_keeps_whole_what_is_whole(kind, broken):
    """Four groups of three devices. Only the one that is in use should serve."""
    groups = tuple(0b111 << 3 * number for number in range(4))
    is_shared, is_split = kind == "shareable", kind == "blocks"
    layout = Layout(
        shareable=0xFFF if is_shared else 0,
        draws=tuple(((device // 3, 1),) if is_split else () for device in range(12)),
        capacity_names=((),) * 12,
        counter_names=("cores",) * 4,
        counter_totals=(3,) * 4,
        blocks=groups if is_split else (),
        topology=(groups,) if kind == "topology" else (),
    )
    supply = Supply(groups[broken] if is_shared else 1 << 3 * broken, 0, ((),) * 12, (2,) * 4)
    ask = DeviceRequest(((Choice("a", 0, 1, 0xFFF),), (Choice("b", 0, 1, 0xFFF),)), ())
    solution, _ = solver.solve(Problem(layout, supply, ask), 1)
    assert [devices & ~groups[broken] for _, devices in solution.picks] == [0, 0]
