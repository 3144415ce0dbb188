"""What in a cluster would work against a Berth."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

from berth.formats.kubernetes import schema
from berth.kube.doctor.report import Conflict
from berth.kube.doctor.rights import Scheduler
from berth.kube.doctor.survey import Survey
from berth.kube.doctor.systems import AUTOSCALERS, DESCHEDULER, HAMI, SYSTEMS, VOLCANO, shared_nodes
from berth.model.words import counted

NEWEST_TESTED = 37
_DEFAULT = "default-scheduler"
_OWN_NODES = "give each scheduler its own nodes, with scheduler.nodeSelector"
_REROUTING = {
    "yunikorn-admission-controller-mutations": "yunikorn",
    "hami-webhook": HAMI.scheduler,
}
"""Webhook configurations that set the `schedulerName` of other people's pods."""


def conflicts(cluster: Survey, berths: Sequence[Scheduler]) -> Iterator[Conflict]:
    for one, other in combinations([each for each in berths if each.names], 2):
        yield from _between(cluster, one, other)
    for berth in berths:
        if berth.names:
            yield from _with_schedulers(cluster, berth)
            yield from _over_devices(cluster, berth)


def _between(cluster: Survey, one: Scheduler, other: Scheduler) -> Iterator[Conflict]:
    if one.lease == other.lease:
        if set(one.names) != set(other.names):
            cause = f"{one} and {other} have different names and one Lease, so only one ever works"
            yield Conflict("Lease", cause, "give each its own --lease-name")
        return
    is_fenced = one.namespaces and other.namespaces and one.namespaces.isdisjoint(other.namespaces)
    if (names := set(one.names) & set(other.names)) and not is_fenced:
        cause = f'{one} and {other} both answer to "{min(names)}", under different Leases'
        yield Conflict("SchedulerName", cause, "give each its own name, or one Lease")
    if shared := one.nodes(cluster).intersection(other.nodes(cluster), shared_nodes(cluster)):
        cause = f"{one} and {other} can both share the cards of {counted(len(shared), 'node')}"
        yield Conflict("Shares", cause, _OWN_NODES)


def _namespaces_of(berth: Scheduler, cluster: Survey) -> list[schema.Namespace]:
    """Those that it is given, or else those where it has pods, or else all."""
    used = {pod.namespace for pod in cluster.pods if pod.spec.scheduler_name in berth.names}
    names = berth.namespaces or used
    return [each for each in cluster.namespaces if each.name in names or not names]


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
        name = _REROUTING.get(each.name)
        if (
            name
            and name not in berth.names
            and any(map(each.reach, _namespaces_of(berth, cluster)))
        ):
            cause = f'the webhook {each.name} can send the pods of {berth} to "{name}"'
            yield Conflict("Webhook", cause, "remove it, or exclude Berth's namespaces from it")


def _over_devices(cluster: Survey, berth: Scheduler) -> Iterator[Conflict]:
    """No scheduler sees another's choice of devices before it is written."""
    own = berth.nodes(cluster)
    foreign = [
        pod
        for pod in cluster.pods
        if pod.spec.node_name in own and (pod.spec.scheduler_name or _DEFAULT) not in berth.names
    ]
    for name, count in _by_scheduler([pod for pod in foreign if pod.spec.resource_claims]):
        cause = f'"{name}" has allocated claims for {counted(count, "pod")} on the nodes of {berth}'
        yield Conflict("Claims", cause, _OWN_NODES)
    rivals = [each for each, _ in HAMI.programs(cluster) if "scheduler" in each.name]
    if rivals and (shared := own.intersection(shared_nodes(cluster))):
        cause = (
            f"{rivals[0]} and {berth} can both share the cards of {counted(len(shared), 'node')}"
        )
        yield Conflict("Shares", cause, f"scale {rivals[0]} to 0, or {_OWN_NODES}")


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
