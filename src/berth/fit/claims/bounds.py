"""Refuting a partial allocation by counting and flow.

Each test relaxes the problem, so a conflict is a proof. For whole devices without constraints the
flow is exact, and a search that it guides never goes back more than one step.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from berth.fit.claims.flow import bottleneck
from berth.fit.claims.partial import Partial, Want
from berth.fit.claims.problem import Conflict, Lack, Rule
from berth.fit.claims.symmetry import rule_shape, split
from berth.model.claims import MAX_DEVICES
from berth.model.cpusets import members, union

Bin = tuple[int, int]
"""A set of devices, and the most that can be handed out from it."""
Draw = tuple[str, int, int, int]
"""The name of a stock, the amount taken, which one of that name it is, and what is left of it."""


def first_conflict(partial: Partial) -> Conflict | None:
    """On the way, it closes the devices whose attribute value cannot serve a whole match."""
    return next(_conflicts(partial), None)


def _conflicts(partial: Partial) -> Iterator[Conflict]:
    unmet = partial.unmet()
    ruled: dict[int, list[Want]] = defaultdict(list)
    for want in unmet:
        if (have := want.open.bit_count()) < want.left:
            yield Conflict(Lack.DEVICES, _names([want]), want.left, have)
        for number in want.choice.rules:
            ruled[number].append(want)
    yield from _oversized(unmet)
    rules = [(partial.problem.ask.rules[number], wants) for number, wants in ruled.items()]
    yield from _matches(partial, [(rule, wants) for rule, wants in rules if not rule.distinct])
    occupying = [want for want in unmet if not want.choice.admin]
    yield from _overflow(occupying, _bins(partial, occupying), Lack.DEVICES)
    for rule, wants in rules:
        if rule.distinct:
            outside = _reach(wants) & ~union(rule.groups), sum(want.left for want in wants)
            bins = [*((group, 1) for group in rule.groups), outside]
            lack = Lack.DISTINCT_VALUES if rule.attribute else Lack.DEVICES
            yield from _overflow(wants, bins, lack, rule.attribute)
    yield from _overdrawn(partial, occupying, _counter_draws, Lack.COUNTER)
    yield from _overdrawn(partial, occupying, _capacity_draws, Lack.CAPACITY)


def _names(wants: Iterable[Want]) -> tuple[str, ...]:
    return tuple(want.choice.name for want in wants)


def _reach(wants: Iterable[Want]) -> int:
    return union(want.open for want in wants)


def _oversized(wants: list[Want]) -> Iterator[Conflict]:
    sizes: Counter[int] = Counter()
    for want in wants:
        sizes[want.choice.claim] += want.left
    for claim, size in sizes.items():
        if size > MAX_DEVICES:
            names = _names(want for want in wants if want.choice.claim == claim)
            yield Conflict(Lack.CLAIM_SIZE, names, size, MAX_DEVICES)


def _matches(partial: Partial, matches: list[tuple[Rule, list[Want]]]) -> Iterator[Conflict]:
    """A value's devices are a bin that holds so many copies of a match, such as GPU-NIC pairs."""
    alike: dict[object, list[tuple[Rule, list[Want]]]] = defaultdict(list)
    for number, (rule, wants) in enumerate(matches):
        alike[rule_shape(rule, wants) or number].append((rule, wants))
    for copies in alike.values():
        rule, wants = copies[0]
        room = {group: _copies_within(partial, group, wants, len(copies)) for group in rule.groups}
        everyone = [want for _, wants in copies for want in wants]
        if not (usable := union(group for group, fitting in room.items() if fitting)):
            served = (
                min(
                    sum(min(want.left, (want.open & group).bit_count()) for want in wants),
                    sum(want.left for want in wants) - 1,
                    (_reach(wants) & group).bit_count(),
                )
                for group in rule.groups
            )
            need = sum(want.left for want in wants)
            yield Conflict(
                Lack.ONE_VALUE, _names(wants), need, max(served, default=0), rule.attribute
            )
        if (have := sum(room.values())) < len(copies):
            yield Conflict(Lack.GROUPS, _names(everyone), len(copies), have, rule.attribute)
        for want in everyone:
            want.open &= usable


