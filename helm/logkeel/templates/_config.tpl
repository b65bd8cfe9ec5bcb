{{/* The value `config` is split in two: sources that read files go to the sidecar, the others to the Deployment. */}}

{{- define "logkeel.sharedConfig" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := dig "store" "url" "" $config | required "set config.store.url, such as s3://my-bucket/prod" -}}
{{- $_ := set $config "http" (merge (dig "http" dict $config) (dict "listen" ":9464")) -}}
{{ toYaml $config }}
{{- end }}

{{- define "logkeel.port" -}}
{{- $listen := dig "http" "listen" ":9464" .Values.config | toString -}}
{{- if not (regexMatch `^(0\.0\.0\.0|\[::\])?:[0-9]+$` $listen) -}}
{{- fail (printf "probes and Prometheus cannot reach config.http.listen=%s; write it like :9464" $listen) -}}
{{- end -}}
{{ regexFind "[0-9]+$" $listen }}
{{- end }}

{{- define "logkeel.readsKraftFiles" -}}
{{ if dig "kraft" "metadata_log_dir" "" .Values.config }}true{{ end }}
{{- end }}

{{- define "logkeel.hasSidecar" -}}
{{ if or (include "logkeel.readsKraftFiles" .) (hasKey .Values.config "redpanda") }}true{{ end }}
{{- end }}

{{/* As in logkeel itself, brokers mean topics unless those are turned off. */}}
{{- define "logkeel.hasTopics" -}}
{{- $topics := get .Values.config "topics" -}}
{{- $switch := kindIs "map" $topics | ternary (dig "enabled" true (kindIs "map" $topics | ternary $topics dict)) $topics -}}
{{- $given := or (hasKey .Values.config "topics") (dig "kafka" "bootstrap_servers" "" .Values.config) -}}
{{ if and $given (not (has (toString $switch | lower) (list "false" "off" "no" "0"))) }}true{{ end }}
{{- end }}

{{- define "logkeel.hasNetworkSource" -}}
{{- $remote := and (hasKey .Values.config "kraft") (not (include "logkeel.readsKraftFiles" .)) -}}
{{ if or $remote (include "logkeel.hasTopics" .) }}true{{ end }}
{{- end }}

{{/* With no source at all, one may still come from env or envFrom. */}}
{{- define "logkeel.hasDeployment" -}}
{{ if or (include "logkeel.hasNetworkSource" .) (not (include "logkeel.hasSidecar" .)) }}true{{ end }}
{{- end }}

{{- define "logkeel.daemonConfig" -}}
{{- $config := omit (include "logkeel.sharedConfig" . | fromYaml) "redpanda" -}}
{{- if include "logkeel.readsKraftFiles" . }}{{ $_ := unset $config "kraft" }}{{ end -}}
{{- if and (include "logkeel.hasTopics" .) (not (hasKey $config "topics")) }}{{ $_ := set $config "topics" dict }}{{ end -}}
{{ toYaml $config }}
{{- end }}

{{- define "logkeel.sidecarConfig" -}}
{{- $config := include "logkeel.sharedConfig" . | fromYaml -}}
{{- if include "logkeel.hasTopics" . }}{{ $_ := set $config "topics" false }}{{ end -}}
{{- if not (include "logkeel.readsKraftFiles" .) }}{{ $_ := unset $config "kraft" }}{{ end -}}
{{ toYaml $config }}
{{- end }}

{{/* A secret that is written into `config` must not land in a ConfigMap. */}}
{{- define "logkeel.configIsSecret" -}}
{{ if regexMatch `(?m)^ *\w*(password|secret|token|access_key|access_key_id|key_pem|connection_string):` (toYaml .Values.config) }}true{{ end }}
{{- end }}
