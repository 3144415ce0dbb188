apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: serve
  labels: {volcano.sh/queue-name: default}
spec:
  entrypoint: python serve.py
  submissionMode: HTTPMode
  rayClusterSpec:
    enableInTreeAutoscaling: true
    headGroupSpec:
      template:
        spec:
          containers:
            - {name: ray, image: none.invalid/ray, resources: {limits: {cpu: "8", memory: 2Gi}}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 3
        minReplicas: 1
        maxReplicas: 4
        template:
          spec:
            tolerations: [{key: nvidia.com/gpu, operator: Exists}]
            containers:
              - name: ray
                image: none.invalid/ray
                resources: {limits: {cpu: "1", memory: 1Gi, nvidia.com/gpu: "1"}}
