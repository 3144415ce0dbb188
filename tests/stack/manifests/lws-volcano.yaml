apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: serve}
spec:
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        schedulerName: volcano
        containers:
          - {name: main, image: none.invalid/server, resources: {requests: {cpu: "1", memory: 1Gi}}}
    workerTemplate:
      spec:
        schedulerName: volcano
        containers:
          - {name: main, image: none.invalid/server, resources: {limits: {nvidia.com/gpu: "2"}}}
