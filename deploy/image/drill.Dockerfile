# logkeel with Java and Kafka, for `logkeel drill --kafka-home /opt/kafka`. Build the main image first.
ARG LOGKEEL_IMAGE=logkeel:0.2.0
# Take the release that the cluster runs: an older one cannot read a newer one's metadata.
ARG KAFKA_IMAGE=apache/kafka:4.4.0

FROM ${KAFKA_IMAGE} AS kafka

FROM ${LOGKEEL_IMAGE}
USER 0
RUN export PATH="$PATH:/usr/sbin:/sbin" \
 && mkdir -p /usr/share/man/man1 \
 && apt-get update \
 && apt-get install --yes --no-install-recommends default-jre-headless \
 && rm -rf /var/lib/apt/lists/*
COPY --from=kafka /opt/kafka/libs /opt/kafka/libs
USER 65532:65532
CMD ["drill", "--kafka-home", "/opt/kafka"]
