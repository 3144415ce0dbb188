{{- $name := include "berth.webhookSecret" . }}
{{- if $name }}
{{- $host := printf "%s.%s.svc" (include "berth.name" .) .Release.Namespace }}
{{- $authority := .Values.webhook.caBundle | b64enc }}
{{- if not .Values.webhook.existingSecret }}
{{- /* An upgrade keeps the certificate that is installed. */}}
{{- $tls := dig "data" (dict) (lookup "v1" "Secret" .Release.Namespace $name) }}
{{- if not $tls }}
{{- $ca := genCA "berth-webhook-ca" 3650 }}
{{- $leaf := genSignedCert "berth-webhook" nil (list $host) 3650 $ca }}
{{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
{{- $authority = get $tls "ca.crt" }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
data: {{- toYaml $tls | nindent 2 }}
{{- end }}
{{- with .Values.webhook.clientCA }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" $ }}-client-ca
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
data:
  client-ca.crt: {{ quote . }}
{{- end }}
{{- $common := dict "root" . "authority" $authority }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "berth.webhookMetadata" . | nindent 2 }}
webhooks:
  # Routes and stamps. If Berth is down, by default the object goes in as it is.
  - name: route.{{ $host }}
    {{- include "berth.webhook" (merge (dict "path" "/mutate") $common) | nindent 4 }}
    {{- include "berth.webhookNamespaces" . | nindent 4 }}
    failurePolicy: {{ .Values.webhook.failurePolicy | default "Ignore" }}
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      {{- include "berth.webhookWorkloads" . | nindent 6 }}
    matchConditions:
      - name: not-a-daemon
        expression: request.userInfo.username != "system:serviceaccount:kube-system:daemon-set-controller"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "berth.webhookMetadata" . | nindent 2 }}
webhooks:
  # Refuses forged stamps, even if Berth is down. So it is asked only about a stamp that is new.
  - name: stamps.{{ $host }}
    {{- include "berth.webhook" (merge (dict "path" "/validate") $common) | nindent 4 }}
    {{- include "berth.webhookNamespaces" . | nindent 4 }}
    failurePolicy: Fail
    rules:
      # A status update and a Binding can each set a pod's annotations.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status, pods/binding, bindings]
      {{- include "berth.webhookWorkloads" . | nindent 6 }}
    matchConditions:
      # Kubernetes' controllers copy stamps that have been checked, and must work in an outage.
      - name: not-a-controller
        expression: >-
          !request.userInfo.username.startsWith("system:serviceaccount:kube-system:")
          && request.userInfo.username != "system:kube-controller-manager"
      - name: stamp-is-new
        expression: >-
          [[object, oldObject].map(it, it == null ? {} : it)
            .map(it, it.?spec.?jobTemplate.orValue(it))
            .map(it, it.?spec.?template.orValue(it))
            .map(it, it.?metadata.?annotations[?"yunikorn.apache.org/user.info"].orValue(""))
          ].exists(stamps, stamps[0] != stamps[1] && (stamps[0] != "" || request.kind.kind == "Pod"))
          || request.kind.kind == "Binding"
            && object.?metadata.?annotations[?"yunikorn.apache.org/user.info"].hasValue()
  # Refuses a bad queue file. If Berth is down it goes in, and is never used.
  - name: queues.{{ $host }}
    {{- include "berth.webhook" (merge (dict "path" "/validate") $common) | nindent 4 }}
    failurePolicy: Ignore
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ include "berth.configNamespace" . | quote }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
    matchConditions:
      - name: is-yunikorns
        expression: request.name in ["yunikorn-configs", "yunikorn-defaults"]
{{- end }}
