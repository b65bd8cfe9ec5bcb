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
{{- end }}
