apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
  labels:
    batch.kubernetes.io/controller-uid: ea846913-afdf-4f12-827e-c7e4b050363f
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: ea846913-afdf-4f12-827e-c7e4b050363f
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: d9b25f0e-6123-45a2-9a56-6bf020b37350
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-0-tq4bq
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      requests:
        cpu: '2'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  schedulingGroup:
    podGroupName: solve-b4ffcc5132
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
  labels:
    batch.kubernetes.io/controller-uid: ea846913-afdf-4f12-827e-c7e4b050363f
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: ea846913-afdf-4f12-827e-c7e4b050363f
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: d9b25f0e-6123-45a2-9a56-6bf020b37350
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-1-6zml2
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      requests:
        cpu: '2'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  schedulingGroup:
    podGroupName: solve-b4ffcc5132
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
  labels:
    batch.kubernetes.io/controller-uid: 0b03b880-cf57-4edd-bcc6-70426c56e095
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: 0b03b880-cf57-4edd-bcc6-70426c56e095
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: d9b25f0e-6123-45a2-9a56-6bf020b37350
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-0-mbddt
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      requests:
        cpu: '2'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  schedulingGroup:
    podGroupName: solve-b4ffcc5132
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
  labels:
    batch.kubernetes.io/controller-uid: 0b03b880-cf57-4edd-bcc6-70426c56e095
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: 0b03b880-cf57-4edd-bcc6-70426c56e095
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: d9b25f0e-6123-45a2-9a56-6bf020b37350
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-1-pzlrc
spec:
  containers:
  - image: none.invalid/solver
    name: main
    resources:
      requests:
        cpu: '2'
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: berth
  schedulingGroup:
    podGroupName: solve-b4ffcc5132
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
