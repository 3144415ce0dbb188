apiVersion: v1
kind: Pod
metadata:
  annotations:
    berth/reservation: '{"version":1,"deadline":1798770574.4631293,"seats":[["spark-executor","large",2]]}'
    yunikorn.apache.org/task-group-name: spark-driver
    yunikorn.apache.org/task-groups: '[{"name":"spark-driver","minMember":1,"minResource":{"cpu":"1","memory":"1408Mi"}},{"name":"spark-executor","minMember":3,"minResource":{"cpu":"1500m","memory":"6758Mi"}}]'
  labels:
    spark-app-name: etl
    spark-app-selector: spark-cd0518bb43db4deab0cefbd916d22393
    spark-role: driver
    spark-version: 4.0.5
    sparkoperator.k8s.io/app-name: etl
    sparkoperator.k8s.io/launched-by-spark-operator: 'true'
    sparkoperator.k8s.io/mutated-by-spark-operator: 'true'
    sparkoperator.k8s.io/submission-id: d32c18c8-3a7f-4b07-a44f-69b12db0c8fa
  name: etl-driver
spec:
  containers:
  - image: none.invalid/spark
    name: spark-kubernetes-driver
    ports:
    - containerPort: 7078
      protocol: TCP
    - containerPort: 7079
      protocol: TCP
    - containerPort: 4040
      protocol: TCP
    resources:
      limits:
        memory: 1408Mi
      requests:
        cpu: '1'
        memory: 1408Mi
    volumeMounts:
    - {}
    - {}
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
    yunikorn.apache.org/task-group-name: spark-executor
  labels:
    spark-app-name: pythonpi
    spark-app-selector: spark-cd0518bb43db4deab0cefbd916d22393
    spark-exec-id: '1'
    spark-exec-resourceprofile-id: '0'
    spark-role: executor
    spark-version: 4.0.5
    sparkoperator.k8s.io/app-name: etl
    sparkoperator.k8s.io/launched-by-spark-operator: 'true'
    sparkoperator.k8s.io/mutated-by-spark-operator: 'true'
    sparkoperator.k8s.io/submission-id: d32c18c8-3a7f-4b07-a44f-69b12db0c8fa
  name: pythonpi-94f920a2cf072291-exec-1
spec:
  containers:
  - image: none.invalid/spark
    name: spark-kubernetes-executor
    ports:
    - containerPort: 7079
      protocol: TCP
    resources:
      limits:
        memory: 6758Mi
        nvidia.com/gpu: '1'
      requests:
        cpu: 1500m
        memory: 6758Mi
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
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
    yunikorn.apache.org/task-group-name: spark-executor
  labels:
    spark-app-name: pythonpi
    spark-app-selector: spark-cd0518bb43db4deab0cefbd916d22393
    spark-exec-id: '2'
    spark-exec-resourceprofile-id: '0'
    spark-role: executor
    spark-version: 4.0.5
    sparkoperator.k8s.io/app-name: etl
    sparkoperator.k8s.io/launched-by-spark-operator: 'true'
    sparkoperator.k8s.io/mutated-by-spark-operator: 'true'
    sparkoperator.k8s.io/submission-id: d32c18c8-3a7f-4b07-a44f-69b12db0c8fa
  name: pythonpi-94f920a2cf072291-exec-2
spec:
  containers:
  - image: none.invalid/spark
    name: spark-kubernetes-executor
    ports:
    - containerPort: 7079
      protocol: TCP
    resources:
      limits:
        memory: 6758Mi
        nvidia.com/gpu: '1'
      requests:
        cpu: 1500m
        memory: 6758Mi
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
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
    yunikorn.apache.org/task-group-name: spark-executor
  labels:
    spark-app-name: pythonpi
    spark-app-selector: spark-cd0518bb43db4deab0cefbd916d22393
    spark-exec-id: '3'
    spark-exec-resourceprofile-id: '0'
    spark-role: executor
    spark-version: 4.0.5
    sparkoperator.k8s.io/app-name: etl
    sparkoperator.k8s.io/launched-by-spark-operator: 'true'
    sparkoperator.k8s.io/mutated-by-spark-operator: 'true'
    sparkoperator.k8s.io/submission-id: d32c18c8-3a7f-4b07-a44f-69b12db0c8fa
  name: pythonpi-94f920a2cf072291-exec-3
spec:
  containers:
  - image: none.invalid/spark
    name: spark-kubernetes-executor
    ports:
    - containerPort: 7079
      protocol: TCP
    resources:
      limits:
        memory: 6758Mi
        nvidia.com/gpu: '1'
      requests:
        cpu: 1500m
        memory: 6758Mi
        nvidia.com/gpu: '1'
    volumeMounts:
    - {}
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
