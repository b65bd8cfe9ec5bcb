{{/* Takes the root, and whether the pod must start even if the configuration or a Secret is missing. */}}
{{- define "logkeel.volumes" -}}
{{- $optional := index . 1 -}}
{{- with index . 0 -}}
- name: logkeel-config
  {{- if include "logkeel.configIsSecret" . }}
  secret:
    secretName: {{ include "logkeel.fullname" . }}-config
  {{- else }}
  configMap:
    name: {{ include "logkeel.fullname" . }}-config
  {{- end }}
    optional: {{ $optional }}
{{- range $index, $name := .Values.secrets }}
- name: logkeel-secret-{{ $index }}
  secret:
    secretName: {{ $name | quote }}
    optional: {{ $optional }}
{{- end }}
{{- with deepCopy .Values.extraVolumes }}
{{- range $optional | ternary . list }}
{{- range append (dig "projected" "sources" list .) . }}
{{- range pick . "secret" "configMap" }}{{ $_ := set . "optional" true }}{{ end }}
{{- end }}
{{- end }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "logkeel.volumeMounts" -}}
- name: logkeel-config
  mountPath: /etc/logkeel/config
  readOnly: true
{{- range $index, $name := .Values.secrets }}
- name: logkeel-secret-{{ $index }}
  mountPath: /etc/logkeel/secrets/{{ $name }}
  readOnly: true
{{- end }}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What the containers of the Deployment and the CronJob share. It ends inside volumeMounts. */}}
{{- define "logkeel.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
env:
  - name: LOGKEEL_CONFIG
    value: /etc/logkeel/config/config.yaml
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts: {{- include "logkeel.volumeMounts" . | nindent 2 }}
{{- end }}

{{/* What their pods share. logkeel never calls the Kubernetes API, and cloud identity brings its own token. */}}
{{- define "logkeel.pod" -}}
serviceAccountName: {{ include "logkeel.serviceAccountName" . }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}
