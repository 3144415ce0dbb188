"""A valid set of victims, found quickly in a trial. For one pod it is usually the cheapest."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.placement.bounds import Bounds, held
from berth.engine.placement.job import Job, MemberKind
from berth.engine.preemption.options import Options, Sets
from berth.engine.preemption.units import Units
from berth.engine.progress import Progress
from berth.engine.trial import Trial
from berth.fit.capacity import Order, Slices
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.gangs import TopologyGroup
from berth.model.pod import Pod

_MOST_SETS_READ = 2_000
_SETS_READ_PER_TRIAL = 16
"""For one pod. After that, each node's pods leave in turn until it fits."""
_DOMAINS_COMPARED = 8
_ONE_VICTIM = 1e9
"""A size that no victim has, so that their number counts first."""


class GreedyVictims:
    """Places a job's pods one by one, evicting for each what costs least at that point."""

    def __init__(
        self,
        state: ClusterState,
        job: Job,
        trial: Trial,
        units: Units,
        usable: Mask,
        progress: Progress,
    ) -> None:
        self._state, self._trial, self._units, self._usable = state, trial, units, usable
        self._job, self._progress = job, progress
        self.chosen: list[int] = []
        self.placed: list[Assignment] = []
        self.is_exact = False
        """It has found the cheapest set, or shown that there is none. Only ever for one pod."""
        self._has_skipped = self._no_node_would_do = False
        """For the last pod: whether sets were left untried, and whether none of those could do."""

    def run(self, bounds: Bounds) -> bool:
        """If it succeeds, the victims are gone from the trial, and a gang is in it."""
        job = self._job
        if job.is_one_pod:
            is_placed = self._place_one(job.kinds[0].pods[0], bounds)
            self.is_exact = not self._has_skipped or self._no_node_would_do
            return is_placed
        at_best = bounds.copies(self._units.gone(self._usable))

        def ease(number: int) -> tuple[bool, int]:
            """Members that may need another one near them come last."""
            capacity = job.capacities[number]
            return capacity.order is Order.ANYWHERE, int(np.count_nonzero(at_best[number]))

        for number in sorted(range(len(job.kinds)), key=ease):
            if (kind := job.kinds[number]).chosen and not self._place_kind(kind, number, bounds):
                return False
        return True

    @property
    def _remaining(self) -> Mask:
        return self._usable & self._units.beside(self.chosen) if self.chosen else self._usable

    def _bounds_for(self, pods: list[Pod], only: Mask | None) -> Bounds:
        return Bounds(self._state, self._job.part(pods), self._units.holders, only)

    def _place_kind(self, kind: MemberKind, number: int, whole: Bounds) -> bool:
        pods, gone = kind.pods[: kind.chosen], self._units.gone(self._usable)
        is_same = len(whole.job.kinds) == 1 and whole.rooms[0].capacity.exact
        bounds = whole if is_same else self._bounds_for(pods, None)
        only, shared = bounds.rooms[0].capacity.nodes.copy(), []
        unsettled = {key for key, _ in bounds.rooms[0].capacity.colocations}
        for key, domains in whole.rooms[number].capacity.colocations:
            if key in unsettled or not self.placed:
                only &= whole.domains(key, gone)[domains]
                shared.append(domains)
            elif not isinstance(key, TopologyGroup):  # No ledger may know where the others went.
                columns = self._state.cluster.table.columns
                theirs = (whole.job.kinds[each] for each in whole.colocations[key][1])
                uids = {pod.uid for each in theirs for pod in each.pods}
                if homes := [columns[it.node] for it in self.placed if it.pod.uid in uids]:
                    only &= domains == domains[homes[0]]
        narrowest = max(shared, key=lambda domains: len(np.unique(domains)), default=None)
        slices = whole.rooms[number].capacity.slices
        return self._place_within(pods, bounds, only, narrowest, slices)

    def _place_within(
        self,
        pods: list[Pod],
        bounds: Bounds,
        nodes: Mask,
        shared: Integers | None,
        slices: Sequence[Slices],
    ) -> bool:
        """In one domain of `shared`. Victims are chosen for all at once, or slice by slice."""
        domains = nodes * (1 if shared is None else shared)
        at_best = bounds.rooms[0].copies(self._units.gone(self._remaining))
        own = domains[bounds.columns]
        hopeful = held(at_best, own, 2, slices, bounds.columns) >= min(len(pods), self._least(pods))
        hopeful[0] = False
        for domain, planned in self._plans(bounds, len(pods), own, hopeful):
            mark, only = self._trial.mark(), domains == domain
            if (
                self._place_slices(pods, only, slices)
                if slices
                else self._place_with(planned, pods, bounds, only)
            ):
                return True
            self._trial.roll_back(mark)
        return False

    def _least(self, pods: list[Pod]) -> int:
        return self._job.kind_of[pods[0].uid].least

    def _place_slices(self, pods: list[Pod], only: Mask, slices: Sequence[Slices]) -> bool:
        (domains, size), inner = slices[0], slices[1:]
        parts = (pods[start : start + size] for start in range(0, len(pods), size))
        return all(
            self._place_within(part, self._bounds_for(part, only), only, domains, inner)
            for part in parts
        )

    def _place_with(self, victims: list[int], pods: list[Pod], bounds: Bounds, only: Mask) -> bool:
        """Those that are left over get victims of their own."""
        mark = self._trial.mark()
        self._evict(victims)
        if not self._earlier_ones_fit():
            self._trial.roll_back(mark)
            victims = []
        left = self._place_as_counted(pods, bounds, only, victims)
        return all(self._place_one(pod, self._bounds_for([pod], only)) for pod in left)

    def _plans(
        self, bounds: Bounds, wanted: int, domains: Integers, hopeful: Mask
    ) -> Iterator[tuple[int, list[int]]]:
        """Each domain that may do, with victims for it; the cheapest first, as far as is known."""
        options = Options(bounds.rooms[0], self._units, self._remaining)
        lacking = wanted - np.bincount(domains, options.now, len(hopeful))
        order = np.flatnonzero(hopeful)
        yield from ((domain, []) for domain in order[lacking[order] <= 0].tolist())
        if not len(order := order[lacking[order] > 0]):
            return
        sets, gains = options.for_many(int(lacking[order].max()))
        prices = sets.victims * _ONE_VICTIM + sets.total(self._units.sizes[0])
        domain_of = domains[sets.node]
        each = np.full(len(hopeful), np.inf)
        np.minimum.at(
            each, domain_of, prices / np.minimum(gains, np.maximum(lacking, 1)[domain_of])
        )
        order = order[np.argsort(each[order] * lacking[order], kind="stable")].tolist()
        for start in range(0, len(order), _DOMAINS_COMPARED):
            plans = []
            for domain in order[start : start + _DOMAINS_COMPARED]:
                inside = domain_of == domain
                victims = self._cover(
                    sets.where(inside), gains[inside], prices[inside], lacking[domain]
                )
                if victims is not None:
                    plans.append((self._units.cost(victims), domain, victims))
            yield from ((domain, victims) for _, domain, victims in sorted(plans))
            if start and not self._progress.step():
                return

    def _cover(self, sets: Sets, gains: Floats, prices: Floats, lacking: float) -> list[int] | None:
        """Sets that add that many copies: the best value each time, or one for all the rest."""
        units, chosen = self._units, list[int]()
        born = np.append(units.born, np.inf)[sets.units].min(axis=0, initial=np.inf)
        order = np.lexsort((sets.node, -born, sets.total(units.sizes[1])))  # for equal prices
        sets, gains, prices = sets.where(order), gains[order], prices[order]
        endings: list[list[int]] = []

        def cheapest(by: Floats) -> int | None:
            while len(by) and by[at := int(by.argmin())] < np.inf:
                more = sets.of(at)
                if not set(more) & set(chosen) and units.allow([*self.chosen, *chosen, *more]):
                    return at
                by[at] = prices[at] = np.inf
            return None

        while lacking > 0:
            if (last := cheapest(np.where(gains >= lacking, prices, np.inf))) is not None:
                endings.append(chosen + sets.of(last))
            if (best := cheapest(prices / np.minimum(gains, lacking))) is None:
                break
            chosen += sets.of(best)
            lacking -= gains[best]
            prices[sets.node == sets.node[best]] = np.inf
        # If the sets ran out, members may yet find victims one by one, beside those chosen.
        return min(endings, key=units.cost) if endings else chosen or None

    def _place_as_counted(
        self, pods: list[Pod], bounds: Bounds, only: Mask, victims: list[int]
    ) -> list[Pod]:
        """Returns those that are left over."""
        copies = (
            bounds.rooms[0].copies(self._units.gone(self._units.mask(victims)))
            * only[bounds.columns]
        )
        left, nodes = pods[::-1], np.flatnonzero(copies)
        for node in nodes[np.argsort(-copies[nodes], kind="stable")].tolist():
            for _ in range(min(int(copies[node]), len(left))):
                if not self._take(self._state.search(left[-1]).on(int(bounds.columns[node]))):
                    break
                left.pop()
            if not left:
                break
        return left[::-1]

    def _place_one(self, pod: Pod, bounds: Bounds) -> bool:
        trial, room = self._trial, bounds.rooms[0]
        options, mark = Options(room, self._units, self._remaining), trial.mark()
        if options.now.any():
            only = np.zeros_like(room.capacity.nodes)
            only[bounds.columns] = True
            if self._free_shared(bounds, []) and self._take(
                self._state.find(pod, pod.nominated, only)
            ):
                return True
            trial.roll_back(mark)
        hopeful: dict[int, bool] = {}
        left = _MOST_SETS_READ
        for node, victims in options.for_one():
            if (left := left - 1) < 0:
                break
            if not hopeful.get(node, True) or not self._units.allow([*self.chosen, *victims]):
                continue
            if self._try(pod, bounds, node, victims):
                self._has_skipped |= not options.is_complete
                return True
            self._has_skipped |= room.capacity.exact  # Larger sets were not listed.
            if node not in hopeful:
                hopeful[node] = self._may_fit(pod, bounds, options, node)
            left -= _SETS_READ_PER_TRIAL
        self._has_skipped |= not options.is_complete or left < 0
        return self._has_skipped and self._place_after_each(pod, bounds, options, hopeful)

    def _place_after_each(
        self, pod: Pod, bounds: Bounds, options: Options, hopeful: dict[int, bool]
    ) -> bool:
        """Where counting has not found the set, try each node with more and more pods gone."""
        progress, may_fit_somewhere = self._progress, False
        question = pod.uid, int(self._usable.sum()), len(self.placed), len(self.chosen)
        for node in (
            each for each in np.flatnonzero(options.at_best).tolist() if hopeful.get(each, True)
        ):
            if (key := (question, int(bounds.columns[node]))) not in progress.nodes_tried:
                units = options.on(node)
                # In a plan nobody waits, and the nodes are soon all tried.
                if self._state.cluster.solver_jobs.deferring and not progress.step(
                    1 + len(units) // 4
                ):
                    return False
                may_fit = self._may_fit(pod, bounds, options, node)
                if may_fit and self._try_in_order(pod, bounds, node, units):
                    return True
                progress.nodes_tried[key] = may_fit
            may_fit_somewhere |= progress.nodes_tried[key]
        self._no_node_would_do = progress.is_proof and not may_fit_somewhere
        return False

    def _try_in_order(self, pod: Pod, bounds: Bounds, node: int, units: list[int]) -> bool:
        mark, before = self._trial.mark(), len(self.chosen)
        for unit in units:
            if self._units.allow([*self.chosen, unit]):
                self._evict([unit])
                if self._try(pod, bounds, node, [], self.chosen[before:]):
                    return True
        self._trial.roll_back(mark)
        return False

    def _may_fit(self, pod: Pod, bounds: Bounds, options: Options, node: int) -> bool:
        """Whether it would with all gone that may go, whatever its quota."""
        if not bounds.rooms[0].capacity.monotone:
            return True
        state, column = self._state, int(bounds.columns[node])
        with Trial(state.cache) as trial:
            for uid in {each.pod.uid: None for each in self._units.assignments(options.on(node))}:
                trial.release(uid)
            return state.search(pod).without_quota().on(column) is not None

    def _try(
        self, pod: Pod, bounds: Bounds, node: int, victims: list[int], gone: Sequence[int] = ()
    ) -> bool:
        """`gone` are those that have been evicted since `bounds` were made."""
        mark, column = self._trial.mark(), int(bounds.columns[node])
        self._evict(victims)
        is_ready = self._free_shared(bounds, [*gone, *victims]) and self._earlier_ones_fit()
        if is_ready and self._take(self._state.search(pod).on(column)):
            return True
        self._trial.roll_back(mark)
        return False

    def _earlier_ones_fit(self) -> bool:
        """A member that has its place may need a victim near it."""
        job = self._job
        fragile = {
            kind for kind, it in zip(job.kinds, job.capacities, strict=True) if not it.monotone
        }
        samples = {
            (kind, place.node): place
            for place in (self.placed if fragile else ())
            if (kind := job.kind_of[place.pod.uid]) in fragile
        }
        return all(map(self._state.still_fits, samples.values()))

    def _free_shared(self, bounds: Bounds, evicted: list[int]) -> bool:
        """Evict on any node, for what is counted over all of them, such as quota."""
        units, evicted = self._units, list(evicted)
        for limit in bounds.rooms[0].capacity.shared:
            if limit.domains is not None or limit.free[0] >= limit.amount:
                continue
            self._has_skipped |= limit.amount <= 0
            frees = np.bincount(units.unit_of, units.holders.held(limit)[0], len(units))
            while (short := limit.amount - limit.free[0] - frees[evicted].sum()) > 0:
                self._has_skipped = True
                if (unit := self._best_for(frees.astype(np.float64), short)) is None:
                    return False
                self._evict([unit])
                evicted.append(unit)
        return True

    def _best_for(self, frees: Floats, short: float) -> int | None:
        units = self._units
        useful = np.flatnonzero(self._remaining & (frees > 0))
        value = np.minimum(frees[useful], short) / units.size[useful]
        keys = -units.born[useful], units.sizes[1][useful], units.sizes[0][useful], -value
        ranked = useful[np.lexsort(keys)].tolist()
        return next((unit for unit in ranked if units.allow([*self.chosen, unit])), None)

    def _evict(self, victims: Iterable[int]) -> None:
        for unit in victims:
            for each in self._units.assignments([unit]):
                self._trial.release(each.pod.uid)
            self.chosen.append(unit)
            self._trial.on_rollback(self.chosen.pop)

    def _take(self, assignment: Assignment | None) -> bool:
        if assignment:
            if not self._job.is_one_pod:
                self._trial.take(assignment)
            self.placed.append(assignment)
            self._trial.on_rollback(self.placed.pop)
        return assignment is not None
