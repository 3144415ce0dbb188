apiVersion: v1
kind: Node
metadata:
  name: b1-r1-0
  labels: {kubernetes.io/hostname: b1-r1-0, example.com/block: b1, example.com/rack: r1, model: h100,
    nvidia.com/gpu.clique: a}
status:
  capacity: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: b1-r1-1
  labels: {kubernetes.io/hostname: b1-r1-1, example.com/block: b1, example.com/rack: r1, model: h100,
    nvidia.com/gpu.clique: a}
status:
  capacity: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: b2-r1-0
  labels: {kubernetes.io/hostname: b2-r1-0, example.com/block: b2, example.com/rack: r1, model: h100,
    nvidia.com/gpu.clique: a}
status:
  capacity: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: b2-r1-1
  labels: {kubernetes.io/hostname: b2-r1-1, example.com/block: b2, example.com/rack: r1, model: h100,
    nvidia.com/gpu.clique: a}
status:
  capacity: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  allocatable: {cpu: '8', memory: 32Gi, pods: '110', nvidia.com/gpu: '8'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: default}
spec:
  levels:
  - {nodeLabel: example.com/block}
  - {nodeLabel: example.com/rack}
  - {nodeLabel: kubernetes.io/hostname}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {model: h100}
  topologyName: default
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: main}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: h100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: main}
spec: {clusterQueue: main}
---
apiVersion: kai.scheduler/v1alpha1
kind: Topology
metadata: {name: tree}
spec:
  levels:
  - {nodeLabel: example.com/block}
  - {nodeLabel: example.com/rack, alias: rack}
  - {nodeLabel: kubernetes.io/hostname}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: b1-r1}
spec:
  tier: 1
  members:
  - type: Node
    selector:
      regexMatch: {pattern: ^b1-r1-}
  tierName: rack
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: b2-r1}
spec:
  tier: 1
  members:
  - type: Node
    selector:
      regexMatch: {pattern: ^b2-r1-}
  tierName: rack
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: b1}
spec:
  tier: 2
  members:
  - type: HyperNode
    selector:
      exactMatch: {name: b1-r1}
  tierName: block
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: b2}
spec:
  tier: 2
  members:
  - type: HyperNode
    selector:
      exactMatch: {name: b2-r1}
  tierName: block
---
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata: {name: domain}
spec:
  numNodes: 0
  channel:
    resourceClaimTemplate: {name: channel}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: a
  labels: {kueue.x-k8s.io/queue-name: main}
  resourceVersion: '7'
  uid: uid-a
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-preferred-topology: example.com/rack, kueue.x-k8s.io/workload: job-a}
    spec:
      containers:
      - name: main
        image: app
        resources:
          limits: {nvidia.com/gpu: 1}
      schedulingGates:
      - {name: kueue.x-k8s.io/topology}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-a
  resourceVersion: '7'
  uid: uid-job-a
  ownerReferences:
  - {apiVersion: batch/v1, kind: Job, name: a, controller: true}
spec:
  queueName: main
  podSets:
  - name: main
    count: 2
    template:
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {nvidia.com/gpu: 1}
status:
  admission:
    clusterQueue: main
    podSetAssignments:
    - name: main
      count: 2
      flavors: {nvidia.com/gpu: h100}
      resourceUsage: {nvidia.com/gpu: 2}
      topologyAssignment:
        levels: [kubernetes.io/hostname]
        slices:
        - domainCount: 2
          valuesPerLevel:
          - individual:
              prefix: b
              roots: [2-r1-1, 1-r1-0]
          podCounts: {universal: 1}
  conditions:
  - {type: QuotaReserved, status: 'True'}
  - {type: Admitted, status: 'True'}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sliced
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/block, kueue.x-k8s.io/podset-slice-required-topology: example.com/rack,
        kueue.x-k8s.io/podset-slice-size: '2'}
    spec:
      containers:
      - name: main
        image: app
        resources:
          limits: {nvidia.com/gpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: layered
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-slice-required-topology-constraints: '[{"topology": "example.com/block",
          "size": 2}, {"topology": "example.com/rack", "size": 1}]'}
    spec:
      containers:
      - name: main
        image: app
        resources:
          limits: {nvidia.com/gpu: 1}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: segments
  annotations: {kai.scheduler/topology-required-placement: example.com/block, kai.scheduler/topology: tree}
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        metadata: {}
        spec:
          containers:
          - name: main
            image: app
            resources:
              limits: {nvidia.com/gpu: 1}
    Worker:
      replicas: 2
      template:
        metadata:
          annotations: {kai.scheduler/segment-topology-required-placement: rack, kai.scheduler/segment-size: '2'}
        spec:
          containers:
          - name: main
            image: app
            resources:
              limits: {nvidia.com/gpu: 1}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: partitions}
spec:
  tasks:
  - name: w
    replicas: 2
    template:
      metadata: {}
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {nvidia.com/gpu: 1}
    partitionPolicy:
      totalPartitions: 1
      partitionSize: 2
      networkTopology: {highestTierAllowed: 1}
  networkTopology: {highestTierName: block}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: exclusive
  annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: example.com/rack}
spec:
  replicatedJobs:
  - name: w
    replicas: 1
    template:
      metadata: {}
      spec:
        parallelism: 2
        completions: 2
        completionMode: Indexed
        template:
          metadata: {}
          spec:
            containers:
            - name: main
              image: app
              resources:
                limits: {nvidia.com/gpu: 1}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serving
  annotations: {leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology: example.com/rack}
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata: {}
      spec:
        containers:
        - name: main
          image: app
          resources:
            limits: {nvidia.com/gpu: 1}
    subGroupPolicy: {subGroupSize: 2}
---
apiVersion: scheduling.run.ai/v2alpha2
kind: PodGroup
metadata: {name: g}
spec:
  subGroups:
  - name: all
    topologyConstraint: {topology: tree, requiredTopologyLevel: rack}
  - {name: a, parent: all, minMember: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: p
  labels: {kai.scheduler/subgroup-name: a}
  annotations: {pod-group-name: g}
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: q}
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: 1}
  resourceClaims:
  - {name: imex, resourceClaimTemplateName: channel}
