# /etc/logkeel/config.yaml on a KRaft controller.
store:
  url: s3://my-bucket/prod
kafka:
  bootstrap_servers: [broker-1:9092, broker-2:9092, broker-3:9092]  # for the state topics
  bootstrap_controllers: [controller-1:9093, controller-2:9093, controller-3:9093]
kraft:
  metadata_log_dir: /var/lib/kafka/data
encryption:
  # The units replace this with their copy. Should they fail to, the daemon stops and stores nothing in the clear.
  key_files: [/etc/logkeel/key]
http:
  # For a Prometheus on another host. The endpoints ask for no login, so keep the port inside your network.
  listen: 0.0.0.0:9464
