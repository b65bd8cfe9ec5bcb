"""Real consumer groups, resumed from a backup of __consumer_offsets."""

import asyncio

import pytest
from confluent_kafka import TopicPartition

from tests.support.cli import write_config
from tests.support.kafka.admin import commit_offsets, delete_records, group_offsets, results
from tests.support.kafka.topic_capture import capture_config, capturing
from tests.support.scenarios.kraft_restore import Runbook
from tests.support.scenarios.topic_restore import Scene, moment, new_name, numbered

OFFSETS = "__consumer_offsets"


@pytest.fixture
def scene(shared_kafka, tmp_path):
    return Scene(shared_kafka, tmp_path / "store")


@pytest.fixture
def topic(scene):
    name = scene.kafka.create_topic()
    scene.send(name, numbered(10))
    return name


def member(scene, group, topic, protocol):
    """It starts at the beginning unless the group has an offset."""
    consumer = scene.consumer(
        **{"group.id": group, "group.protocol": protocol, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([topic])
    return consumer


def work(scene, group, topic, protocol, count):
    """Join, take that many records, commit and leave."""
    consumer = member(scene, group, topic, protocol)
    try:
        messages = [consumer.poll(120) for _ in range(count)]
        consumer.commit(messages[-1], asynchronous=False)
        return [message.value() for message in messages]
    finally:
        consumer.close()


def commit(scene, group, topic, offset, metadata=""):
    commit_offsets(scene.kafka, group, {topic: offset}, metadata)


def committed(scene, group):
    return {found.topic: (found.offset, found.metadata or "") for found in group_offsets(scene.kafka, group)}


@pytest.mark.parametrize("release", ["kafka_dist", pytest.param("oldest_kafka_dist", marks=pytest.mark.long)])
def test_groups_of_both_protocols_resume_in_a_new_cluster(scene, topic, cluster_factory, request, release):
    groups = {protocol: new_name() for protocol in ("classic", "consumer")}
    for protocol, group in groups.items():
        assert work(scene, group, topic, protocol, 4) == numbered(4)
    scene.back_up(topic, OFFSETS)
    fresh = Scene(cluster_factory(request.getfixturevalue(release), combined=1), scene.store)

    refused = fresh.restore("--topic", topic, "--json", what="groups", status=1)
    assert refused.facts("topics_absent") == [{"topics": [topic]}]
    fresh.restore(topic)
    assert "Committed 2 offsets of 2 groups" in fresh.restore(what="groups").out

    for protocol, group in groups.items():
        spoken = protocol if release == "kafka_dist" else "classic"
        assert work(fresh, group, topic, spoken, 2) == numbered(2, 4)


def test_the_runbook_brings_back_a_deleted_topic_and_its_groups(scene, topic):
    group = new_name()
    work(scene, group, topic, "classic", 7)

    async def accident():
        async with capturing(capture_config(scene.servers, scene.store, [topic, OFFSETS])) as capture:
            await capture.synced(topic, OFFSETS)
            before = moment()
            scene.kafka.delete_topic(topic)
            scene.kafka.wait_for(lambda: not committed(scene, group), "the offsets to go with the topic")
            await capture.synced(OFFSETS)
            return before

    variables = {"TOPIC": topic, "TIMELINE": 1, "MOMENT": asyncio.run(accident())}
    runbook = Runbook("topics.md", STORE=scene.store, BROKERS=scene.servers, **variables)

    assert topic in runbook.next().out
    assert "offset 9" in runbook.next().out
    runbook.next()
    assert "earlier time to --at" in scene.restore("--group", group, what="groups", status=2).err
    runbook.next()

    assert work(scene, group, topic, "classic", 3) == numbered(3, 7)
    history = scene.run("history", OFFSETS, "--topic", topic).out
    assert f"group {group} committed offset 7" in history
    assert f"group {group} lost its offset" in history


def test_live_groups_are_refused_by_name_and_nothing_is_committed(scene, topic):
    live, idle = {protocol: new_name() for protocol in ("classic", "consumer")}, new_name()
    for group in (*live.values(), idle):
        commit(scene, group, topic, 3)
    scene.back_up(OFFSETS)
    commit(scene, idle, topic, 9)
    members = [member(scene, group, topic, protocol) for protocol, group in live.items()]
    try:
        assert [consumer.poll(120).offset() for consumer in members] == [3, 3]

        refused = scene.restore("--topic", topic, "--json", what="groups", status=1)
        assert all(f"--exclude-group {group}" in refused.err for group in live.values())
        (refusal,) = refused.json["refusals"]
        assert (refusal["code"], refusal["groups"]) == ("groups_live", sorted(live.values()))
        assert committed(scene, idle) == {topic: (9, "")}

        excluded = [f"--exclude-group={group}" for group in live.values()]
        plan = scene.restore("--topic", topic, *excluded, "--json", what="groups").json["plan"]
        assert plan["offsets"] == [
            {"group": idle, "topic": topic, "partition": 0, "current": 9, "backed_up": 3, "restored": 3}
        ]
        assert committed(scene, idle) == {topic: (3, "")}
    finally:
        for consumer in members:
            consumer.close()


def test_offsets_outside_the_log_are_reported_and_clamped_under_the_documented_acls(secured_kafka, tmp_path):
    scene, prefix = Scene(secured_kafka.cluster, tmp_path / "store"), new_name()
    topic = scene.kafka.create_topic()
    scene.send(topic, numbered(10))
    offsets = {f"{prefix} early": 1, f"{prefix} größe": 7, f"{prefix} late": 99}
    for group, offset in offsets.items():
        commit(scene, group, topic, offset, "note")
    scene.back_up(OFFSETS)
    delete_records(scene.kafka, topic, 5)
    results(scene.kafka.admin().delete_consumer_groups(list(offsets)))
    config = write_config(tmp_path / "config.yaml", {"kafka": secured_kafka.settings("group-restore")})

    plan = scene.run("restore", "groups", "--group", f"{prefix} *", "--config", config, "--yes").out

    assert "clamped from 1 to the partition's start" in plan
    assert "clamped from 99 to the partition's end" in plan
    assert [committed(scene, group)[topic] for group in offsets] == [(5, "note"), (7, "note"), (10, "note")]


def test_a_commit_counts_only_if_its_transaction_does(scene, topic):
    group, client = new_name(), scene.transactional(topic)
    consumer = scene.consumer(**{"group.id": group})
    for offset, end in ((2, client.commit_transaction), (8, client.abort_transaction)):
        client.begin_transaction()
        client.send_offsets_to_transaction(
            [TopicPartition(topic, 0, offset)], consumer.consumer_group_metadata()
        )
        end()
    consumer.close()
    scene.back_up(OFFSETS)
    commit(scene, group, topic, 5)

    scene.restore("--group", group, what="groups")

    assert committed(scene, group) == {topic: (2, "")}
