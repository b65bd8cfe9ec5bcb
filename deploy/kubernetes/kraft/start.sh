#!/bin/sh
# Starts the Kafka node of this pod.
set -eu

sh /etc/kafka-start/configure.sh

# Controllers that format lost disks by themselves come back as an empty cluster, and the brokers then discard every
# partition. Only the pre-start step can tell, and it does not run again when this container is restarted.
if [ ! -e /var/lib/kafka/data/log/meta.properties ]; then
    if [ ! -e /tmp/may-format ]; then
        echo "This disk is empty, and was not when the pod started. Run: kubectl delete pod $POD_NAME" >&2
        exit 1
    fi
    if [ -z "${FORMAT_CLUSTER_ID:-}" ]; then
        echo "This disk is empty, and needs the cluster's id." >&2
        echo "Run: kubectl create configmap kafka-format --from-literal=cluster-id=ID" >&2
        exit 1
    fi
    /opt/kafka/bin/kafka-storage.sh format --cluster-id="$FORMAT_CLUSTER_ID" --config /tmp/server.properties
fi
rm -f /tmp/may-format

exec /opt/kafka/bin/kafka-server-start.sh /tmp/server.properties
