"""The pods that one job may evict, in the units in which they would go: alone, or a gang whole."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.preemption.allowances import Allowance
from berth.engine.preemption.candidates import Candidates
from berth.fit.capacity import Limit, SharedLimit
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.resources import SIZES
from berth.model.pod import role_of
from berth.queues.charges import summed
from berth.queues.preemption import (
    Floor,
    Leaving,
    VictimQueues,
    can_go_in_turn,
    can_spare,
    surplus_of,
)
from berth.queues.tree import add_usage

Losses = dict[int, dict[str, int]]
"""What each unit takes from one queue."""


@dataclass(slots=True)
class VictimRules:
    """Which pods may be evicted."""

    reach: VictimQueues
    leaving: Leaving
    protected: Iterable[str]
    """Pods within reach that are not to be chosen."""


class Cost(NamedTuple):
    """Of a set of victims. The least is the cheapest."""

    highest_priority: float
    victims: float
    sizes: tuple[float, ...]
    age: float
    """Of the oldest."""


class Holders:
    """Some candidates, as a `Room` reads them."""

    def __init__(self, candidates: Candidates, slots: Integers) -> None:
        self._candidates, self.slots = candidates, slots
        self.column: Integers = candidates.column.take(slots)

    def among(self, chosen: Mask) -> "Holders":
        return Holders(self._candidates, self.slots[chosen])

    def held(self, limit: Limit | SharedLimit, devices: int = 1) -> Floats:
        return self._candidates.held(limit, devices, self.slots)


class Units:
    """A spare member is in two: its own, and its whole gang's. Arrays have an entry for each."""

    def __init__(
        self, state: ClusterState, candidates: Candidates, rules: VictimRules, nodes: Mask
    ) -> None:
        """Only the units with a pod on one of `nodes`."""
        self._state, self._candidates, self._rules = state, candidates, rules
        self._spends: dict[int, dict[Hashable, int] | None] = {}
        self._losses: dict[int, dict[Floor, dict[str, int]]] = {}
        """What each unit takes from the queues whose floors are not firm."""
        self.allowed: dict[Hashable, int] = {}
        """For all that `spends` has named."""
        self._ceilings, self._largest = self._by_queue()
        is_near = candidates.priority <= self._ceilings.max()
        if not nodes.all():
            is_near &= nodes.take(candidates.column, mode="clip")
        near = self._each_allowed(np.flatnonzero(is_near))
        lone = near.compress(~candidates.is_needed.take(near))
        members, gang = self._whole_gangs(near)
        self.holders = Holders(candidates, np.concatenate((lone, members)))
        """The pods of each unit in turn."""
        firsts, self._lone = _firsts(gang), len(lone)
        self._starts = np.concatenate((np.arange(len(lone)), len(lone) + firsts))
        self.size: Integers = _lengths(self._starts, len(self.holders.slots))
        self.unit_of: Integers = np.repeat(np.arange(len(self.size)), self.size)
        """For each holder."""
        self.worth = self._each(candidates.worth, np.maximum)
        self.born = self._each(candidates.born, np.minimum)
        self.sizes = [self._each(candidates.requests[name], np.add) for name in SIZES]
        unit_of_gang = np.full(len(candidates.assignments) + 1, -1, dtype=np.int32)
        unit_of_gang[gang[firsts]] = np.arange(len(lone), len(self.size))
        self._whole = unit_of_gang.take(candidates.gang.take(lone))
        """For each lone unit, that of its gang, if there is one."""

    def __len__(self) -> int:
        return len(self.size)

    @property
    def is_spare(self) -> Mask:
        """The units that are one member of a gang."""
        spare = self._candidates.gang[self.holders.slots[self._starts]] > 0
        spare[self._lone :] = False
        return spare

    def assignments(self, units: Iterable[int]) -> list[Assignment]:
        slots = (self.holders.slots[self._starts[it] :][: self.size[it]].tolist() for it in units)
        return [self._candidates.assignment(slot) for each in slots for slot in each]

    def uids(self, unit: int) -> frozenset[str]:
        return frozenset(each.pod.uid for each in self.assignments([unit]))

    def named(self, wanted: Collection[frozenset[str]]) -> list[int]:
        """The units that have just these pods, as far as there are any."""
        slots = self._candidates.slots_of(uid for uids in wanted for uid in uids)
        near = np.unique(self.unit_of[np.isin(self.holders.slots, slots)]).tolist()
        return list({uids: unit for unit in near if (uids := self.uids(unit)) in wanted}.values())

    def mask(self, units: Iterable[int]) -> Mask:
        mask = np.zeros(len(self), dtype=np.bool_)
        mask[list(units)] = True
        return mask

    def gone(self, units: Mask) -> Mask:
        """The holders that leave if these units do, each pod once."""
        units = units.copy()
        units[: self._lone] &= ~np.append(units, False)[self._whole]
        gone: Mask = units[self.unit_of]
        return gone

    def within(self, chosen: Iterable[int]) -> Mask:
        """These, and the spare members of those that are whole gangs."""
        units = self.mask(chosen)
        units[: self._lone] |= np.append(units, False)[self._whole]
        return units

    def beside(self, chosen: Iterable[int]) -> Mask:
        """The units that have no pod in common with these."""
        taken, lone = self.mask(chosen), self._lone
        free = np.append(~taken, True)
        free[:lone] &= free[self._whole]
        free[self._whole[taken[:lone]]] = False
        return free[:-1]

    def cost(self, units: Iterable[int]) -> Cost:
        units = list(units)
        return Cost(
            self.worth[units].max(initial=-np.inf),
            self.size[units].sum(),
            tuple([each[units].sum() for each in self.sizes]),
            -self.born[units].min(initial=np.inf),
        )

    def precedence(self, units: Iterable[int]) -> tuple[object, ...]:
        """Among sets of equal cost. A gang's member goes last, as does an application's first."""
        pods = [each.pod for each in self.assignments(units)]
        applications = self._state.applications
        leaders = (pod for pod in pods if pod.submission.application)
        return (
            sum(pod.membership is not None for pod in pods),
            sum(applications.of_pod[pod.uid].first.uid == pod.uid for pod in leaders),
            sorted(pod.full_name for pod in pods),
        )

    def shed(self, excess: dict[str, int]) -> list[int]:
        """The least worth and then the newest, until they make up these amounts."""
        chosen: list[int] = []
        for unit in np.lexsort((-self.born, self.size, self.worth)).tolist():
            if not (excess := {name: over for name, over in excess.items() if over > 0}):
                break
            charges = filter(None, (each.charge for each in self.assignments([unit])))
            lost = summed(charge.amounts for charge in charges)
            if not excess.keys() & lost.keys():
                continue
            # A gang that goes whole takes the place of its members that were to go alone.
            own = [it for it in chosen if it < self._lone and self._whole[it] == unit]
            if self.allow(others := [*(it for it in chosen if it not in own), unit]):
                counted = filter(None, (each.charge for each in self.assignments(own)))
                add_usage(excess, summed(charge.amounts for charge in counted), 1)
                add_usage(excess, lost, -1)
                chosen = others
        return chosen

    def allow(self, units: Iterable[int]) -> bool:
        """Whether budgets, guarantees and the victims' own gangs let all these go."""
        spent: dict[Hashable, int] = {}
        for unit in (units := list(units)):
            if (spends := self.spends(unit)) is None:
                return False
            for key, amount in spends.items():
                spent[key] = spent.get(key, 0) + amount
        return all(amount <= self.allowed[key] for key, amount in spent.items()) and all(
            can_go_in_turn(surplus, list(each.values())) for surplus, each in self.in_turn(units)
        )

    def spends(self, unit: int) -> dict[Hashable, int] | None:
        """What it uses up of what is `allowed`; None if it may not go at all."""
        if unit not in self._spends:
            spends = self._work_out(unit)
            fits = spends is not None and all(n <= self.allowed[k] for k, n in spends.items())
            self._spends[unit] = spends if fits else None
        return self._spends[unit]

    def in_turn(self, units: Iterable[int]) -> Iterator[tuple[dict[str, int], Losses]]:
        """For each floor that is not firm: how far its queue is above it, and what these take."""
        losses: dict[Floor, Losses] = {}
        for unit in units:
            for floor, lost in self._losses.get(unit, {}).items():
                losses.setdefault(floor, {})[unit] = lost
        return ((self._surplus[floor], each) for floor, each in losses.items())

    @cached_property
    def allowances(self) -> list[Allowance]:
        """The budgets, and each resource's surpluses."""
        candidates, slots, pooled = self._candidates, self.holders.slots, []
        if candidates.allowances:
            budget_of = np.full(len(candidates.assignments), -1)
            for number, key in enumerate(candidates.allowances):
                budget_of[list(candidates.covered[key])] = number
            used = np.unique(own := budget_of[slots])
            total = np.maximum(list(candidates.allowances.values()), 0)[used[used >= 0]].sum()
            pooled.append(Allowance(total, (own >= 0).astype(np.float64)))
        queues = candidates.queue.take(slots)
        for name, most in self._largest.items():
            is_guarded = np.isfinite(most) & (np.bincount(queues, minlength=len(most)) > 0)
            spent = candidates.charged(name, slots) * is_guarded.take(queues)
            pooled.append(Allowance(most[is_guarded].sum(), spent))
        return pooled

    def _work_out(self, unit: int) -> dict[Hashable, int] | None:
        state, rules = self._state, self._rules
        pods, is_whole = self.assignments([unit]), unit >= self._lone
        spends: Counter[Hashable] = Counter()
        for key in (key for each in pods for key in self._candidates.budgets_of(each.pod)):
            self.allowed[key] = self._candidates.allowances[key]
            spends[key] += 1
        losses: dict[Floor, dict[str, int]] = {}
        for application, amounts in filter(None, (each.charge for each in pods)):
            assert application.queue is not None
            for floor in rules.reach[application.queue].guarded:
                add_usage(losses.setdefault(floor, {}), amounts, 1)
        for floor, lost in losses.items():
            surplus = self._surplus[floor]
            if floor.is_firm:
                if not can_spare(surplus, lost):
                    return None
                for name in (name for name in lost if surplus.get(name, -1) >= 0):
                    self.allowed[floor, name], spends[floor, name] = surplus[name], lost[name]
            else:
                if not can_go_in_turn(surplus, [lost]):
                    return None
                self._losses.setdefault(unit, {})[floor] = lost
        pod_group = state.pod_group_of.get(pods[0].pod.uid)
        if pod_group and pod_group.spare:
            for role in (None, role_of(pods[0].pod)):
                self.allowed[pod_group, role] = most = pod_group.spare[role]
                if not is_whole or role is None:  # Going whole leaves no member to go alone.
                    spends[pod_group, role] = most if is_whole else 1
        return spends

    def _by_queue(self) -> tuple[Floats, dict[str, Floats]]:
        """For each queue, the highest priority that it may lose, and the most of each resource."""
        rules, size = self._rules, self._state.applications.tree.highest_number + 2
        ceilings, largest = [-np.inf] * size, dict[str, list[float]]()
        self._surplus: dict[Floor, dict[str, int]] = {}
        for queue, (ceiling, guarded, _) in rules.reach.items():
            ceilings[at := queue.number + 1] = ceiling
            for floor in guarded:
                if (surplus := self._surplus.get(floor)) is None:
                    surplus = self._surplus[floor] = surplus_of(floor, rules.leaving)
                if max(surplus.values(), default=0) <= 0:
                    surplus = dict.fromkeys(surplus, 0)
                elif not floor.is_firm:
                    continue
                for name, spare in surplus.items():
                    most = largest.get(name) or largest.setdefault(name, [np.inf] * size)
                    if 0 <= spare < most[at]:
                        most[at] = spare
        return np.array(ceilings), {k: np.array(it) for k, it in largest.items()}

    def _each_allowed(self, slots: Integers) -> Integers:
        """Those that could be evicted, each taken on its own."""
        candidates = self._candidates
        queues = candidates.queue.take(slots)
        passes = candidates.priority.take(slots) <= self._ceilings.take(queues)
        slots, queues = slots.compress(passes), queues.compress(passes)
        passes = ~self._barred.take(slots)
        for name, most in self._largest.items():
            passes &= candidates.charged(name, slots) <= most.take(queues)
        allowed: Integers = slots.compress(passes)
        return allowed

    @cached_property
    def _barred(self) -> Mask:
        candidates = self._candidates
        barred = np.zeros(len(candidates.assignments), dtype=np.bool_)
        barred[candidates.slots_of(self._rules.protected)] = True
        for key, allowed in candidates.allowances.items():
            if allowed <= 0:
                barred[list(candidates.covered[key])] = True
        return barred

    def _whole_gangs(self, near: Integers) -> tuple[Integers, Integers]:
        """Of these pods' gangs, those that may go whole: their members, and each one's gang."""
        candidates = self._candidates
        gangs = candidates.gang[near]
        if not len(gangs := gangs[gangs > 0]):
            return gangs, gangs
        is_near = np.zeros(len(candidates.assignments) + 1, dtype=np.bool_)
        is_near[gangs] = True
        members = np.flatnonzero(candidates.gang > 0)
        members = self._each_allowed(members[is_near[candidates.gang[members]]])
        members = members[np.argsort(candidates.gang[members], kind="stable")]
        gang, queue = candidates.gang[members], candidates.queue[members]
        firsts = _firsts(gang)
        sizes = _lengths(firsts, len(gang))
        whole = sizes == candidates.gang_size[members[firsts]]
        is_split = np.minimum.reduceat(queue, firsts) != np.maximum.reduceat(queue, firsts)
        for name, most in self._largest.items():
            lost = np.add.reduceat(candidates.charged(name, members), firsts)
            whole &= is_split | (lost <= most[queue[firsts]])
        whole = np.repeat(whole, sizes)
        return members[whole], gang[whole]

    def _each(self, values: Floats, combine: np.ufunc) -> Floats:
        own: Floats = values.take(self.holders.slots)
        if len(own) == len(self.size):
            return own
        lone = self._lone
        return np.concatenate((own[:lone], combine.reduceat(own, self._starts[lone:])))


def _firsts(values: Integers) -> Integers:
    """Where each run of equal values starts."""
    is_first = np.ones(len(values), dtype=np.bool_)
    is_first[1:] = values[1:] != values[:-1]
    return is_first.nonzero()[0]


def _lengths(starts: Integers, total: int) -> Integers:
    return np.concatenate((starts[1:], [total]))[: len(starts)] - starts
