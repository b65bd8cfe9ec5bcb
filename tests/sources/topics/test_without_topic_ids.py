"""Real Kafka, held to the requests and versions that Redpanda 24.3 serves. Those carry no topic ids."""

from dataclasses import replace

import pytest

from logkeel.kafka.brokers.descriptions import Descriptions
from logkeel.kafka.wire.connection import Connection
from tests.support.kafka.topic_capture import (
    capture_config,
    capturing,
    catch_up,
    eventually,
    produce,
    producer,
    stored,
    stored_context,
    timelines,
)

REDPANDA = {
    1: (4, 11),  # Fetch
    2: (0, 4),  # ListOffsets
    3: (0, 8),  # Metadata
    10: (0, 3),  # FindCoordinator
    11: (0, 6),  # JoinGroup
    12: (0, 4),  # Heartbeat
    13: (0, 4),  # LeaveGroup
    14: (0, 4),  # SyncGroup
    18: (0, 3),  # ApiVersions
    23: (0, 4),  # OffsetForLeaderEpoch
    32: (0, 4),  # DescribeConfigs
}
PRODUCE = 0
"""Never sent. It is how a broker's listener is told from a controller's."""
ALL_SERVED = Connection.serves


@pytest.fixture
def servers(shared_kafka, monkeypatch):
    def serves(connection, api_key, version=None):
        lowest, highest = REDPANDA.get(api_key, (0, 7) if api_key == PRODUCE else (0, -1))
        return lowest <= (lowest if version is None else version) <= highest and real(
            connection, api_key, version
        )

    real = Connection.serves
    monkeypatch.setattr(Connection, "serves", serves)
    return shared_kafka.bootstrap_servers


async def test_capture_in_a_group_and_a_restart_keep_one_timeline(shared_kafka, servers, tmp_path):
    topic = shared_kafka.create_topic(partitions=2, config={"retention.ms": -1})
    config = capture_config(servers, tmp_path, [f"{topic}*"], group=topic)
    written = produce(servers, topic, [b"before"] * 3)
    assert await catch_up(config) == {}
    async with capturing(config) as capture:
        written += produce(servers, topic, [b"during"] * 3) + produce(servers, topic, [b"during"], 1)
        await eventually(lambda: capture.metric("topics_group_joined"), "the group")
        await capture.synced(topic)
    assert await catch_up(config) == {}
    assert await stored(tmp_path, topic) == written
    (timeline,) = await timelines(tmp_path, topic)
    assert timeline.info.identity.topic_id is None
    assert (await stored_context(timeline)).overrides == {"retention.ms": "-1"}


async def test_a_deletion_that_was_seen_opens_a_timeline(shared_kafka, servers, tmp_path):
    topic = shared_kafka.create_topic()
    old = produce(servers, topic, [b"old"])
    async with capturing(capture_config(servers, tmp_path, [topic])) as capture:
        await capture.synced(topic)
        shared_kafka.delete_topic(topic)
        await eventually(lambda: capture.metric("topic_missing", topic), "the topic to be missed")
        shared_kafka.create_topic(topic)
        new = produce(servers, topic, [b"new"]) + produce(servers, topic, [b"new"])
        await capture.synced(topic)
    assert [await stored(tmp_path, topic, number) for number in (1, 2)] == [old, new]


async def test_a_topic_created_again_unseen_opens_a_timeline_though_it_outgrew_the_old(
    shared_kafka, servers, tmp_path
):
    topic = shared_kafka.create_topic()
    config = capture_config(servers, tmp_path, [topic])
    old = produce(servers, topic, [b"old"])
    assert await catch_up(config) == {}
    shared_kafka.delete_topic(topic)
    shared_kafka.create_topic(topic)
    new = produce(servers, topic, [b"new"]) + produce(servers, topic, [b"new"])
    for _ in range(2):
        assert await catch_up(config) == {}
    assert [await stored(tmp_path, topic, number) for number in (1, 2)] == [old, new]
    _, second = await timelines(tmp_path, topic)
    assert "created again" in second.info.reason


@pytest.fixture
def upgrade(servers, monkeypatch):
    """The cluster names itself as Redpanda does. After a call to this, it serves topic ids."""
    real = Descriptions.topic

    async def topic(self, name):
        return replace(await real(self, name), cluster_id="redpanda.made-up")

    monkeypatch.setattr(Descriptions, "topic", topic)
    return lambda: monkeypatch.setattr(Connection, "serves", ALL_SERVED)


async def test_a_topic_that_gains_an_id_keeps_its_timeline_until_that_id_changes(
    shared_kafka, servers, upgrade, tmp_path
):
    topic = shared_kafka.create_topic()
    config = capture_config(servers, tmp_path, [topic])
    written = produce(servers, topic, [b"before"])
    async with capturing(config) as capture:
        await capture.synced(topic)
        upgrade()
        written += produce(servers, topic, [b"after"])
        await capture.synced(topic)
    assert await catch_up(config) == {}
    (timeline,) = await timelines(tmp_path, topic)
    assert await stored(tmp_path, topic) == written
    assert timeline.info.identity.topic_id is None and (await stored_context(timeline)).topic_id

    shared_kafka.delete_topic(topic)
    shared_kafka.create_topic(topic)
    assert await catch_up(config) == {}
    _, second = await timelines(tmp_path, topic)
    assert "the topic id changed" in second.info.reason


async def test_a_new_id_does_not_hide_that_the_topic_was_created_again(
    shared_kafka, servers, upgrade, tmp_path
):
    topic = shared_kafka.create_topic()
    config = capture_config(servers, tmp_path, [topic])
    old = produce(servers, topic, [b"old"])
    assert await catch_up(config) == {}
    upgrade()
    shared_kafka.delete_topic(topic)
    shared_kafka.create_topic(topic)
    new = produce(servers, topic, [b"new"]) + produce(servers, topic, [b"new"])
    assert await catch_up(config) == {}
    assert [await stored(tmp_path, topic, number) for number in (1, 2)] == [old, new]


async def test_so_does_one_whose_records_carry_old_timestamps(shared_kafka, servers, tmp_path):
    topic = shared_kafka.create_topic(config={"retention.ms": -1})
    config = capture_config(servers, tmp_path, [topic])
    old = produce(servers, topic, [b"old"])
    assert await catch_up(config) == {}
    shared_kafka.delete_topic(topic)
    shared_kafka.create_topic(topic, config={"retention.ms": -1})
    client = producer(servers)
    for value in b"replayed", b"later":
        client.produce(topic, value, partition=0, timestamp=1000)
        assert client.flush(120) == 0
    for _ in range(2):
        assert await catch_up(config) == {}
    new = [(0, 0, None, b"replayed"), (0, 1, None, b"later")]
    assert [await stored(tmp_path, topic, number) for number in (1, 2)] == [old, new]
    assert len(await timelines(tmp_path, topic)) == 2
