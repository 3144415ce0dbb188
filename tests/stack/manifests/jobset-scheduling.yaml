apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: solve}
spec:
  scheduling: {}
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              schedulerName: berth
              containers:
                - {name: main, image: none.invalid/solver, resources: {requests: {cpu: "2"}}}
