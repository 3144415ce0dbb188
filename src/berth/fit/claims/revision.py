"""Other solutions than a problem's first: within a quota, nearer to the pod's CPUs, or all."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product

from msgspec.structs import replace

from berth.fit.claims.bounds import first_conflict
from berth.fit.claims.matching import Matching
from berth.fit.claims.partial import Partial
from berth.fit.claims.problem import Choice, DeviceRequest, Problem, Solution
from berth.fit.claims.search import Search
from berth.fit.claims.symmetry import split
from berth.model.claims import Option, quota_name
from berth.model.cpusets import members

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
        if isinstance(found := solve(with_choices(problem, chosen)), Solution):
            return numbered(found, numbers)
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
        found = (search := Search(with_choices(problem, choices), far)).solve()
        steps += search.steps
        if isinstance(found, Solution) and count_far(found, far) < count_far(solution, far):
            solution = numbered(found, numbers)
    return solution, steps


def count_far(solution: Solution, far: Far) -> int:
    pairs = zip(solution.picks, far, strict=True)
    return sum((picked & devices).bit_count() for (_, picked), devices in pairs)


def with_choices(problem: Problem, choices: Sequence[Choice]) -> Problem:
    return replace(
        problem, ask=DeviceRequest(tuple((choice,) for choice in choices), problem.ask.rules)
    )


def numbered(solution: Solution, numbers: Sequence[int]) -> Solution:
    return Solution(tuple(zip(numbers, (picked for _, picked in solution.picks), strict=True)))


def solutions(matching: Matching, peers: Sequence[Matching]) -> Iterator[Solution]:
    """Of the devices that no request of these tells apart, only the first are taken.

    Every way to meet a pod's claims on one node, for a gang whose members compete there.
    """
    problem, device_set = matching.problem(), matching.device_set
    asks = [each.ask for each in (matching, *peers)]
    special = problem.layout.shareable | sum(problem.layout.blocks)
    by_reach: dict[object, int] = defaultdict(int)
    for number, offer in enumerate(device_set.offers):
        by_reach[offer.device.reach] |= 1 << number
    boundaries = [
        *(choice.candidates for ask in asks for choices in ask.requests for choice in choices),
        *(group for ask in asks for rule in ask.rules for group in rule.groups),
        *by_reach.values(),
        *(1 << device for device in members(special)),
    ]
    classes = split((1 << len(device_set.offers)) - 1, boundaries)
    for picks in product(*map(enumerate, problem.ask.requests)):
        for done in _fillings(Partial.start(problem, [choice for _, choice in picks]), classes):
            devices = (want.picked for want in done.wants)
            yield Solution(tuple(zip((number for number, _ in picks), devices, strict=True)))


def _fillings(partial: Partial, classes: Sequence[int]) -> Iterable[Partial]:
    if not (unmet := partial.unmet()):
        yield partial
    elif first_conflict(partial) is None:
        position = next(at for at, want in enumerate(partial.wants) if want is unmet[0])
        for devices in classes:
            if choosable := devices & unmet[0].open:
                further = partial.copy()
                further.give(position, next(members(choosable)))
                yield from _fillings(further, classes)
                unmet[0].open &= ~devices  # so that no set comes in two orders
