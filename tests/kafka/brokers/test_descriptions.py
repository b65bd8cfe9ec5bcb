"""Replies are decoded only where they differ from what was seen before."""

import asyncio

import pytest
from confluent_kafka.admin import NewPartitions
from kio.schema.describe_configs.v1 import DescribeConfigsRequest

from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import SourceUnavailable
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.descriptions import Descriptions
from logkeel.kafka.brokers.topology import describe_cluster
from logkeel.kafka.wire.connection import Connection


@pytest.fixture
async def cluster(shared_kafka):
    async with Cluster(
        kafka_access(KafkaSettings(bootstrap_servers=shared_kafka.bootstrap_servers))
    ) as client:
        yield client


async def test_a_topic_that_changes_is_seen_among_those_that_do_not(shared_kafka, cluster):
    names = steady, grown, replaced, deleted = [shared_kafka.create_topic() for _ in range(4)]
    before = await cluster.metadata(names)
    shared_kafka.admin().create_partitions([NewPartitions(grown, 2)])[grown].result()
    shared_kafka.delete_topic(deleted)
    shared_kafka.delete_topic(replaced)
    shared_kafka.create_topic(replaced)
    after = await cluster.metadata(names)
    assert after == await describe_cluster(await cluster.any_broker(), names)
    assert after.topics[steady] is before.topics[steady]
    assert len(after.topics[grown].partitions) == 2
    assert after.topics[replaced].id != before.topics[replaced].id
    assert after.topic_errors.keys() == {deleted}


@pytest.mark.parametrize("version", [1, 4])
async def test_each_topic_of_one_request_gets_its_own_settings(shared_kafka, cluster, monkeypatch, version):
    def serves(connection, api_key, asked=None):
        held = api_key == DescribeConfigsRequest.__api_key__ and asked not in (None, version)
        return not held and real(connection, api_key, asked)

    real = Connection.serves
    monkeypatch.setattr(Connection, "serves", serves)
    overrides = [{}, {"retention.ms": "11111"}, {}, {"retention.ms": "11112"}, {"retention.ms": "11111"}]
    names = [shared_kafka.create_topic(config=each) for each in overrides]
    describe = Descriptions(cluster)
    try:
        asked = map(describe.config, ["absent", *names])
        absent, *configs = await asyncio.gather(*asked, return_exceptions=True)
    finally:
        await describe.close()
    assert isinstance(absent, SourceUnavailable)
    assert [config.overrides for config in configs] == overrides
    assert all(config.values["cleanup.policy"] == "delete" for config in configs)
