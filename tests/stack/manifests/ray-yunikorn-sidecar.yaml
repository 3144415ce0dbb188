apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels: {ray.io/gang-scheduling-enabled: "true", yunikorn.apache.org/app-id: tune}
spec:
  entrypoint: python tune.py
  submissionMode: SidecarMode
  rayClusterSpec:
    enableInTreeAutoscaling: false
    headGroupSpec:
      template:
        spec:
          containers:
            - {name: ray, image: none.invalid/ray, resources: {limits: {cpu: "1", memory: 2Gi}}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        numOfHosts: 2
        template:
          spec:
            containers:
              - name: ray
                image: none.invalid/ray
                resources: {limits: {cpu: 100m, memory: 1Gi, nvidia.com/gpu: "1"}}
