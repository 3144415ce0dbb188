"""Whether a job fits the room that is free now, and where."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.placement.bounds import Bounds
from berth.engine.placement.exhaustive import Exhaustive
from berth.engine.placement.greedy import Greedy
from berth.engine.placement.job import Job, MemberKind
from berth.engine.placement.solver import Model
from berth.engine.placement.tightest import Tightest
from berth.engine.progress import MOST_SOLVES, STEPS_OF_A_PROGRAM, Progress
from berth.engine.search import limits_of
from berth.engine.trial import Trial
from berth.engine.waiting.openings import Proof, Shortage
from berth.fit.capacity import Order
from berth.fit.hints import Level
from berth.fit.program import SMALL
from berth.queues.tree import QuotaLeft

_MOST_MEASURED = 4
"""Times the job's size. With more room than that, it is not the counts that are wrong."""
_STEPS_ON_A_NODE = 64


class JobSearch:
    """It is good only until the cache next changes."""

    def __init__(
        self,
        state: ClusterState,
        job: Job,
        progress: Progress,
        context: Hashable = None,
        may_wait: bool = True,
    ) -> None:
        """`context` names the victims that are gone from the cache, if any are.

        Unless it `may_wait`, no program is solved that takes longer than milliseconds.
        """
        self._may_wait = may_wait
        self._state, self.job, self._progress, self._context = state, job, progress, context
        self.is_undecided = False

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds(self._state, self.job)

    @cached_property
    def greedy(self) -> Greedy:
        return Greedy(self._state, self.bounds)

    def place(
        self, trial: Trial, preferred: Mapping[str, str], is_free: bool = False
    ) -> list[Assignment] | None:
        """Takes the room in the trial. `preferred` gives nodes to try first, by UID.

        If it `is_free` of them, they come after the layout that spans the fewest domains.
        """
        job = self.job
        if job.is_one_pod:
            pod = job.kinds[0].pods[0]
            if assignment := self._state.find(pod, preferred.get(pod.uid)):
                trial.take(assignment)
            return assignment and [assignment]
        if not self.bounds.suffice():
            return None
        ways = [partial(self.greedy.as_hinted, trial, preferred), partial(self.tightest, trial)]
        for way in (*(ways[::-1] if is_free else ways), partial(self.greedy.place, trial)):
            if placed := way():
                return placed
        self._measure(trial)
        if not self.bounds.suffice():
            return None
        possible, placed = self._by_solver(trial)
        if placed or not possible:
            return placed
        return self._by_trying_all(trial)

    def follow(self, trial: Trial, layout: Sequence[Mapping[int, int]]) -> list[Assignment] | None:
        """`layout` says how many of each kind go on each column."""
        table = self._state.cluster.table
        exist = (at < table.width and table.nodes[at] for counts in layout for at in counts)
        # A layout for another state of the cache may have other kinds, or more of one.
        sizes = zip(self.job.kinds, layout, strict=False)
        suits = len(layout) == len(self.job.kinds) and all(
            sum(it.values()) <= len(kind.pods) for kind, it in sizes
        )
        if suits and all(exist):
            return self._exhaustive(trial).exactly(dict(zip(self.job.kinds, layout, strict=True)))
        return None

    def proof(self, counts_hold: bool) -> Proof:
        """After a failure. Only if `counts_hold` was the cache as it will stay."""
        job, bounds = self.job, self.bounds
        copies, shortages = bounds.copies(), []
        for number, (kind, capacity) in enumerate(zip(job.kinds, job.capacities, strict=True)):
            shortages.append(
                shortage := Shortage(capacity.nodes, limits_of(kind.needs), kind.standing)
            )
            if not counts_hold:
                shortages[-1] = shortage._replace(limits=(), standing=None)
            elif (
                all(type(limit.key) is QuotaLeft for limit in capacity.shared)
                and (lacking := kind.least - bounds.on_nodes(number, copies, in_slices=False)) > 0
            ):
                return Proof(job.hints([kind]), [shortage._replace(lacking=lacking)])
        # A quota may have refused a pod's real charge, which can be more than the least.
        shared = [limit for capacity in job.capacities for limit in capacity.shared]
        varies = any(kind.pods[0].details for kind in job.kinds)
        gauges = {
            it.key
            for it in shared
            if type(it.key) is QuotaLeft and (varies or it.key in job.scarce)
        }
        levels: list[Hashable] = [Level(gauge, max(gauge.free(), 0) + 1) for gauge in gauges]
        return Proof(job.hints(job.kinds).union(levels), shortages)

    def tightest(self, trial: Trial) -> list[Assignment] | None:
        tree = self.job.tree
        return Tightest(self._state, self.bounds, tree, trial).place() if tree else None

    def _exhaustive(self, trial: Trial) -> Exhaustive:
        return Exhaustive(self._state, trial, self.job, self._progress, self._context)

    def _measure(self, trial: Trial) -> None:
        """Where a count may be too high, find by trial how many of the kind a node really holds."""
        job, bounds, reserved = self.job, self.bounds, self._state.reservations.reserved
        for kind, room, copies in zip(job.kinds, bounds.rooms, bounds.copies(), strict=True):
            capacity = room.capacity
            if capacity.order is Order.ANYWHERE or not (capacity.monotone or len(job.kinds) == 1):
                continue
            doubtful = np.flatnonzero(copies * (reserved[bounds.columns] | (not capacity.exact)))
            left = _MOST_MEASURED * job.size + SMALL
            for node in doubtful.tolist():
                room.lower(node, self._most_on(trial, kind, bounds.columns[node], copies[node]))
                if (left := left - room.ceiling[node]) < 0:
                    break

    def _most_on(self, trial: Trial, kind: MemberKind, at: np.int64, most: float) -> float:
        """`most` is the count's answer."""
        column, mark, count = int(at), trial.mark(), 0
        for pod in kind.pods[: int(most)]:
            if (assignment := self._state.search(pod).on(column)) is None:
                break
            trial.take(assignment)
            count += 1
        trial.roll_back(mark)
        # Other devices, or another order, may hold more.
        search = Exhaustive(self._state, trial, self.job, Progress(left=_STEPS_ON_A_NODE), None)
        while count < most and search.exactly({kind: {column: count + 1}}):
            trial.roll_back(mark)
            count += 1
        return most if search.is_cut_short else count

    def _by_solver(self, trial: Trial) -> tuple[bool, list[Assignment] | None]:
        """Whether it may fit, and its assignments if the solver's layout was confirmed."""
        solver_jobs, progress = self._state.cluster.solver_jobs, self._progress
        if isinstance(earlier := progress.asked.get(self._context), Model):
            answer = earlier.answer(solver_jobs, progress)
            if progress.awaits_solver:
                return True, None
            del progress.asked[self._context]
            if (
                answer
                and answer.values
                and (placed := self.follow(trial, earlier.layout(answer.values)))
            ):
                return True, placed
        model, may_wait = Model(self.bounds), self._may_wait and progress.solves < MOST_SOLVES
        if not ((may_wait or model.size <= SMALL) and progress.step(STEPS_OF_A_PROGRAM)):
            return True, None
        model.build(solver_jobs.deferring)
        if (answer := model.solve(solver_jobs, progress, may_wait)) is None:
            if progress.awaits_solver:
                progress.asked[self._context] = model
            return True, None
        if answer.values is None:
            return not model.is_whole, None
        return True, self.follow(trial, model.layout(answer.values))

    def _by_trying_all(self, trial: Trial) -> list[Assignment] | None:
        bounds, search, most = self.bounds, self._exhaustive(trial), {}
        copies = dict(zip(self.job.kinds, bounds.copies(), strict=True))
        for kind in self.greedy.hardest_first:
            nodes = np.flatnonzero(copies[kind])
            counts = zip(bounds.columns[nodes].tolist(), map(int, copies[kind][nodes]), strict=True)
            most[kind] = dict(counts)
        placed = search.within(most)
        self.is_undecided = not placed and (search.is_cut_short or not self._progress.is_proof)
        return placed


def review_progress(state: ClusterState, job: Job, progress: Progress) -> None:
    """Notes whether a job's earlier findings are still proofs."""
    changes = state.node_changes
    shape = job.shape, state.cluster.table.version
    if progress.as_of and progress.as_of[0] != shape:
        progress.start_over()
        progress.asked.clear()
    elif progress.as_of and (progress.refuted or progress.nodes_tried or progress.rejected):
        changed = changes.since(progress.as_of[1])
        sways_others = not all(each.monotone and not each.shared for each in job.capacities)
        progress.is_proof &= not (len(changed) if sways_others else job.nodes[changed].any())
    progress.as_of = shape, changes.now
