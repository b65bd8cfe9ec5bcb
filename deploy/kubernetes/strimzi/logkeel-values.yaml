# For helm/logkeel, installed as the release "logkeel" beside a Kafka named my-cluster, whose controllers are
# nodes 0 to 2 of a pool named controller. Strimzi allows no sidecar, so the log is read over the network.
# Strimzi's own network policy admits pods with this label to the two listeners below. A second policy is no
# substitute: wherever Strimzi makes none, it would be the only one, and would shut out clients and the quorum.
podLabels:
  strimzi.io/kind: cluster-operator
secrets:
  - logkeel
  - my-cluster-cluster-ca-cert
  - my-cluster-cluster-operator-certs
config:
  store:
    url: s3://my-bucket/prod
    # Leave these two out if the pods have a cloud identity.
    access_key_id_file: /etc/logkeel/secrets/logkeel/access-key-id
    secret_access_key_file: /etc/logkeel/secrets/logkeel/secret-access-key
  encryption:
    key_files: [/etc/logkeel/secrets/logkeel/key]
  kafka:
    bootstrap_servers: my-cluster-kafka-bootstrap:9091
    # Write these as the nodes' certificates do: with the namespace (here kafka) and .svc.
    bootstrap_controllers:
      - my-cluster-controller-0.my-cluster-kafka-brokers.kafka.svc:9090
      - my-cluster-controller-1.my-cluster-kafka-brokers.kafka.svc:9090
      - my-cluster-controller-2.my-cluster-kafka-brokers.kafka.svc:9090
    # These two listeners trust only the cluster's own authority, so a KafkaUser's certificate will not do.
    # The operator's is renewed by Strimzi, and is a super user's: see docs/guides/kubernetes.md.
    tls:
      ca_file: /etc/logkeel/secrets/my-cluster-cluster-ca-cert/ca.crt
      cert_file: /etc/logkeel/secrets/my-cluster-cluster-operator-certs/cluster-operator.crt
      key_file: /etc/logkeel/secrets/my-cluster-cluster-operator-certs/cluster-operator.key
  kraft:
    remote: true
  topics: {}
