#!/bin/sh
# Starts the Kafka node of this pod. Its id is FIRST_NODE_ID plus the pod's ordinal.
set -eu

config=/tmp/server.properties
sed -e "s/@NODE_ID@/$((FIRST_NODE_ID + ${POD_NAME##*-}))/" \
    -e "s/@POD@/$POD_NAME/" \
    -e "s/@NAMESPACE@/$POD_NAMESPACE/" \
    "/etc/kafka-start/$ROLE.properties" >"$config"

# Controllers that format lost disks by themselves come back as an empty cluster, and the brokers then discard
# every partition. So formatting takes a ConfigMap that exists only while someone means it.
if [ ! -e /var/lib/kafka/data/log/meta.properties ]; then
    if [ -z "${FORMAT_CLUSTER_ID:-}" ]; then
        echo "This disk is empty. If it was lost, see the restore steps in docs/kubernetes.md first." >&2
        echo "For a new node: kubectl create configmap kafka-format --from-literal=cluster-id=ID" >&2
        exit 1
    fi
    /opt/kafka/bin/kafka-storage.sh format --cluster-id="$FORMAT_CLUSTER_ID" --config "$config"
fi

exec /opt/kafka/bin/kafka-server-start.sh "$config"
