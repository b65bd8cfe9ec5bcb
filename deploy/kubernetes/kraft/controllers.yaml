apiVersion: v1
kind: Service
metadata:
  name: kafka-controller
spec:
  clusterIP: None
  # The nodes must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: controller}
  ports:
    - {name: controller, port: 9093}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kafka-controller
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: controller}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka-controller
spec:
  serviceName: kafka-controller
  replicas: 3
  podManagementPolicy: Parallel
  # The probe sees only an open port. This gives a restarted node time to catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: controller}
    spec:
      automountServiceAccountToken: false
      # A Service named kafka would otherwise set KAFKA_* variables.
      enableServiceLinks: false
      # Kafka's shutdown, and then logkeel's last flush.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: controller}
      initContainers:
        # Holds Kafka back while its disk is empty and the quorum is lost. With an intact disk it ends at once.
        - name: logkeel-prestart
          image: logkeel:0.2.0 # the image that you built
          command: [sh, /etc/kafka-start/prestart.sh]
          env:
            - {name: ROLE, value: controller}
            - {name: FIRST_NODE_ID, value: "0"}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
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
            - {name: data, mountPath: /var/lib/kafka/data}
            - {name: start, mountPath: /etc/kafka-start, readOnly: true}
            - {name: tmp, mountPath: /tmp}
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
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data, readOnly: true}
            - {name: logkeel-config, mountPath: /etc/logkeel/config, readOnly: true}
            - {name: logkeel-secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
      containers:
        - name: kafka
          image: apache/kafka:4.4.0
          command: [sh, /etc/kafka-start/start.sh]
          env:
            - {name: ROLE, value: controller}
            - {name: FIRST_NODE_ID, value: "0"}
            - {name: LOG_DIR, value: /tmp/logs}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: FORMAT_CLUSTER_ID
              valueFrom: {configMapKeyRef: {name: kafka-format, key: cluster-id, optional: true}}
          ports:
            - {name: controller, containerPort: 9093}
          readinessProbe:
            tcpSocket: {port: controller}
          resources:
            requests: {cpu: 250m, memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            - {name: start, mountPath: /etc/kafka-start, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: start
          configMap: {name: kafka}
        - name: tmp
          emptyDir: {}
        # Optional, so that the pod starts without them.
        - name: logkeel-config
          configMap: {name: logkeel-config, optional: true}
        - name: logkeel-secret
          secret: {secretName: logkeel, optional: true}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
