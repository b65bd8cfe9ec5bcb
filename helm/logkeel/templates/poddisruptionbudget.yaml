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
  {{- if semverCompare ">=1.27-0" .Capabilities.KubeVersion.Version }}
  # Daemons that cannot start must not hold up the drain of a host, which Kafka may share.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "logkeel.daemonLabels" . | nindent 6 }}
{{- end }}
