apiVersion: v1
kind: Pod
metadata:
  annotations:
    scheduling.k8s.io/group-name: ray-serve-pg
    volcano.sh/task-spec: gpu
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    ray.io/cluster: serve-kskz4
    ray.io/group: gpu
    ray.io/identifier: serve-kskz4-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/worker-group-replica-index: '1'
    volcano.sh/queue-name: default
  name: serve-kskz4-gpu-worker-6crd8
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
        memory: 1Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: '1'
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
  - key: nvidia.com/gpu
    operator: Exists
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
    scheduling.k8s.io/group-name: ray-serve-pg
    volcano.sh/task-spec: gpu
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    ray.io/cluster: serve-kskz4
    ray.io/group: gpu
    ray.io/identifier: serve-kskz4-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/worker-group-replica-index: '0'
    volcano.sh/queue-name: default
  name: serve-kskz4-gpu-worker-gqdb2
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
        memory: 1Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: '1'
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
  - key: nvidia.com/gpu
    operator: Exists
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
    scheduling.k8s.io/group-name: ray-serve-pg
    volcano.sh/task-spec: gpu
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    ray.io/cluster: serve-kskz4
    ray.io/group: gpu
    ray.io/identifier: serve-kskz4-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/worker-group-replica-index: '2'
    volcano.sh/queue-name: default
  name: serve-kskz4-gpu-worker-xztx4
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
        memory: 1Gi
        nvidia.com/gpu: '1'
      requests:
        cpu: '1'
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
  - key: nvidia.com/gpu
    operator: Exists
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
    scheduling.k8s.io/group-name: ray-serve-pg
    volcano.sh/task-spec: headgroup
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    ray.io/cluster: serve-kskz4
    ray.io/group: headgroup
    ray.io/identifier: serve-kskz4-head
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: head
    volcano.sh/queue-name: default
  name: serve-kskz4-head-7rqqz
spec:
  containers:
  - image: none.invalid/ray
    name: ray
    ports:
    - containerPort: 8080
      protocol: TCP
    resources:
      limits:
        cpu: '8'
        memory: 2Gi
      requests:
        cpu: '8'
        memory: 2Gi
    volumeMounts:
    - {}
    - {}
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
  name: ray-serve-pg
spec:
  minMember: 2
  minResources:
    cpu: '9'
    memory: 3Gi
    nvidia.com/gpu: '1'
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
    - ray.io/worker-group-replica-index
    minSubGroups: 1
    name: gpu
    subGroupSize: 1
