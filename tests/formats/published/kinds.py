"""The published types of each kind that Berth reads, by API group and kind."""

_DRA = "DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate ResourceSlice"
_APPS = "DaemonSet Deployment ReplicaSet StatefulSet"
_KUBEFLOW = "JAXJob MXJob PaddleJob PyTorchJob TFJob XGBoostJob"
_TRAINER = "TrainJob TrainingRuntime ClusterTrainingRuntime"

KINDS = {
    **{("", kind): f"core.{kind}" for kind in ("Pod", "Node", "ReplicationController")},
    **{("resource.k8s.io", kind): f"resource.{kind}" for kind in _DRA.split()},
    **{("apps", kind): f"apps.{kind}" for kind in _APPS.split()},
    **{("batch", kind): f"batch.{kind}" for kind in ("Job", "CronJob")},
    **{("scheduling.k8s.io", kind): f"scheduling.{kind}" for kind in ("PodGroup", "Workload")},
    **{("ray.io", kind): f"ray.{kind}" for kind in ("RayCluster", "RayJob", "RayService")},
    **{("kubeflow.org", kind): f"kubeflow.{kind}" for kind in _KUBEFLOW.split()},
    ("kubeflow.org", "MPIJob"): "kubeflow.MPIJob mpi.MPIJob",
    ("scheduling.volcano.sh", "PodGroup"): "volcano.PodGroup",
    ("scheduling.x-k8s.io", "PodGroup"): "coscheduling.PodGroup",
    ("scheduling.sigs.k8s.io", "PodGroup"): "coscheduling.PodGroup",
    ("scheduling.run.ai", "PodGroup"): "kai.PodGroup",
    ("batch.volcano.sh", "Job"): "volcano-batch.Job",
    ("jobset.x-k8s.io", "JobSet"): "jobset.JobSet",
    **{("trainer.kubeflow.org", kind): f"trainer.{kind}" for kind in _TRAINER.split()},
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): "lws.LeaderWorkerSet",
    ("sparkoperator.k8s.io", "SparkApplication"): "spark.SparkApplication",
}
