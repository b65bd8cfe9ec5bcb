# For helm/logkeel, installed as the release "logkeel" beside a KRaftController named kraftcontroller and a
# Kafka named kafka. If their listeners are secured, add kafka.properties_file or kafka.controllers.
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
    bootstrap_servers: kafka:9071
    bootstrap_controllers:
      - kraftcontroller-0.kraftcontroller:9074
      - kraftcontroller-1.kraftcontroller:9074
      - kraftcontroller-2.kraftcontroller:9074
  kraft:
    metadata_log_dir: /mnt/data/data0/logs
  topics: {}
