"""Pruning the backup of a real topic, and restoring what is left."""

import pytest

from logkeel.archive.rules.prune_plan import SourceRetention
from logkeel.retention import methods
from tests.support.kafka.admin import delete_records
from tests.support.scenarios.topic_restore import numbered


def capture_more(scene, topic, values):
    """With no consolidation, each run's records stay in an object of their own."""
    scene.send(topic, values)
    scene.back_up(topic, archive={"segment_size": "64KiB"})


def prune(scene):
    scene.run("prune", "--keep", "1ms", "--yes")


VALUES = [value.ljust(12_000) for value in numbered(14)]


@pytest.fixture
def topic(scene):
    name = scene.kafka.create_topic(config={"retention.ms": -1})
    for values in VALUES[:6], VALUES[6:12], VALUES[12:13]:
        capture_more(scene, name, values)
    return name


def test_a_pruned_backup_restores_all_that_kafka_holds(scene, topic):
    prune(scene)
    assert scene.values(scene.copy(topic)) == VALUES[:13]

    delete_records(scene.kafka, topic, 6)
    scene.back_up(topic)
    capture_more(scene, topic, VALUES[13:])
    prune(scene)
    scene.back_up(topic)
    assert scene.read(scene.copy(topic, "--preserve-offsets")) == scene.read(topic)


def test_a_backup_that_was_pruned_by_age_alone_is_made_whole_in_a_new_timeline(scene, topic, monkeypatch):
    with monkeypatch.context() as as_the_first_release:
        as_the_first_release.setattr(methods, "source_retention_since", lambda *_: SourceRetention())
        prune(scene)
    assert scene.values(scene.copy(topic)) == VALUES[12:13]

    scene.back_up(topic)
    assert scene.values(scene.copy(topic, "--timeline", 2)) == VALUES[:13]
