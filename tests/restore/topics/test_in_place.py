"""A restore whose own output is captured by the daemon that goes on backing up the topic."""

import pytest

from tests.restore.topics.scene import numbered
from tests.support.kafka_admin import delete_records


@pytest.fixture
def topic(scene):
    name = scene.kafka.create_topic()
    scene.send(name, numbered(6), numbered(4, 6))
    scene.back_up(name)
    return name


def test_a_restore_into_the_emptied_topic_is_resumed_and_repeated_without_duplicates(scene, topic):
    delete_records(scene.kafka, topic, 10)
    assert "records twice" in scene.restore(topic, "--before-offset", 4).out
    for _ in range(2):
        scene.back_up(topic)
        scene.restore(topic)
        assert scene.values(topic) == numbered(10)


def test_the_backup_of_half_a_restore_does_not_pass_for_the_whole(scene, topic):
    scene.kafka.delete_topic(topic)
    scene.kafka.wait_applied()
    assert "again with --timeline 1" in scene.restore(topic, "--before-offset", 4).out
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
