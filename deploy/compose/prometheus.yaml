global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: logkeel
    static_configs:
      - targets: ["logkeel:9464"]
  - job_name: prestart
    static_configs:
      - targets: ["prestart:9465"]
