"""A better connected solution than a problem's first: cards beside each other and their NICs."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from berth.fit.claims.partial import Partial
from berth.fit.claims.problem import Choice, Layout, Problem, Solution
from berth.fit.claims.revision import Far, numbered, with_choices
from berth.fit.claims.search import Search
from berth.fit.claims.symmetry import split
from berth.fit.links import Pick, Question, best_sets
from berth.model.cpusets import members, union
from berth.model.links import Location, inferred_links

MOST_DEVICES = 256
"""That a pod could get on one node. Among more, the first solution stands."""
_MOST_SEARCHES = 32


class Linking(NamedTuple):
    """A solution to improve on."""

    problem: Problem
    solution: Solution
    locations: tuple[Location, ...]
    far: Far
    held: int
    """The devices of the pod's claims that are allocated already."""


def best_linked(linking: Linking) -> tuple[Solution, int]:
    """With the same choices; and the steps taken."""
    problem, solution, _, far, _ = linking
    numbers = [number for number, _ in solution.picks]
    chosen = [choices[n] for choices, n in zip(problem.ask.requests, numbers, strict=True)]
    chosen = _within_reach(linking, chosen)
    sets = (each for each in _better_sets(linking, chosen) if _may_obey(problem, chosen, each))
    steps = 0
    for devices in islice(sets, _MOST_SEARCHES):
        narrowed = [
            each if each.admin else replace(each, candidates=each.candidates & devices)
            for each in chosen
        ]
        found = (search := Search(with_choices(problem, narrowed), far)).solve()
        steps += search.steps
        if isinstance(found, Solution):
            return numbered(found, numbers), steps
    return solution, steps


def _within_reach(linking: Linking, chosen: Sequence[Choice]) -> list[Choice]:
    """The choices, with only the devices that each could take in place of its own.

    A request stays near its CPUs. One for a partition keeps it, since that was chosen to spare
    the larger ones, and so does one that may share a device with another request.
    """
    problem, solution, _, far, _ = linking
    wants, parts = Partial.start(problem, chosen).wants, _partitions(problem.layout)
    narrowed = []
    for want, (_, picked), distant in zip(wants, solution.picks, far, strict=True):
        others = union(each.open for each in wants if each is not want)
        settled = parts | problem.layout.shareable & others
        reach = want.open & ~settled & (-1 if picked & distant else ~distant)
        stays = want.choice.admin or picked & settled
        narrowed.append(replace(want.choice, candidates=picked if stays else reach))
    return narrowed


def _partitions(layout: Layout) -> int:
    """The devices that leave a part of some counter to others."""
    return sum(
        1 << device
        for device, draws in enumerate(layout.draws)
        if any(amount < layout.counter_totals[counter] for counter, amount in draws)
    )


def _better_sets(linking: Linking, chosen: Sequence[Choice]) -> Iterator[int]:
    """The best first. Links are laid out only among the devices that matter here."""
    problem, solution, locations, far, held = linking
    pairs = [(it, own) for it, (_, own) in zip(chosen, solution.picks, strict=True) if not it.admin]
    reaches, picked = [it.candidates for it, _ in pairs], union(own for _, own in pairs)
    free, in_use = union(reaches) & ~held, problem.supply.in_use
    devices = list(members(free | held))
    if not free & ~picked or len(devices) > MOST_DEVICES:
        return
    if (links := inferred_links(tuple(locations[device] for device in devices))) is None:
        return

    def packed(some: int) -> int:
        return sum(1 << position for position, device in enumerate(devices) if some >> device & 1)

    picks = tuple(Pick(packed(it), (it & picked).bit_count()) for it in split(free, reaches))
    distant, idle_shareable = union(far), problem.layout.shareable & ~in_use
    costs = tuple((distant >> n & 1) * len(devices) + (idle_shareable >> n & 1) for n in devices)
    to_beat = sum(links.pair_scores(packed(picked | held)))
    for each in best_sets(Question(links, picks, packed(held), packed(free & ~in_use), costs)):
        if sum(links.pair_scores(each)) <= to_beat:
            return
        yield sum(1 << devices[position] for position in members(each))


def _may_obey(problem: Problem, chosen: Sequence[Choice], devices: int) -> bool:
    """A quick test of the claims' constraints, which saves most searches that would fail."""
    for number, rule in enumerate(problem.ask.rules):
        bound = [each for each in chosen if number in each.rules and not each.admin]
        reach = devices & union(each.candidates for each in bound)
        count = sum(each.count for each in bound)
        if rule.distinct:
            if sum(bool(group & reach) for group in rule.groups) < count:
                return False
        elif not reach & problem.layout.shareable and all(
            (group & reach).bit_count() < count for group in rule.groups
        ):
            return False
    return True
