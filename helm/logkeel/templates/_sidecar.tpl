{{/*
The sidecar, for a chart that has this one as a dependency:

    initContainers:
      {{- include "logkeel.sidecar" .Subcharts.logkeel | nindent 8 }}
    volumes:
      {{- include "logkeel.sidecarVolumes" .Subcharts.logkeel | nindent 8 }}

A failing backup must never make the Kafka pod unready or keep it from starting. So the container has no
probe, runs logkeel-sidecar, which outlives the daemon, and takes every Secret and ConfigMap as optional.
*/}}
{{- define "logkeel.sidecar" -}}
{{- if not (include "logkeel.hasSidecar" .) -}}
{{- fail "the logkeel sidecar needs config.kraft.metadata_log_dir or config.redpanda.data_directory" -}}
{{- end -}}
{{- $env := deepCopy .Values.env -}}
{{- range $env -}}
{{- range pick (.valueFrom | default dict) "secretKeyRef" "configMapKeyRef" }}{{ $_ := set . "optional" true }}{{ end -}}
{{- end -}}
{{- $envFrom := deepCopy .Values.envFrom -}}
{{- range $envFrom -}}
{{- range pick . "secretRef" "configMapRef" }}{{ $_ := set . "optional" true }}{{ end -}}
{{- end -}}
- name: logkeel
  image: {{ include "logkeel.image" . | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  {{- if .Values.sidecar.native }}
  restartPolicy: Always
  {{- end }}
  command: [logkeel-sidecar]
  env:
    - name: LOGKEEL_CONFIG
      value: /etc/logkeel/config/sidecar.yaml
    {{- with $env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $envFrom }}
  envFrom: {{- toYaml . | nindent 4 }}
  {{- end }}
  ports:
    - name: logkeel
      containerPort: {{ include "logkeel.port" . }}
  resources: {{- toYaml .Values.sidecar.resources | nindent 4 }}
  securityContext: {{- mergeOverwrite (deepCopy .Values.securityContext) .Values.sidecar.securityContext | toYaml | nindent 4 }}
  volumeMounts:
    - name: {{ .Values.sidecar.dataVolume | quote }}
      mountPath: {{ .Values.sidecar.dataMountPath | quote }}
      readOnly: true
    {{- include "logkeel.volumeMounts" . | nindent 4 }}
{{- end }}

{{- define "logkeel.sidecarVolumes" -}}
{{ include "logkeel.volumes" (list . true) }}
{{- end }}
