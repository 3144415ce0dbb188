apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth/reservation: '{"version":1,"deadline":1798770483.0610955,"seats":[["submittergroup","large",1]]}'
    yunikorn.apache.org/task-group-name: gpu
    yunikorn.apache.org/task-groups: '[{"name":"headgroup","minMember":1,"minResource":{"cpu":"1","memory":"2Gi"}},{"name":"gpu","minMember":2,"minResource":{"cpu":"100m","memory":"1Gi","nvidia.com/gpu":"1"}},{"name":"submittergroup","minMember":1,"minResource":{"cpu":"500m","memory":"200Mi"}}]'
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    applicationId: tune
    ray.io/cluster: tune-cjp68
    ray.io/group: gpu
    ray.io/identifier: tune-cjp68-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/replica-host-index: '0'
    ray.io/worker-group-replica-index: '0'
    ray.io/worker-group-replica-name: gpu-fk77b
  name: tune-cjp68-gpu-worker-c5xw8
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
  schedulerName: yunikorn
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
    yunikorn.apache.org/task-group-name: gpu
    yunikorn.apache.org/task-groups: '[{"name":"headgroup","minMember":1,"minResource":{"cpu":"1","memory":"2Gi"}},{"name":"gpu","minMember":2,"minResource":{"cpu":"100m","memory":"1Gi","nvidia.com/gpu":"1"}},{"name":"submittergroup","minMember":1,"minResource":{"cpu":"500m","memory":"200Mi"}}]'
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    applicationId: tune
    ray.io/cluster: tune-cjp68
    ray.io/group: gpu
    ray.io/identifier: tune-cjp68-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/replica-host-index: '1'
    ray.io/worker-group-replica-index: '0'
    ray.io/worker-group-replica-name: gpu-fk77b
  name: tune-cjp68-gpu-worker-m52gk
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
  schedulerName: yunikorn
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
    yunikorn.apache.org/task-group-name: headgroup
    yunikorn.apache.org/task-groups: '[{"name":"headgroup","minMember":1,"minResource":{"cpu":"1","memory":"2Gi"}},{"name":"gpu","minMember":2,"minResource":{"cpu":"100m","memory":"1Gi","nvidia.com/gpu":"1"}},{"name":"submittergroup","minMember":1,"minResource":{"cpu":"500m","memory":"200Mi"}}]'
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    applicationId: tune
    ray.io/cluster: tune-cjp68
    ray.io/group: headgroup
    ray.io/identifier: tune-cjp68-head
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: head
  name: tune-cjp68-head-l54z8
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
  schedulerName: yunikorn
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
    yunikorn.apache.org/task-group-name: submittergroup
    yunikorn.apache.org/task-groups: '[{"name":"headgroup","minMember":1,"minResource":{"cpu":"1","memory":"2Gi"}},{"name":"gpu","minMember":2,"minResource":{"cpu":"100m","memory":"1Gi","nvidia.com/gpu":"1"}},{"name":"submittergroup","minMember":1,"minResource":{"cpu":"500m","memory":"200Mi"}}]'
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    applicationId: tune
    batch.kubernetes.io/controller-uid: 295c91e4-c747-4ef9-9fd0-ef27c924c7f8
    batch.kubernetes.io/job-name: tune
    controller-uid: 295c91e4-c747-4ef9-9fd0-ef27c924c7f8
    job-name: tune
    ray.io/originated-from-cr-name: tune
    ray.io/originated-from-crd: RayJob
  name: tune-crpx5
spec:
  containers:
  - image: none.invalid/ray
    name: ray-job-submitter
    resources:
      limits:
        cpu: '1'
        memory: 1Gi
      requests:
        cpu: 500m
        memory: 200Mi
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  schedulerName: yunikorn
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
