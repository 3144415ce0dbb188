apiVersion: v1
kind: Pod
metadata:
  annotations:
    batch.kubernetes.io/job-completion-index: '0'
  labels:
    batch.kubernetes.io/controller-uid: 0047f5da-acb4-4417-8ab0-856724f6d1fd
    batch.kubernetes.io/job-completion-index: '0'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: 0047f5da-acb4-4417-8ab0-856724f6d1fd
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '1'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '1'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: 8390da17-b965-422e-9d9a-9b551efc1145
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
    scheduling.x-k8s.io/pod-group: train
  name: train-node-0-0-6brpx
spec:
  containers:
  - image: none.invalid/torch
    name: node
    ports:
    - containerPort: 29500
      protocol: TCP
    resources:
      limits:
        nvidia.com/gpu: '2'
      requests:
        cpu: '2'
        memory: 1Gi
        nvidia.com/gpu: '2'
  nodeSelector:
    kubernetes.io/os: linux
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
  labels:
    batch.kubernetes.io/controller-uid: 0047f5da-acb4-4417-8ab0-856724f6d1fd
    batch.kubernetes.io/job-completion-index: '1'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: 0047f5da-acb4-4417-8ab0-856724f6d1fd
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '1'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '1'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: 8390da17-b965-422e-9d9a-9b551efc1145
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
    scheduling.x-k8s.io/pod-group: train
  name: train-node-0-1-ps8w7
spec:
  containers:
  - image: none.invalid/torch
    name: node
    ports:
    - containerPort: 29500
      protocol: TCP
    resources:
      limits:
        nvidia.com/gpu: '2'
      requests:
        cpu: '2'
        memory: 1Gi
        nvidia.com/gpu: '2'
  nodeSelector:
    kubernetes.io/os: linux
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
    batch.kubernetes.io/job-completion-index: '2'
  labels:
    batch.kubernetes.io/controller-uid: 0047f5da-acb4-4417-8ab0-856724f6d1fd
    batch.kubernetes.io/job-completion-index: '2'
    batch.kubernetes.io/job-name: train-node-0
    controller-uid: 0047f5da-acb4-4417-8ab0-856724f6d1fd
    job-name: train-node-0
    jobset.sigs.k8s.io/global-replicas: '1'
    jobset.sigs.k8s.io/group-name: default
    jobset.sigs.k8s.io/group-replicas: '1'
    jobset.sigs.k8s.io/job-global-index: '0'
    jobset.sigs.k8s.io/job-group-index: '0'
    jobset.sigs.k8s.io/job-index: '0'
    jobset.sigs.k8s.io/job-key: 891b1daecc5b275adfb7819ce8581da84b41cc27
    jobset.sigs.k8s.io/jobset-name: train
    jobset.sigs.k8s.io/jobset-uid: 8390da17-b965-422e-9d9a-9b551efc1145
    jobset.sigs.k8s.io/priority: '0'
    jobset.sigs.k8s.io/replicatedjob-name: node
    jobset.sigs.k8s.io/replicatedjob-replicas: '1'
    jobset.sigs.k8s.io/restart-attempt: '0'
    scheduling.x-k8s.io/pod-group: train
  name: train-node-0-2-tjxdl
spec:
  containers:
  - image: none.invalid/torch
    name: node
    ports:
    - containerPort: 29500
      protocol: TCP
    resources:
      limits:
        nvidia.com/gpu: '2'
      requests:
        cpu: '2'
        memory: 1Gi
        nvidia.com/gpu: '2'
  nodeSelector:
    kubernetes.io/os: linux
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
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
spec:
  minMember: 3
  minResources:
    cpu: '6'
    memory: 3Gi
  scheduleTimeoutSeconds: 60
