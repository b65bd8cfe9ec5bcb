{{- if and (include "logkeel.hasDeployment" .) .Values.service.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "logkeel.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "logkeel.daemonLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ include "logkeel.port" . }}
      targetPort: metrics
{{- end }}
