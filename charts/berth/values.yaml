image:
  # Build it from the Dockerfile, and push it where your nodes can pull.
  repository: berth
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

scheduler:
  # Berth binds the pods whose spec.schedulerName is one of these.
  names: [berth]
  # Fences for a trial: a label selector for nodes, and a list of namespaces. Empty means all.
  nodeSelector: ""
  namespaces: []
  # frugal, spread or pack. Empty means as the queue file says, and else frugal.
  policy: ""
  # "on", "report" or "off", in quotes. Berth's account may evict only if this or the next is "on".
  preemption: "on"
  # With "on", pods that allow it are moved to make room. "report" only says which.
  compaction: report
  # Stand-in pods that ask an autoscaler for nodes. Berth's account may then create any pod.
  autoscaler: false
  # Volcano runs here too, so it is left to admit the PodGroups that have no pods yet.
  besideVolcano: false
  # NAMESPACE/NAME, if it is not volcano-system/volcano-scheduler-configmap.
  volcanoConfigMap: ""
  # Decide and compare, but write nothing. It runs as one replica, with no right to write.
  shadow: false
  logLevel: info
  # Where the ConfigMaps yunikorn-configs and yunikorn-defaults are. Empty means Berth's namespace.
  configNamespace: ""

queues:
  # The text of queues.yaml (--set-file queues.file=queues.yaml), and the keys that go beside it.
  # They make the ConfigMap yunikorn-defaults, which a yunikorn-configs of your own overrides.
  file: ""
  settings: {}

podGroups:
  # The CRD of the coscheduling PodGroup, if nothing else installs it. It outlives the release.
  installCRD: false

kueue:
  # Answer Kueue's AdmissionChecks whose controllerName is berth/capacity. Kueue must be installed.
  enabled: false
  # The name of one to create, for ClusterQueues to opt in to. Empty creates none.
  admissionCheck: berth
  # How long reserved room waits for its pods, such as 5m. Empty means 15m.
  timeout: ""

webhook:
  # Routes the pods of namespaces that opt in, and stamps and checks their users.
  enabled: false
  # Left alone, like kube-system and Berth's own. No user stamp is believed in them.
  skipNamespaces: []
  # While Berth is down, Ignore admits pods unrouted, outside its quotas. Fail refuses them.
  failurePolicy: Ignore
  # A TLS Secret for the Service's name, and its authority in PEM. Empty generates both.
  existingSecret: ""
  caBundle: ""
  # The authority, in PEM, of the certificate that the API server shows to webhooks. With it no
  # other caller is answered, and a pod over a ResourceQuota on cards is refused instead of waiting.
  clientCA: ""
  # Of the two webhook configurations, such as cert-manager.io/inject-ca-from.
  annotations: {}

hami:
  # Take the place of HAMi's scheduler and, with webhook.enabled, of its webhook. Berth's account
  # may then patch nodes, which is how device plugins are told whose turn it is.
  enabled: false
  # HAMi's device ConfigMap, as NAMESPACE/NAME. It must exist. Empty means the default names.
  configMap: kube-system/hami-scheduler-device

agent:
  # A DaemonSet that reports each node's cores. It mounts host paths, so the namespace must allow
  # that (Pod Security "privileged"). Without it, nodes are scheduled by quantity.
  enabled: false
  # Kubelet's --root-dir, and the folders in it that the agent must not see. Each must exist.
  kubeletRoot: /var/lib/kubelet
  hidden: [pods, pki, plugins, plugins_registry]
  # Kubelet's --config, then its --config-dir. Empty means config.yaml in kubeletRoot.
  kubeletConfig: []
  # Unit or environment files with kubelet's flags. Empty means kubeadm-flags.env in kubeletRoot.
  kubeletFlags: []
  # Requests below limits, or the agent would itself be an exclusive pod.
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 192Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]

tls:
  # A TLS Secret, with which port 9080 serves HTTPS. Empty leaves the token unencrypted.
  existingSecret: ""

token:
  # A Secret whose key `token` guards the routes that show workloads. Empty generates one.
  existingSecret: ""

# The rest is about Berth's own pods. One leads, and the others stand by.
replicas: 2
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 1Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}
