"""How many more copies of a set of pods would fit."""

from collections.abc import Sequence

from msgspec.structs import replace

from berth.engine.cache import Cache
from berth.engine.cluster_state import ClusterState
from berth.engine.core import Engine
from berth.engine.placement.job import Job
from berth.engine.search import Search
from berth.engine.trial import Trial
from berth.fit.room import Room
from berth.model.pod import Pod
from berth.policies import Policy

MOST_TRIAL_PODS = 20_000
_ANY_NUMBER = 10**8


def headroom(engine: Engine, pods: Sequence[Pod]) -> tuple[int, bool]:
    """The copies, and whether that is exact: False if the trial stopped at its limit."""
    state = engine.state
    cache, policy = state.cache, state.policy
    if any(pod.blockers or _is_refused(state, pod) for pod in pods):
        return 0, True
    if (singles := _by_counting(state, pods)) is not None:
        return singles // len(pods), True
    copies = 0
    with Trial(cache) as trial:
        while copies * len(pods) < MOST_TRIAL_PODS:
            copy = [replace(pod, uid=f"{pod.uid} copy {copies}", node=None) for pod in pods]
            if not _place_all(cache, trial, copy, policy):
                return copies, True
            copies += 1
    return copies, False


def _is_refused(state: ClusterState, pod: Pod) -> bool:
    application = state.applications.of(pod)
    queue = application and application.queue
    return bool(queue and state.quota.policy.refusal(pod, queue))


def _by_counting(state: ClusterState, pods: Sequence[Pod]) -> int | None:
    """Where the pods are alike and the ledgers count exactly, nothing needs to be placed."""
    cluster = state.cluster
    searches = [Search(state.cache, pod) for pod in pods]
    if len({each.key for each in searches}) > 1 or not searches[0].is_exact:
        return None
    [capacity] = Job.of(state, pods[:1]).capacities
    if not capacity.exact or capacity.colocations:
        return None
    copies = Room(capacity, cluster.table.by_name, _ANY_NUMBER, {}).copies().sum()
    allowed = (
        max(limit.free[0], 0) // limit.amount
        if limit.amount
        else _ANY_NUMBER * (limit.free[0] >= 0)
        for limit in capacity.shared
    )
    return int(min([copies, *allowed]))


def _place_all(cache: Cache, trial: Trial, pods: list[Pod], policy: Policy) -> bool:
    """A pod that is refused gets another try after the others, as it may need one of them."""
    while pods:
        refused = []
        for pod in pods:
            if assignment := Search(cache, pod).best(policy):
                trial.take(assignment)
            else:
                refused.append(pod)
        if len(refused) == len(pods):
            return False
        pods = refused
    return True
