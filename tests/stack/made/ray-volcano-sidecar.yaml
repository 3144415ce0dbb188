apiVersion: v1
kind: Pod
metadata:
  annotations:
    scheduling.k8s.io/group-name: ray-tune-pg
    volcano.sh/task-spec: gpu
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    ray.io/cluster: tune-wfsqb
    ray.io/group: gpu
    ray.io/identifier: tune-wfsqb-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/replica-host-index: '0'
    ray.io/worker-group-replica-index: '0'
    ray.io/worker-group-replica-name: gpu-8rq2d
    volcano.sh/queue-name: default
  name: tune-wfsqb-gpu-worker-2cb2m
spec:
  containers:
  - image: none.invalid/ray
    name: ray
    ports:
    - containerPort: 8080
      protocol: TCP
    resources:
      limits:
        cpu: 100m
        memory: 1Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: 100m
        memory: 1Gi
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
  initContainers:
  - image: none.invalid/ray
    name: wait-gcs-ready
    resources:
      limits:
        cpu: 200m
        memory: 256Mi
      requests:
        cpu: 200m
        memory: 256Mi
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
    scheduling.k8s.io/group-name: ray-tune-pg
    volcano.sh/task-spec: gpu
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    ray.io/cluster: tune-wfsqb
    ray.io/group: gpu
    ray.io/identifier: tune-wfsqb-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/replica-host-index: '1'
    ray.io/worker-group-replica-index: '0'
    ray.io/worker-group-replica-name: gpu-8rq2d
    volcano.sh/queue-name: default
  name: tune-wfsqb-gpu-worker-t6dqx
spec:
  containers:
  - image: none.invalid/ray
    name: ray
    ports:
    - containerPort: 8080
      protocol: TCP
    resources:
      limits:
        cpu: 100m
        memory: 1Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: 100m
        memory: 1Gi
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
  initContainers:
  - image: none.invalid/ray
    name: wait-gcs-ready
    resources:
      limits:
        cpu: 200m
        memory: 256Mi
      requests:
        cpu: 200m
        memory: 256Mi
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
    scheduling.k8s.io/group-name: ray-tune-pg
    volcano.sh/task-spec: headgroup
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    ray.io/cluster: tune-wfsqb
    ray.io/group: headgroup
    ray.io/identifier: tune-wfsqb-head
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: head
    volcano.sh/queue-name: default
  name: tune-wfsqb-head-6cmvj
spec:
  containers:
  - image: none.invalid/ray
    name: ray
    ports:
    - containerPort: 8080
      protocol: TCP
    resources:
      limits:
        cpu: '1'
        memory: 2Gi
      requests:
        cpu: '1'
        memory: 2Gi
    volumeMounts:
    - {}
    - {}
  - image: none.invalid/ray
    name: ray-job-submitter
    resources:
      limits:
        cpu: '1'
        memory: 1Gi
      requests:
        cpu: 500m
        memory: 200Mi
  - image: none.invalid/ray
    name: autoscaler
    resources:
      limits:
        cpu: 500m
        memory: 512Mi
      requests:
        cpu: 500m
        memory: 512Mi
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
  name: ray-tune-pg
spec:
  minMember: 3
  minResources:
    cpu: 1700m
    memory: 4296Mi
    nvidia.com/gpu: '2'
  queue: default
  subGroupPolicy:
  - labelSelector:
      matchLabels:
        ray.io/group: headgroup
    matchLabelKeys:
    - ray.io/group
    minSubGroups: 1
    name: headgroup
    subGroupSize: 1
  - labelSelector:
      matchLabels:
        ray.io/group: gpu
    matchLabelKeys:
    - ray.io/worker-group-replica-name
    minSubGroups: 1
    name: gpu
    subGroupSize: 2
