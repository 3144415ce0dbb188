"""What in a cluster would work against a Berth."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from berth.formats.kubernetes import schema
from berth.formats.objects.nodes import to_node
from berth.kube.doctor.report import Conflict
from berth.kube.doctor.rights import Scheduler
from berth.kube.doctor.survey import Survey
from berth.kube.doctor.systems import AUTOSCALERS, DESCHEDULER, HAMI, SYSTEMS, VOLCANO, shared_nodes
from berth.kube.selectors import parse_selector
from berth.model.selectors import NOTHING, Selector
from berth.model.words import counted

NEWEST_TESTED = 37
_DEFAULT = "default-scheduler"
_REROUTING = {
    "yunikorn-admission-controller-mutations": "yunikorn",
    "hami-webhook": HAMI.scheduler,
}
"""Webhook configurations that set the `schedulerName` of other people's pods."""


def conflicts(cluster: Survey, berths: Sequence[Scheduler]) -> Iterator[Conflict]:
    for one, other in combinations(berths, 2):
        if (names := set(one.names) & set(other.names)) and one.lease != other.lease:
            is_fenced = all(it.values("namespaces") for it in (one, other))
            cause = f'{one} and {other} both answer to "{min(names)}", under different Leases'
            if not is_fenced:
                yield Conflict("SchedulerName", cause, "give each its own name, or one Lease")
    for berth in berths:
        if berth.names:
            yield from _with_schedulers(cluster, berth)
            yield from _over_devices(cluster, berth)


def _with_schedulers(cluster: Survey, berth: Scheduler) -> Iterator[Conflict]:
    if _DEFAULT in berth.names:
        cause = f'{berth} answers to "{_DEFAULT}", as kube-scheduler does if it runs'
        yield Conflict("SchedulerName", cause, "stop kube-scheduler, or use the webhook instead")
    for system in SYSTEMS:
        programs = [each for each, _ in system.programs(cluster) if "scheduler" in each.name]
        if programs and system.scheduler in berth.names:
            cause = f'{berth} and {programs[0]} both answer to "{system.scheduler}"'
            yield Conflict("SchedulerName", cause, f"scale {programs[0]} to 0")
        elif programs and system is VOLCANO and not berth.values("beside-volcano"):
            cause = f"{berth} would admit the PodGroups of {programs[0]}"
            yield Conflict("VolcanoAdmission", cause, "set scheduler.besideVolcano")
    for each in cluster.webhooks:
        if (name := _REROUTING.get(each.name)) and name not in berth.names:
            cause = f'the webhook {each.name} can send the pods of {berth} to "{name}"'
            yield Conflict("Webhook", cause, "remove it, or exclude Berth's namespaces from it")


def _over_devices(cluster: Survey, berth: Scheduler) -> Iterator[Conflict]:
    """No scheduler sees another's choice of devices before it is written."""
    selector = _nodes_of(berth)
    own = {each.name for each in cluster.nodes if selector.matches(to_node(each).labels)}
    foreign = [
        pod
        for pod in cluster.pods
        if pod.spec.node_name in own and (pod.spec.scheduler_name or _DEFAULT) not in berth.names
    ]
    fix = "give each scheduler its own nodes, with scheduler.nodeSelector"
    for name, count in _by_scheduler([pod for pod in foreign if pod.spec.resource_claims]):
        cause = f'"{name}" has allocated claims for {counted(count, "pod")} on the nodes of {berth}'
        yield Conflict("Claims", cause, fix)
    rivals = [each for each, _ in HAMI.programs(cluster) if "scheduler" in each.name]
    if rivals and (shared := own.intersection(shared_nodes(cluster))):
        cause = (
            f"{rivals[0]} and {berth} can both share the cards of {counted(len(shared), 'node')}"
        )
        yield Conflict("Shares", cause, f"scale {rivals[0]} to 0, or {fix}")


def _nodes_of(berth: Scheduler) -> Selector:
    try:
        return parse_selector(berth.value("node-selector", ""))
    except ValueError:
        return NOTHING  # It would not start.


def _by_scheduler(pods: Sequence[schema.Pod]) -> list[tuple[str, int]]:
    return sorted(Counter(pod.spec.scheduler_name or _DEFAULT for pod in pods).items())


def doubts(cluster: Survey, berths: Sequence[Scheduler]) -> Iterator[str]:
    """What is worth knowing, and breaks nothing."""
    if (minor := cluster.version.version.minor) > NEWEST_TESTED:
        yield f"Berth follows Kubernetes 1.{NEWEST_TESTED} here, the newest it knows, not 1.{minor}"
    scales = any(
        it.programs(cluster) or (it.group and it.group in cluster.groups) for it in AUTOSCALERS
    )
    for berth in berths:
        if scales and berth.names and not berth.values("autoscaler"):
            yield (
                f"without --autoscaler, {berth} gets no nodes for shares, whole cores, reserved"
                " room or members that do not exist yet"
            )
    if DESCHEDULER.programs(cluster):
        yield "the descheduler knows no gangs, and may evict one of a gang's members"
    running = (each.scheduler for each in SYSTEMS if each.programs(cluster))
    known = {_DEFAULT, *running, *(name for it in berths if it.program for name in it.names)}
    untried = [
        pod
        for pod in cluster.pods
        if not (pod.spec.node_name or (pod.status and pod.status.conditions))
    ]
    for name, count in _by_scheduler(untried):
        if name not in known:
            yield f'no scheduler has answered to "{name}" for {counted(count, "pod")}'
