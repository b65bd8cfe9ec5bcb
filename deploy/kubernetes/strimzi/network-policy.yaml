# Strimzi's own policy admits only Kafka and its operators to these ports. Policies add up.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: logkeel-to-my-cluster
spec:
  podSelector:
    matchLabels: {strimzi.io/name: my-cluster-kafka}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: logkeel, app.kubernetes.io/component: daemon}
      ports:
        - port: 9090
        - port: 9091
