# A first try: one Kafka node, backed up to MinIO and watched by Prometheus. See docs/guides/kubernetes.md.
# The passwords are public and the backup is not encrypted, so the ports are open to this machine only.
name: logkeel

services:
  kafka:
    image: ${KAFKA_IMAGE:-apache/kafka:4.4.0}
    depends_on:
      prestart: {condition: service_completed_successfully}
    environment: &node
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes:
      - kafka:/var/lib/kafka/data

  # Holds Kafka back while its volume is empty and the backup knows the cluster. Otherwise it ends at once.
  prestart:
    build: ../..
    command: [prestart, --config, /etc/logkeel/config.yaml, --listen, ":9465"]
    # Kafka's user in its image.
    user: "1000:1000"
    read_only: true
    cap_drop: [ALL]
    tmpfs: [/tmp]
    environment: *node
    volumes:
      - ./logkeel.yaml:/etc/logkeel/config.yaml:ro
      # nocopy leaves it to Kafka's image to give a new volume its owner.
      - kafka:/var/lib/kafka/data:nocopy

  minio:
    image: ${MINIO_IMAGE:-minio/minio:RELEASE.2025-01-20T14-49-07Z}
    # logkeel never creates a bucket. On one drive, MinIO takes a folder for one.
    entrypoint: [sh, -c, "mkdir -p /data/backup && exec minio server /data --console-address :9001"]
    environment:
      MINIO_ROOT_USER: logkeel
      MINIO_ROOT_PASSWORD: not-a-secret
    ports:
      - 127.0.0.1:9000:9000
      - 127.0.0.1:9001:9001
    volumes:
      - minio:/data

  logkeel:
    build: ../..
    depends_on: [minio]
    user: "1000:1000"
    read_only: true
    cap_drop: [ALL]
    tmpfs: [/tmp]
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      LOGKEEL_CONFIG: /etc/logkeel/config.yaml
    ports:
      - 127.0.0.1:9464:9464
    volumes:
      - ./logkeel.yaml:/etc/logkeel/config.yaml:ro
      - kafka:/var/lib/kafka/data:ro

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro

volumes:
  kafka:
  minio:
