"""A sound and complete search, within a budget.

It settles each request's choice in order, then hands out one device at a time. Every branch has
two sides: the request gets this device, or neither it nor any twin of it gets this device or any
equivalent one. So no set of devices is tried in two orders, and no two sets that are alike.
"""

from collections.abc import Sequence

from berth.fit.claims.bounds import first_conflict
from berth.fit.claims.partial import Partial
from berth.fit.claims.preference import Preference
from berth.fit.claims.problem import Choice, Conflict, Impossible, Problem, Solution
from berth.fit.claims.symmetry import orbit, twins
from berth.model.cpusets import union

SPARE_STEPS = 64
"""Beyond two for each device and choice, which is enough where the bounds are exact."""
_MOST_CONFLICTS = 8


class _Spent(Exception):
    """The budget is used up."""


class Search:
    """Backtracks over the devices of one allocation problem."""

    def __init__(self, problem: Problem, far: Sequence[int] = ()) -> None:
        """`far` has, for each request, the devices that it would rather not get."""
        self.steps = 0
        self._far = far or [0] * len(problem.ask.requests)
        self._problem = problem
        self._limit: float = float("inf")
        self._conflicts: list[Conflict] = []
        self._viable = [list(range(len(choices))) for choices in problem.ask.requests]

    def screen(self) -> Impossible | None:
        """Drop the choices that fail however the other requests are met. It never branches."""
        requests = self._problem.ask.requests
        loosest = [_loosest(choices) for choices in requests]
        for position, choices in enumerate(requests):
            if len(choices) > 1:
                self._conflicts.clear()
                self._viable[position] = [
                    number
                    for number, choice in enumerate(choices)
                    if self._holds([*loosest[:position], choice, *loosest[position + 1 :]])
                ]
                if not self._viable[position]:
                    return self._impossible()
                loosest[position] = self._loosest(position)
        self._conflicts.clear()
        return None if self._holds(loosest) else self._impossible()

    def solve(self) -> Solution | Impossible | None:
        """None if the budget did not suffice."""
        if refuted := self.screen():
            return refuted
        requests = self._problem.ask.requests
        size = sum(
            max(choices[number].count for number in viable) + len(viable) - 1
            for choices, viable in zip(requests, self._viable, strict=True)
        )
        self._limit = self.steps + 2 * size + SPARE_STEPS
        try:
            return self._choose() or self._impossible()
        except _Spent:
            return None

    def _choose(self) -> Solution | None:
        """Depth first and in order, so that the first success has the earliest choices."""
        requests, preference = self._problem.ask.requests, Preference(self._problem.layout)
        loosest = [self._loosest(position) for position in range(len(requests))]
        stack: list[tuple[int, ...]] = [()]
        while stack:
            numbers = stack.pop()
            while len(numbers) < len(requests) and len(self._viable[len(numbers)]) == 1:
                numbers += tuple(self._viable[len(numbers)])
            chosen = [choices[number] for choices, number in zip(requests, numbers, strict=False)]
            if len(numbers) == len(requests):
                if done := self._fill(Partial.start(self._problem, chosen), preference):
                    picked = (want.picked for want in done.wants)
                    return Solution(tuple(zip(numbers, picked, strict=True)))
            elif self._holds(chosen + loosest[len(chosen) :]):
                earliest = self._earliest(numbers)
                viable = self._viable[len(numbers)]
                stack += [(*numbers, number) for number in reversed(viable) if number >= earliest]
        return None

    def _earliest(self, numbers: tuple[int, ...]) -> int:
        """Of two requests that differ only in name, the later never needs the earlier choice."""
        shapes = [
            [(c.claim, c.count, c.candidates, c.admin, c.costs, c.rules) for c in choices]
            for choices in self._problem.ask.requests[: len(numbers) + 1]
        ]
        alike = (n for n, shape in zip(numbers, shapes, strict=False) if shape == shapes[-1])
        return max(alike, default=0)

    def _fill(self, partial: Partial, preference: Preference) -> Partial | None:
        trail: list[tuple[Partial, int, int]] = []
        sizes = [max(map(sum, want.choice.costs), default=0) for want in partial.wants]
        while True:
            if not self._survives(partial):
                if not trail:
                    return None
                partial, position, device = trail.pop()
                equivalent = orbit(partial, device)
                for twin in twins(partial, partial.wants[position]):
                    twin.open &= ~equivalent
                continue
            # The want with the least to spare goes first; of equals, that with the largest shares.
            slack = [
                (want.open.bit_count() - want.left, -sizes[position], position)
                for position, want in enumerate(partial.wants)
                if want.left
            ]
            if not slack:
                return partial
            *_, position = min(slack)
            device = preference.best(partial, partial.wants[position], self._far[position])
            trail.append((partial.copy(), position, device))
            partial.give(position, device)

    def _holds(self, choices: Sequence[Choice]) -> bool:
        return self._survives(Partial.start(self._problem, choices))

    def _survives(self, partial: Partial) -> bool:
        if self.steps >= self._limit:
            raise _Spent
        self.steps += 1
        conflict = first_conflict(partial)
        if conflict is None:
            return True
        if served := tuple(want.choice.name for want in partial.wants if want.picked):
            conflict = conflict._replace(beside=served)
        # After the first dead end, figures leave out the devices that the search has ruled out.
        if all(each.beside is None for each in self._conflicts) and conflict not in self._conflicts:
            self._conflicts.append(conflict)
        return False

    def _loosest(self, position: int) -> Choice:
        choices = self._problem.ask.requests[position]
        return _loosest([choices[number] for number in self._viable[position]])

    def _impossible(self) -> Impossible:
        return Impossible(tuple(self._conflicts[:_MOST_CONFLICTS]))


def _loosest(choices: Sequence[Choice]) -> Choice:
    """A stand-in for a request whose choice is open: whatever meets one of them meets this."""
    first = choices[0]
    if len(choices) == 1:
        return first
    return Choice(
        name=first.name.rpartition("/")[0],
        claim=first.claim,
        count=min(choice.count for choice in choices),
        candidates=union(choice.candidates for choice in choices),
        costs=first.costs if all(choice.costs == first.costs for choice in choices) else (),
        rules=tuple(rule for rule in first.rules if all(rule in each.rules for each in choices)),
    )
