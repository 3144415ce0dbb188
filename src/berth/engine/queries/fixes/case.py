"""One waiting job under trial, and what the trials may cost."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from berth.engine.backfill.lookahead import Estimate
from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.core import Engine
from berth.engine.diagnosis import Diagnosis
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch
from berth.engine.pod_group import Selection
from berth.engine.progress import STEPS_PER_CYCLE, Progress
from berth.engine.queries.misses import Misses, misses
from berth.engine.state import Task
from berth.engine.trial import Trial
from berth.model.frozen import EMPTY
from berth.model.pod import Pod
from berth.model.refusal import FixKind, Shortfall
from berth.model.resources import Resources
from berth.queues.charges import QuotaNeed, summed
from berth.queues.quota import breaches
from berth.queues.raising import Raising
from berth.queues.tree import Application


@dataclass(slots=True)
class TrialBudget:
    """In steps, so that equal input gives equal advice. A step is about one placed pod."""

    left: float = math.inf
    jobs: int = 0
    """So many more are tried, whatever they cost."""

    @property
    def is_spent(self) -> bool:
        return self.left <= 0 and self.jobs <= 0

    def spend(self, state: ClusterState, pods: int) -> None:
        self.left -= (pods + 4) * (1 + state.cluster.table.width / 2000)


class Remedy(NamedTuple):
    """A change, and the places that the job gets after it."""

    kind: FixKind
    words: str
    places: Sequence[Assignment]
    gone: Sequence[Pod] = ()
    """The pods that must end. They are released in the trial."""
    blockers: Sequence[Pod] = ()
    """Others that its words name."""
    lack: tuple[str, Shortfall] | None = None
    """A node and what it lacks, if that is not what the nearest does."""
    start: Estimate | None = None
    copies_of: str = ""
    """The node whose copies some of the places are on."""


class Stuck(NamedTuple):
    """How far a job gets on the nodes, and what its next pod lacks."""

    pod: Pod
    placed: list[Assignment]
    misses: Misses


def search_for(state: ClusterState, selection: Selection) -> JobSearch:
    state.cluster.solver_jobs.begin_attempt()
    progress = Progress(may_wait=False, left=STEPS_PER_CYCLE)
    return JobSearch(state, Job(state, selection), progress, may_wait=False)


@dataclass
class Case:
    """It is good only within its trial. Its methods leave no trace there."""

    engine: Engine
    task: Task
    selection: Selection
    trial: Trial
    budget: TrialBudget
    name_of: Callable[[Pod], str]

    @property
    def state(self) -> ClusterState:
        return self.engine.state

    @property
    def pods(self) -> list[Pod]:
        return self.selection.chosen + self.selection.spares

    @property
    def raising(self) -> Raising:
        state = self.state
        return Raising(state.quota, state.applications.tree.queues, self.trial.on_rollback)

    @cached_property
    def own(self) -> set[str]:
        """The UIDs of its gang's members and placeholders. Their end would mend nothing."""
        group = self.engine.gangs.of_pod.get(self.task.pod.uid)
        is_gang = group and self.engine.gangs.needs_gang_cycle(group, self.task.pod)
        members = (*group.members, *group.placeholders.places) if group and is_gang else ()
        return {*members, *(pod.uid for pod in self.pods)}

    def changed(self, edit: Callable[[Pod], Pod | None], given: Selection) -> Selection | None:
        chosen, spares = ([*filter(None, map(edit, pods))] for pods in given[:2])
        is_whole = len(chosen) + len(spares) == len(given.chosen) + len(given.spares)
        return given._replace(chosen=chosen, spares=spares) if is_whole else None

    def fit(
        self, selection: Selection | None = None, near: Iterable[Assignment] = ()
    ) -> list[Assignment] | None:
        """As the scheduler would place it, quota and all."""
        selection, mark = selection or self.selection, self.trial.mark()
        self.budget.spend(self.state, len(selection.chosen))
        nodes = {place.pod.uid: place.node for place in near}
        places = search_for(self.state, selection).place(self.trial, nodes)
        self.trial.roll_back(mark)
        return places

    def room(
        self, selection: Selection | None = None, near: Iterable[Assignment] = ()
    ) -> list[Assignment] | None:
        with self.state.quota.waived(self.pods):
            return self.fit(selection, near)

    def stuck(self, selection: Selection | None = None) -> Stuck | None:
        selection = selection or self.selection
        self.budget.spend(self.state, 2 * len(selection.chosen))
        with self.state.quota.waived(self.pods):
            found: tuple[Pod, list[Assignment]] | None = selection.chosen[0], []
            if len(selection.chosen) > 1:
                (greedy := search_for(self.state, selection).greedy).explain(self.trial)
                found = greedy.stuck
            if found is None:
                return None
            with Trial(self.state.cache) as trial:
                for place in found[1]:
                    trial.take(place)
                return Stuck(*found, self._misses(found[0], None))

    def lacking_at(self, places: Iterable[Assignment]) -> Misses:
        """What the first of these places lacks that the job cannot have now."""
        state = self.state
        with state.quota.waived(self.pods), Trial(state.cache) as trial:
            for place in places:
                column = state.cluster.table.columns[place.node]
                if (assignment := state.search(place.pod).on(column)) is None:
                    return self._misses(place.pod, column)
                trial.take(assignment)
        return Misses(None, [])

    def charges(self, places: Iterable[Assignment], copies_of: str = "") -> list[QuotaNeed]:
        quota, known = self.state.quota, self.state.cluster.table.columns
        amounts: dict[Application, list[Resources]] = {}
        for pod, node, grants, _ in places:
            if charge := quota.adopt(pod, grants, node if node in known else copies_of):
                amounts.setdefault(charge.application, []).append(charge.amounts)
        # Applications that share their accounts must fit there together.
        by_accounts: dict[object, QuotaNeed] = {}
        for application, parts in amounts.items():
            need = by_accounts.get(application.bounded) or quota.need_of(application, EMPTY)
            least = summed([need.least, *parts])
            by_accounts[application.bounded] = need._replace(least=least)
        return list(by_accounts.values())

    def _misses(self, pod: Pod, column: int | None) -> Misses:
        search = self.state.search(pod)
        if column is None:
            search.all_fitting()
        else:
            search.on(column)
        predicates = Diagnosis(self.state.cluster, search).predicates
        found = misses(self.state.cache, search, predicates, column)
        lacks = [
            each._replace(holders=[it for it in each.holders if it.uid not in self.own])
            for each in found.lacks
        ]
        return found._replace(lacks=lacks)


def are_admitted(needs: Iterable[QuotaNeed]) -> bool:
    return not any(True for need in needs for _ in breaches(need))
