# For helm/logkeel, installed as the release "logkeel" beside the cluster in this folder.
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
    bootstrap_servers: kafka:9092
    bootstrap_controllers:
      - kafka-controller-0.kafka-controller:9093
      - kafka-controller-1.kafka-controller:9093
      - kafka-controller-2.kafka-controller:9093
  kraft:
    metadata_log_dir: /var/lib/kafka/data/log
  topics: {}
