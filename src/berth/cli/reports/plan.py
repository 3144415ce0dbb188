"""A plan for people: the verdict, why pods wait, what the others get, and what is left."""

from collections import Counter

from berth.cli.common.terminal import (
    MOST_ROWS,
    Cell,
    echo,
    echo_left_out,
    echo_table,
    listed,
    safe,
    styled,
)
from berth.cli.reports.explanation import alike, echo_reasons, job_name, title
from berth.cli.reports.gpus import echo_gpus
from berth.cli.reports.queues import bounded, echo_queues
from berth.model.resources import CPU, MEMORY, PODS, describe_amount, format_amount, resource_titles
from berth.model.topology import span_words
from berth.model.vendors import VENDORS
from berth.model.words import and_more, counted, plural
from berth.offline.outcome import outcome
from berth.offline.results import (
    Capacity,
    Change,
    Compaction,
    Headroom,
    Plan,
    PlannedGang,
    PlannedPod,
    PlannedWorkload,
)

_MOST_NODES_NAMED = 3
_MOST_REFUSALS_SHOWN = 10
_MOST_GRANTS_SHOWN = 10
_MOST_DEVICES_NAMED = 4


def echo_plan(plan: Plan, show_all: bool, brief: bool = False) -> None:
    echo(styled(outcome(plan), bold=True))
    if unread := [each for each in plan.skipped if each.fails_strict]:
        names = [f"{each.kind}/{each.name}".strip("/") or "an object" for each in unread]
        echo(safe(f"Not planned: {listed(names, _MOST_NODES_NAMED, show_all)}."))
    if plan.workloads:
        echo()
        _echo_workloads(plan, show_all)
    _echo_refusals([pod for pod in plan.pods if pod.state != "placed"], show_all)
    _echo_evictions(plan, show_all)
    if plan.compactions is not None:
        _echo_compactions(plan.compactions, plan.moves, plan.complete)
    if plan.changes is not None:
        _echo_changes(plan.changes, show_all)
    if plan.gpus:
        echo()
        echo_gpus(plan.gpus, show_all)
    if not brief:
        _echo_details(plan, show_all)


def _echo_details(plan: Plan, show_all: bool) -> None:
    _echo_spans([gang for gang in plan.gangs if len(gang.span) > 1], show_all)
    given = [it for it in plan.pods if it.devices or it.gpu_groups or it.cpus or it.volumes]
    _echo_grants(given, show_all)
    if queues := plan.queues if show_all else bounded(plan.queues or ()):
        echo()
        echo_queues(queues, show_all)
    _echo_capacity(plan, show_all)


def _echo_workloads(plan: Plan, show_all: bool) -> None:
    pods: dict[tuple[str, str], list[PlannedPod]] = {}
    for pod in plan.pods:
        for name in {pod.workload, job_name(pod)}:
            pods.setdefault((pod.namespace, name), []).append(pod)
    # What did not work out comes first, so that a table cut short still shows it.
    workloads = sorted(_jobs(plan), key=lambda each: each.placed == each.pods)
    shown = workloads if show_all else workloads[:MOST_ROWS]
    has_headroom = any(workload.headroom for workload in shown)
    rows: list[list[str | Cell]] = [
        [
            workload.namespace,
            workload.name,
            _placed(workload),
            format_amount(CPU, workload.requests.get(CPU, 0)),
            format_amount(MEMORY, workload.requests.get(MEMORY, 0)),
            _other_requests(workload),
            *([_headroom(workload.headroom)] if workload.headroom else []),
            _outcome(pods.get((workload.namespace, workload.name), []), show_all),
        ]
        for workload in shown
    ]
    header = ["NAMESPACE", "WORKLOAD", "PLACED", "CPU", "MEMORY", "OTHER"]
    echo_table([*header, *["HEADROOM"] * has_headroom, "NODES"], rows, right=range(2, 5))
    echo_left_out(len(workloads) - len(shown), "workload")


