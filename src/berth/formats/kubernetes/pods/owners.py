"""Who owns a pod, followed upwards as far as the objects at hand or their traces allow."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import DEFAULT_NAMESPACE
from berth.model.pod import Owner


class Key(NamedTuple):
    """An object's identity. The group tells Volcano's Job from Kubernetes' own."""

    group: str
    kind: str
    namespace: str
    name: str


Ancestor = tuple[str, str, str]
"""Group, kind and name."""

MOST_OWNERS = 32
"""How far a chain is followed. Operators make chains of four."""

TEMPLATE_HASH = "pod-template-hash"
JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
LEADER_WORKER_SET_NAME = "leaderworkerset.sigs.k8s.io/name"
SPARK_APPLICATION_NAME = "sparkoperator.k8s.io/app-name"

# By the kind of a pod's controller: the label in which the controller's own owner signs.
_SIGNATURES = {
    "Job": (JOBSET_NAME, "jobset.x-k8s.io", "JobSet"),
    "StatefulSet": (LEADER_WORKER_SET_NAME, "leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
    "Pod": (SPARK_APPLICATION_NAME, "sparkoperator.k8s.io", "SparkApplication"),
}

# By kind: owners that leave only their name in the child's. That could be chance, so it is
# believed only of an owner that is in the input.
_RAY_SUFFIX = re.compile(r"(.+?)(?:-raycluster)?-[a-z0-9]{5}")
_NAMESAKES = {
    "Job": (
        (re.compile(r"(.+)-[0-9]{8,10}"), "batch", "CronJob"),
        (re.compile(r"(.+)-launcher"), "kubeflow.org", "MPIJob"),
        (re.compile(r"(.+)"), "ray.io", "RayJob"),
    ),
    "JobSet": ((re.compile(r"(.+)"), "trainer.kubeflow.org", "TrainJob"),),
    "RayCluster": ((_RAY_SUFFIX, "ray.io", "RayJob"), (_RAY_SUFFIX, "ray.io", "RayService")),
}


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def _controller(metadata: schema.Metadata) -> schema.OwnerReference | None:
    references = metadata.owner_references
    if not references:
        return None
    for reference in references:
        if reference.controller:
            return reference
    return references[0]


def _signed_owner(kind: str, name: str, labels: schema.StringMap | None) -> Ancestor | None:
    """The owner of a pod's controller, where the pod's labels prove it."""
    if not labels:
        return None
    if kind == "ReplicaSet":
        deployment, _, suffix = name.rpartition("-")
        return ("apps", "Deployment", deployment) if suffix == labels.get(TEMPLATE_HASH) else None
    if kind in _SIGNATURES:
        label, group, owner_kind = _SIGNATURES[kind]
        if owner := labels.get(label):
            return group, owner_kind, owner
    return None


def apparent_owner(metadata: schema.Metadata) -> Owner | None:
    """The top-most workload that the pod alone tells of."""
    controller = _controller(metadata)
    if controller is None:
        return None
    kind, name = controller.kind or "", controller.name or ""
    signed = _signed_owner(kind, name, metadata.labels)
    return Owner(*signed[1:]) if signed else Owner(kind, name)


def ancestors(metadata: schema.Metadata, objects: Mapping[Key, schema.Metadata]) -> list[Key]:
    """An object's owners, nearest first, whether or not they are among `objects`."""
    namespace = metadata.namespace or DEFAULT_NAMESPACE

    def referred(child: schema.Metadata) -> Key | None:
        owner = _controller(child)
        if owner is None:
            return None
        return Key(group_of(owner.api_version or ""), owner.kind or "", namespace, owner.name or "")

    def inferred(child: Key) -> Iterator[Key]:
        if signed := _signed_owner(child.kind, child.name, metadata.labels):
            yield Key(signed[0], signed[1], namespace, signed[2])
        for pattern, group, kind in _NAMESAKES.get(child.kind, ()):
            stem = pattern.fullmatch(child.name)
            if stem and (key := Key(group, kind, namespace, stem[1])) in objects:
                yield key

    chain: dict[Key, None] = {}
    key = referred(metadata)
    while key and key not in chain and len(chain) < MOST_OWNERS:
        chain[key] = None
        key = referred(objects[key]) if key in objects else next(inferred(key), None)
    return list(chain)
