#!/bin/sh
# Writes the configuration of this pod's Kafka node. Its id is FIRST_NODE_ID plus the pod's ordinal.
set -eu

sed -e "s/@NODE_ID@/$((FIRST_NODE_ID + ${POD_NAME##*-}))/" \
    -e "s/@POD@/$POD_NAME/" \
    -e "s/@NAMESPACE@/$POD_NAMESPACE/" \
    "/etc/kafka-start/$ROLE.properties" >/tmp/server.properties