def _jobs(plan: Plan) -> list[PlannedWorkload]:
    """The bare pods of a gang are added up."""
    if any(each.headroom for each in plan.workloads):  # It is counted for each pod.
        return plan.workloads
    names = {(pod.namespace, pod.workload): job_name(pod) for pod in plan.pods}
    jobs: dict[tuple[str, str], PlannedWorkload] = {}
    for each in plan.workloads:
        key = each.namespace, names.get((each.namespace, each.name), each.name)
        total = jobs.get(key) or PlannedWorkload(*key, 0, 0, {})
        requests = Counter(total.requests) + Counter(each.requests)
        pods, placed = total.pods + each.pods, total.placed + each.placed
        jobs[key] = PlannedWorkload(*key, pods, placed, requests)
    return list(jobs.values())


def _echo_spans(gangs: list[PlannedGang], show_all: bool) -> None:
    if not gangs:
        return
    shown = gangs if show_all else gangs[:_MOST_GRANTS_SHOWN]
    rows = [
        [f"{it.namespace}/{it.name.rpartition('/')[2]}", f"{it.pods:,}", span_words(it.span)]
        for it in shown
    ]
    echo()
    echo_table(["GANG", "PODS", "SPANS"], rows, right=[1])
    echo_left_out(len(gangs) - len(shown), "gang")


def _echo_grants(pods: list[PlannedPod], show_all: bool) -> None:
    if not pods:
        return
    shown = pods if show_all else pods[:_MOST_GRANTS_SHOWN]
    rows = [
        [
            f"{pod.namespace}/{pod.name}",
            pod.node or "-",
            _devices(pod, show_all) or "-",
            " ".join(pod.cpus.values()) or "-",
            ", ".join(each["volume"] or "(new)" for each in pod.volumes) or "-",
        ]
        for pod in shown
    ]
    header = ["POD", "NODE", "DEVICES", "CPUS", "VOLUMES"]
    filled = [at for at in range(len(header)) if any(row[at] != "-" for row in rows)]
    echo()
    echo_table([header[at] for at in filled], [[row[at] for at in filled] for row in rows])
    echo_left_out(len(pods) - len(shown), "pod")


def _devices(pod: PlannedPod, show_all: bool) -> str:
    names = [
        each["device"] + (f" ({each['memoryMiB']:,} MiB)" if "memoryMiB" in each else "")
        for each in pod.devices
    ]
    names += (f"GPU group {group}" for group in pod.gpu_groups)
    return listed(names, _MOST_DEVICES_NAMED, show_all)


def _echo_compactions(compactions: list[Compaction], moved: int, complete: bool) -> None:
    """The first `moved` pods were moved, and the rest are proposals."""
    left = moved
    if compactions or not complete:
        echo()
    for each in compactions:
        is_done, left = left > 0, left - len(each.moves)
        moves = f"{counted(len(each.moves), 'move')}:" if each.moves else "the moves above."
        if each.empties:
            echo(f"To empty {styled(each.empties, bold=True)}, {moves}")
        else:
            job = styled(f"{each.namespace}/{min(each.pods)}", bold=True)
            nodes = safe(listed(sorted(set(each.pods.values())), _MOST_NODES_NAMED))
            fits = "would fit" if not is_done else "fit" if len(each.pods) > 1 else "fits"
            echo(f"{job}{and_more(len(each.pods) - 1)} {fits} on {nodes} after {moves}")
        for move in each.moves:
            note = "" if move.has_controller else " (it has no controller, so make it again)"
            echo(safe(f"  {move.namespace}/{move.name}: {move.from_node} -> {move.to_node}{note}"))
    if moved:
        echo(f"Moved {counted(moved, 'pod')}.")
    elif compactions or not complete:
        echo("Nothing was moved." if compactions else "No moves were found that make a job fit.")


def _placed(workload: PlannedWorkload) -> Cell:
    colour = "green" if workload.placed == workload.pods else "yellow" if workload.placed else "red"
    return Cell(f"{workload.placed}/{workload.pods}", colour)


def _other_requests(workload: PlannedWorkload) -> str:
    requests, parts = workload.requests, []
    sharing = {it.count for it in VENDORS if it.memory in requests or it.cores in requests}
    for name in sorted(requests.keys() - {CPU, MEMORY, PODS}):
        count = requests[name]
        parts.append(
            counted(count, "GPU share") if name in sharing else describe_amount(name, count)
        )
    return ", ".join(parts) or "-"


