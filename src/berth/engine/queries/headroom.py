"""How many more copies of a set of pods would fit."""

from collections.abc import Sequence

from msgspec.structs import replace

from berth.engine.cache import Cache
from berth.engine.cluster_state import ClusterState
from berth.engine.core import Engine
from berth.engine.placement.bounds import held
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch
from berth.engine.progress import STEPS_PER_CYCLE, Progress
from berth.engine.search import Search
from berth.engine.trial import Trial
from berth.fit.capacity import Slices
from berth.fit.gangs import TopologyGroup, groups_of, required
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
    has_topology = any(required(groups_of(pod)) for pod in pods)
    if (counted := _by_counting(state, _copy(pods, 0), has_topology)) is not None:
        return counted, True
    copies = 0
    with Trial(cache) as trial:
        while copies * len(pods) < MOST_TRIAL_PODS:
            copy = _copy(pods, copies)
            if has_topology:
                progress = Progress(left=STEPS_PER_CYCLE, may_wait=False)
                search = JobSearch(state, Job.of(state, copy), progress)
                if not search.place(trial, {}):
                    return copies, not search.is_undecided
            elif not _place_all(cache, trial, copy, policy):
                return copies, True
            copies += 1
    return copies, False


def _copy(pods: Sequence[Pod], number: int) -> list[Pod]:
    """They may take other domains. The gang keeps its name, by which its queue is found."""
    copies = []
    for pod in pods:
        if member := pod.membership:
            apart = (replace(it, group=f"{it.group} copy {number}") for it in member.topology)
            member = replace(member, topology=tuple(apart))
        copies.append(replace(pod, uid=f"{pod.uid} copy {number}", node=None, membership=member))
    return copies


def _is_refused(state: ClusterState, pod: Pod) -> bool:
    application = state.applications.of(pod)
    queue = application and application.queue
    return bool(queue and state.quota.policy.refusal(pod, queue))


def _by_counting(state: ClusterState, pods: Sequence[Pod], has_topology: bool) -> int | None:
    """Where the pods are alike and the ledgers count exactly, nothing needs to be placed."""
    searches = [Search(state.cache, pod) for pod in pods]
    if len({each.key for each in searches}) > 1 and not has_topology:
        return None
    capacity, *others = Job.of(state, pods if has_topology else pods[:1]).capacities
    if others or not (capacity.exact and searches[0].is_exact):
        return None
    if not all(isinstance(key, TopologyGroup) for key, _ in capacity.colocations):
        return None
    columns = state.cluster.table.by_name
    slices = [Slices(domains, len(pods)) for _, domains in capacity.colocations] + capacity.slices
    on_nodes = Room(capacity, columns, _ANY_NUMBER, {}).copies()
    [copies] = held(on_nodes, 0 * columns, 1, slices, columns)
    allowed = (
        max(limit.free[0], 0) // limit.amount
        if limit.amount
        else _ANY_NUMBER * (limit.free[0] >= 0)
        for limit in capacity.shared
    )
    return int(min([copies, *allowed])) // len(pods)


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
