#!/bin/sh
# The pod's first container. It ends once Kafka may start, and with an intact disk that is at once.
set -eu

sh /etc/kafka-start/configure.sh
touch /tmp/may-format
exec logkeel prestart --server-properties /tmp/server.properties --listen :9465
