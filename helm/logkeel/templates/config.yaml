{{- $secret := include "logkeel.configIsSecret" . -}}
apiVersion: v1
kind: {{ if $secret }}Secret{{ else }}ConfigMap{{ end }}
metadata:
  name: {{ include "logkeel.fullname" . }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
{{ if $secret }}stringData{{ else }}data{{ end }}:
  config.yaml: |
    {{- include "logkeel.daemonConfig" . | nindent 4 }}
  {{- if include "logkeel.hasSidecar" . }}
  sidecar.yaml: |
    {{- include "logkeel.sidecarConfig" . | nindent 4 }}
  {{- end }}
