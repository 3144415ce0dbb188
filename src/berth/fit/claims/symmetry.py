"""Which choices are equivalent, so that one failure rules them all out."""

from collections import Counter
from collections.abc import Hashable, Iterable

from berth.fit.claims.partial import Partial, Want
from berth.fit.claims.problem import Partition, Rule
from berth.model.cpusets import members, union


def joined(sets: Iterable[int]) -> Partition:
    """Merge the sets that overlap."""
    parts: list[int] = []
    covered = 0
    for devices in sets:
        if devices & covered:
            devices |= sum(part for part in parts if part & devices)
            parts = [part for part in parts if not part & devices]
        if devices:
            parts.append(devices)
            covered |= devices
    return tuple(parts)


def split(devices: int, boundaries: Iterable[int]) -> list[int]:
    """The parts of `devices` of which none straddles a boundary."""
    parts = [devices]
    for boundary in dict.fromkeys(boundaries):
        parts = [part for each in parts for part in (each & boundary, each & ~boundary) if part]
    return parts


def _want_shape(want: Want) -> Hashable:
    return want.left, want.open, want.choice.admin, want.choice.costs


def rule_shape(rule: Rule, wants: list[Want]) -> Hashable | None:
    """Rules of one shape can trade places, with their wants. None if other rules tie it down."""
    if rule.overlaps or any(len(want.choice.rules) > 1 for want in wants):
        return None
    return rule, frozenset(Counter(map(_want_shape, wants)).items())


def twins(partial: Partial, want: Want) -> list[Want]:
    """The unmet wants that could trade places with this one, itself among them."""
    unmet = partial.unmet()

    def ties(each: Want) -> Hashable:
        if len(numbers := each.choice.rules) != 1:
            return numbers
        fellows = [other for other in unmet if numbers[0] in other.choice.rules]
        return rule_shape(partial.problem.ask.rules[numbers[0]], fellows) or numbers

    own = ties(want)
    return [each for each in unmet if _want_shape(each) == _want_shape(want) and ties(each) == own]


def orbit(partial: Partial, device: int) -> int:
    """The devices that could trade places with this one.

    Counters and attribute values tie devices into clusters. Two devices are equivalent if they
    play the same part in one cluster, or in two that look alike: the same partition of two GPUs.
    """
    unmet = partial.unmet()
    numbers = {number for want in unmet for number in want.choice.rules}
    partitions = list({partial.problem.ask.rules[number].groups for number in numbers})
    reach = union(want.open for want in unmet)
    ties = (*partial.problem.layout.blocks, *(group for each in partitions for group in each))
    clusters = list(joined(tie & reach for tie in ties))
    clusters += [1 << loner for loner in members(reach & ~sum(clusters))]

    home = next(cluster for cluster in clusters if cluster >> device & 1)
    if any(partial.problem.ask.rules[number].overlaps for number in numbers):
        clusters = [home]  # Two that look alike may differ in the values that are still shared.
    parts = _parts(partial, home, unmet, partitions)
    own = parts[(home & ((1 << device) - 1)).bit_count()]
    return sum(
        1 << other
        for cluster in clusters
        if cluster.bit_count() == len(parts)
        and _parts(partial, cluster, unmet, partitions) == parts
        for other, part in zip(members(cluster), parts, strict=True)
        if part == own
    )


def _parts(
    partial: Partial, cluster: int, wants: list[Want], partitions: list[Partition]
) -> list[Hashable]:
    """All that matters about each device, with counters and groups numbered within the cluster."""
    layout = partial.problem.layout
    local_groups = [[group for group in groups if group & cluster] for groups in partitions]
    counters: dict[int, int] = {}
    groups: dict[int, int] = {}
    parts: list[Hashable] = []
    for device in members(cluster):
        bit = 1 << device
        takers = [
            (number, want.choice.costs and want.choice.costs[device])
            for number, want in enumerate(wants)
            if want.open & bit
        ]
        draws = [
            (counters.setdefault(counter, len(counters)), amount, partial.counters[counter])
            for counter, amount in (() if partial.in_use & bit else layout.draws[device])
        ]
        values = [
            [groups.setdefault(group & cluster, len(groups)) for group in each if group & bit]
            for each in local_groups
        ]
        room = partial.rooms[device] if layout.shareable & bit else None
        parts.append((tuple(takers), tuple(draws), tuple(map(tuple, values)), room))
    return parts
