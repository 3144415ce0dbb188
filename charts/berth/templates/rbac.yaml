apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" . | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  # Even when fenced in: pods of every namespace take room on the nodes.
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses, podgroups, workloads]
    verbs: [list, watch]
  - apiGroups: [scheduling.run.ai, scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list, watch]
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
    resources: [elasticquotas, podgroups]
    verbs: [list, watch]
  - apiGroups: [kai.scheduler, kueue.x-k8s.io]
    resources: [topologies]
    verbs: [list, watch]
  - apiGroups: [kai.scheduler]
    resources: [schedulingshards]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch{{ if not .Values.scheduler.shadow }}, patch{{ end }}]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ base (.Values.scheduler.volcanoConfigMap | default "volcano-scheduler-configmap") | quote }}]
    verbs: [list, watch]
  {{- if and .Values.hami.enabled .Values.hami.configMap }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ base .Values.hami.configMap | quote }}]
    verbs: [get]
  {{- end }}
  {{- if not .Values.scheduler.shadow }}
  {{- if .Values.hami.enabled }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  {{- end }}
  {{- if (.Values.kueue).enabled }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, resourceflavors, workloads]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, workloads/status]
    verbs: [patch]
  # What a workload's pods will be given when they are made.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch{{ if .Values.scheduler.autoscaler }}, create, delete{{ end }}]
  {{- if has "on" (list .Values.scheduler.preemption .Values.scheduler.compaction) }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  - apiGroups: [scheduling.k8s.io, scheduling.run.ai, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  {{- if has "volcano" .Values.scheduler.names }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues/status]
    verbs: [patch]
  {{- end }}
  {{- if has "kai-scheduler" .Values.scheduler.names }}
  - apiGroups: [scheduling.run.ai]
    resources: [bindrequests]
    verbs: [get, list, create, delete]
  {{- end }}
  {{- if has "koord-scheduler" .Values.scheduler.names }}
  - apiGroups: [scheduling.sigs.k8s.io]
    resources: [elasticquotas]
    verbs: [patch]
  {{- end }}
  # Koordinator's CRD, and Volcano's older ones, have no status subresource.
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, patch, update, delete]
  # Newer API servers ask for `binding` too before an allocation may be written.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "berth.clusterName" . | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "berth.clusterName" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" . }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "berth.clusterName" . | quote }}
  namespace: {{ include "berth.configNamespace" . | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-configs, yunikorn-defaults]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "berth.clusterName" . | quote }}
  namespace: {{ include "berth.configNamespace" . | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "berth.clusterName" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- if not .Values.scheduler.shadow }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" . | nindent 2 }}
rules:
  # Berth creates its Lease with PUT, so `create` too can be confined to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "berth.name" . }}]
    verbs: [get, create, update]
  # The usage history. Server-side apply creates by name too.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - {{ include "berth.name" . }}-usage
      {{- range untilStep 1 13 1 }}
      - {{ include "berth.name" $ }}-usage-{{ printf "%02d" . }}
      {{- end }}
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "berth.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "berth.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
