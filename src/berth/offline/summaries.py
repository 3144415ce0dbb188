"""A finished plan, summed up by workload and by resource, and the moves that would compact it."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from berth.engine.api import MIN_RUN_TIME, Engine, proposals
from berth.engine.api import headroom as count_headroom
from berth.fit.gangs import groups_of, required
from berth.model.frozen import EMPTY, of_type
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY, PODS
from berth.model.shares import Shares
from berth.model.usage import HOUR
from berth.offline import results
from berth.offline.arguments import Progress
from berth.offline.claims import claimed_devices, with_devices
from berth.offline.scenario import Scenario
from berth.offline.shares import card_capacity
from berth.offline.wording import workload_name


def _by_workload(pods: Iterable[Pod]) -> dict[tuple[str, str], list[Pod]]:
    workloads: dict[tuple[str, str], list[Pod]] = {}
    for pod in pods:
        workloads.setdefault((pod.namespace, workload_name(pod)), []).append(pod)
    return workloads


def workloads(
    scenario: Scenario,
    unbound: list[Pod],
    engine: Engine,
    headroom: bool,
    progress: Progress | None,
) -> list[results.PlannedWorkload]:
    pending = _by_workload(unbound)
    whole = _by_workload(pod for pod in scenario.pods if not pod.terminating) if headroom else {}
    # With nothing to place, the question can only be about the workloads that already run.
    listed = pending or {key: [] for key in whole}
    planned = []
    for done, (key, pods) in enumerate(listed.items()):
        if progress and headroom:
            progress("Counting headroom", done, len(listed))
        placed = sum(pod.uid in engine.cache.assignments for pod in pods)
        room = _headroom(engine, scenario, whole[key]) if headroom else None
        requests = Counter(_requested(pods))
        for pod in pods if engine.cluster.shares.inventory.listing_nodes else ():
            requests.update(engine.cluster.shares.least_charge(pod))
        for pod in (pod for pod in pods if pod.details):
            requests.update(claimed_devices(engine, pod))
        planned.append(results.PlannedWorkload(*key, len(pods), placed, dict(requests), room))
    return planned


def _headroom(engine: Engine, scenario: Scenario, pods: list[Pod]) -> results.Headroom:
    def count(copy: list[Pod]) -> tuple[int, bool]:
        (fitting, exact), allowed = count_headroom(engine, copy), scenario.quotas.copies(copy)
        if scenario.admission:
            allowed = min(allowed, scenario.admission.copies(copy))
        return (int(allowed), True) if allowed <= fitting else (fitting, exact)

    shapes = {(replace(pod.demand, labels=EMPTY), of_type(Shares, pod.details)) for pod in pods}
    if len(shapes) > 1 or any(required(groups_of(pod)) for pod in pods):
        copies, exact = count(pods)
        return results.Headroom(copies, None, exact)
    singles, exact = count(pods[-1:])
    return results.Headroom(singles // len(pods), singles, exact)


def _requested(pods: Iterable[Pod]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for resources, count in Counter(pod.demand.resources for pod in pods).items():
        for name, amount in resources.items():
            total[name] += amount * count
    return dict(total)


def capacity(scenario: Scenario, engine: Engine) -> list[results.Capacity]:
    known = {node.name for node in scenario.nodes} - scenario.added_nodes
    usable = [node for node in scenario.nodes if node.name not in scenario.drained_nodes]
    # Before is the cluster as dumped: with the pods that a drain moves or a change replaces.
    before = _requested(
        pod
        for pod in (*scenario.pods, *scenario.replaced)
        if pod.node in known or pod.uid in scenario.drained_from
    )
    allocatable: Counter[str] = Counter()
    after: Counter[str] = Counter()
    most_free: Counter[str] = Counter()
    for node in usable:
        used = engine.cluster.resources.usage(engine.cluster.table.columns[node.name])
        after.update(used)
        allocatable.update(node.allocatable)
        for name, amount in () if node.cordoned else node.allocatable.items():
            most_free[name] = max(most_free[name], amount - used.get(name, 0))
    names = {*+allocatable, *before, *after}
    rows = [
        results.Capacity(name, allocatable[name], before.get(name, 0), after[name], most_free[name])
        for name in names
    ]
    first = {CPU: -2, MEMORY: -1, PODS: 1}
    rows = with_devices([*rows, *card_capacity(scenario, engine)], scenario, engine)
    return sorted(rows, key=lambda row: (first.get(row.resource, 0), row.resource))


def compactions(engine: Engine, by_hand: bool) -> list[results.Compaction]:
    """Those that were carried out, and then those that are only proposed."""
    mode, found = engine.compaction.mode, list(engine.compaction.carried_out)
    if by_hand or mode == "report":
        min_run_time = 0 if by_hand else MIN_RUN_TIME
        found += proposals(engine, engine.tasks.values(), min_run_time, with_nodes=mode == "report")
    return [
        results.Compaction(
            each.places[0].pod.namespace if each.places else "",
            workload_name(each.places[0].pod) if each.places else "",
            {place.pod.name: place.node for place in each.named_places},
            tuple(
                results.Move(pod.namespace, pod.name, pod.node or "", to.node, bool(pod.owner))
                for pod, to in each.moves
            ),
            emptied,
            round(float(each.lost) / HOUR, 3),
        )
        for each, emptied in found
    ]
