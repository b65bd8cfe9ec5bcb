{{- if and (include "logkeel.hasDeployment" .) .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "logkeel.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "logkeel.daemonLabels" . | nindent 6 }}
{{- end }}
