apiVersion: v1
kind: Pod
metadata:
  annotations:
    leaderworkerset.sigs.k8s.io/size: '3'
    scheduling.k8s.io/group-name: serve-0-88bd954d9
  labels:
    apps.kubernetes.io/pod-index: '0'
    controller-revision-hash: serve-5ddc7757fc
    leaderworkerset.sigs.k8s.io/group-index: '0'
    leaderworkerset.sigs.k8s.io/group-key: c64651e2dc36faeae2eea7f1bc984c8f9688432f
    leaderworkerset.sigs.k8s.io/name: serve
    leaderworkerset.sigs.k8s.io/template-revision-hash: 88bd954d9
    leaderworkerset.sigs.k8s.io/worker-index: '0'
    statefulset.kubernetes.io/pod-name: serve-0
  name: serve-0
spec:
  containers:
  - image: none.invalid/server
    name: main
    resources:
      requests:
        cpu: '1'
        memory: 1Gi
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
    leaderworkerset.sigs.k8s.io/size: '3'
    scheduling.k8s.io/group-name: serve-0-88bd954d9
  labels:
    apps.kubernetes.io/pod-index: '1'
    controller-revision-hash: serve-0-66f886cbcb
    leaderworkerset.sigs.k8s.io/group-index: '0'
    leaderworkerset.sigs.k8s.io/group-key: c64651e2dc36faeae2eea7f1bc984c8f9688432f
    leaderworkerset.sigs.k8s.io/name: serve
    leaderworkerset.sigs.k8s.io/template-revision-hash: 88bd954d9
    leaderworkerset.sigs.k8s.io/worker-index: '1'
    statefulset.kubernetes.io/pod-name: serve-0-1
  name: serve-0-1
spec:
  containers:
  - image: none.invalid/server
    name: main
    resources:
      limits:
        nvidia.com/gpu: '2'
      requests:
        nvidia.com/gpu: '2'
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
    leaderworkerset.sigs.k8s.io/size: '3'
    scheduling.k8s.io/group-name: serve-0-88bd954d9
  labels:
    apps.kubernetes.io/pod-index: '2'
    controller-revision-hash: serve-0-66f886cbcb
    leaderworkerset.sigs.k8s.io/group-index: '0'
    leaderworkerset.sigs.k8s.io/group-key: c64651e2dc36faeae2eea7f1bc984c8f9688432f
    leaderworkerset.sigs.k8s.io/name: serve
    leaderworkerset.sigs.k8s.io/template-revision-hash: 88bd954d9
    leaderworkerset.sigs.k8s.io/worker-index: '2'
    statefulset.kubernetes.io/pod-name: serve-0-2
  name: serve-0-2
spec:
  containers:
  - image: none.invalid/server
    name: main
    resources:
      limits:
        nvidia.com/gpu: '2'
      requests:
        nvidia.com/gpu: '2'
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
  name: serve-0-88bd954d9
spec:
  minMember: 3
  minResources:
    cpu: '1'
    memory: 1Gi
