apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata: {name: torch}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  podGroupPolicy: {coscheduling: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  containers:
                    - {name: node, image: none.invalid/torch, resources: {requests: {memory: 1Gi}}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: train}
spec:
  runtimeRef: {kind: TrainingRuntime, name: torch}
  trainer:
    numNodes: 3
    resourcesPerNode: {requests: {cpu: "2"}, limits: {nvidia.com/gpu: "2"}}
  runtimePatches:
    - manager: example.com/lab
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        schedulerName: berth
                        nodeSelector: {kubernetes.io/os: linux}
