{{/* Short enough for a CronJob's name, which may have 52 characters, to end in "-verify". */}}
{{- define "logkeel.fullname" -}}
{{- if .Values.fullnameOverride -}}
{{ .Values.fullnameOverride }}
{{- else if regexMatch "^[0-9]" .Release.Name -}}
{{- /* A Service's name must start with a letter. */ -}}
logkeel-{{ .Release.Name | replace "." "-" | trunc 37 | trimAll "-" }}
{{- else if contains "logkeel" (trunc 45 .Release.Name) -}}
{{ .Release.Name | replace "." "-" | trunc 45 | trimAll "-" }}
{{- else -}}
{{ .Release.Name | replace "." "-" | trunc 37 | trimAll "-" }}-logkeel
{{- end -}}
{{- end }}

{{- define "logkeel.releaseLabels" -}}
app.kubernetes.io/name: logkeel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "logkeel.labels" -}}
{{ include "logkeel.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: logkeel-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Selects the Deployment's pods, and not the CronJob's. */}}
{{- define "logkeel.daemonLabels" -}}
{{ include "logkeel.releaseLabels" . }}
app.kubernetes.io/component: daemon
{{- end }}

{{- define "logkeel.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (ternary (include "logkeel.fullname" .) "default" .Values.serviceAccount.create) | quote }}
{{- end }}

{{- define "logkeel.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* Takes the root and a section with `enabled`. Gives "true" or nothing. */}}
{{- define "logkeel.operatorWanted" -}}
{{- $setting := toString (index . 1).enabled -}}
{{- $present := (index . 0).Capabilities.APIVersions.Has "monitoring.coreos.com/v1" -}}
{{- if or (eq $setting "true") (and (eq $setting "auto") $present) }}true{{ end -}}
{{- end }}
