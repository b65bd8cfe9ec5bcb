{{/*
The containers that another chart, which has this one as a dependency, adds to Kafka's pods:

    initContainers:
      {{- include "logkeel.sidecar" .Subcharts.logkeel | nindent 8 }}
    volumes:
      {{- include "logkeel.sidecarVolumes" .Subcharts.logkeel | nindent 8 }}

A failing backup must never make the Kafka pod unready or keep it from starting. So the sidecar has no
probe and runs logkeel-sidecar, which outlives the daemon, and every Secret and ConfigMap is optional.
*/}}
{{- define "logkeel.sidecar" -}}
{{- if not (include "logkeel.hasSidecar" .) -}}
{{- fail "the logkeel sidecar needs config.kraft.metadata_log_dir or config.redpanda.data_directory" -}}
{{- end -}}
{{- with .Values.sidecar.prestart }}
{{- if and $.Values.sidecar.native (or .args .env) -}}
{{ include "logkeel.prestart" (list $ .) }}
{{ end }}
{{- end -}}
- name: logkeel
  {{- if .Values.sidecar.native }}
  restartPolicy: Always
  {{- end }}
  command: [logkeel-sidecar]
  ports:
    - name: logkeel
      containerPort: {{ include "logkeel.port" . }}
  {{- include "logkeel.besideKafka" (list . "sidecar.yaml" list) | nindent 2 }}
    - name: {{ .Values.sidecar.dataVolume | quote }}
      mountPath: {{ .Values.sidecar.dataMountPath | quote }}
      readOnly: true
{{- end }}

{{/*
The pre-start step alone, for initContainers. Takes the root, and a mapping like sidecar.prestart.
The ConfigMap logkeel-prestart exists only during a recovery that needs --replace.
*/}}
{{- define "logkeel.prestart" -}}
{{- $node := index . 1 -}}
{{- $source := dict "configMapKeyRef" (dict "name" "logkeel-prestart" "key" "replace") -}}
{{- $env := append ($node.env | default list) (dict "name" "LOGKEEL_PRESTART_REPLACE" "valueFrom" $source) -}}
{{- with index . 0 -}}
- name: logkeel-prestart
  args: {{ $node.args | default list | concat (list "prestart" "--listen" ":9465") | toStrings | toJson }}
  ports:
    - name: logkeel-wait
      containerPort: 9465
  {{- include "logkeel.besideKafka" (list . "config.yaml" $env) | nindent 2 }}
    - name: {{ .Values.sidecar.dataVolume | quote }}
      mountPath: {{ .Values.sidecar.dataMountPath | quote }}
    - name: logkeel-tmp
      mountPath: /tmp
    {{- with $node.volumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}

{{/* What those two share. Takes the root, the configuration's file name and more variables. It ends inside volumeMounts. */}}
{{- define "logkeel.besideKafka" -}}
{{- $values := (first .).Values -}}
{{- $env := concat $values.env (last .) | deepCopy -}}
{{- range $env -}}
{{- range pick (.valueFrom | default dict) "secretKeyRef" "configMapKeyRef" }}{{ $_ := set . "optional" true }}{{ end -}}
{{- end -}}
{{- $envFrom := deepCopy $values.envFrom -}}
{{- range $envFrom -}}
{{- range pick . "secretRef" "configMapRef" }}{{ $_ := set . "optional" true }}{{ end -}}
{{- end -}}
image: {{ include "logkeel.image" (first .) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
env:
  - name: LOGKEEL_CONFIG
    value: /etc/logkeel/config/{{ index . 1 }}
  {{- with $env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with $envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
resources: {{- toYaml $values.sidecar.resources | nindent 2 }}
securityContext: {{- mergeOverwrite (deepCopy $values.securityContext) $values.sidecar.securityContext | toYaml | nindent 2 }}
volumeMounts: {{- include "logkeel.volumeMounts" (first .) | nindent 2 }}
{{- end }}

{{- define "logkeel.sidecarVolumes" -}}
{{ include "logkeel.volumes" (list . true) }}
- name: logkeel-tmp
  emptyDir: {}
{{- end }}
