apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
    scheduling.k8s.io/group-name: train
  labels:
    batch.kubernetes.io/controller-uid: c237e5e0-490f-408e-b454-89fbf756d70f
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: train-launcher-0
    controller-uid: c237e5e0-490f-408e-b454-89fbf756d70f
    job-name: train-launcher-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 2a3cd402069e9f03fe7758e3958c0ab00c20bac9
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: a12b8181-a884-4fe1-971c-9069f1530dad
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: launcher
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-launcher-0-0-nvr4d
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
    batch.kubernetes.io/controller-uid: d2c331c7-e54c-4f43-8cc6-1fe1ff5cd462
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: d2c331c7-e54c-4f43-8cc6-1fe1ff5cd462
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: a12b8181-a884-4fe1-971c-9069f1530dad
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-node-0-0-6k5mb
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
    batch.kubernetes.io/controller-uid: d2c331c7-e54c-4f43-8cc6-1fe1ff5cd462
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: d2c331c7-e54c-4f43-8cc6-1fe1ff5cd462
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: a12b8181-a884-4fe1-971c-9069f1530dad
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-node-0-1-4sqvc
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
    batch.kubernetes.io/controller-uid: d2c331c7-e54c-4f43-8cc6-1fe1ff5cd462
    batch.kubernetes.io/job-completion-index: '2'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: d2c331c7-e54c-4f43-8cc6-1fe1ff5cd462
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '2'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '2'
    jobset.sigs.k8s.io/job-global-index: '1'
    jobset.sigs.k8s.io/job-group-index: '1'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: a12b8181-a884-4fe1-971c-9069f1530dad
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
  name: train-node-0-2-vpd7z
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
