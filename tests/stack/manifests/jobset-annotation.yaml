apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: solve}
spec:
  replicatedJobs:
    - name: lead
      template:
        spec:
          template:
            metadata: &gang
              annotations: {scheduling.volcano.sh/group-min-member: "5"}
            spec:
              schedulerName: berth
              containers:
                - {name: main, image: none.invalid/solver, resources: {requests: {cpu: 500m}}}
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            metadata: *gang
            spec:
              schedulerName: berth
              containers:
                - name: main
                  image: none.invalid/solver
                  resources: {limits: {cpu: "2", memory: 3Gi, nvidia.com/gpu: "1"}}
