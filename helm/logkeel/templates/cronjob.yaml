{{- if .Values.verification.enabled }}
{{- $drill := .Values.verification.drill }}
{{- $labels := set (include "logkeel.releaseLabels" . | fromYaml) "app.kubernetes.io/component" "verification" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "logkeel.fullname" . }}-verify
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.verification.schedule | quote }}
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: {{ .Values.verification.activeDeadlineSeconds | int }}
      template:
        metadata:
          labels: {{- merge $labels .Values.podLabels | toYaml | nindent 12 }}
          {{- with .Values.podAnnotations }}
          annotations: {{- toYaml . | nindent 12 }}
          {{- end }}
        spec:
          {{- include "logkeel.pod" . | nindent 10 }}
          restartPolicy: Never
          # Side by side, so that each gives its verdict whatever the other finds. Either fails the Job.
          containers:
            - name: verify
              image: {{ include "logkeel.image" . | quote }}
              args: [verify]
              resources: {{- toYaml .Values.verification.resources | nindent 16 }}
              {{- include "logkeel.container" . | nindent 14 }}
                - name: logkeel-tmp
                  mountPath: /tmp
            {{- if $drill.enabled }}
            - name: drill
              image: {{ $drill.image | default (include "logkeel.image" .) | quote }}
              args: [drill{{ with $drill.kafkaHome }}, --kafka-home, {{ quote . }}{{ end }}]
              resources: {{- toYaml .Values.verification.resources | nindent 16 }}
              {{- include "logkeel.container" . | nindent 14 }}
                - name: logkeel-scratch
                  mountPath: /tmp
            {{- end }}
          volumes:
            {{- include "logkeel.volumes" (list . false) | nindent 12 }}
            - name: logkeel-tmp
              emptyDir: {}
            {{- if $drill.enabled }}
            - name: logkeel-scratch
              {{- $drill.scratch | default (dict "emptyDir" dict) | toYaml | nindent 14 }}
            {{- end }}
{{- end }}
