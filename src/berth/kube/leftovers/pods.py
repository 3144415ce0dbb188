"""The pods that wait for Berth. A pod's scheduler cannot be changed, so each must be made again."""

from collections.abc import Collection, Iterator

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import is_finished
from berth.kube.leftovers.objects import Objects, Workload
from berth.kube.leftovers.report import Kubectl, Leftover, WaitingPod

_ELSEWHERE = {"spec": {"schedulerName": "default-scheduler"}}


def waits_for(schedulers: Collection[str], pod: schema.Pod) -> bool:
    is_over = pod.metadata.deletion_timestamp or is_finished(pod)
    return pod.spec.scheduler_name in schedulers and not (pod.spec.node_name or is_over)


def waiting(objects: Objects, schedulers: Collection[str], kubectl: Kubectl) -> list[WaitingPod]:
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
