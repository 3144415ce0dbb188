"""For each field that is not yet modelled: input that is placed, and the same with that field."""

import copy

from tests.support.manifests import bare_pod, manifest, marked_pod, template, workload
from tests.support.objects import node

NODE = node("n", cpu="64", memory="256Gi")
VALUES = {
    "volcano.sh/numa-topology-policy": "restricted",
    "koordinator.sh/qosClass": "LSR",
    "kai.scheduler/preemptibility": "non-preemptible",
    "scheduling.koordinator.sh/disable-preemptible": "true",
    "quota.scheduling.koordinator.sh/preemptible": "false",
    "volcano.sh/preemptable": "false",
}
"""For the keys that constrain only with certain values."""

ELSEWHERE = "kueue.x-k8s.io/multikueue"
TEMPLATE = {"template": template()}
JOB = [workload("batch/v1", "Job", **TEMPLATE)]
JOBS = [{"name": "a", "template": {"spec": TEMPLATE}}]
JOBSET = [workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=JOBS)]
VOLCANO_JOB = [workload("batch.volcano.sh/v1alpha1", "Job", tasks=[{"replicas": 2, **TEMPLATE}])]
KAI_GROUP = [
    workload("scheduling.run.ai/v2alpha2", "PodGroup", "g", minMember=1),
    marked_pod(annotations={"pod-group-name": "g"}),
]
POD_GROUP = [
    workload("scheduling.k8s.io/v1beta1", "PodGroup", "g", schedulingPolicy={"basic": {}}),
    bare_pod(schedulingGroup={"podGroupName": "g"}),
]
RAY = {"headGroupSpec": TEMPLATE}
RAY_CLUSTER = [workload("ray.io/v1", "RayCluster", **RAY)]
RAY_JOB = [workload("ray.io/v1", "RayJob", rayClusterSpec=RAY)]
RAY_SERVICE = [workload("ray.io/v1", "RayService", rayClusterConfig=RAY)]
TRAINING = [workload("kubeflow.org/v1", "TFJob", tfReplicaSpecs={"Worker": TEMPLATE})]
MPI = [workload("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs={"Launcher": TEMPLATE})]
TRAINER = "trainer.kubeflow.org/v1alpha1"
TRAIN_JOB = [
    workload(TRAINER, "TrainJob", runtimeRef={"name": "r"}),
    workload(TRAINER, "ClusterTrainingRuntime", "r", template={"spec": {"replicatedJobs": JOBS}}),
]


def with_field(objects, path, value):
    """`path` leads from the first object's spec."""
    changed = copy.deepcopy(objects)
    *way, last = ("spec", *path.split("."))
    part = changed[0]
    for step in way:
        part = part[int(step)] if step.isdigit() else part.setdefault(step, {})
    part[last] = value
    return objects, changed


def claimed(version, **device):
    dra, fields = f"resource.k8s.io/{version}", {"attributes": {"model": {"string": "x"}}, **device}
    wanted = {"deviceClassName": "gpu"}
    is_old = version == "v1beta1"
    devices = [{"name": "d", **({"basic": fields} if is_old else fields)}]
    requests = [{"name": "r", **(wanted if is_old else {"exactly": wanted})}]
    pool = {"name": "n", "resourceSliceCount": 1}
    return [
        workload(dra, "ResourceSlice", driver="gpu.io", nodeName="n", pool=pool, devices=devices),
        manifest(dra, "DeviceClass", "gpu", spec={}),
        workload(dra, "ResourceClaim", "c", devices={"requests": requests}),
        bare_pod(resourceClaims=[{"name": "c", "resourceClaimName": "c"}]),
    ]


FIELDS = {
    "batch.JobSpec.managedBy": with_field(JOB, "managedBy", ELSEWHERE),
    "batch.JobSpec.scheduling": with_field(JOB, "scheduling.schedulingPolicy", {"gang": {}}),
    "jobset.JobSetScheduling.replicatedJobs": with_field(JOBSET, "scheduling.replicatedJobs", [{}]),
    "trainer.TrainJobSpec.managedBy": with_field(TRAIN_JOB, "managedBy", ELSEWHERE),
    "trainer.MLPolicy.flux": with_field(TRAIN_JOB[::-1], "mlPolicy.flux", {}),
    "trainer.TrainingRuntimeScheduling.replicatedJobs": with_field(
        TRAIN_JOB[::-1], "scheduling.replicatedJobs", [{}]
    ),
    "jobset.JobSetSpec.managedBy": with_field(JOBSET, "managedBy", ELSEWHERE),
    "jobset.JobSetSpec.volumeClaimPolicies": with_field(JOBSET, "volumeClaimPolicies", [{}]),
    "kubeflow.RunPolicy.managedBy": with_field(TRAINING, "runPolicy.managedBy", ELSEWHERE),
    "mpi.RunPolicy.managedBy": with_field(MPI, "runPolicy.managedBy", ELSEWHERE),
    "ray.RayClusterSpec.managedBy": with_field(RAY_CLUSTER, "managedBy", ELSEWHERE),
    "ray.RayJobSpec.managedBy": with_field(RAY_JOB, "managedBy", ELSEWHERE),
    "ray.RayServiceSpec.managedBy": with_field(RAY_SERVICE, "managedBy", ELSEWHERE),
    "ray.GcsFaultToleranceOptions.activePassiveHeadOptions": with_field(
        RAY_CLUSTER, "gcsFaultToleranceOptions.activePassiveHeadOptions.enabled", True
    ),
    "ray.HistoryServerOptions.collectorOptions": with_field(
        RAY_CLUSTER, "historyServerOptions.collectorOptions", {}
    ),
    "ray.GcsFaultToleranceOptions.backend": with_field(
        RAY_CLUSTER, "gcsFaultToleranceOptions.backend", "rocksdb"
    ),
    "scheduling.PodGroupSpec.parentCompositePodGroupName": with_field(
        POD_GROUP, "parentCompositePodGroupName", "all"
    ),
    "kai.PodGroupSpec.minSubGroup": with_field(KAI_GROUP, "minSubGroup", 1),
    "volcano-batch.TaskSpec.topologyPolicy": with_field(
        VOLCANO_JOB, "tasks.0.topologyPolicy", "single-numa-node"
    ),
    "volcano-batch.VolumeSpec.volumeClaim": with_field(
        VOLCANO_JOB, "volumes", [{"volumeClaim": {}}]
    ),
    **{
        f"resource.{type_}.{field}": (claimed(version), claimed(version, **{field: {"cpu": {}}}))
        for type_, version in (("Device", "v1"), ("BasicDevice", "v1beta1"))
        for field in ["nodeAllocatableResourceMappings"]
    },
    **{
        f"resource.{type_}.bindingConditions": (
            claimed(version),
            claimed(version, bindingConditions=["Attached"]),
        )
        for type_, version in (("Device", "v1"), ("BasicDevice", "v1beta1"))
    },
}
