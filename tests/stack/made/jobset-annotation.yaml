apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
    scheduling.volcano.sh/group-min-member: '5'
  labels:
    batch.kubernetes.io/controller-uid: 0a8b840d-792a-4810-8ccf-d5e3117cdc4c
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-lead-0
    controller-uid: 0a8b840d-792a-4810-8ccf-d5e3117cdc4c
    job-name: solve-lead-0
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 32bfb214af81e03512e667c0fa147b3c604edcb7
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 1b2c7592-dd2e-4a13-a884-67e2f795d7b9
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: lead
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-lead-0-0-56s78
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: solve-lead-0
    uid: 0a8b840d-792a-4810-8ccf-d5e3117cdc4c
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
    batch.kubernetes.io/controller-uid: d212ec26-00d1-46cc-9167-61d5bf52d3c0
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: d212ec26-00d1-46cc-9167-61d5bf52d3c0
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 1b2c7592-dd2e-4a13-a884-67e2f795d7b9
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-0-hk5db
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: solve-workers-0
    uid: d212ec26-00d1-46cc-9167-61d5bf52d3c0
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
    batch.kubernetes.io/controller-uid: d212ec26-00d1-46cc-9167-61d5bf52d3c0
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-0
    controller-uid: d212ec26-00d1-46cc-9167-61d5bf52d3c0
    job-name: solve-workers-0
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 5ee846d5a1103bf84c4706794ba38a3c1413a2a2
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 1b2c7592-dd2e-4a13-a884-67e2f795d7b9
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-0-1-ld4zc
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: solve-workers-0
    uid: d212ec26-00d1-46cc-9167-61d5bf52d3c0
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
    batch.kubernetes.io/controller-uid: 28dc667c-0d28-4e6f-86ce-de88616073ac
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: 28dc667c-0d28-4e6f-86ce-de88616073ac
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '2'
    jobset.sigs.k8s.io/job-group-index: '2'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 1b2c7592-dd2e-4a13-a884-67e2f795d7b9
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-0-477vs
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: solve-workers-1
    uid: 28dc667c-0d28-4e6f-86ce-de88616073ac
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
    batch.kubernetes.io/controller-uid: 28dc667c-0d28-4e6f-86ce-de88616073ac
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: solve-workers-1
    controller-uid: 28dc667c-0d28-4e6f-86ce-de88616073ac
    job-name: solve-workers-1
    jobset.sigs.k8s.io/global-replicas: '3'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '3'
    jobset.sigs.k8s.io/job-global-index: '2'
    jobset.sigs.k8s.io/job-group-index: '2'
    jobset.sigs.k8s.io/job-index: '1'
    jobset.sigs.k8s.io/job-key: fd9d6e39028852395a67fd2a6fb86f7bb3164e22
    jobset.sigs.k8s.io/jobset-name: solve
    jobset.sigs.k8s.io/jobset-uid: 1b2c7592-dd2e-4a13-a884-67e2f795d7b9
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: workers
    jobset.sigs.k8s.io/replicatedjob-replicas: '2'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: solve-workers-1-1-nx5bd
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: solve-workers-1
    uid: 28dc667c-0d28-4e6f-86ce-de88616073ac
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
