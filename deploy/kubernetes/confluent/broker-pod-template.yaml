# The brokers' pod overlay: as pod-template.yaml, without the sidecar.
spec:
  template:
    spec:
      $setElementOrder/initContainers:
        - name: config-init-container
        - name: logkeel-prestart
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
      volumes:
        - name: logkeel-tmp
          emptyDir: {}
        # Optional, so that the pod starts without them.
        - name: logkeel-config
          configMap: {name: logkeel-config, optional: true}
        - name: logkeel-secret
          secret: {secretName: logkeel, optional: true}
