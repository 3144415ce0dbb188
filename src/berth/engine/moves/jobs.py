"""The blocked jobs for which moves are worth a search, and the nodes that are to be emptied."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from berth.engine.gangs.lifecycle import Gangs
from berth.engine.pod_group import Selection
from berth.engine.search import Search
from berth.engine.state import EngineState, Task
from berth.fit.columns import Mask
from berth.model.node import Node
from berth.model.resources import PODS
from berth.queues.order import Position, rank
from berth.queues.states import Stage

_LEAVING_TAINTS = (
    "DeletionCandidateOfClusterAutoscaler",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
)


class BlockedJob(NamedTuple):
    """A pod or a gang that waits for nothing but room."""

    task: Task
    kind: Hashable
    """Jobs of one kind fit the same room."""
    selection: Selection


def blocked_job(state: EngineState, gangs: Gangs, task: Task) -> BlockedJob | None:
    """None also if the cluster as a whole has too little free, which no move can change."""
    pod = task.pod
    if task.stage is not Stage.WAITING or pod.uid in state.reservations.nomination_of:
        return None
    if pod.is_node_bound or state.spent_budget(pod, stops=False):
        return None
    pod_group = gangs.of_pod.get(pod.uid)
    if not (pod_group and gangs.needs_gang_cycle(pod_group, pod)):
        if not (
            _is_free_in_all(state, task, 1) and (search := Search(state.cache, pod)).is_admitted
        ):
            return None
        return BlockedJob(task, search.key, Selection.of([pod]))
    alike = sum(it.demand.resources == pod.demand.resources for it in pod_group.members.values())
    lacking = pod_group.shortfall(gangs.members.with_room(pod_group))[1] if pod_group.spec else 0
    if not _is_free_in_all(state, task, max(lacking - (len(pod_group.members) - alike), 0)):
        return None
    selection = gangs.selection(pod_group, task)
    return BlockedJob(task, pod_group, selection) if selection else None


def in_order(state: EngineState, tasks: Iterable[Task]) -> list[Task]:
    """By priority; then those with a reservation; then by age."""
    return sorted(tasks, key=lambda task: _position(state, task))


def beside_reservations(state: EngineState, task: Task) -> AbstractContextManager[None]:
    """A job may have the room that backfill keeps, unless that is kept for one before it."""
    reservations, own = state.reservations, _position(state, task)
    others = (
        it for it in reservations.backfills.values() if it is not reservations.backfill_of(task.pod)
    )
    holders = filter(None, (state.tasks.get(it.leader.uid) for it in others if it.leader))
    return reservations.without_backfill(all(own < _position(state, it) for it in holders))


def is_leaving(node: Node) -> bool:
    return node.cordoned or any(taint.key in _LEAVING_TAINTS for taint in node.taints)


def little_used(state: EngineState, below: float) -> Iterator[tuple[int, Mask]]:
    """The emptiest first, each with the nodes that are no fuller, to which nothing may move."""
    table, used = state.cluster.table, np.zeros(state.cluster.table.width)
    for name, supply in state.cluster.resources.supplies.items():
        if name != PODS:
            used = np.maximum(used, (1 - supply.spare) * (supply.offer.allocatable > 0))
    order = table.by_name[np.argsort(used[table.by_name], kind="stable")]
    emptier = np.zeros(table.width, dtype=np.bool_)
    for column in order[used[order] < below].tolist():
        if not any(not it.pod.is_node_bound for it in state.cache.on(table.node(column).name)):
            emptier[column] = True
    for column in order[(used[order] < below) & ~emptier[order]].tolist():
        emptier[column] = True
        yield column, emptier.copy()


def _position(state: EngineState, task: Task) -> Position:
    priority, *rest = rank(task.pod)
    return priority, state.reservations.backfill_of(task.pod) is None, *rest


def _is_free_in_all(state: EngineState, task: Task, copies: int) -> bool:
    limits = state.cluster.resources.limits(task.pod.demand.resources)
    return all(
        np.maximum(limit.free(), 0).sum(dtype=np.float64) >= copies * limit.amount
        for limit in limits
        if limit.held is None
    )
