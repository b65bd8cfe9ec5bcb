"""Restoring a compacted topic, on a cluster that compacts at once and lets few settings change."""

import asyncio
from pathlib import Path

import pytest
from confluent_kafka import admin as a

from logkeel.restore.topics import execution
from tests.restore.topics.conftest import HASTY
from tests.support.cli import write_config
from tests.support.kafka.admin import delete_records, results
from tests.support.kafka.fixtures import lasting_node
from tests.support.scenarios.topic_restore import Scene, new_name, numbered

EAGER = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.0"}


@pytest.fixture(scope="module")
def managed_kafka(kafka_dist, tmp_path_factory):
    dist = kafka_dist.with_sources(Path(__file__).with_name("FixedSettings.java"))
    policies = dict.fromkeys(
        ["alter.config.policy.class.name", "create.topic.policy.class.name"], "FixedSettings"
    )
    with lasting_node(dist, tmp_path_factory, HASTY | policies) as cluster:
        yield cluster


@pytest.fixture
def scene(managed_kafka, tmp_path):
    return Scene(managed_kafka, tmp_path / "store")


def keyed(scene, count=3, policy="compact"):
    """Three batches that overwrite each other, a second apart."""
    topic = scene.kafka.create_topic(config={"cleanup.policy": policy, "retention.ms": -1})
    scene.send(
        topic,
        *(
            [
                {"key": f"key-{n}", "value": f"{second}", "timestamp": 10**12 + second * 1000}
                for n in range(count)
            ]
            for second in range(3)
        ),
    )
    return topic


def eagerly(scene, topic, name, *arguments, **options):
    settings = [word for key, value in EAGER.items() for word in ("--topic-config", f"{key}={value}")]
    return scene.restore(topic, "--as", name, *settings, *arguments, **options)


def before_the_read_back(monkeypatch, action):
    read_back = execution._read_back

    async def delayed(*arguments):
        await asyncio.to_thread(action)
        await read_back(*arguments)

    monkeypatch.setattr(execution, "_read_back", delayed)


@pytest.fixture
def topic(scene):
    """Batches of 300 records are forwarded one by one."""
    name = keyed(scene, 300)
    scene.back_up(name)
    return name


def test_a_topic_is_created_with_its_policy_and_compacted_only_after_the_read_back(scene, topic, monkeypatch):
    name, witness, seen = f"fixed-{new_name()}", scene.kafka.create_topic(config=EAGER), []

    def let_the_cleaner_pass():
        for second in range(3):
            scene.send(witness, [{"key": "k", "value": "v", "timestamp": 10**12 + second * 1000}])
        scene.kafka.wait_for(lambda: len(scene.read(witness)) < 3, "the cleaner")
        seen.extend((scene.config(name)["cleanup.policy"], scene.read(name)))

    before_the_read_back(monkeypatch, let_the_cleaner_pass)
    eagerly(scene, topic, name)

    assert seen == ["compact", scene.read(topic)]
    assert scene.config(name) == EAGER | {"retention.ms": "-1"}
    scene.kafka.wait_for(lambda: len(scene.read(name)) < 900, "the restored topic to be compacted")


@pytest.mark.parametrize("offsets", ["--preserve-offsets", "--no-preserve-offsets"])
def test_where_compaction_cannot_be_held_off_the_restore_is_checked_and_resumed_around_it(
    scene, topic, monkeypatch, offsets
):
    name = f"fixed-lag-{new_name()}"

    def compacted():
        scene.kafka.wait_for(lambda: scene.read(name)[0].offset > 0, "the cleaner")

    before_the_read_back(monkeypatch, compacted)
    eagerly(scene, topic, name, offsets, "--before-offset", 800)
    eagerly(scene, topic, name, offsets)

    assert scene.range(name) == (0, 900)
    assert scene.read(name)[-300:] == scene.read(topic)[-300:]
    assert scene.config(name) == EAGER | {"retention.ms": "-1"}


def test_a_record_that_is_absent_and_was_never_replaced_does_not_pass_for_compacted(scene, topic):
    name = new_name()
    scene.restore(topic, "--as", name, "--preserve-offsets", "--before-offset", 10, "--skip-offset", 4)
    scene.restore(topic, "--as", name, "--preserve-offsets", status=1)
    assert scene.range(name) == (0, 10)


@pytest.mark.parametrize("prefix", ["", "fixed-"])
def test_a_long_lead_is_deleted_where_the_policy_may_change_and_else_filled_with_markers(scene, prefix):
    topic, name = keyed(scene, 400, "compact,delete"), prefix + new_name()
    delete_records(scene.kafka, topic, 1100)
    scene.back_up(topic)
    if prefix:
        scene.restore(topic, "--as", name, "--preserve-offsets", status=1)
        assert (scene.range(name), scene.config(name)["cleanup.policy"]) == ((0, 0), "compact,delete")
    scene.restore(topic, "--as", name, "--preserve-offsets")

    assert scene.range(name) == (0 if prefix else 1100, 1200)
    assert (scene.read(name), scene.config(name)) == (scene.read(topic), scene.config(topic))


def test_records_without_a_key_from_before_a_topic_was_compacted_come_back(scene):
    topic, fixed = scene.kafka.create_topic(), f"fixed-{new_name()}"
    scene.send(topic, numbered(2))
    scene.configure(topic, {"cleanup.policy": "compact"})
    scene.send(topic, [{"key": "k", "value": "v"}])
    scene.back_up(topic)

    copy = scene.copy(topic)
    assert (scene.read(copy), scene.config(copy)) == (scene.read(topic), {"cleanup.policy": "compact"})
    assert "cleanup.policy=delete" in scene.restore(topic, "--as", fixed, status=1).err
    assert scene.config(fixed)["cleanup.policy"] == "compact"


def test_a_topic_whose_config_can_never_change_is_created_as_it_must_stay(secured_kafka, tmp_path):
    """Redpanda answers for a topic in `kafka_nodelete_topics` as Kafka does under this ACL."""
    scene, prefix = Scene(secured_kafka.cluster, tmp_path / "store"), new_name()
    denial = a.AclBinding(
        a.ResourceType.TOPIC,
        prefix,
        a.ResourcePatternType.PREFIXED,
        "User:topic-restore",
        "*",
        a.AclOperation.ALTER_CONFIGS,
        a.AclPermissionType.DENY,
    )
    results(scene.kafka.admin().create_acls([denial]))
    scene.kafka.wait_applied()
    topic = keyed(scene)
    scene.back_up(topic)
    config = write_config(tmp_path / "config.yaml", {"kafka": secured_kafka.settings("topic-restore")})
    restore = ["restore", "topic", topic, "--config", config, "--yes", "--as"]

    scene.run(*restore, prefix)
    assert (scene.read(prefix), scene.config(prefix)) == (scene.read(topic), scene.config(topic))

    scene.run(*restore, f"{prefix}-2", "--topic-config", "message.timestamp.type=LogAppendTime", status=1)
    assert not scene.partitions(f"{prefix}-2")
