{{- if include "logkeel.operatorWanted" (list . .Values.prometheusRule) }}
{{- $values := .Values.prometheusRule }}
{{- $scope := $values.scope | default (printf "namespace=%q" .Release.Namespace) }}
{{- $rules := list }}
{{- range (first (.Files.Get "files/alerts.yaml" | fromYaml).groups).rules }}
{{- $override := get $values.overrides .alert | default dict }}
{{- if dig "enabled" true $override }}
{{- /* The Deployment's series must not hide that no sidecar was ever added, or ever started. */}}
{{- if and (eq .alert "LogkeelMetricsAbsent") (include "logkeel.hasSidecar" $) (include "logkeel.hasDeployment" $) }}
{{- $_ := set . "expr" (print .expr "or\nabsent(logkeel_timeline{log!~\"topics/.*\"})\n") }}
{{- end }}
{{- /* Every series gets the scope: first those that have matchers, then those that have none. */}}
{{- $expr := regexReplaceAll `\b((?:logkeel|kube|node)_\w+|up)\{` .expr "${1}{@, " }}
{{- $expr = regexReplaceAll `\b((?:logkeel|kube|node)_\w+)([^{\w])` $expr "${1}{@}${2}" }}
{{- /* The jobs and the CronJob are known by the release's name, which need not contain "logkeel". */}}
{{- $expr = replace ".*logkeel.*" (printf ".*%s.*" (include "logkeel.fullname" $)) $expr }}
{{- $_ := set . "expr" (replace "{@" (print "{" $scope) $expr) }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $values.runbookUrl (lower .alert)) }}
{{- $_ := mergeOverwrite .labels $values.alertLabels (pick $override "severity") }}
{{- $rules = append $rules (mergeOverwrite . (pick $override "for")) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "logkeel.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
    {{- with $values.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: logkeel
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
