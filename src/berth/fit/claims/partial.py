"""An allocation in the making. Giving a device away narrows what every request can still get."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import le, sub
from typing import Self

from berth.fit.claims.problem import Amounts, Choice, Problem
from berth.model.cpusets import members, union


@dataclass(slots=True)
class Want:
    """What one request still lacks, and the devices that could yet serve it."""

    choice: Choice
    left: int
    open: int
    """The devices of which it could take any one next."""
    picked: int = 0


@dataclass(slots=True)
class Partial:
    """One state of the search for an allocation."""

    problem: Problem
    wants: list[Want]
    in_use: int
    rooms: list[Amounts]
    counters: list[int]

    @classmethod
    def start(cls, problem: Problem, choices: Iterable[Choice]) -> Self:
        supply = problem.supply
        wants = [Want(choice, choice.count, choice.candidates) for choice in choices]
        partial = cls(problem, wants, supply.in_use, list(supply.rooms), list(supply.counters))
        held = supply.in_use & ~problem.layout.shareable
        partial._close(held | supply.withheld | partial.overdrawing(sum(problem.layout.blocks)))
        partial._close_full(problem.layout.shareable)
        return partial

    def copy(self) -> Self:
        wants = [Want(want.choice, want.left, want.open, want.picked) for want in self.wants]
        return type(self)(self.problem, wants, self.in_use, self.rooms[:], self.counters[:])

    def unmet(self) -> list[Want]:
        return [want for want in self.wants if want.left]

    def give(self, position: int, device: int) -> None:
        want, bit = self.wants[position], 1 << device
        want.left -= 1
        want.open &= ~bit
        want.picked |= bit
        if not want.choice.admin:
            self._occupy(device, want.choice)
        for number in want.choice.rules:
            rule = self.problem.ask.rules[number]
            ruled = [other for other in self.wants if number in other.choice.rules]
            inside = bit if rule.distinct else union(other.picked for other in ruled)
            sharing = union(group for group in rule.groups if not inside & ~group)
            for other in ruled:
                other.open &= ~sharing if rule.distinct else sharing

    def overdrawing(self, devices: int) -> int:
        """Those of the idle devices for which a counter has too little left."""
        draws, counters = self.problem.layout.draws, self.counters
        return sum(
            1 << device
            for device in members(devices & ~self.in_use)
            if any(counters[counter] < amount for counter, amount in draws[device])
        )

    def _occupy(self, device: int, choice: Choice) -> None:
        layout, bit = self.problem.layout, 1 << device
        was_idle = not self.in_use & bit
        self.in_use |= bit
        if was_idle and layout.draws[device]:
            for counter, amount in layout.draws[device]:
                self.counters[counter] -= amount
            self._close(self.overdrawing(next(block for block in layout.blocks if block & bit)))
        if not layout.shareable & bit:
            self._close(bit)
        elif choice.costs:
            self.rooms[device] = tuple(map(sub, self.rooms[device], choice.costs[device]))
            self._close_full(bit)

    def _close(self, devices: int) -> None:
        for want in self.wants:
            if not want.choice.admin:
                want.open &= ~devices

    def _close_full(self, shareable: int) -> None:
        for want in self.wants:
            if costs := want.choice.costs:
                for device in members(want.open & shareable):
                    if not all(map(le, costs[device], self.rooms[device])):
                        want.open ^= 1 << device
