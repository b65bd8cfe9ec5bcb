"""Fixtures for real Apache Kafka. Nothing is fetched or started until a test asks for it."""

import contextlib

import pytest

from tests.support.kafka.cluster import AUTHORIZER, NEVER_FENCED, Cluster
from tests.support.kafka.dist import NEWEST, OLDEST
from tests.support.kafka.warmup import kafka_distribution


def lasting_node(dist, tmp_path_factory, properties):
    """One combined node for a fixture that several tests share, and none stops."""
    return Cluster(dist, tmp_path_factory.mktemp("kafka"), combined=1, properties=NEVER_FENCED | properties)


@pytest.fixture(scope="session")
def kafka_dist():
    return kafka_distribution(NEWEST)


@pytest.fixture(scope="session")
def oldest_kafka_dist():
    return kafka_distribution(OLDEST)


@pytest.fixture(scope="session", params=["kafka_dist", "oldest_kafka_dist"], ids=[NEWEST, OLDEST])
def any_kafka_dist(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def shared_kafka(kafka_dist, tmp_path_factory):
    """One combined node for the whole run. Use names of your own on it, and never stop it."""
    with lasting_node(kafka_dist, tmp_path_factory, AUTHORIZER) as cluster:
        yield cluster


@pytest.fixture
def cluster_factory(request, tmp_path_factory):
    """`cluster_factory(dist=newest, start=True, **shape)` makes a `Cluster` that ends with the test."""
    with contextlib.ExitStack() as stack:

        def make(dist=None, *, start=True, **shape):
            dist = dist or request.getfixturevalue("kafka_dist")
            cluster = Cluster(dist, tmp_path_factory.mktemp("kafka"), **shape)
            stack.callback(cluster.close)
            return cluster.start() if start else cluster

        yield make