def _headroom(headroom: Headroom) -> str:
    more = "" if headroom.exact else "+"
    copies = f"{headroom.copies:,}{more} {'copy' if headroom.copies == 1 else 'copies'}"
    if headroom.pods is None or headroom.pods == headroom.copies:
        return copies
    return f"{copies} ({headroom.pods:,}{more} {plural(headroom.pods, 'pod')})"


def _outcome(pods: list[PlannedPod], show_all: bool) -> str:
    nodes = Counter(pod.node for pod in pods if pod.node)
    names = [name if count == 1 else f"{name} ({count})" for name, count in sorted(nodes.items())]
    unplaced = Counter(pod.state for pod in pods if not pod.node)
    parts = [listed(names, _MOST_NODES_NAMED, show_all)] if names else []
    return "; ".join(parts + [f"{count:,} {state}" for state, count in unplaced.items()]) or "-"


def _echo_refusals(pods: list[PlannedPod], show_all: bool) -> None:
    groups = alike(pods, lambda pod: pod.state)
    for group in groups if show_all else groups[:_MOST_REFUSALS_SHOWN]:
        echo(f"\n{title(group)}: {styled(group[0].state, 'red')}")
        echo_reasons(group[0])
    if not show_all and (hidden := sum(map(len, groups[_MOST_REFUSALS_SHOWN:]))):
        echo(f"\n{counted(hidden, 'more pod')} not placed; --all says why")


def _echo_evictions(plan: Plan, show_all: bool) -> None:
    groups = alike((pod for pod in plan.pods if pod.evicts), lambda pod: None)
    if groups:
        echo()
    for group in groups if show_all else groups[:MOST_ROWS]:
        victims = [victim for pod in group for victim in pod.evicts]
        names = listed(victims, _MOST_NODES_NAMED, show_all)
        echo(f"{title(group)}: {styled('evicts', 'yellow')} {safe(names)}")
    echo_left_out(0 if show_all else len(groups) - MOST_ROWS, "preemptor")


def _echo_changes(changes: list[Change], show_all: bool) -> None:
    echo()
    if not changes:
        echo("The queue file changes nothing for these pods.")
        return
    rows = [
        [
            change.namespace,
            change.workload,
            f"{change.pods:,}",
            change.state_before + (f" in {change.queue_before}" if change.queue_before else ""),
            change.state_after + (f" in {change.queue_after}" if change.queue_after else ""),
        ]
        for change in sorted(changes, key=lambda each: each.state_before == each.state_after)
    ]
    header = ["NAMESPACE", "WORKLOAD", "PODS", "WITHOUT THE CHANGE", "WITH IT"]
    echo_table(header, rows if show_all else rows[:MOST_ROWS], right=range(2, 3))
    echo_left_out(0 if show_all else len(rows) - MOST_ROWS, "change")


def _echo_capacity(plan: Plan, show_all: bool) -> None:
    """Where HAMi shares cards, their resource counts slots. The GPUs' table counts the cards."""
    slots = {each.resource for each in plan.gpus if each.source == "HAMi"}
    capacity = [
        row for row in plan.capacity if show_all or (row.resource not in slots and _is_telling(row))
    ]
    if not capacity:
        return
    titles = resource_titles(row.resource for row in capacity if row.resource not in slots)
    rows = [
        [
            titles.get(row.resource) or f"{row.resource} (slots)",
            *(
                format_amount(row.resource, amount)
                for amount in (row.allocatable, row.requested_before, row.requested_after)
            ),
            f"{row.requested_after / row.allocatable:.0%}" if row.allocatable else "-",
            format_amount(row.resource, row.most_free_on_one_node),
        ]
        for row in (capacity if show_all else capacity[:MOST_ROWS])
    ]
    header = ["RESOURCE", "ALLOCATABLE", "USED BEFORE", "USED AFTER", "FULL", "MOST FREE ON A NODE"]
    echo()
    echo_table(header, rows, right=range(1, 6))


def _is_telling(row: Capacity) -> bool:
    if row.resource == PODS:
        return 2 * row.requested_after >= row.allocatable
    is_compute = any(row.resource == vendor.cores for vendor in VENDORS)
    return not is_compute or bool(row.requested_before or row.requested_after)
