# A whole Prometheus configuration, to use or to copy from. It expects alerts.yaml beside it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # One job for each cluster, with "logkeel" in its name.
  - job_name: logkeel
    static_configs:
      - targets: ["127.0.0.1:9464"]
  # Every Kafka host. These answer only while a node waits to start, so keep "logkeel" out of this name.
  - job_name: prestart
    static_configs:
      - targets: ["127.0.0.1:9465"]
