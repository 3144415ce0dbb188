"""The self-check: the cache that is kept event by event must equal one built afresh."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from berth.engine.backfill.reservations import Backfill
from berth.engine.cache import Assignment, Cache
from berth.engine.diagnosis import Diagnosis
from berth.engine.gangs.cycle import NO_ROOM
from berth.engine.gangs.lifecycle import Gangs
from berth.engine.pod_group import PodGroupState, Selection
from berth.engine.preemption.evictions import WOULD_PREEMPT, Evictions
from berth.engine.progress import Progress
from berth.engine.room.reservations import RESERVED
from berth.engine.room.vacancies import MOST_BACKFILLS
from berth.engine.search import Search
from berth.engine.state import EngineState, Task, codes
from berth.fit.cluster import Cluster
from berth.fit.solver_jobs import UNDECIDED
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.policies import Policy
from berth.queues.states import ApplicationState, Stage


def check(state: EngineState, evictions: Evictions, gangs: Gangs, answers: bool) -> None:
    cache, backlog = state.cache, state.backlog
    probes = [task.pod for task in state.tasks.values()] if answers else []
    with state.cluster.solver_jobs.on_the_spot():
        check_cache(cache, probes, state.policy)
        _check_sleepers(state)
        _check_reservations(state)
        if answers:
            _check_proofs(state, evictions, gangs)
    backlog.check()
    _check_quota(state)
    for uid, task in state.tasks.items():
        has_room = task.stage in (Stage.ASSUMED, Stage.BINDING)
        assert (uid in cache.assignments) == has_room, f"{uid} is {task.stage}"
        assert (uid in backlog) == (task.stage is Stage.WAITING), f"{uid} is {task.stage}"
        excused = task.application.state is ApplicationState.NEW or (Task, uid) in state.timers
        assert task.stage is not Stage.NEW or excused, f"{uid} is forgotten"
    kept = {uid for each in state.reservations.placeholders.values() for uid in each.places}
    unbound = {uid for uid, assignment in cache.assignments.items() if not assignment.pod.node}
    assert unbound - state.tasks.keys() == kept, "room has leaked"
    bound = cache.assignments.keys() - unbound
    assert evictions.evicted <= evictions.leaving.keys() <= bound, "a pod that is gone is leaving"
    assert evictions.candidates.slots.keys() <= bound, "a pod that is gone could be evicted"
    for nomination in state.reservations.nominations.values():
        assert nomination.waits_on <= evictions.leaving.keys(), "a victim stays"
        assert nomination in state.timers, "a nomination has no deadline"
        for uid in nomination.places:
            assert state.reservations.nomination_of[uid] is nomination, f"{uid} has two nominations"
            assert uid not in cache.assignments, f"{uid} has room, and a nomination"


def _check_sleepers(state: EngineState) -> None:
    excuses = {UNDECIDED.code, RESERVED.code} if Backfill in state.timers else {UNDECIDED.code}
    for uid in state.backlog.sleeping():
        task = state.tasks[uid]
        if not (
            excuses & codes(task.reasons)
            or uid in state.pod_group_of
            or uid in state.reservations.nomination_of
        ):
            assert not state.search(task.pod).best("pack"), f"{uid} fits, but sleeps"


def _check_proofs(state: EngineState, evictions: Evictions, gangs: Gangs) -> None:
    """A gang that sleeps for want of room, or a pod for want of victims, still has none."""
    if state.changed_gangs or Backfill in state.timers:
        return
    asleep, judged = set(state.backlog.sleeping()), set[PodGroupState]()
    with evictions.no_victims.set_aside() as without_victims:
        for uid in sorted(asleep):
            task, pod_group = state.tasks[uid], state.pod_group_of.get(uid)
            reasons: tuple[Reason, ...] = ()
            if pod_group and gangs.needs_gang_cycle(pod_group, task.pod):
                if pod_group not in judged and NO_ROOM in codes(pod_group.reasons):
                    judged.add(pod_group)
                    assert (reasons := gangs.judge(pod_group, task)), (
                        f"{pod_group.key} fits, but sleeps"
                    )
            elif uid in without_victims:
                progress = Progress.of_cycle(None, in_slices=False)
                reasons = evictions.attempt(
                    task, Selection.of([task.pod]), progress, dry=True
                ).reasons
            has_victims = uid in without_victims and WOULD_PREEMPT in codes(reasons)
            is_told = WOULD_PREEMPT in codes(task.reasons)  # by another rule than the proof's
            assert is_told or not has_victims, f"{uid} could preempt, but its proof stands"


def _check_reservations(state: EngineState) -> None:
    backfills = state.reservations.backfills.values()
    nodes = [node for backfill in backfills for node in backfill.nodes]
    assert len(backfills) <= MOST_BACKFILLS, "there are too many reservations"
    assert len(set(nodes)) == len(nodes), "two reservations share a node"
    assert state.timeline.since.keys() <= state.cache.assignments.keys(), (
        "a pod that is gone has an end"
    )
    is_due = Backfill in state.timers or (state.timers.next or math.inf) <= state.now
    asleep = set(state.backlog.sleeping()) if backfills and not is_due else set()
    for backfill in backfills:
        owners = [
            u
            for u, task in state.tasks.items()
            if state.reservations.backfill_of(task.pod) is backfill
        ]
        assert owners, "a reservation has outlived its job"
        assert backfill in state.timers, "a reservation has no deadline"
        assert not any(place.charge for place in backfill.places.values()), (
            "a reservation is charged"
        )
        if backfill.owner in asleep and backfill.start > state.now:
            assert state.reservations.still_stands(backfill), (
                "a job sleeps on room that it has lost"
            )


def _check_quota(state: EngineState) -> None:
    charges = [it for held in state.cache.assignments.values() if (it := held.charge)]
    charges += [
        c
        for nomination in state.reservations.nominations.values()
        for c in state.reservations.charges(nomination)
    ]
    expected: defaultdict[object, Counter[str]] = defaultdict(Counter)
    for application, amounts in charges:
        assert application in state.applications.active, f"{application.id} is gone, but charged"
        for payer in (application, *application.accounts):
            expected[payer].update(amounts)
    queues = state.applications.tree.queues.values()
    accounts = [a for queue in queues for a in (queue.account, *queue.limit_accounts.values())]
    for account in accounts:
        assert +Counter(account.used) == expected[account], f"usage of {account}"
        holders = {each for each, _ in charges if account in each.accounts}
        assert set(account.holders) == holders, f"applications of {account}"
    for application in state.applications.active:
        assert +Counter(application.used) == expected[application], f"usage of {application.id}"


def check_cache(cache: Cache, probes: Iterable[Pod], policy: Policy) -> None:
    """The fresh cache has no stored answers, and other columns. Neither may affect an answer."""
    fresh = rewritten(cache)
    for name in cache.cluster.table.columns:
        kept, recomputed = _usage(cache.cluster, name), _usage(fresh.cluster, name)
        assert kept == recomputed, f"usage of {name}: kept {kept}, recomputed {recomputed}"
    for pod in {
        (probe.demand, probe.details, probe.membership): probe for probe in probes
    }.values():
        cached, uncached = _answer(cache, pod, policy), _answer(fresh, pod, policy)
        assert cached == uncached, f"{pod.full_name}: cached {cached}, uncached {uncached}"


def rewritten(cache: Cache) -> Cache:
    fresh = Cache(Cluster())
    table = cache.cluster.table
    for name, labels in cache.cluster.pod_index.namespaces.items():
        fresh.cluster.pod_index.label_namespace(name, labels)
    for name in sorted(table.columns):
        fresh.put_node(table.node(table.columns[name]))
    for (kind, key), cluster_object in cache.cluster_objects.items():
        fresh.learn(kind, key, cluster_object)
    twins = dict(zip(cache.cluster.allocators, fresh.cluster.allocators, strict=True))
    for pod, node, grants, _ in cache.assignments.values():
        # A choice cannot be worked out again, so allotments are carried over.
        chosen = [(twins[ledger], g) for ledger, g in grants if isinstance(g, Allotment)]
        fresh.record(Assignment(pod, node, chosen))
        adopted = fresh.adopted(pod, node)
        if pod.node is None:
            adopted = adopted._replace(grants=list(dict(adopted.grants + chosen).items()))
        fresh.take(adopted)
    # Quota is not kept by node, and has a check of its own.
    fresh.quota = cache.quota
    return fresh


def _usage(cluster: Cluster, node: str) -> list[object]:
    column = cluster.table.columns[node]
    return [
        cluster.pod_index.usage(column),
        *(ledger.usage(column) for ledger in cluster.allocators),
    ]


def _answer(cache: Cache, pod: Pod, policy: Policy) -> object:
    cluster, search = cache.cluster, Search(cache, pod)
    fitting = cluster.table.named(search.all_fitting())
    best = search.best(policy)
    return fitting, best and best.node, Diagnosis(cluster, search).reasons()
