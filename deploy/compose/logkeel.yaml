store:
  url: s3://backup/first-try
  endpoint: http://minio:9000
  region: us-east-1
  access_key_id: logkeel
  secret_access_key: not-a-secret
kafka:
  bootstrap_servers: kafka:9092
  bootstrap_controllers: kafka:9093
kraft:
  metadata_log_dir: /var/lib/kafka/data
# The known state topics, as they appear.
topics: {}
http:
  listen: 0.0.0.0:9464
