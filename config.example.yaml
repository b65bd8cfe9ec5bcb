# logkeel run --config config.example.yaml
#
# Only store.url and one source (kraft, redpanda or brokers) are required. `logkeel doctor` checks the result,
# and docs/reference/configuration.md lists every key. Each is also a variable, such as LOGKEEL_STORE__URL.

store:
  url: s3://my-bucket/prod  # or gs://..., az://..., or a directory; one for each cluster
  # endpoint: https://minio.example.com:9000

kafka:
  bootstrap_servers: 127.0.0.1:9092  # with brokers, the state topics are backed up
  bootstrap_controllers: 127.0.0.1:9093  # list them all; they answer while every broker is down
  # properties_file: /etc/kafka/client.properties

# The controller log. Where logkeel cannot run beside a controller, write `remote: true` in place of the directory.
kraft:
  metadata_log_dir: /var/lib/kafka/data  # holds meta.properties

# Topics beside the state topics of Kafka, Schema Registry, Connect, ksqlDB and others. `topics: false` takes none at all.
# topics:
#   include: ["orders-*"]  # names and globs
#   exclude: ["*-tmp"]

# Where the controllers cannot be reached, poll the brokers in place of kraft. It also goes beside redpanda.
# metadata:
#   interval: 10s

# Redpanda's controller log, in place of kraft.
# redpanda:
#   data_directory: /var/lib/redpanda/data
#   admin_url: http://127.0.0.1:9644

# A backup holds the cluster's passwords. Make a key with `logkeel keygen`, and keep a copy away from the cluster.
# encryption:
#   key_files: [/etc/logkeel/key]
#   required: true  # refuse unencrypted objects; only for a backup that has had a key from its start

# Nothing is pruned until this is set.
# retention:
#   keep: 30d

http:
  listen: 127.0.0.1:9464  # /metrics, /healthz and /status
