# Merge these into the values of Bitnami's Kafka chart. Helm replaces a list whole, so add to the lists that you
# have. Needs Kubernetes 1.29 or later; before that, move the sidecar to controller.sidecars and drop its restartPolicy.
# On OpenShift, leave out runAsUser and runAsGroup.
controller:
  initContainers:
    # Holds Kafka back while its disk is empty and the quorum is lost. With an intact disk it ends at once.
    - &prestart
      name: logkeel-prestart
      image: logkeel:0.2.0 # the image that you built
      args: [prestart, --listen, ":9465", --server-properties, /config/server.properties]
      env:
        - {name: LOGKEEL_CONFIG, value: /etc/logkeel/config/config.yaml}
        - name: LOGKEEL_PRESTART_REPLACE
          valueFrom: {configMapKeyRef: {name: logkeel-prestart, key: replace, optional: true}}
      ports:
        - {name: logkeel-wait, containerPort: 9465}
      resources:
        requests: {cpu: 50m, memory: 192Mi}
      securityContext:
        runAsUser: 1001
        runAsGroup: 1001
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: data, mountPath: /bitnami/kafka}
        - {name: kafka-config, mountPath: /config, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        - {name: logkeel-config, mountPath: /etc/logkeel/config, readOnly: true}
        - {name: logkeel-secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
        - {name: logkeel-login, mountPath: /etc/logkeel/secrets/kafka, readOnly: true}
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
        runAsUser: 1001
        runAsGroup: 1001
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: data, mountPath: /bitnami/kafka, readOnly: true}
        - {name: logkeel-config, mountPath: /etc/logkeel/config, readOnly: true}
        - {name: logkeel-secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
        - {name: logkeel-login, mountPath: /etc/logkeel/secrets/kafka, readOnly: true}
  extraVolumes: &volumes
    # Optional, so that the pod starts without them.
    - name: logkeel-config
      configMap: {name: logkeel-config, optional: true}
    - name: logkeel-secret
      secret: {secretName: logkeel, optional: true}
    - name: logkeel-login
      secret:
        secretName: kafka-user-passwords
        optional: true
        items:
          - {key: controller-password, path: controller-password}
          - {key: client-passwords, path: client-passwords}
broker:
  initContainers: [*prestart]
  extraVolumes: *volumes
# That chart's network policy would keep Prometheus out.
networkPolicy:
  extraIngress:
    - ports: [{port: 9464}, {port: 9465}]
