# For helm/logkeel, installed as the release "logkeel" beside a release "redpanda" of Redpanda's chart.
secrets: [logkeel]
extraVolumes:
  - name: redpanda-authority
    secret:
      secretName: redpanda-default-cert
      items: [{key: ca.crt, path: ca.crt}]
extraVolumeMounts:
  - {name: redpanda-authority, mountPath: /etc/logkeel/secrets/redpanda, readOnly: true}
config:
  store:
    url: s3://my-bucket/prod
    # Leave these two out if the pods have a cloud identity.
    access_key_id_file: /etc/logkeel/secrets/logkeel/access-key-id
    secret_access_key_file: /etc/logkeel/secrets/logkeel/secret-access-key
  encryption:
    key_files: [/etc/logkeel/secrets/logkeel/key]
  kafka:
    # For the state topics. Write it as the certificate does: with the namespace (here redpanda).
    bootstrap_servers: redpanda.redpanda.svc.cluster.local:9093
    tls:
      ca_file: /etc/logkeel/secrets/redpanda/ca.crt
  redpanda:
    data_directory: /var/lib/redpanda/data
    # For a cluster without TLS, write http:// and leave out the last two.
    admin_url: https://127.0.0.1:9644
    ca_file: /etc/logkeel/secrets/redpanda/ca.crt
    # The certificate names the pod, and the sidecar dials loopback.
    verify_hostname: false
