# One Job for each controller's disk, for a restore by hand after the quorum is lost.
# docs/guides/kubernetes.md has the steps. Scale the StatefulSet to 0 first.
# This file is left out of kustomization.yaml on purpose.
#
# A Job writes nothing by itself. It logs the plan, and then holds the disk, the configuration and the key
# for the `kubectl exec` in which you confirm it. Disks in different zones cannot share a pod: hence three.
apiVersion: v1
kind: List
items:
  - apiVersion: batch/v1
    kind: Job
    metadata:
      name: logkeel-restore-0
      labels: &labels {app.kubernetes.io/name: logkeel, app.kubernetes.io/component: restore}
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 86400
      template:
        metadata:
          labels: *labels
        spec:
          <<: &pod
            restartPolicy: Never
            # The chart's, with its cloud identity.
            serviceAccountName: logkeel
            automountServiceAccountToken: false
            enableServiceLinks: false
            # Kafka's user, who must own the files.
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
              runAsGroup: 1000
              fsGroup: 1000
              fsGroupChangePolicy: OnRootMismatch
              seccompProfile: {type: RuntimeDefault}
            # Pods on one host can share a ReadWriteOnce claim. This keeps a Job off a running controller's disk.
            affinity:
              podAntiAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  - topologyKey: kubernetes.io/hostname
                    labelSelector:
                      matchLabels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: controller}
          containers:
            - <<: &container
                name: restore
                image: logkeel:0.2.0 # the image that you built
                command:
                  - sh
                  - -c
                  - |
                    trap 'exit 0' TERM
                    logkeel restore kraft --node-id "$NODE_ID" --to "$LOG_DIR" --dry-run
                    echo "Nothing was written. Go on with kubectl exec, and delete this Job afterwards."
                    sleep 86400 &
                    wait
                resources:
                  requests: {cpu: 100m, memory: 512Mi}
                securityContext:
                  readOnlyRootFilesystem: true
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
                volumeMounts:
                  - {name: data, mountPath: /var/lib/kafka/data}
                  - {name: config, mountPath: /etc/logkeel/config, readOnly: true}
                  - {name: secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
                  - {name: tmp, mountPath: /tmp}
              env:
                - {name: NODE_ID, value: "0"}
                - &log-dir {name: LOG_DIR, value: /var/lib/kafka/data/log}
                - &settings {name: LOGKEEL_CONFIG, value: /etc/logkeel/config/config.yaml}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: data-kafka-controller-0}}
            - &config {name: config, configMap: {name: logkeel-config}}
            - &secret {name: secret, secret: {secretName: logkeel}}
            - &tmp {name: tmp, emptyDir: {}}

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: logkeel-restore-1, labels: *labels}
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 86400
      template:
        metadata: {labels: *labels}
        spec:
          <<: *pod
          containers:
            - <<: *container
              env: [{name: NODE_ID, value: "1"}, *log-dir, *settings]
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: data-kafka-controller-1}}
            - *config
            - *secret
            - *tmp

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: logkeel-restore-2, labels: *labels}
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 86400
      template:
        metadata: {labels: *labels}
        spec:
          <<: *pod
          containers:
            - <<: *container
              env: [{name: NODE_ID, value: "2"}, *log-dir, *settings]
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: data-kafka-controller-2}}
            - *config
            - *secret
            - *tmp
