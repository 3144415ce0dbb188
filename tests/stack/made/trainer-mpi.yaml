apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
    scheduling.k8s.io/group-name: train
  labels:
    batch.kubernetes.io/controller-uid: a9d2f0d9-6094-4ee0-b426-8fb117ec21eb
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: train-launcher-0
    controller-uid: a9d2f0d9-6094-4ee0-b426-8fb117ec21eb
    job-name: train-launcher-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 2a3cd402069e9f03fe7758e3958c0ab00c20bac9
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: cd1de57d-bef7-4794-8f13-9d382d0cbce1
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: launcher
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-launcher-0-0-2xg56
spec:
  containers:
  - image: none.invalid/mpi
    name: node
    resources:
      limits:
        cpu: '2'
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
    - {}
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: volcano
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
    scheduling.k8s.io/group-name: train
  labels:
    batch.kubernetes.io/controller-uid: 92d8603d-c509-4b91-92f1-f18cd5f2918e
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: 92d8603d-c509-4b91-92f1-f18cd5f2918e
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: cd1de57d-bef7-4794-8f13-9d382d0cbce1
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-node-0-0-5pfvx
spec:
  containers:
  - image: none.invalid/mpi
    name: node
    resources:
      limits:
        cpu: '2'
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: volcano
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
    scheduling.k8s.io/group-name: train
  labels:
    batch.kubernetes.io/controller-uid: 92d8603d-c509-4b91-92f1-f18cd5f2918e
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: 92d8603d-c509-4b91-92f1-f18cd5f2918e
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: cd1de57d-bef7-4794-8f13-9d382d0cbce1
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-node-0-1-t4qsc
spec:
  containers:
  - image: none.invalid/mpi
    name: node
    resources:
      limits:
        cpu: '2'
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: volcano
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
    batch.kubernetes.io/job-completion-index: '2'
    scheduling.k8s.io/group-name: train
  labels:
    batch.kubernetes.io/controller-uid: 92d8603d-c509-4b91-92f1-f18cd5f2918e
    batch.kubernetes.io/job-completion-index: '2'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: 92d8603d-c509-4b91-92f1-f18cd5f2918e
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: cd1de57d-bef7-4794-8f13-9d382d0cbce1
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-node-0-2-22mqw
spec:
  containers:
  - image: none.invalid/mpi
    name: node
    resources:
      limits:
        cpu: '2'
        nvidia.com/gpu: '1'
      requests:
        cpu: '2'
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: volcano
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
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: train
spec:
  minMember: 4
  minResources: {}
