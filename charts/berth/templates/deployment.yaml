{{- $webhookSecret := include "berth.webhookSecret" . -}}
{{- /* `--reuse-values` from an earlier chart has no `tls`. */ -}}
{{- $tlsSecret := (.Values.tls).existingSecret -}}
{{- $scheme := empty $tlsSecret | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ include "berth.replicas" . }}
  selector:
    matchLabels: {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "berth.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - scheduler
            - --listen=0.0.0.0:9080
            {{- if $tlsSecret }}
            - --tls=/etc/berth-tls
            {{- end }}
            - --token-file=/etc/berth/token
            - --lease-namespace={{ .Release.Namespace }}
            - --lease-name={{ include "berth.name" . }}
            - --config-namespace={{ include "berth.configNamespace" . }}
            {{- if and .Values.hami.enabled .Values.hami.configMap }}
            - {{ printf "--hami-config=%s" .Values.hami.configMap | quote }}
            {{- end }}
            {{- if $webhookSecret }}
            {{- if .Values.hami.enabled }}
            - --webhook-cards
            {{- end }}
            - --webhook-listen=0.0.0.0:9443
            - --webhook-tls=/etc/berth-webhook
            {{- with .Values.webhook.skipNamespaces }}
            - {{ join "," . | printf "--webhook-skip=%s" | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.scheduler }}
            {{- with .policy }}
            - --policy={{ . }}
            {{- end }}
            - --preemption={{ .preemption }}
            - --compaction={{ .compaction | default "report" }}
            {{- if .autoscaler }}
            - --autoscaler
            {{- end }}
            {{- with .volcanoConfigMap }}
            - {{ printf "--volcano-config=%s" . | quote }}
            {{- end }}
            {{- if .besideVolcano }}
            - --beside-volcano
            {{- end }}
            - --log-level={{ .logLevel }}
            {{- range .names }}
            - {{ printf "--scheduler-name=%s" . | quote }}
            {{- end }}
            {{- with .nodeSelector }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- with .namespaces }}
            - {{ join "," . | printf "--namespaces=%s" | quote }}
            {{- end }}
            {{- if .shadow }}
            - --shadow
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9080}
            {{- if $webhookSecret }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/berth, readOnly: true}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /etc/berth-tls, readOnly: true}
            {{- end }}
            {{- if $webhookSecret }}
            - {name: webhook, mountPath: /etc/berth-webhook, readOnly: true}
            {{- end }}
      volumes:
        - name: token
          secret:
            secretName: {{ .Values.token.existingSecret | default (include "berth.name" .) | quote }}
            defaultMode: 288 # 0440
        {{- with $tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- with $webhookSecret }}
        - name: webhook
          {{- if $.Values.webhook.clientCA }}
          projected:
            defaultMode: 288
            sources:
              - secret: {name: {{ quote . }}}
              - configMap: {name: {{ include "berth.name" $ }}-client-ca}
          {{- else }}
          secret: {secretName: {{ quote . }}, defaultMode: 288}
          {{- end }}
        {{- end }}
      affinity:
        # Preferred, so that a cluster of one node can still install and upgrade.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "berth.selector" . | nindent 20 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
