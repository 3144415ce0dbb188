"""What waits for Berth, and what it wrote and would have cleared away had it gone on running."""

import time
from collections.abc import Collection, Iterator

from berth.formats.dra.writing import reserved_only_for
from berth.formats.gangs.conventions import RESERVATION
from berth.formats.hami import locks
from berth.formats.kubelet import annotations as agent
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import is_finished
from berth.formats.yunikorn import stand_ins
from berth.kube.api import Access, Client
from berth.kube.leftovers.objects import Objects, Workload, read_objects
from berth.kube.leftovers.report import Kubectl, Leftover, Leftovers, NodeLock, WaitingPod

_ELSEWHERE = {"spec": {"schedulerName": "default-scheduler"}}


async def find_leftovers(
    access: Access, schedulers: Collection[str], kubectl: Kubectl
) -> Leftovers:
    async with Client(access) as client:
        objects = await read_objects(client)
    now = time.time()
    running = any(lease.is_held(now) for lease in objects.leases)
    return Leftovers(
        running=running,
        pods=waiting(objects, schedulers, kubectl),
        locks=list(node_locks(objects, now, running, kubectl)),
        others=[
            *webhooks(objects, kubectl),
            *templates(objects, schedulers, kubectl),
            *reservations(objects, schedulers, kubectl),
            *on_pods(objects, kubectl),
            *on_nodes(objects, kubectl),
            *leases(objects, now, kubectl),
        ],
        warnings=list(_warnings(objects, now)),
    )


def _warnings(objects: Objects, now: float) -> Iterator[str]:
    for lease in (each.metadata for each in objects.leases if each.is_held(now)):
        name = f"{lease.namespace}/{lease.name}"
        yield f"the Lease {name} is held, so Berth still runs or has only just stopped"
    if plurals := sorted(each.plural for each in objects.forbidden):
        yield f"there may be more, as it is forbidden to list {', '.join(plurals)}"


def node_locks(
    objects: Objects, now: float, berth_runs: bool, kubectl: Kubectl
) -> Iterator[NodeLock]:
    """A line tests the lock's value first, so it cannot remove one that was taken since."""
    nodes = [each.metadata for each in objects.nodes]
    for node, lock, who, verdict in locks.survey(nodes, objects.pods, now, berth_runs=berth_runs):
        path = f"/metadata/annotations/{lock.kind.key.replace('/', '~1')}"
        patch = [{"op": "test", "path": path, "value": lock.value}, {"op": "remove", "path": path}]
        yield NodeLock(
            node=node.name or "",
            key=lock.kind.key,
            owner=str(who) if who else None,
            state=verdict.name.lower(),
            why=verdict.value,
            command=None if verdict is locks.Verdict.HELD else kubectl.patch("Node", node, patch),
        )


def webhooks(objects: Objects, kubectl: Kubectl) -> Iterator[Leftover]:
    """Helm removes them. They stay if Berth's namespace is deleted instead."""
    services = {(each.metadata.namespace, each.metadata.name) for each in objects.services}
    for kind, configurations in objects.webhooks.items():
        for each in configurations:
            called = filter(None, (hook.client_config.service for hook in each.webhooks))
            if any((service.namespace, service.name) not in services for service in called):
                delete = kubectl.on("delete", kind, each.metadata)
                yield Leftover.of(kind, each.metadata, "it calls a Service that is gone", delete)


def reservations(
    objects: Objects, schedulers: Collection[str], kubectl: Kubectl
) -> Iterator[Leftover]:
    waiting = {pod.metadata.uid for pod in objects.pods if waits_for(schedulers, pod)}
    for claim in objects.claims:
        consumers = claim.status.reserved_for or ()
        others = [each for each in consumers if each.uid not in waiting]
        if len(others) < len(consumers):
            version = {"metadata": {"resourceVersion": claim.metadata.resource_version}}
            patch = version | reserved_only_for(others)
            line = kubectl.patch("ResourceClaim", claim.metadata, patch, "--subresource=status")
            why = "it is reserved for a pod that was never bound"
            yield Leftover.of("ResourceClaim", claim.metadata, why, line)


