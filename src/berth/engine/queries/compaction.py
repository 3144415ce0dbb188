"""The moves that would let waiting jobs fit, or empty nodes. All of it happens in a trial."""

from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np

from berth.engine.core import Engine
from berth.engine.moves.compaction import MOST_JOBS_IN_A_PLAN
from berth.engine.moves.jobs import blocked_job, in_order, is_leaving
from berth.engine.moves.movable import MoveRules
from berth.engine.moves.search import MoveSearch, Proposal
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch
from berth.engine.pod_group import Selection
from berth.engine.progress import STEPS_PER_CYCLE, Progress
from berth.engine.state import Task
from berth.engine.trial import Trial
from berth.fit.columns import Mask


def proposals(
    engine: Engine, tasks: Iterable[Task], min_run_time: float = 0, with_nodes: bool = False
) -> list[tuple[Proposal, str | None]]:
    """Each with the node that it empties, if any. Each counts on those before it."""
    state, found = engine.state, list[tuple[Proposal, str | None]]()
    table, tried, hopeless = state.cluster.table, 0, set[Hashable]()

    def search(subject: Selection | Mask) -> MoveSearch:
        gone = [move.pod.uid for proposal, _ in found for move in proposal.moves]
        rules = MoveRules(False, min_run_time, staying=gone)
        return MoveSearch(state, engine.evictions, rules, subject)

    with Trial(state.cache) as trial, state.reservations.without_backfill():
        for task in in_order(state, tasks):
            is_placed = task.pod.uid in state.cache.assignments
            job = None if is_placed else blocked_job(state, engine.gangs, task)
            if job is None or job.kind in hopeless:
                continue
            if (tried := tried + 1) > MOST_JOBS_IN_A_PLAN:
                break
            progress = Progress(may_wait=False, left=STEPS_PER_CYCLE)
            if found and (
                places := JobSearch(state, Job(state, job.selection), progress).place(trial, {})
            ):
                found.append((Proposal(places, []), None))
            elif proposal := search(job.selection).for_job():
                found.append((_applied(engine, trial, proposal), None))
            else:
                hopeless.add(job.kind)
        leaving = np.array([with_nodes and it is not None and is_leaving(it) for it in table.nodes])
        for name in table.named(leaving) if leaving.any() else ():
            if proposal := search(leaving).off_node(table.columns[name], as_a_whole=False):
                found.append((_applied(engine, trial, proposal), name))
    return found


def _applied(engine: Engine, trial: Trial, proposal: Proposal) -> Proposal:
    candidates = engine.evictions.candidates
    for pod, _ in proposal.moves:
        trial.release(pod.uid)
        candidates.spend_budgets(pod, 1)
        trial.on_rollback(partial(candidates.spend_budgets, pod, -1))
    for place in (*proposal.places, *(move.place for move in proposal.moves)):
        trial.take(place)
    return proposal
