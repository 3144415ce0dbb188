"""Every way to meet a pod's claims on one node, for a gang whose members compete there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from berth.fit.claims.bounds import first_conflict
from berth.fit.claims.matching import Matching
from berth.fit.claims.partial import Partial
from berth.fit.claims.problem import Solution, members
from berth.fit.claims.symmetry import split


def solutions(matching: Matching, peers: Sequence[Matching]) -> Iterator[Solution]:
    """Of the devices that no request of these tells apart, only the first are taken."""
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
