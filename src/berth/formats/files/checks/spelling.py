"""Scheduling fields that are misspelt or misplaced, and would silently count for nothing.

A field that resembles no scheduling field passes, since a newer Kubernetes may have it.
"""

from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import getitem
from typing import Any

from berth.formats.dra import shapes
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import closest
from berth.formats.kubernetes.schema import Path, walk
from berth.formats.kubernetes.volumes import shapes as storage
from berth.formats.workloads import apps, batch

# The fields of Kubernetes 1.34 that Berth does not read, for the types that have any.
_UNREAD: dict[type, str] = {
    schema.Metadata: ("deletionGracePeriodSeconds finalizers managedFields selfLink"),
    schema.PodSpec: (
        "automountServiceAccountToken dnsConfig dnsPolicy "
        "enableServiceLinks ephemeralContainers hostAliases hostIPC hostPID hostname "
        "hostnameOverride imagePullSecrets readinessGates restartPolicy "
        "securityContext serviceAccount serviceAccountName setHostnameAsFQDN "
        "shareProcessNamespace subdomain terminationGracePeriodSeconds"
    ),
    schema.Container: (
        "args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe "
        "resizePolicy startupProbe stdin stdinOnce "
        "terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts "
        "workingDir"
    ),
    schema.Port: ("name"),
    schema.NodeSpec: ("configSource externalID podCIDR podCIDRs providerID"),
    schema.NodeStatus: (
        "addresses conditions config daemonEndpoints features images phase "
        "runtimeHandlers volumesAttached volumesInUse"
    ),
    apps.ReplicaSetSpec: (
        "minReadySeconds paused progressDeadlineSeconds revisionHistoryLimit selector strategy"
    ),
    apps.StatefulSetSpec: (
        "minReadySeconds persistentVolumeClaimRetentionPolicy podManagementPolicy "
        "revisionHistoryLimit selector serviceName updateStrategy"
    ),
    apps.DaemonSetSpec: ("minReadySeconds revisionHistoryLimit selector updateStrategy"),
    batch.JobSpec: (
        "manualSelector maxFailedIndexes podReplacementPolicy selector successPolicy "
        "ttlSecondsAfterFinished"
    ),
    batch.CronJobSpec: (
        "concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds "
        "successfulJobsHistoryLimit timeZone"
    ),
    schema.PriorityClass: "description",
    schema.RuntimeClass: "handler",
    schema.Namespace: "spec",
    schema.Taint: "timeAdded",
    **shapes.UNREAD,
    **storage.UNREAD,
}


_HOMES: dict[type[schema.Fields], str] = {
    schema.Requirements: 'under "resources"',
    schema.Affinity: 'under "affinity"',
    schema.Container: "in a container",
    schema.PodSpec: "in the pod's spec",
    schema.Metadata: 'under "metadata"',
    schema.NodeSpec: "in the node's spec",
    schema.NodeStatus: "in the node's status",
    schema.NodeSelector: f'under "{schema.REQUIRED}"',
    schema.NodeSelectorTerm: "in a node selector term or a label selector",
    schema.LabelSelector: 'under "labelSelector"',
    schema.PodAffinityTerm: "in a pod affinity term",
    apps.ReplicaSetSpec: "in the workload's spec",
    batch.JobSpec: "in the Job's spec",
}


def slips(value: schema.Object, written: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    """`written` is the plain data that `value` was decoded from."""
    for path, part in walk(value):
        try:
            fields: Any = reduce(getitem, path, written)  # type: ignore[arg-type]
        except KeyError:
            continue  # The part is a default.
        for field in fields:
            if field not in part.__struct_encode_fields__ and (advice := hint(type(part), field)):
                yield (*path, field), f'"{field}" is ignored here; {advice}'


def _is_complete(type_: type[schema.Fields]) -> bool:
    """Whether Berth knows all of the type's fields. It does not for other projects' kinds."""
    return type_ in _UNREAD or issubclass(
        type_, (schema.WhollyRead, schema.Object, schema.PodTemplate)
    )


def _unread(type_: type[schema.Fields]) -> list[str]:
    envelope = "apiVersion kind status" if issubclass(type_, schema.Object) else ""
    return f"{_UNREAD.get(type_, '')} {envelope}".split()


@lru_cache(maxsize=1024)
def hint(type_: type[schema.Fields], field: str) -> str | None:
    read, others = type_.__struct_encode_fields__, _unread(type_)
    if field in others:
        return None
    for name in read:
        if field.lower().removesuffix("s") == name.lower().removesuffix("s"):
            return f'did you mean "{name}"?'
    if not _is_complete(type_) and field not in ("affinity", "nodeSelector", "tolerations"):
        return None
    for home, place in _HOMES.items():
        if field in home.__struct_encode_fields__:
            return f"it belongs {place}"
    if meant := closest(field, (*read, *others)):
        return f'did you mean "{meant}"?' if meant in read else None
    if issubclass(type_, schema.WhollyRead):
        return f"the fields are {', '.join((*read, *others))}"
    for home, place in _HOMES.items():
        if meant := closest(field, home.__struct_encode_fields__, 0.9):
            return f'did you mean "{meant}", {place}?'
    return None
