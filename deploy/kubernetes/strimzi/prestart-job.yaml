# The pre-start step of one Strimzi node, for a recovery. docs/guides/kubernetes.md has the steps, which make a copy for
# each node by replacing the pod's name. It reports what the disk holds, waits for the plan of `logkeel recover`,
# writes that, and ends. A log that the plan names is moved aside, and nothing is deleted.
apiVersion: batch/v1
kind: Job
metadata:
  name: prestart-my-cluster-controller-0
  labels: {app.kubernetes.io/name: logkeel, app.kubernetes.io/component: prestart}
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/name: logkeel
        app.kubernetes.io/component: prestart
        strimzi.io/kind: cluster-operator # see logkeel-values.yaml
    spec:
      restartPolicy: OnFailure
      # The chart's, with its cloud identity.
      serviceAccountName: logkeel
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Strimzi's user, who must own the files. On OpenShift, leave out the three ids.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1001
        runAsGroup: 0
        fsGroup: 0
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # Pods on one host can share a ReadWriteOnce claim. This keeps the Job and its Kafka pod from running at once.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {strimzi.io/pod-name: my-cluster-controller-0}
      containers:
        - name: logkeel-prestart
          image: logkeel:0.2.0 # the image that you built
          args: [prestart, --replace, --server-properties, /etc/kafka/server.config, --listen, ":9465"]
          env:
            - {name: LOGKEEL_CONFIG, value: /etc/logkeel/config/config.yaml}
          ports:
            - {name: logkeel-wait, containerPort: 9465}
          resources:
            requests: {cpu: 50m, memory: 192Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # JBOD volume 0. Add one for each further volume. Without JBOD, the path and the claim lack that "-0".
            - {name: data-0, mountPath: /var/lib/kafka/data-0}
            - {name: node, mountPath: /etc/kafka, readOnly: true}
            - {name: config, mountPath: /etc/logkeel/config, readOnly: true}
            - {name: secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
            - {name: authority, mountPath: /etc/logkeel/secrets/my-cluster-cluster-ca-cert, readOnly: true}
            - {name: login, mountPath: /etc/logkeel/secrets/my-cluster-cluster-operator-certs, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data-0, persistentVolumeClaim: {claimName: data-0-my-cluster-controller-0}}
        # Strimzi's own configuration of this node.
        - {name: node, configMap: {name: my-cluster-controller-0}}
        - {name: config, configMap: {name: logkeel-config}}
        - {name: secret, secret: {secretName: logkeel}}
        - {name: authority, secret: {secretName: my-cluster-cluster-ca-cert}}
        - {name: login, secret: {secretName: my-cluster-cluster-operator-certs}}
        - {name: tmp, emptyDir: {}}
