"""Documents, and their translation into the model. `files.manifests.load` is the way in for files.

A live scheduler's objects have been through an API server, and go straight to `objects`.

    files        a set of files as a cluster: checks, workloads' pods, admission
    workloads    Kubernetes' controllers, JobSet, LeaderWorkerSet, Kubeflow, KubeRay, Spark, Volcano
    objects      one pod, node or other object, with every system's part of it

    kubernetes   core and storage kinds, and the API server's admission
    dra          `resource.k8s.io`
    kubelet      its configuration, and what its CPU and topology managers read
    hami         its annotations, locks and device configuration
    yunikorn     its queue files, labels and task groups
    other_queues Kueue, Volcano, KAI and ElasticQuota

    gangs        names and topology keys that several systems share
    documents    JSON and YAML as people save them
    slurm        batch scripts, and the options of its commands
    traces       recorded workloads
    webhook      admission reviews
"""
