# The controllers' pod overlay for Confluent for Kubernetes. docs/guides/kubernetes.md has the commands that attach it.
# Needs Kubernetes 1.29 or later, and an operator that runs with --podoverlay-enabled=true.
# The user comes from the pod, so it is Kafka's. runAsNonRoot here would keep a pod that runs as root from starting.
spec:
  template:
    spec:
      # Without this, the merge puts new containers ahead of the operator's own, which writes kafka.properties.
      $setElementOrder/initContainers:
        - name: config-init-container
        - name: logkeel-prestart
        - name: logkeel
      initContainers:
        - name: config-init-container
        # Holds Kafka back while its disk is empty and the quorum is lost. With an intact disk it ends at once.
        - name: logkeel-prestart
          image: logkeel:0.2.0 # the image that you built
          args: [prestart, --listen, ":9465", --server-properties, /opt/confluentinc/etc/kafka/kafka.properties]
          env:
            - {name: LOGKEEL_CONFIG, value: /etc/logkeel/config/config.yaml}
            - name: LOGKEEL_PRESTART_REPLACE
              valueFrom: {configMapKeyRef: {name: logkeel-prestart, key: replace, optional: true}}
          ports:
            - {name: logkeel-wait, containerPort: 9465}
          resources:
            requests: {cpu: 50m, memory: 192Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data0, mountPath: /mnt/data/data0}
            - {name: pod-shared-workdir, mountPath: /opt/confluentinc/etc/kafka, readOnly: true}
            - {name: logkeel-tmp, mountPath: /tmp}
            - {name: logkeel-config, mountPath: /etc/logkeel/config, readOnly: true}
            - {name: logkeel-secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
        - name: logkeel
          image: logkeel:0.2.0 # the image that you built
          restartPolicy: Always # a native sidecar: it stops after Kafka, for a last flush
          # No probe and no memory limit, and a command that outlives the daemon: the backup never makes the pod unready.
          command: [logkeel-sidecar]
          env:
            - name: LOGKEEL_CONFIG
              value: /etc/logkeel/config/sidecar.yaml
          ports:
            - name: logkeel
              containerPort: 9464
          resources:
            requests: {cpu: 50m, memory: 192Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data0, mountPath: /mnt/data/data0, readOnly: true}
            - {name: logkeel-config, mountPath: /etc/logkeel/config, readOnly: true}
            - {name: logkeel-secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
      volumes:
        - name: logkeel-tmp
          emptyDir: {}
        # Optional, so that the pod starts without them.
        - name: logkeel-config
          configMap: {name: logkeel-config, optional: true}
        - name: logkeel-secret
          secret: {secretName: logkeel, optional: true}
