{{- if include "logkeel.operatorWanted" (list . .Values.podMonitor) }}
{{- if include "logkeel.hasDeployment" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "logkeel.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "logkeel.daemonLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
{{- end }}
{{- if include "logkeel.hasSidecar" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "logkeel.fullname" . }}-sidecar
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- toYaml .Values.sidecar.podSelector | nindent 6 }}
  podMetricsEndpoints:
    - port: logkeel
      interval: {{ .Values.podMonitor.interval }}
      # The Deployment's job, so that the alerts see one log when it moves between remote capture and sidecars.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ printf "%s/%s" .Release.Namespace (include "logkeel.fullname" .) | quote }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "logkeel.fullname" . }}-prestart
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector: {}
  podMetricsEndpoints:
    - port: logkeel-wait
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        # An init container answers only until its pod runs.
        - action: drop
          sourceLabels: [__meta_kubernetes_pod_container_init, __meta_kubernetes_pod_phase]
          regex: true;Running
        # Not the daemons' job, whose silent targets raise an alert.
        - action: replace
          targetLabel: job
          replacement: prestart
{{- end }}
