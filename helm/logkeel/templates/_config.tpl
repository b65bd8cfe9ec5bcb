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

{{/* Takes a section that may also be written as true or false. */}}
{{- define "logkeel.isOn" -}}
{{- $switch := kindIs "map" . | ternary (dig "enabled" true (kindIs "map" . | ternary . dict)) . -}}
{{ if not (has (toString $switch | lower) (list "false" "off" "no" "0")) }}true{{ end }}
{{- end }}

{{/* As in logkeel itself, brokers mean topics unless those are turned off. */}}
{{- define "logkeel.hasTopics" -}}
{{- $given := or (hasKey .Values.config "topics") (dig "kafka" "bootstrap_servers" "" .Values.config) -}}
{{ if $given }}{{ include "logkeel.isOn" (get .Values.config "topics") }}{{ end }}
{{- end }}

{{/* As in logkeel itself, brokers mean polling where no section names a log to back up. */}}
{{- define "logkeel.polls" -}}
{{- $config := .Values.config -}}
{{- $named := or (hasKey $config "kraft") (hasKey $config "redpanda") (and (hasKey $config "topics") (include "logkeel.hasTopics" .)) -}}
{{- if hasKey $config "metadata" -}}
{{ include "logkeel.isOn" $config.metadata }}
{{- else if and (not $named) (or (dig "kafka" "bootstrap_servers" "" $config) (dig "kafka" "properties_file" "" $config)) -}}
true
{{- end -}}
{{- end }}

{{- define "logkeel.hasNetworkSource" -}}
{{- $remote := and (hasKey .Values.config "kraft") (not (include "logkeel.readsKraftFiles" .)) -}}
{{ if or $remote (include "logkeel.hasTopics" .) (include "logkeel.polls" .) }}true{{ end }}
{{- end }}

{{/* With no source at all, one may still come from env or envFrom. */}}
{{- define "logkeel.hasDeployment" -}}
{{ if or (include "logkeel.hasNetworkSource" .) (not (include "logkeel.hasSidecar" .)) }}true{{ end }}
{{- end }}

{{- define "logkeel.daemonConfig" -}}
{{- $config := omit (include "logkeel.sharedConfig" . | fromYaml) "redpanda" -}}
{{- if include "logkeel.readsKraftFiles" . }}{{ $_ := unset $config "kraft" }}{{ end -}}
{{- if and (include "logkeel.hasTopics" .) (not (hasKey $config "topics")) }}{{ $_ := set $config "topics" dict }}{{ end -}}
{{- /* Those changes must not turn polling on or off. */ -}}
{{- if and (not (hasKey $config "metadata")) (or (include "logkeel.polls" .) (include "logkeel.hasSidecar" .)) -}}
{{- $_ := set $config "metadata" (include "logkeel.polls" . | empty | not) -}}
{{- end -}}
{{ toYaml $config }}
{{- end }}

{{- define "logkeel.sidecarConfig" -}}
{{- $config := include "logkeel.sharedConfig" . | fromYaml -}}
{{- if include "logkeel.hasTopics" . }}{{ $_ := set $config "topics" false }}{{ end -}}
{{- $_ := unset $config "metadata" -}}
{{- if not (include "logkeel.readsKraftFiles" .) }}{{ $_ := unset $config "kraft" }}{{ end -}}
{{ toYaml $config }}
{{- end }}

{{/* A secret that is written into `config` must not land in a ConfigMap. */}}
{{- define "logkeel.configIsSecret" -}}
{{ if regexMatch `(?m)^ *\w*(password|secret|token|access_key|access_key_id|key_pem|connection_string):` (toYaml .Values.config) }}true{{ end }}
{{- end }}
