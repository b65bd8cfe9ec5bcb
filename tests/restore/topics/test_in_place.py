"""A restore whose own output is captured by the daemon that goes on backing up the topic."""

from functools import partial

import pytest

from logkeel.base.tasks import monotonic
from logkeel.errors import SourceError
from logkeel.restore.topics.writer import PartitionWriter
from logkeel.sources.topics.client import TopicClient
from tests.support.builders.backups import json_lines
from tests.support.kafka.admin import delete_records
from tests.support.kafka.topic_capture import capture_config, capturing, eventually, stored_context, timelines
from tests.support.scenarios import tiered_cluster
from tests.support.scenarios.topic_restore import Scene, moment, numbered


@pytest.fixture
def topic(scene):
    name = scene.kafka.create_topic()
    scene.send(name, numbered(6), numbered(4, 6))
    scene.back_up(name)
    return name


def test_a_restore_into_the_emptied_topic_is_resumed_and_repeated_without_duplicates(scene, topic):
    delete_records(scene.kafka, topic, 10)
    scene.restore(topic, "--before-offset", 4)
    for _ in range(2):
        scene.back_up(topic)
        scene.restore(topic)
        assert scene.values(topic) == numbered(10)
    scene.back_up(topic)
    assert scene.values(scene.copy(topic)) == numbered(10)


def empty(scene, topic):
    delete_records(scene.kafka, topic, scene.range(topic)[1])


def exported(scene, topic, *options):
    lines = json_lines(scene.run("export", topic, "--format", "jsonl", "--to", "-", *options).out)
    return [line["value"].encode() for line in lines]


def test_a_topic_that_is_emptied_and_restored_again_and_again_never_doubles(scene, topic):
    for count in (10, 11, 12):
        empty(scene, topic)
        scene.back_up(topic)
        assert exported(scene, topic) == numbered(count)
        scene.restore(topic)
        assert scene.values(topic) == numbered(count)
        scene.send(topic, numbered(1, count))
        scene.back_up(topic)
    assert scene.read(scene.copy(topic, "--preserve-offsets")) == scene.read(topic)


@pytest.mark.parametrize(
    ("options", "kept"), [(["--skip-offset", 0], numbered(9, 1)), (["--before-offset", 7], numbered(7))]
)
def test_what_a_restore_in_place_left_out_stays_out_and_an_earlier_moment_has_it(scene, topic, options, kept):
    before = moment()
    empty(scene, topic)
    scene.restore(topic, *options)
    scene.back_up(topic)
    assert scene.values(scene.copy(topic)) == exported(scene, topic) == kept
    assert exported(scene, topic, "--at", before) == numbered(10)


async def test_a_running_daemon_records_at_once_that_a_topic_was_emptied(scene, topic, monkeypatch):
    async def recorded(starts):
        return (await stored_context(timeline)).log_starts == starts

    monkeypatch.setattr(TopicClient, "next_round", lambda *_: monotonic() + 3600)
    (timeline,) = await timelines(scene.store, topic)
    async with capturing(capture_config(scene.servers, scene.store, [topic])) as capture:
        await capture.synced(topic)
        empty(scene, topic)
        await eventually(partial(recorded, {0: 10}), "the new log start")


def test_an_interrupted_restore_in_place_neither_doubles_nor_costs_a_record(scene, monkeypatch):
    async def interrupted(writer, _):
        await writer._outbox.drain(writer.log.index)
        raise SourceError("interrupted")

    topic = scene.kafka.create_topic()
    scene.send(topic, numbered(300), numbered(300, 300))  # large enough not to be joined
    scene.back_up(topic)
    empty(scene, topic)
    with monkeypatch.context() as patch:
        patch.setattr(PartitionWriter, "finish", interrupted)
        scene.restore(topic, status=1)
    scene.back_up(topic)
    assert (scene.values(topic), exported(scene, topic)) == (numbered(300), numbered(600))

    scene.restore(topic)
    scene.back_up(topic)
    assert scene.values(topic) == exported(scene, topic) == numbered(600)


def test_records_that_were_deleted_from_the_middle_of_a_batch_before_the_first_backup_stay_deleted(scene):
    topic = scene.kafka.create_topic()
    scene.send(topic, numbered(6), numbered(4, 6), **{"compression.type": "lz4"})
    delete_records(scene.kafka, topic, 4)
    scene.back_up(topic)

    assert scene.values(scene.copy(topic)) == exported(scene, topic) == numbered(6, 4)
    assert scene.read(scene.copy(topic, "--preserve-offsets")) == scene.read(topic)
    assert [event["offset"] for event in scene.run("history", topic, "--json").json["events"]] == [
        *range(4, 10)
    ]


@pytest.mark.long
def test_a_whole_cluster_comes_back_without_repeats_or_deleted_records(cluster_factory, kafka_dist, tmp_path):
    cluster = cluster_factory(kafka_dist, combined=1)
    scene = Scene(cluster, tmp_path / "store")
    topics = trimmed, emptied = [cluster.create_topic() for _ in range(2)]
    for topic in topics:
        scene.send(topic, numbered(6), numbered(4, 6))
    delete_records(cluster, trimmed, 4)
    tiered_cluster.back_up(cluster, scene.store, topics)
    empty(scene, emptied)
    scene.restore(emptied)
    tiered_cluster.back_up(cluster, scene.store, topics)

    tiered_cluster.lose_every_disk(cluster)
    tiered_cluster.restore(scene.store, tmp_path / "to")
    tiered_cluster.boot(cluster, tmp_path / "to")
    assert (scene.values(trimmed), scene.values(emptied)) == (numbered(6, 4), numbered(10))


def test_the_backup_of_half_a_restore_does_not_pass_for_the_whole(scene, topic):
    scene.kafka.delete_topic(topic)
    scene.kafka.wait_applied()
    half = scene.restore(topic, "--before-offset", 4, "--json")
    assert half.facts("repeat_with_timeline") == [{"timeline": 1}]
    scene.back_up(topic)
    scene.restore(topic, "--timeline", 2, status=1)
    scene.restore(topic, "--timeline", 1)
    assert scene.values(topic) == numbered(10)


def test_one_emptied_partition_of_a_topic_that_was_restored_before_is_filled_again(scene):
    topic = scene.kafka.create_topic(partitions=2)
    for partition in (0, 1):
        scene.send(topic, numbered(5, 5 * partition), partition=partition)
    scene.back_up(topic)
    scene.kafka.delete_topic(topic)
    scene.kafka.wait_applied()
    scene.restore(topic)
    scene.back_up(topic)
    delete_records(scene.kafka, topic, 5)
    for _ in range(2):
        scene.restore(topic, "--timeline", 2)
        scene.back_up(topic)
        assert scene.values(topic) == numbered(10)
