apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth/reservation: '{"version":1,"deadline":1798766010.6473134,"seats":[]}'
    yunikorn.apache.org/task-group-name: gpu
    yunikorn.apache.org/task-groups: '[{"name":"headgroup","minMember":1,"minResource":{"cpu":"1500m","memory":"2248Mi"}},{"name":"gpu","minMember":2,"minResource":{"cpu":"100m","memory":"1Gi","nvidia.com/gpu":"1"}}]'
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    applicationId: tune
    ray.io/cluster: tune-wprpd
    ray.io/group: gpu
    ray.io/identifier: tune-wprpd-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/replica-host-index: '1'
    ray.io/worker-group-replica-index: '0'
    ray.io/worker-group-replica-name: gpu-2dnb7
  name: tune-wprpd-gpu-worker-85589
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
    yunikorn.apache.org/task-groups: '[{"name":"headgroup","minMember":1,"minResource":{"cpu":"1500m","memory":"2248Mi"}},{"name":"gpu","minMember":2,"minResource":{"cpu":"100m","memory":"1Gi","nvidia.com/gpu":"1"}}]'
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    applicationId: tune
    ray.io/cluster: tune-wprpd
    ray.io/group: gpu
    ray.io/identifier: tune-wprpd-worker
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: worker
    ray.io/replica-host-index: '0'
    ray.io/worker-group-replica-index: '0'
    ray.io/worker-group-replica-name: gpu-2dnb7
  name: tune-wprpd-gpu-worker-ggpvr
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
    yunikorn.apache.org/task-groups: '[{"name":"headgroup","minMember":1,"minResource":{"cpu":"1500m","memory":"2248Mi"}},{"name":"gpu","minMember":2,"minResource":{"cpu":"100m","memory":"1Gi","nvidia.com/gpu":"1"}}]'
  labels:
    app.kubernetes.io/created-by: kuberay-operator
    app.kubernetes.io/name: kuberay
    applicationId: tune
    ray.io/cluster: tune-wprpd
    ray.io/group: headgroup
    ray.io/identifier: tune-wprpd-head
    ray.io/is-ray-node: 'yes'
    ray.io/node-type: head
  name: tune-wprpd-head-hnmqs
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
