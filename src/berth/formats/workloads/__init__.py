"""Workloads, and the pods that their controllers would make.

A kind is a row of `KINDS`: a type that decodes its fields and describes its pods as `Role`s.
`formats.files.expansion` does the rest for all kinds alike.
"""

from berth.formats.workloads import apps, batch, kubeflow, ray, spark, trainer, volcano
from berth.formats.workloads.roles import Workload

KINDS: dict[tuple[str, str], type[Workload]] = {
    ("", "ReplicationController"): apps.ReplicaSet,
    ("apps", "ReplicaSet"): apps.ReplicaSet,
    ("apps", "Deployment"): apps.Deployment,
    ("apps", "StatefulSet"): apps.StatefulSet,
    ("apps", "DaemonSet"): apps.DaemonSet,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): apps.LeaderWorkerSet,
    ("batch", "Job"): batch.Job,
    ("batch", "CronJob"): batch.CronJob,
    ("jobset.x-k8s.io", "JobSet"): batch.JobSet,
    ("batch.volcano.sh", "Job"): volcano.VolcanoJob,
    ("ray.io", "RayCluster"): ray.RayCluster,
    ("ray.io", "RayJob"): ray.RayJob,
    ("ray.io", "RayService"): ray.RayService,
    ("kubeflow.org", "JAXJob"): kubeflow.TrainingJob,
    ("kubeflow.org", "MPIJob"): kubeflow.TrainingJob,
    ("kubeflow.org", "MXJob"): kubeflow.TrainingJob,
    ("kubeflow.org", "PaddleJob"): kubeflow.TrainingJob,
    ("kubeflow.org", "PyTorchJob"): kubeflow.TrainingJob,
    ("kubeflow.org", "TFJob"): kubeflow.TrainingJob,
    ("kubeflow.org", "XGBoostJob"): kubeflow.TrainingJob,
    (trainer.GROUP, "TrainJob"): trainer.TrainJob,
    ("sparkoperator.k8s.io", "SparkApplication"): spark.SparkApplication,
}
