apiVersion: v2
name: logkeel
description: Continuous backup and restore of the control plane of a Kafka or Redpanda cluster
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [kafka, kraft, redpanda, backup]
