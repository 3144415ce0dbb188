"""Flavor assignment: a flavor for each ask of a workload, and the victims that those would take."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from berth.queues.kueue import fair_preemption, preemption
from berth.queues.kueue.asks import Ask, Option
from berth.queues.kueue.preemption import Preemptor
from berth.queues.kueue.tree import Holder, Node, Usage
from berth.queues.kueue.values import Preemption, Workload

_NO_PREEMPTION = Preemption()


class Mode(IntEnum):
    """How a flavor could be had, the worst first."""

    NO_FIT = 0
    NO_VICTIMS = 1
    """Once others end, or if there were victims."""
    PREEMPT = 2
    RECLAIM = 3
    """By evicting only from other queues."""
    FIT = 4


NO_FIT, NO_VICTIMS, PREEMPT, RECLAIM, FIT = Mode


@dataclass(slots=True)
class Assignment:
    """One try at a workload. If its mode is `NO_FIT`, it ends before the pod set that failed."""

    mode: Mode
    counts: tuple[int, ...]
    chosen: tuple[int, ...]
    """For each ask, the place of its option."""
    usage: Usage
    short: frozenset[int]
    borrowing: int
    """The height of the highest cohort whose quota it needs."""
    resume: dict[int, int]
    """By ask: the option at which the next try goes on, where this one stopped before the last."""
    victims: Sequence[Holder] = ()

    @property
    def is_viable(self) -> bool:
        return self.mode is FIT or bool(self.victims)


class Assigner:
    """For the workloads of one ClusterQueue. It leaves the tree as it finds it."""

    def __init__(self, queue: Node, preempts: bool) -> None:
        self.queue, self._fungibility = queue, queue.rules.fungibility
        self.rules = rules = queue.rules.preemption if preempts else _NO_PREEMPTION
        self._strategies = queue.tree.setup.strategies
        self._goes_by_age = rules.within_queue == "LowerOrNewerEqualPriority"
        self.in_vain: set[tuple[int, int, int]] = set()
        """The slot, amount and priority of searches that found no victims. Its owner empties it
        when the usage changes."""
        self._never_preempts = rules.within_queue == rules.within_cohort == "Never"
        self._preempts_to_borrow = rules.while_borrowing or (
            bool(self._strategies) and rules.within_cohort != "Never"
        )

    def assign(
        self,
        workload: Workload,
        asks: Sequence[Ask],
        resume: Mapping[int, int],
        only: Sequence[int] | None = None,
    ) -> Assignment:
        """With all its pods, or else with as many as partial admission finds room for.

        `only` has the one option that each ask may take.
        """
        counts = tuple([each.count for each in workload.pod_sets])
        whole = self._attempt(workload, asks, counts, resume, only)
        if whole.is_viable or all(each.min_count is None for each in workload.pod_sets):
            return whole
        spare = [max(it.count - (it.min_count or it.count), 0) for it in workload.pod_sets]
        total, tried = sum(spare), {0: whole}

        def is_viable(fewer: int) -> bool:
            """Each pod set gives up the same part of the pods that it can spare."""
            left = tuple(n - each * fewer // total for n, each in zip(counts, spare, strict=True))
            tried[fewer] = self._attempt(workload, asks, left, resume, only)
            return tried[fewer].is_viable

        fewest = bisect_left(range(total + 1), True, key=is_viable) if total else 0
        return tried.get(fewest, whole)

    def _attempt(
        self,
        workload: Workload,
        asks: Sequence[Ask],
        counts: tuple[int, ...],
        resume: Mapping[int, int],
        only: Sequence[int] | None,
    ) -> Assignment:
        usage: dict[int, int] = {}
        chosen, short, following = [], set[int](), dict[int, int]()
        mode, borrowing = FIT, 0
        settled: tuple[Usage, int, int] = (), 0, 0
        for number, ask in enumerate(asks):
            if number and ask.pod_set != asks[number - 1].pod_set:
                settled = tuple(usage.items()), borrowing, number
            count, options = counts[ask.pod_set], ask.options
            places = range(resume.get(number, 0), len(options)) if only is None else (only[number],)
            place, last, own, level, lacking = self._choose(workload, options, places, count, usage)
            if own is NO_FIT:
                following = {at: each for at, each in following.items() if at < settled[2]}
                return Assignment(own, counts, (), settled[0], frozenset(), settled[1], following)
            chosen.append(place)
            if last + 1 < len(options) and (only is None or not self._goes_on(own, level)):
                following[number] = last + 1
            if own < mode:
                mode = own
            if level > borrowing:
                borrowing = level
            short.update(lacking)
            for slot, amount in options[place].usage:
                usage[slot] = usage.get(slot, 0) + amount * count
        found = Assignment(
            mode,
            counts,
            tuple(chosen),
            tuple(usage.items()),
            frozenset(short),
            borrowing,
            following,
        )
        if mode is not FIT:
            asked = tuple(each for each in found.usage if each[1])
            found.victims = self._victims(workload, asked, found.short)
        return found

    def _choose(
        self,
        workload: Workload,
        options: Sequence[Option],
        places: Sequence[int],
        count: int,
        taken: Mapping[int, int],
    ) -> tuple[int, int, Mode, int, Sequence[int]]:
        """The best option and the last that was tried, then the best's mode, borrowing level and
        the slots that it is short of. `taken` is what the earlier pod sets use."""
        best: tuple[int, Mode, int, Sequence[int]] = 0, NO_FIT, 0, ()
        best_rank, last = None, 0
        for last in places:
            option = options[last]
            if option.mismatch:
                continue
            worst, worst_level, highest, short = FIT, 0, 0, []
            for slot, amount in option.usage:
                # With one resource that has no victims, only a higher level can make it worse.
                settled = worst_level if worst is NO_VICTIMS else -1
                mode, level = self._mode(
                    workload, slot, amount * count + taken.get(slot, 0), settled
                )
                if mode is NO_FIT:
                    break
                if mode is not FIT:
                    short.append(slot)
                if level > highest:
                    highest = level
                if (mode is not worst or level != worst_level) and (
                    self._rank(mode, level) < self._rank(worst, worst_level)
                ):
                    worst, worst_level = mode, level
            else:
                if not self._goes_on(worst, worst_level):
                    return last, last, worst, highest, short
                rank = self._rank(worst, worst_level)
                if best_rank is None or rank > best_rank:
                    best, best_rank = (last, worst, highest, short), rank
        return best[0], last, *best[1:]

    def _rank(self, mode: Mode, level: int) -> tuple[bool, int, int]:
        if self._fungibility.avoids_borrowing:
            return mode is not NO_VICTIMS, -level, mode
        return mode is not NO_VICTIMS, mode, -level

    def _goes_on(self, mode: Mode, level: int) -> bool:
        rules = self._fungibility
        if mode is not FIT and (mode is NO_VICTIMS or not rules.stops_at_preemption):
            return True
        return level > 0 and not rules.stops_at_borrowing

    def _mode(self, workload: Workload, slot: int, amount: int, settled: int) -> tuple[Mode, int]:
        """For one resource on its own, with the borrowing level after any evictions. No victims
        are sought at a level up to `settled`."""
        queue = self.queue
        if amount > queue.potential[slot]:
            return NO_FIT, 0
        level, is_below_root = queue.borrowing_level(slot, amount)
        if amount <= queue.available(slot):
            return FIT, level
        if not (amount <= queue.nominal[slot] or is_below_root or self._preempts_to_borrow):
            return NO_FIT, level
        if level <= settled or (key := (slot, amount, workload.priority)) in self.in_vain:
            return NO_VICTIMS, level
        if not (victims := self._victims(workload, ((slot, amount),), frozenset((slot,)))):
            self.in_vain.update(() if self._goes_by_age else (key,))
            return NO_VICTIMS, level
        for each in victims:
            each.queue.add(each.usage, -1)
        level, _ = queue.borrowing_level(slot, amount)
        preemption.restore(victims)
        return PREEMPT if any(each.queue is queue for each in victims) else RECLAIM, level

    def _victims(self, workload: Workload, usage: Usage, short: frozenset[int]) -> list[Holder]:
        if self._never_preempts:
            return []
        preemptor = Preemptor.of(workload, self.queue, self.rules, usage, short)
        if self._strategies:
            return fair_preemption.victims(preemptor, self._strategies)
        return preemption.victims(preemptor)
