apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  selector: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: broker}
  ports:
    - {name: broker, port: 9092}
---
apiVersion: v1
kind: Service
metadata:
  name: kafka-broker
spec:
  clusterIP: None
  # The nodes must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: broker}
  ports:
    - {name: broker, port: 9092}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kafka-broker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: broker}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka-broker
spec:
  serviceName: kafka-broker
  replicas: 3
  podManagementPolicy: Parallel
  # The probe sees only an open port. This gives a restarted node time to catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: broker}
    spec:
      automountServiceAccountToken: false
      # A Service named kafka would otherwise set KAFKA_* variables.
      enableServiceLinks: false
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
            matchLabels: {app.kubernetes.io/name: kafka, app.kubernetes.io/component: broker}
      initContainers:
        # Holds Kafka back while its disk is empty and the quorum is lost. With an intact disk it ends at once.
        - name: logkeel-prestart
          image: logkeel:0.2.0 # the image that you built
          command: [sh, /etc/kafka-start/prestart.sh]
          env:
            - {name: ROLE, value: broker}
            - {name: FIRST_NODE_ID, value: "100"}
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
      containers:
        - name: kafka
          image: apache/kafka:4.4.0
          command: [sh, /etc/kafka-start/start.sh]
          env:
            - {name: ROLE, value: broker}
            - {name: FIRST_NODE_ID, value: "100"}
            - {name: LOG_DIR, value: /tmp/logs}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: FORMAT_CLUSTER_ID
              valueFrom: {configMapKeyRef: {name: kafka-format, key: cluster-id, optional: true}}
          ports:
            - {name: broker, containerPort: 9092}
          readinessProbe:
            tcpSocket: {port: broker}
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
          requests: {storage: 50Gi}
