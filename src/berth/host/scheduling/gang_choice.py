"""Which of a gang's members can start together. They may share attachments, so it is a search."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

MOST_STEPS = 100_000
"""The problem is NP-hard, and the daemon does nothing else meanwhile."""


class MemberRequest(NamedTuple):
    """What one member of a gang takes of the machine and of its drivers' attachments."""

    shared: frozenset[tuple[str, str]] = frozenset()
    """Resources, each with a name. A name takes one, however many members need it."""
    own: tuple[tuple[str, int], ...] = ()
    """Amounts, by resource."""


class _Usage:
    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self._used: Counter[str] = Counter()
        self._users: Counter[tuple[str, str]] = Counter()

    def add(self, needs: MemberRequest) -> bool:
        """False, and nothing is added, if it would pass a limit."""
        self.change(needs, 1)
        resources = (each for each, _ in (*needs.shared, *needs.own) if each in self._limits)
        if all(self._used[each] <= self._limits[each] for each in resources):
            return True
        self.change(needs, -1)
        return False

    def change(self, needs: MemberRequest, sign: int) -> None:
        for resource, amount in needs.own:
            self._used[resource] += sign * amount
        for item in needs.shared:
            before = self._users[item]
            self._users[item] += sign
            self._used[item[0]] += bool(self._users[item]) - bool(before)


def fit(members: Iterable[MemberRequest], limits: Mapping[str, int]) -> bool:
    return all(map(_Usage(limits).add, members))


def choose(
    members: Sequence[MemberRequest], count: int, limits: Mapping[str, int]
) -> list[int] | None:
    """The places of `count` members that stay within the limits. A resource without one is free."""
    alike: dict[MemberRequest, list[int]] = {}
    for place, needs in enumerate(members):
        alike.setdefault(needs, []).append(place)
    users = Counter(item for needs in members for item in needs.shared)

    def cost(needs: MemberRequest) -> float:
        """Trying those first that need little, or share it with many, seldom leaves a search."""
        own = sum(amount / max(limits[each], 1) for each, amount in needs.own if each in limits)
        return own + sum(1 / users[it] / max(limits.get(it[0], 1), 1) for it in needs.shared)

    order: list[int] = []
    next_unlike: list[int] = []
    for needs in sorted((each for each in alike if fit([each], limits)), key=cost):
        order += alike[needs]
        next_unlike += [len(order)] * len(alike[needs])
    tally, taken, at = _Usage(limits), list[int](), 0
    for _ in range(MOST_STEPS):
        if len(taken) == count:
            return [order[each] for each in taken]
        if len(order) - at < count - len(taken):
            if not taken:
                break
            tally.change(members[order[taken[-1]]], -1)
            at = next_unlike[taken.pop()]
        elif tally.add(members[order[at]]):
            taken.append(at)
            at += 1
        else:
            at = next_unlike[at]
    return None
