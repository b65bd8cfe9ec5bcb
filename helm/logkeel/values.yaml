# logkeel's configuration, key for key. It needs store.url and a source.
#   kraft.remote, metadata and topics     run in this chart's Deployment
#   kraft.metadata_log_dir and redpanda   run in a sidecar, next to the files
# With kafka.bootstrap_servers, the state topics are backed up unless topics is false. With no other source,
# the metadata is polled too.
config: {}
#  store:
#    url: s3://my-bucket/prod
#  kafka:
#    bootstrap_servers: kafka:9092
#  topics:
#    include: ["orders-*"]
#  encryption:
#    key_files: [/etc/logkeel/secrets/logkeel/key]

# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: logkeel
  tag: "" # default: the chart's appVersion
  digest: "" # wins over the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Names of existing Secrets. Each appears as /etc/logkeel/secrets/<name>/<key>, for the *_file settings.
secrets: []
# These four are passed to Kubernetes as they are, for the Deployment, the CronJob and the sidecar.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

fullnameOverride: ""

serviceAccount:
  create: true
  name: ""
  # Cloud identity, such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
  annotations: {}

# The Deployment. While one replica writes, the other stands by.
replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    memory: 1Gi
# Keep it above archive.shutdown_timeout, the time for the last flush.
terminationGracePeriodSeconds: 30
podDisruptionBudget:
  enabled: true
service:
  enabled: true
  annotations: {}

# Pods of the Deployment and of the CronJob.
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# For the template logkeel.sidecar, which another chart includes in its pods.
sidecar:
  # The pod's volume with the node's data, and where Kafka mounts it. The sidecar only reads it.
  dataVolume: data
  dataMountPath: /var/lib/kafka/data
  # true: for initContainers (Kubernetes 1.29 or later), so that it stops after Kafka. false: for containers.
  native: true
  # Laid over securityContext. Set runAsUser if Kafka's user is not the pod's, and runAsNonRoot: false if it is root.
  securityContext: {}
  # No memory limit: a container that is killed for memory makes the Kafka pod unready until it is back.
  resources:
    requests:
      cpu: 50m
      memory: 192Mi
  # The pre-start step, which holds a KRaft node with a lost disk back until it may start. It is put ahead of a
  # native sidecar once args or env say which node this is, and mounts the data for writing.
  prestart:
    args: [] # such as [--server-properties, /etc/kafka/server.properties]
    env: [] # such as KAFKA_NODE_ID, as Kafka's own container has it
    volumeMounts: [] # that file, and any further log directory
  # Labels of the pods to scrape. Empty: every pod in the namespace that has a port named logkeel.
  podSelector: {}

# A CronJob that runs `logkeel verify` and `logkeel drill`.
verification:
  enabled: true
  schedule: "17 3 * * *"
  activeDeadlineSeconds: 7200
  resources:
    requests:
      cpu: 100m
      memory: 512Mi
    limits:
      memory: 2Gi
  drill:
    enabled: true
    # To boot Kafka from the restore, name an image built from deploy/image/drill.Dockerfile, and /opt/kafka.
    image: ""
    kafkaHome: ""
    # The source of the volume that the drill restores into. Default: an emptyDir.
    scratch: {}

# "auto" makes these two where the cluster has the Prometheus Operator's resource definitions.
podMonitor:
  enabled: auto
  # What your Prometheus selects by. For kube-prometheus-stack, release: <its release name>.
  labels: {}
  interval: 15s
prometheusRule:
  enabled: auto
  labels: {}
  # Label matchers added to every series in the rules. Default: namespace="<the release's>".
  scope: ""
  # Where your people read docs/alerts.md.
  runbookUrl: docs/alerts.md
  # Added to every alert.
  alertLabels: {}
  # By alert name: enabled, for and severity.
  overrides: {}

# A ConfigMap for Grafana's dashboard loader.
dashboard:
  enabled: true
  labels:
    grafana_dashboard: "1"
  annotations: {}
