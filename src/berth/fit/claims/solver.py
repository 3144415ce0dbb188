"""What the search leaves open, as an integer program. Its answer is replayed exactly."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

import highspy

from berth.fit.claims.partial import Partial
from berth.fit.claims.problem import Conflict, Impossible, Lack, Problem, Solution
from berth.fit.claims.symmetry import split
from berth.fit.program import NODES_PER_EFFORT, SECONDS_PER_EFFORT, ProgramBuilder, ones, values_of
from berth.model.claims import MAX_DEVICES
from berth.model.cpusets import members, union

NODES_TO_IMPROVE = 20
"""Spent on an answer that keeps more whole, once there is an answer."""


def solve(problem: Problem, effort: int) -> tuple[Solution | Impossible | None, int]:
    """The answer, or None if the effort did not suffice; and the steps taken."""
    model = _Model(problem)
    highs = model.program.build().load(NODES_PER_EFFORT * effort, SECONDS_PER_EFFORT * effort)
    steps = 0
    # One round for each request that has a choice: make it as early as can be, and keep it.
    for chosen in [each for each in model.chosen if len(each) > 1] or [[]]:
        for rank, variable in enumerate(chosen):
            highs.changeColCost(variable, rank)
        highs.run()
        steps += 1 + max(highs.getInfo().mip_node_count, 0)
        if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            names = tuple(each[0].name.rpartition("/")[0] if len(each) > 1 else each[0].name
                          for each in problem.ask.requests)  # fmt: skip
            return Impossible((Conflict(Lack.COMBINATION, names),)), steps
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None, steps
        values = values_of(highs)
        for variable in chosen:
            highs.changeColBounds(variable, values[variable], values[variable])
    solution = model.replay(values)
    return solution and _improved(problem, solution), steps


def _improved(problem: Problem, solution: Solution) -> Solution:
    """With the same choices, one that breaks into less that is whole, if one is found soon.

    It is a program of its own, as telling whole groups apart would slow the first.
    """
    wholes = _wholes(problem)
    picked = union(devices for _, devices in solution.picks)
    if not (cost := sum(weight for devices, weight in wholes if devices & picked)):
        return solution
    model = _Model(problem, apart=[devices for devices, _ in wholes])
    for switches, (number, _) in zip(model.chosen, solution.picks, strict=True):
        model.program.exactly([(switches[number], 1)], 1)
    costs = [(model.opens(devices), weight) for devices, weight in wholes]
    model.program.at_most(costs, cost - 1)
    highs = model.program.build().load(NODES_TO_IMPROVE, SECONDS_PER_EFFORT)
    for variable, weight in costs:
        highs.changeColCost(variable, weight)
    highs.run()
    return (highs.getSolution().value_valid and model.replay(values_of(highs))) or solution


def _wholes(problem: Problem) -> list[tuple[int, int]]:
    """The sets of devices that nobody uses yet, each with the cost of breaking into it.

    In the search's order: a partitioned device, a shareable one, a NUMA node, a PCIe root. One of
    a kind outweighs all of the later kinds.
    """
    layout, in_use = problem.layout, problem.supply.in_use
    shareable = [1 << device for device in members(layout.shareable)]
    wholes: list[tuple[int, int]] = []
    for kind in reversed((layout.blocks, shareable, *layout.topology)):
        weight = 1 + sum(weight for _, weight in wholes)
        wholes += [(devices, weight) for devices in kind if not devices & in_use]
    return wholes


class _Model:
    """A variable says how many devices a choice takes from one class of interchangeable ones."""

    def __init__(self, problem: Problem, apart: Iterable[int] = ()) -> None:
        """No class straddles the edge of a set of devices in `apart`."""
        self.program = program = ProgramBuilder()
        self._problem = problem
        requests = problem.ask.requests
        self.chosen = [[program.variable() for _ in choices] for choices in requests]
        self._switches = [variable for each in self.chosen for variable in each]
        self._wants = Partial.start(problem, [c for choices in requests for c in choices]).wants
        classes = self._classes(apart)
        self._takes = [
            {
                devices: program.variable(min(devices.bit_count(), want.left))
                for devices in classes
                if devices & want.open
            }
            for want in self._wants
        ]
        self._meet_requests()
        self._share_devices(classes)
        self._obey_rules()

    def opens(self, group: int) -> int:
        """A new variable, which is 1 if any of these devices is taken."""
        opened = self.program.variable()
        for want, takes in zip(self._wants, self._takes, strict=True):
            if within := [variable for devices, variable in takes.items() if devices & group]:
                self.program.at_most([*ones(within), (opened, -want.left)], 0)
        return opened

    def replay(self, values: list[int]) -> Solution | None:
        active = [number for number, switch in enumerate(self._switches) if values[switch]]
        partial = Partial.start(self._problem, [self._wants[number].choice for number in active])
        for position, (want, number) in enumerate(zip(partial.wants, active, strict=True)):
            for devices, variable in self._takes[number].items():
                for device in islice(members(devices & want.open), values[variable]):
                    partial.give(position, device)
        if partial.unmet():
            return None
        numbers = ([values[variable] for variable in each].index(1) for each in self.chosen)
        return Solution(tuple(zip(numbers, (want.picked for want in partial.wants), strict=True)))

    def _classes(self, apart: Iterable[int]) -> list[int]:
        layout = self._problem.layout
        everything = (1 << len(layout.draws)) - 1
        special = layout.shareable | sum(layout.blocks)
        groups = (group for rule in self._problem.ask.rules for group in rule.groups)
        opens = (want.open for want in self._wants)
        classes = split(everything & ~special, [*opens, *groups, *apart])
        return classes + [1 << device for device in members(special)]

    def _meet_requests(self) -> None:
        sizes: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for switches in self.chosen:
            self.program.exactly(ones(switches), 1)
        for want, switch, takes in zip(self._wants, self._switches, self._takes, strict=True):
            self.program.exactly([*ones(takes.values()), (switch, -want.left)], 0)
            sizes[want.choice.claim].append((switch, want.left))
        for terms in sizes.values():
            self.program.at_most(terms, MAX_DEVICES)

    def _share_devices(self, classes: list[int]) -> None:
        program, layout, supply = self.program, self._problem.layout, self._problem.supply
        drawn: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for devices in classes:
            takers = [
                (takes[devices], want.choice)
                for want, takes in zip(self._wants, self._takes, strict=True)
                if devices in takes and not want.choice.admin
            ]
            if not takers:
                continue
            device, users = devices.bit_length() - 1, [variable for variable, _ in takers]
            if not devices & layout.shareable:
                program.at_most(ones(users), devices.bit_count())
            for kind, room in enumerate(supply.rooms[device]):
                costs = [(v, choice.costs[device][kind]) for v, choice in takers if choice.costs]
                program.at_most(costs, max(room, 0))
            if layout.draws[device] and not devices & supply.in_use:
                if devices & layout.shareable:  # it draws once, however many share it
                    used = program.variable()
                    for variable in users:
                        program.at_most([(variable, 1), (used, -1)], 0)
                    users = [used]
                for counter, amount in layout.draws[device]:
                    drawn[counter] += [(variable, amount) for variable in users]
        for counter, terms in drawn.items():
            program.at_most(terms, supply.counters[counter])

    def _obey_rules(self) -> None:
        program = self.program
        for number, rule in enumerate(self._problem.ask.rules):
            ruled = [
                (want, takes)
                for want, takes in zip(self._wants, self._takes, strict=True)
                if number in want.choice.rules
            ]
            if rule.distinct:
                for group in rule.groups:
                    within = (v for _, takes in ruled for it, v in takes.items() if it & group)
                    program.at_most(ones(within), 1)
                continue
            values = {group: program.variable() for group in rule.groups}
            program.at_most(ones(values.values()), 1)
            for want, takes in ruled:
                for part in split(want.open, rule.groups):
                    taken = ones(variable for devices, variable in takes.items() if devices & part)
                    shared = [(it, -want.left) for group, it in values.items() if group & part]
                    program.at_most([*taken, *shared], 0)
