{{- if include "logkeel.hasDeployment" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "logkeel.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "logkeel.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # Daemons may overlap safely, so the new one starts before the old one stops.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "logkeel.daemonLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "logkeel.daemonLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "logkeel.daemonConfig" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "logkeel.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "logkeel.daemonLabels" . | nindent 14 }}
      containers:
        - name: logkeel
          image: {{ include "logkeel.image" . | quote }}
          args: [run]
          ports:
            - name: metrics
              containerPort: {{ include "logkeel.port" . }}
          # /healthz says that the process works. A restart would not cure a failing store or cluster.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 15
            failureThreshold: 8
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "logkeel.container" . | nindent 10 }}
            - name: logkeel-tmp
              mountPath: /tmp
      volumes:
        {{- include "logkeel.volumes" (list . false) | nindent 8 }}
        - name: logkeel-tmp
          emptyDir: {}
{{- end }}
