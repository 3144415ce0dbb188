"""A better solution to a problem that has one: within a quota, or nearer to the pod's CPUs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, product

from msgspec.structs import replace

from berth.fit.claims.problem import Choice, DeviceRequest, Problem, Solution
from berth.fit.claims.search import Search
from berth.model.claims import Option, quota_name

_MOST_COMBINATIONS = 512

Far = tuple[int, ...]
"""For each request, the devices on other NUMA nodes than its containers' CPUs."""


def affordable(
    problem: Problem,
    solution: Solution,
    requests: Sequence[Sequence[Option]],
    left: Mapping[str, int],
    solve: Callable[[Problem], object],
) -> Solution | None:
    """The earliest choices that work together and stay within what is `left`, by quota name."""
    offered = problem.ask.requests

    def is_within(numbers: Sequence[int]) -> bool:
        charge: Counter[str] = Counter()
        for options, choices, number in zip(requests, offered, numbers, strict=True):
            if not options[number].admin:
                charge[quota_name(options[number].device_class)] += choices[number].count
        return all(count <= left.get(name, count) for name, count in charge.items())

    if is_within([number for number, _ in solution.picks]):
        return solution
    every = islice(product(*(range(len(choices)) for choices in offered)), _MOST_COMBINATIONS)
    for numbers in filter(is_within, every):
        chosen = [choices[number] for choices, number in zip(offered, numbers, strict=True)]
        if isinstance(found := solve(_with(problem, chosen)), Solution):
            return _numbered(found, numbers)
    return None


def nearest(problem: Problem, solution: Solution, far: Far) -> tuple[Solution, int]:
    """With the same choices, as those are the claim's own preference; and the steps taken."""
    numbers = [number for number, _ in solution.picks]
    chosen = [choices[n] for choices, n in zip(problem.ask.requests, numbers, strict=True)]
    only_near = [
        replace(choice, candidates=choice.candidates & ~devices)
        for choice, devices in zip(chosen, far, strict=True)
    ]
    steps = 0
    for choices in (only_near, chosen):
        if not count_far(solution, far):
            break
        found = (search := Search(_with(problem, choices), far)).solve()
        steps += search.steps
        if isinstance(found, Solution) and count_far(found, far) < count_far(solution, far):
            solution = _numbered(found, numbers)
    return solution, steps


def count_far(solution: Solution, far: Far) -> int:
    pairs = zip(solution.picks, far, strict=True)
    return sum((picked & devices).bit_count() for (_, picked), devices in pairs)


def _with(problem: Problem, choices: Sequence[Choice]) -> Problem:
    return replace(
        problem, ask=DeviceRequest(tuple((choice,) for choice in choices), problem.ask.rules)
    )


def _numbered(solution: Solution, numbers: Sequence[int]) -> Solution:
    return Solution(tuple(zip(numbers, (picked for _, picked in solution.picks), strict=True)))
