{{- if and (.Values.kueue).enabled (.Values.kueue).admissionCheck (not .Values.scheduler.shadow) }}
{{- $old := and (.Capabilities.APIVersions.Has "kueue.x-k8s.io/v1beta1") (not (.Capabilities.APIVersions.Has "kueue.x-k8s.io/v1beta2")) }}
apiVersion: kueue.x-k8s.io/{{ ternary "v1beta1" "v1beta2" $old }}
kind: AdmissionCheck
metadata:
  name: {{ .Values.kueue.admissionCheck | quote }}
  labels: {{- include "berth.labels" . | nindent 4 }}
  {{- with .Values.kueue.timeout }}
  annotations:
    berth/timeout: {{ quote . }}
  {{- end }}
spec:
  controllerName: berth/capacity
{{- end }}