def _copies_within(partial: Partial, group: int, wants: list[Want], most: int) -> int:
    exclusive = demand = 0
    for want in wants:
        devices = want.open & group
        if devices.bit_count() < want.left:
            return 0
        if not (want.choice.admin or devices & partial.problem.layout.shareable):
            most = min(most, devices.bit_count() // want.left)
            exclusive |= devices
            demand += want.left
    return min(most, exclusive.bit_count() // demand) if demand else most


def _bins(partial: Partial, wants: list[Want]) -> list[Bin]:
    layout, reach = partial.problem.layout, _reach(wants)
    shared = reach & layout.shareable
    bins = [(1 << device, _most_shares(partial, device, wants)) for device in members(shared)]
    whole = reach & ~shared
    for block in layout.blocks:
        if partitions := block & whole:
            bins.append((partitions, _most_partitions(partial, partitions)))
            whole ^= partitions
    classes = split(whole, (want.open for want in wants))
    return bins + [(devices, devices.bit_count()) for devices in classes]


def _most_that_fit(sizes: Iterable[int], room: int) -> int:
    return bisect_right(list(accumulate(sorted(sizes))), max(room, 0))


def _most_shares(partial: Partial, device: int, wants: list[Want]) -> int:
    takers = [want.choice.costs for want in wants if want.open >> device & 1]
    costs = [each[device] for each in takers if each]
    fitting = map(_most_that_fit, zip(*costs, strict=True), partial.rooms[device])
    return len(takers) - len(costs) + min(fitting, default=len(costs))


def _most_partitions(partial: Partial, partitions: int) -> int:
    drawn: dict[int, list[int]] = defaultdict(list)
    for device in members(partitions):
        for counter, amount in partial.problem.layout.draws[device]:
            drawn[counter].append(amount)
    left_out = (
        len(amounts) - _most_that_fit(amounts, partial.counters[counter])
        for counter, amounts in drawn.items()
    )
    return partitions.bit_count() - max(left_out)


def _overflow(
    wants: list[Want], bins: Sequence[Bin], lack: Lack, subject: str = ""
) -> Iterator[Conflict]:
    alike: dict[int, list[Want]] = defaultdict(list)
    for want in wants:
        alike[want.open].append(want)
    kinds = list(alike.values())
    edges = [
        {
            number: sum(min(want.left, within) for want in kind)
            for number, (devices, _) in enumerate(bins)
            if (within := (devices & reach).bit_count())
        }
        for reach, kind in alike.items()
    ]
    needs = [sum(want.left for want in kind) for kind in kinds]
    if found := bottleneck(needs, edges, [size for _, size in bins]):
        starved = {kinds[number][0].open for number in found.demands}
        names = _names(want for want in wants if want.open in starved)
        need = sum(needs[number] for number in found.demands)
        yield Conflict(lack, names, need, found.supplied, subject)


def _counter_draws(partial: Partial, want: Want, device: int) -> Iterator[Draw]:
    layout = partial.problem.layout
    if not layout.shareable >> device & 1:  # a shared one draws once for all its users
        for counter, amount in layout.draws[device]:
            yield layout.counter_names[counter], amount, counter, partial.counters[counter]


def _capacity_draws(partial: Partial, want: Want, device: int) -> Iterator[Draw]:
    if want.choice.costs:
        names, rooms = partial.problem.layout.capacity_names[device], partial.rooms[device]
        for name, amount, room in zip(names, want.choice.costs[device], rooms, strict=True):
            yield name, amount, device, room


def _overdrawn(
    partial: Partial,
    wants: list[Want],
    draws: Callable[[Partial, Want, int], Iterable[Draw]],
    lack: Lack,
) -> Iterator[Conflict]:
    """Stocks of one name, such as each GPU's `memory`, must suffice in total."""
    needs: dict[str, list[tuple[Want, int]]] = defaultdict(list)
    stocks: dict[str, dict[int, int]] = defaultdict(dict)
    known: dict[object, dict[str, int]] = {}
    for want in wants:
        if (least := known.get(key := (want.open, want.choice.costs))) is None:
            for device in members(want.open):
                drawn = {}
                for name, amount, source, left in draws(partial, want, device):
                    if least is None or name in least:
                        drawn[name] = amount if least is None else min(amount, least[name])
                        stocks[name][source] = left
                if not (least := drawn):
                    break
            known[key] = least = least or {}
        for name, amount in least.items():
            needs[name].append((want, amount * want.left))
    for name, drawers in needs.items():
        need = sum(amount for _, amount in drawers)
        if need > (have := sum(stocks[name].values())):
            yield Conflict(lack, _names(want for want, _ in drawers), need, have, name)
