"""A command as a Job. An array or a gang is an indexed one, and a gang also has a Service."""

import re
import secrets
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

from berth.model.vendors import NVIDIA

Manifest = dict[str, Any]

MARK = "berth/run"
"""The label of the Jobs that are made here."""
NAME, USER, INDICES, CANCELLED = "berth/name", "berth/user", "berth/indices", "berth/cancelled-by"
"""Annotations. `INDICES` has an array's, in the order of its completions."""
CONTAINER = "job"
JOB_NAME = "batch.kubernetes.io/job-name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

_QUEUE = "yunikorn.apache.org/queue"
_GANG_SIZE = "scheduling.volcano.sh/group-min-member"
_PORT = "29500"
_KEPT_SECONDS = 30 * 24 * 3600


class Volume(NamedTuple):
    """A pod's volume, and where the command sees it."""

    source: Manifest
    target: str
    read_only: bool = False


class ClusterJob(NamedTuple):
    """What `berth run --cluster` was given. Amounts are each pod's, and 0 where none was."""

    name: str
    user: str
    image: str
    argv: Sequence[str]
    scheduler: str
    env: Mapping[str, str] = {}
    folder: str = ""
    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    gpu_memory: int = 0
    time_limit: float = 0
    grace: float | None = None
    queue: str = ""
    nodes: int = 0
    indices: Sequence[int] = ()
    cap: int = 0
    volumes: Sequence[Volume] = ()


def new_id(name: str) -> str:
    """It is also a Service's name, and the start of host names."""
    stem = re.sub("[^a-z0-9]+", "-", name.lower()).lstrip("-0123456789")[:40].rstrip("-")
    return f"{stem or 'job'}-{secrets.token_hex(3)}"


def job_manifest(job: ClusterJob, job_id: str) -> Manifest:
    annotations = {NAME: job.name, USER: job.user}
    spec: Manifest = {"ttlSecondsAfterFinished": _KEPT_SECONDS, "template": _template(job, job_id)}
    if count := len(job.indices) or job.nodes:
        spec |= {"completionMode": "Indexed", "completions": count, "parallelism": job.cap or count}
    # One task's failure leaves the others of an array alone, and ends those of a gang.
    spec["backoffLimitPerIndex" if job.indices else "backoffLimit"] = 0
    if job.indices:
        annotations[INDICES] = _spans(job.indices)
    metadata = {"name": job_id, "labels": {MARK: "true"}, "annotations": annotations}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def service_manifest(job_id: str, uid: str) -> Manifest:
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job_id, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": job_id, "labels": {MARK: "true"}, "ownerReferences": [owner]},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {JOB_NAME: job_id},
        },
    }


def read_spans(text: str) -> list[int]:
    """Empty if the annotation has been edited into something else."""
    found = [
        re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9}):([1-9][0-9]{0,8})", it) for it in text.split()
    ]
    spans = [range(int(it[1]), int(it[2]) + 1, int(it[3])) for it in found if it]
    is_good = len(spans) == len(found) and sum(map(len, spans)) <= 100_000
    return [index for span in spans for index in span] if is_good else []


def _progressions(indices: Sequence[int]) -> list[range]:
    spans: list[range] = []
    for index in indices:
        if spans and len(last := spans[-1]) == 1:
            spans[-1] = range(last[0], index + 1, index - last[0])
        elif spans and index == spans[-1][-1] + spans[-1].step:
            spans[-1] = range(spans[-1][0], index + 1, spans[-1].step)
        else:
            spans.append(range(index, index + 1))
    return spans


def _spans(indices: Sequence[int]) -> str:
    return " ".join(f"{it[0]}-{it[-1]}:{it.step}" for it in _progressions(indices))


def _template(job: ClusterJob, job_id: str) -> Manifest:
    # A container's own /dev/shm has 64 MiB, too little for PyTorch's data loaders.
    shared_memory = Volume({"emptyDir": {"medium": "Memory"}}, "/dev/shm")
    volumes = list({each.target: each for each in (shared_memory, *job.volumes)}.values())
    container = {
        "name": CONTAINER,
        "image": job.image,
        "command": [_literal(word) for word in (*_index_setter(job.indices), *job.argv)],
        "workingDir": job.folder,
        "env": _variables(job, job_id),
        "resources": _resources(job),
        "volumeMounts": [
            {"name": f"v{n}", "mountPath": each.target, "readOnly": each.read_only}
            for n, each in enumerate(volumes)
        ],
    }
    spec = {
        "schedulerName": job.scheduler,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "activeDeadlineSeconds": ceil(job.time_limit) or None,
        "terminationGracePeriodSeconds": job.grace and ceil(job.grace),
        "subdomain": job_id if job.nodes else None,
        "tolerations": [{"key": NVIDIA.count, "operator": "Exists"}] if job.gpus else [],
        "containers": [container],
        "volumes": [{"name": f"v{n}", **each.source} for n, each in enumerate(volumes)],
    }
    annotations = {_QUEUE: job.queue} if job.queue else {}
    if job.nodes > 1:
        annotations[_GANG_SIZE] = str(job.nodes)
    return {"metadata": {"labels": {MARK: "true"}, "annotations": annotations}, "spec": spec}


def _resources(job: ClusterJob) -> Manifest:
    amounts = {"cpu": job.cpus, "memory": job.memory}
    amounts |= {NVIDIA.count: job.gpus, NVIDIA.memory: job.gpu_memory}
    limits = {name: str(amount) for name, amount in amounts.items() if amount}
    return {"limits": limits, "requests": {"cpu": "1"} | limits}


def _variables(job: ClusterJob, job_id: str) -> list[Manifest]:
    values, ranks = {"BERTH_JOB_ID": job_id}, ["BERTH_ARRAY_INDEX"] if job.indices else []
    if job.cpus:
        values["OMP_NUM_THREADS"] = str(job.cpus)
    if not job.gpus:  # CUDA's images ask the runtime for every card of the node.
        values["NVIDIA_VISIBLE_DEVICES"] = "void"
    if job.nodes:
        rendezvous = {"MASTER_ADDR": f"{job_id}-0.{job_id}", "MASTER_PORT": _PORT}
        rendezvous |= {"NNODES": str(job.nodes), "NPROC_PER_NODE": str(job.gpus or 1)}
        values |= rendezvous | {f"PET_{name}": text for name, text in rendezvous.items()}
        ranks = ["NODE_RANK", "PET_NODE_RANK"]
    index = {"fieldRef": {"fieldPath": f"metadata.annotations['{COMPLETION_INDEX}']"}}
    return [
        *({"name": name, "valueFrom": index} for name in ranks if name not in job.env),
        *({"name": name, "value": _literal(text)} for name, text in {**values, **job.env}.items()),
    ]


def _index_setter(indices: Sequence[int]) -> list[str]:
    """Kubernetes counts from 0. For any other array, a shell in the image works out the index."""
    if not indices or indices[-1] == len(indices) - 1:
        return []
    cases, passed = [], 0
    for span in _progressions(indices):
        cases.append(f"n < {passed + len(span)} ? {span[0]} + (n - {passed}) * {span.step} :")
        passed += len(span)
    script = f'n=$BERTH_ARRAY_INDEX; BERTH_ARRAY_INDEX=$(({" ".join(cases)} 0)); exec "$@"'
    return ["sh", "-c", script, "sh"]


def _literal(text: str) -> str:
    """Kubelet would expand `$(NAME)`, and halve `$$`."""
    return text.replace("$", "$$")
