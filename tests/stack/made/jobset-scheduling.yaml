apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
  labels:
    batch.kubernetes.io/controller-uid: 2b9e4d4d-83d6-433c-8470-3ba52096806d
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: 2b9e4d4d-83d6-433c-8470-3ba52096806d
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 922cf9cf-f547-408e-aeb9-d215aa153166
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-0-q7bkz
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
    batch.kubernetes.io/controller-uid: 2b9e4d4d-83d6-433c-8470-3ba52096806d
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: 2b9e4d4d-83d6-433c-8470-3ba52096806d
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 922cf9cf-f547-408e-aeb9-d215aa153166
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-1-h2jqt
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
    batch.kubernetes.io/controller-uid: ab142fa8-4d63-4149-8a84-8163255e80db
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: ab142fa8-4d63-4149-8a84-8163255e80db
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 922cf9cf-f547-408e-aeb9-d215aa153166
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-0-gx4xp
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
    batch.kubernetes.io/controller-uid: ab142fa8-4d63-4149-8a84-8163255e80db
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: ab142fa8-4d63-4149-8a84-8163255e80db
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 922cf9cf-f547-408e-aeb9-d215aa153166
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-1-6wqvk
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
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata:
  name: solve-b4ffcc5132
spec:
  disruptionMode:
    single: {}
  priority: 0
  schedulingPolicy:
    gang:
      minCount: 4
  workloadRef:
    templateName: solve-b4ffcc5132
    workloadName: solve-b4ffcc5132