def on_pods(objects: Objects, kubectl: Kubectl) -> Iterator[Leftover]:
    for pod in objects.pods:
        metadata = pod.metadata
        if stand_ins.owner_of(pod):
            delete = kubectl.on("delete", "Pod", metadata)
            yield Leftover.of("Pod", metadata, "it stands in for another pod", delete)
        elif RESERVATION in (metadata.annotations or ()):
            line = kubectl.on("annotate", "Pod", metadata, f"{RESERVATION}-")
            yield Leftover.of("Pod", metadata, f"it is annotated with {RESERVATION}", line)


def on_nodes(objects: Objects, kubectl: Kubectl) -> Iterator[Leftover]:
    for node in (each.metadata for each in objects.nodes):
        annotations = node.annotations or {}
        if keys := [key for key in (locks.NOTE, *agent.ANNOTATIONS) if key in annotations]:
            line = kubectl.on("annotate", "Node", node, *(f"{key}-" for key in keys))
            yield Leftover.of("Node", node, f"it is annotated with {', '.join(keys)}", line)


def leases(objects: Objects, now: float, kubectl: Kubectl) -> Iterator[Leftover]:
    for lease in (each.metadata for each in objects.leases if not each.is_held(now)):
        yield Leftover.of("Lease", lease, "nobody holds it", kubectl.on("delete", "Lease", lease))


def waits_for(schedulers: Collection[str], pod: schema.Pod) -> bool:
    is_over = pod.metadata.deletion_timestamp or is_finished(pod)
    return pod.spec.scheduler_name in schedulers and not (pod.spec.node_name or is_over)


def waiting(objects: Objects, schedulers: Collection[str], kubectl: Kubectl) -> list[WaitingPod]:
    """A pod's scheduler cannot be changed, so each must be made again."""
    workloads = {
        each.metadata.uid: (kind, each) for kind, its in objects.workloads.items() for each in its
    }

    def judge(pod: schema.Metadata) -> tuple[bool | None, str, str | None]:
        if (owner := _controller(pod)) is None:
            copy = kubectl.patch("Pod", pod, _ELSEWHERE, "--dry-run=client", "-o", "json")
            replace = kubectl.line("replace", "--force", "-f", "-")
            return False, "replace it with a copy", f"{copy} | {replace}"
        if owner.uid not in workloads:
            return None, "see whether its controller would replace it, and for whom", None
        kind, workload = workloads[owner.uid]
        if workload.scheduler not in schedulers:
            return True, "delete it", kubectl.on("delete", "Pod", pod)
        if (above := _controller(workload.metadata)) and above.kind == "Deployment":
            kind, workload = workloads.get(above.uid, (kind, workload))
        if not _can_be_patched(kind, workload):
            return True, f"its {kind} names Berth, and must be made again", None
        delete = kubectl.on("delete", "Pod", pod, "--ignore-not-found")
        return True, f"change its {kind}'s template, then delete it", delete

    found = []
    for pod in (each.metadata for each in objects.pods if waits_for(schedulers, each)):
        controller = f"{owner.kind}/{owner.name}" if (owner := _controller(pod)) else None
        found.append(WaitingPod(pod.namespace or "", pod.name or "", controller, *judge(pod)))
    return found


def templates(
    objects: Objects, schedulers: Collection[str], kubectl: Kubectl
) -> Iterator[Leftover]:
    why = "its template names Berth; changing that may restart its pods"
    for kind, workloads in objects.workloads.items():
        patch: object = {"spec": {"template": _ELSEWHERE}}
        if kind == "CronJob":
            patch = {"spec": {"jobTemplate": patch}}
        for each in workloads:
            if each.scheduler in schedulers and _can_be_patched(kind, each):
                yield Leftover.of(
                    kind, each.metadata, why, kubectl.patch(kind, each.metadata, patch)
                )


def _can_be_patched(kind: str, workload: Workload) -> bool:
    """A Job's template is fixed, and a controller would change its workload's back."""
    return kind != "Job" and _controller(workload.metadata) is None


def _controller(metadata: schema.Metadata) -> schema.OwnerReference | None:
    return next((each for each in metadata.owner_references or () if each.controller), None)
