"""A topic that sleeps as it would among many, and here until something wakes it."""

import pytest

from logkeel.sources.topics import source
from tests.support.kafka.topic_capture import (
    PATIENCE,
    capture_config,
    capturing,
    eventually,
    produce,
    stored,
)


@pytest.fixture(autouse=True)
def endless_reads(monkeypatch):
    monkeypatch.setattr(source, "_IDLE_READ_PER_TOPIC", 10 * PATIENCE)
    monkeypatch.setattr(source, "LONGEST_READ", 10 * PATIENCE)


async def test_records_and_a_deletion_wake_it(shared_kafka, tmp_path):
    servers, topic = shared_kafka.bootstrap_servers, shared_kafka.create_topic()
    async with capturing(capture_config(servers, tmp_path, [topic])) as capture:
        await eventually(lambda: capture.metric("last_synced_timestamp_seconds", topic), "the first reading")
        written = produce(servers, topic, [b"news"])
        await eventually(lambda: capture.metric("durable_offset", topic) == 1, "the record")
        shared_kafka.delete_topic(topic)
        await eventually(lambda: capture.progress(topic).problems, "the topic to be missed")
    assert await stored(tmp_path, topic) == written


async def test_a_stop_wakes_it_for_a_last_answer(shared_kafka, tmp_path):
    topic = shared_kafka.create_topic()
    async with capturing(capture_config(shared_kafka.bootstrap_servers, tmp_path, [topic])) as capture:
        await eventually(lambda: capture.metric("last_synced_timestamp_seconds", topic), "the first reading")
        progress = capture.progress(topic)
        (tail,) = capture.supervisor.log_backups[f"topics/{topic}"].active.shipper._session._tails.values()
        before = progress.last_synced
        await eventually(lambda: tail.asked_at > before, "the leader to answer again")
        assert progress.last_synced == before
    assert progress.last_synced > before
