# For helm/logkeel, installed as the release "logkeel" beside a release "kafka" of Bitnami's chart.
secrets: [logkeel]
config:
  store:
    url: s3://my-bucket/prod
    # Leave these two out if the pods have a cloud identity.
    access_key_id_file: /etc/logkeel/secrets/logkeel/access-key-id
    secret_access_key_file: /etc/logkeel/secrets/logkeel/secret-access-key
  encryption:
    key_files: [/etc/logkeel/secrets/logkeel/key]
  kafka:
    bootstrap_controllers:
      - kafka-controller-0.kafka-controller-headless:9093
      - kafka-controller-1.kafka-controller-headless:9093
      - kafka-controller-2.kafka-controller-headless:9093
    # That chart's default for the controller listener. The sidecar borrows the login of its own pod.
    controllers:
      security_protocol: SASL_PLAINTEXT
      sasl:
        mechanism: PLAIN
        username: controller_user
        password_file: /etc/logkeel/secrets/kafka/controller-password
  kraft:
    metadata_log_dir: /bitnami/kafka/data
