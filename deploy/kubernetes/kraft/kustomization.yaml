# Three KRaft controllers, each with logkeel as a sidecar, and three brokers. Needs Kubernetes 1.29 or later.
# The listeners are plaintext. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - controllers.yaml
  - brokers.yaml
configMapGenerator:
  - name: kafka
    files: [start.sh, controller.properties, broker.properties]
images:
  - name: logkeel
    newName: logkeel # the image that you built
    newTag: 0.2.0
