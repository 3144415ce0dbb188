apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: mpi}
spec:
  mlPolicy: {numNodes: 1, mpi: {runLauncherAsNode: true}}
  podGroupPolicy: {volcano: {}}
  template:
    spec:
      replicatedJobs:
        - name: launcher
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec: &job
              template:
                spec:
                  schedulerName: volcano
                  containers: [{name: node, image: none.invalid/mpi}]
        - name: node
          template: {spec: *job}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: train}
spec:
  runtimeRef: {name: mpi}
  trainer:
    numNodes: 4
    resourcesPerNode: {limits: {cpu: "2", nvidia.com/gpu: "1"}}
