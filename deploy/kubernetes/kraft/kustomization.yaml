# Three KRaft controllers, each with logkeel as a sidecar, and three brokers. Every pod has the pre-start step.
# Needs Kubernetes 1.29 or later, and a namespace with no other Kafka. The listeners are plaintext. See docs/guides/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - controllers.yaml
  - brokers.yaml
configMapGenerator:
  - name: kafka
    files: [configure.sh, prestart.sh, start.sh, controller.properties, broker.properties]
images:
  - name: logkeel
    newName: logkeel # the image that you built
    newTag: 0.2.0
