apiVersion: v1
kind: Node
metadata:
  name: h
  labels: {kubernetes.io/hostname: h, model: h100}
spec: {}
status:
  capacity: {cpu: '64', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '64', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {model: h100}
  nodeTaints:
  - {key: k, effect: NoSchedule}
  tolerations:
  - {key: k, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100}
spec:
  nodeLabels: {model: a100}
---
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations: {frameworks: [batch/job, pod]}
fairSharing:
  preemptionStrategies: [LessThanInitialShare]
resources:
  excludeResourcePrefixes: [cpu]
  transformations:
  - input: a.io/half
    strategy: Replace
    outputs: {nvidia.com/gpu: 500m}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata: {name: lab}
spec:
  parentName: all
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: h100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 0, borrowingLimit: 2}
  fairSharing: {weight: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: urgent}
value: 9
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: fit}
spec: {controllerName: berth/capacity}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: h100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 4}
    - name: a100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 1}
  cohortName: lab
  preemption:
    withinClusterQueue: LowerPriority
    reclaimWithinCohort: Any
    borrowWithinCohort: {policy: LowerPriority, maxPriorityThreshold: 5}
  flavorFungibility: {whenCanBorrow: TryNextFlavor}
  admissionChecksStrategy:
    admissionChecks:
    - name: fit
      onFlavors: [h100]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: nlp}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: h100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 4, lendingLimit: 3}
  cohortName: lab
  queueingStrategy: StrictFIFO
status:
  flavorsReservation:
  - name: h100
    resources:
    - {name: nvidia.com/gpu, total: '6'}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: nlp}
spec: {clusterQueue: nlp}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: old
  labels: {kueue.x-k8s.io/queue-name: nlp}
  annotations: {}
  resourceVersion: '7'
  uid: uid-old
spec:
  suspend: false
  parallelism: 2
  template:
    spec:
      containers:
      - name: main
        image: app
        resources:
          limits: {nvidia.com/gpu: 3}
      nodeSelector: {model: h100}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-old
  resourceVersion: '7'
  uid: uid-job-old
  ownerReferences:
  - {apiVersion: batch/v1, kind: Job, name: old, controller: true}
spec:
  queueName: nlp
  podSets:
  - name: main
    count: 2
    template:
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {nvidia.com/gpu: 3}
status:
  admission:
    clusterQueue: nlp
    podSetAssignments:
    - name: main
      count: 2
      flavors: {nvidia.com/gpu: h100}
      resourceUsage: {nvidia.com/gpu: 6}
  conditions:
  - {type: QuotaReserved, status: 'True'}
  - {type: Admitted, status: 'True'}
  reclaimablePods:
  - {name: main, count: 0}
---
apiVersion: v1
kind: Pod
metadata:
  name: old-0
  resourceVersion: '7'
  uid: uid-old-0
  ownerReferences:
  - {apiVersion: batch/v1, kind: Job, name: old, controller: true}
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: 3}
  nodeSelector: {model: h100}
  nodeName: h
  priority: 0
---
apiVersion: v1
kind: Pod
metadata:
  name: old-1
  resourceVersion: '7'
  uid: uid-old-1
  ownerReferences:
  - {apiVersion: batch/v1, kind: Job, name: old, controller: true}
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: 3}
  nodeSelector: {model: h100}
  nodeName: h
  priority: 0
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {kueue.x-k8s.io/queue-name: vision, kueue.x-k8s.io/priority-class: urgent}
  annotations: {kueue.x-k8s.io/job-min-parallelism: '1'}
spec:
  suspend: true
  parallelism: 3
  template:
    spec:
      containers:
      - name: main
        image: app
        resources:
          limits: {nvidia.com/gpu: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: bare, resourceVersion: '7', uid: uid-bare}
spec:
  queueName: vision
  podSets:
  - name: main
    count: 2
    template:
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {nvidia.com/gpu: 2}
status:
  resourceRequests:
  - name: main
    resources: {nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata:
  name: a
  labels: {kueue.x-k8s.io/queue-name: nlp}
  annotations: {kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '2'}
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: 1}
  schedulingGates:
  - {name: kueue.x-k8s.io/admission}
---
apiVersion: v1
kind: Pod
metadata:
  name: b
  labels: {kueue.x-k8s.io/queue-name: nlp}
  annotations: {kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '2'}
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: 1}
  schedulingGates:
  - {name: kueue.x-k8s.io/admission}
