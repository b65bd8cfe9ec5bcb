# For helm/logkeel, installed as the release "logkeel" beside a release "kafka" of Bitnami's chart.
secrets: [logkeel]
extraVolumes:
  - name: kafka-login
    secret:
      secretName: kafka-user-passwords
      items:
        - {key: controller-password, path: controller-password}
        - {key: client-passwords, path: client-passwords}
extraVolumeMounts:
  - {name: kafka-login, mountPath: /etc/logkeel/secrets/kafka, readOnly: true}
config:
  store:
    url: s3://my-bucket/prod
    # Leave these two out if the pods have a cloud identity.
    access_key_id_file: /etc/logkeel/secrets/logkeel/access-key-id
    secret_access_key_file: /etc/logkeel/secrets/logkeel/secret-access-key
  encryption:
    key_files: [/etc/logkeel/secrets/logkeel/key]
  kafka:
    # For the state topics. This is that chart's default client, whose file holds one password while it is the only one.
    bootstrap_servers: kafka:9092
    security_protocol: SASL_PLAINTEXT
    sasl:
      mechanism: SCRAM-SHA-256
      username: user1
      password_file: /etc/logkeel/secrets/kafka/client-passwords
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
