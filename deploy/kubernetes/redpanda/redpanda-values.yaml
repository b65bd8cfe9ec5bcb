# Merge these into the values of Redpanda's chart, which appends containers and volumes with new names.
# Helm replaces a list whole, so add to the lists that you have.
statefulset:
  podTemplate:
    spec:
      containers:
        - name: logkeel
          image: logkeel:0.2.0 # the image that you built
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
            runAsUser: 101
            runAsGroup: 101
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: datadir, mountPath: /var/lib/redpanda/data, readOnly: true}
            - {name: logkeel-config, mountPath: /etc/logkeel/config, readOnly: true}
            - {name: logkeel-secret, mountPath: /etc/logkeel/secrets/logkeel, readOnly: true}
            - {name: logkeel-authority, mountPath: /etc/logkeel/secrets/redpanda, readOnly: true}
      volumes:
        # Optional, so that the pod starts without them.
        - name: logkeel-config
          configMap: {name: logkeel-config, optional: true}
        - name: logkeel-secret
          secret: {secretName: logkeel, optional: true}
        - name: logkeel-authority
          secret:
            secretName: redpanda-default-cert
            optional: true
            items: [{key: ca.crt, path: ca.crt}]
