apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
    scheduling.volcano.sh/group-min-member: '5'
  labels:
    batch.kubernetes.io/controller-uid: a21c0ff2-cecf-486a-b2fc-9db503549cdb
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-lead-0
    controller-uid: a21c0ff2-cecf-486a-b2fc-9db503549cdb
    job-name: solve-lead-0
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 32bfb214af81e03512e667c0fa147b3c604edcb7
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 3ac57974-4a3d-438c-ba1d-2ade1e0411fd
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: lead
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-lead-0-0-p224w
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      requests:
        cpu: 500m
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
    scheduling.volcano.sh/group-min-member: '5'
  labels:
    batch.kubernetes.io/controller-uid: 30a556ac-3601-46af-a300-f4546f66bd7c
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: 30a556ac-3601-46af-a300-f4546f66bd7c
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 3ac57974-4a3d-438c-ba1d-2ade1e0411fd
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-0-gdg7m
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      limits:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '1'
    scheduling.volcano.sh/group-min-member: '5'
  labels:
    batch.kubernetes.io/controller-uid: 30a556ac-3601-46af-a300-f4546f66bd7c
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: 30a556ac-3601-46af-a300-f4546f66bd7c
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 3ac57974-4a3d-438c-ba1d-2ade1e0411fd
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-1-jlwbr
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      limits:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
    scheduling.volcano.sh/group-min-member: '5'
  labels:
    batch.kubernetes.io/controller-uid: 8622513a-11dc-4327-8c06-38e0e56efe5b
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: 8622513a-11dc-4327-8c06-38e0e56efe5b
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '2'
    jobset.sigs.k8s.io/job-group-index: '2'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 3ac57974-4a3d-438c-ba1d-2ade1e0411fd
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-0-8f687
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      limits:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '1'
    scheduling.volcano.sh/group-min-member: '5'
  labels:
    batch.kubernetes.io/controller-uid: 8622513a-11dc-4327-8c06-38e0e56efe5b
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: 8622513a-11dc-4327-8c06-38e0e56efe5b
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '2'
    jobset.sigs.k8s.io/job-group-index: '2'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 3ac57974-4a3d-438c-ba1d-2ade1e0411fd
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-1-pd4jb
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      limits:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        memory: 3Gi
        nvidia.com/gpu: '1'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
