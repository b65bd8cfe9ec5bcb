"""Kafka releases, ready to start quickly."""

from tests.support.kafka_dist import fetch_jars


def kafka_distribution(version):
    return fetch_jars(version)
