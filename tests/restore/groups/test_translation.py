"""Groups resume at their record, in topics that were restored with no option. A real consumer judges."""

import asyncio
import contextlib

import pytest
from confluent_kafka import TopicPartition

from logkeel.formats.kafka.records import Producer, Record, build_batch
from logkeel.formats.topics.consumer_offsets import TOPIC, Commit, CommitKey, encode_commit, encode_key
from logkeel.restore.groups import translation
from tests.support.builders.cluster_backups import StoredPartition, batch
from tests.support.builders.metadata_logs import an_id
from tests.support.kafka.admin import commit_offsets, delete_records, group_offsets, results
from tests.support.kafka.topic_capture import PATIENCE, capture_config, capturing
from tests.support.scenarios.topic_restore import EAGER_COMPACTION, Scene, moment, new_name, numbered, send

BILLIONS = 5_000_000_000


@pytest.fixture
def scene(shared_kafka, tmp_path):
    return Scene(shared_kafka, tmp_path / "store")


def unread(scene, group, topic):
    """What a member of the group would get of partition 0. An offset out of range is an error."""
    config = {"group.id": group, "auto.offset.reset": "error", "enable.partition.eof": True}
    consumer, values = scene.consumer(**config), []
    try:
        consumer.assign([TopicPartition(topic, 0)])
        while not (message := consumer.poll(PATIENCE)).error():
            values.append(message.value())
        assert message.error().name() == "_PARTITION_EOF", message.error()
        return values
    finally:
        consumer.close()


def made_up(scene, values, commits):
    """The backup of another cluster. `values` are by offset, and `commits` by group. Returns the topic."""
    topic = new_name()
    if values:
        stored = StoredPartition(scene.store, topic, an_id(1), replication_factor=1)
        stored.part(*(build_batch([Record(at, 5, None, value)]) for at, value in values.items()), start=0)
    records = (
        (
            encode_commit(Commit(offset=at, timestamp=9)),
            encode_key(CommitKey(group=g, topic=topic, partition=0)),
        )
        for g, at in commits.items()
    )
    StoredPartition(scene.store, TOPIC, an_id(2)).part(*(batch(n, *each) for n, each in enumerate(records)))
    return topic


def groups(scene, *options, **more):
    return scene.restore(*options, "--json", what="groups", **more)


@pytest.mark.parametrize("release", ["kafka_dist", pytest.param("oldest_kafka_dist", marks=pytest.mark.long)])
def test_in_a_new_cluster_after_retention_compaction_and_transactions(
    scene, cluster_factory, request, release
):
    hasty = {"log.cleaner.backoff.ms": 100, "log.cleaner.enable": True}
    old = Scene(cluster_factory(request.getfixturevalue(release), combined=1, properties=hasty), scene.store)
    trimmed, holed, compacted = topics = [new_name() for _ in range(3)]
    for topic in topics:
        old.kafka.create_topic(topic, config=EAGER_COMPACTION if topic == compacted else {})
    old.send(trimmed, numbered(1000))
    delete_records(old.kafka, trimmed, 300)
    client = old.transactional(holed)
    for number in range(6):
        client.begin_transaction()
        send(client, holed, numbered(10, 10 * number))
        client.abort_transaction() if number == 1 else client.commit_transaction()
    old.kafka.wait_for_end(holed, 66)
    keys = [b"same"] * 300 + numbered(100)
    old.send(
        compacted, [{"key": key, "value": value} for key, value in zip(keys, numbered(400), strict=True)]
    )

    def cleaned():
        old.send(compacted, [{"key": "roll", "value": "roll"}])
        return old.read(compacted)[0].offset == 299

    old.kafka.wait_for(cleaned, "the cleaner")
    old.configure(compacted, {"cleanup.policy": "delete"})
    group = new_name()
    commit_offsets(old.kafka, group, {trimmed: 500, holed: 35, compacted: 350})
    expected = {topic: unread(old, group, topic) for topic in topics}
    old.back_up(*topics, TOPIC)

    for topic in topics:
        scene.restore(topic)
    scene.send(trimmed, [b"produced since"])
    plan = groups(scene)

    expected[trimmed].append(b"produced since")
    assert {topic: unread(scene, group, topic) for topic in topics} == expected
    assert {x["topic"]: x["restored"] for x in plan.json["plan"]["offsets"]} == {
        trimmed: 200,
        holed: 22,
        compacted: 51,
    }
    assert len(plan.facts("offsets_translated")) == 3 and not plan.facts("offsets_clamped")


def test_under_another_name_with_offsets_in_the_billions(scene):
    values = {BILLIONS + 2 * n: value for n, value in enumerate(numbered(6))}
    early, middle, done, beyond = names = [new_name() for _ in range(4)]
    topic = made_up(
        scene, values, dict(zip(names, [7, BILLIONS + 3, BILLIONS + 11, BILLIONS + 50], strict=True))
    )
    copy = scene.copy(topic)

    assert groups(scene, status=1).facts("topics_absent") == [{"topics": [topic]}]
    assert groups(scene, "--as", f"{topic}={copy}").facts("offsets_clamped") == [{"count": 1}]

    scene.send(copy, [b"new"])
    for group, read in {early: 0, middle: 2, done: 6, beyond: 6}.items():
        assert unread(scene, group, copy) == [*numbered(6)[read:], b"new"]
    again = groups(scene, "--topic", topic, "--as", copy).json["plan"]["offsets"]
    assert all(each["current"] == each["restored"] for each in again)


@pytest.mark.parametrize(
    ("options", "trimmed_to", "restored"),
    [
        ([], 0, 6),
        ([], 4, 6),
        (["--before-offset", 14], 0, 4),
        (["--preserve-offsets", "--skip-offset", 12], 0, 16),
    ],
)
def test_equal_records_are_told_apart(scene, options, trimmed_to, restored):
    group = new_name()
    topic = made_up(scene, dict.fromkeys(range(10, 20), b"same"), {group: 16})
    scene.restore(topic, *options)
    delete_records(scene.kafka, topic, trimmed_to)
    groups(scene)
    assert [each.offset for each in group_offsets(scene.kafka, group)] == [restored]


@pytest.mark.parametrize(
    ("values", "code"), [({3: b"a", 4: b"b"}, "records_differ"), ({}, "topic_not_backed_up")]
)
def test_what_cannot_be_translated_is_refused_unless_the_operator_vouches_for_it(scene, values, code):
    group = new_name()
    topic = scene.kafka.create_topic(made_up(scene, values, {group: 4}))
    scene.send(topic, numbered(9))

    assert [each["topic"] for each in groups(scene, status=1).facts(code)] == [topic]
    assert "no offsets to restore" in groups(scene, "--exclude-topic", topic, status=2).err
    assert not group_offsets(scene.kafka, group)

    groups(scene, "--same-offsets", topic)
    assert unread(scene, group, topic) == numbered(5, 4)


def test_a_copy_that_another_tool_made_is_translated_too(scene):
    group = new_name()
    topic = scene.kafka.create_topic(
        made_up(scene, dict(enumerate(numbered(5), 70)), {group: 73}), config={"retention.ms": -1}
    )
    scene.send(topic, [{"value": value, "timestamp": 5} for value in numbered(7)])
    groups(scene)
    assert unread(scene, group, topic) == numbered(4, 3)


def test_records_whose_marker_only_another_topic_holds_count_as_read(scene):
    group = new_name()
    topic = scene.kafka.create_topic(made_up(scene, {}, {group: 42}), config={"retention.ms": -1})
    stored = StoredPartition(scene.store, topic, an_id(1))
    unfinished = Producer(id=7, epoch=0, base_sequence=0, transactional=True)
    stored.part(
        build_batch([Record(40 + n, 5, None, b"%d" % n) for n in range(3)], producer=unfinished), start=0
    )
    scene.send(topic, [{"value": b"%d" % n, "timestamp": 5} for n in range(3)])
    groups(scene)
    assert unread(scene, group, topic) == [b"2"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--as", "new"], "is not OLD=NEW"),
        (["--as", "a=no/name"], "not a topic name"),
        (["--as", "a=b", "--as", "a=c"], "names a twice"),
        (["--as", "typo=b"], "names topic 'typo', which has no offset"),
        (["--topic-timeline", "typo=1"], "names topic 'typo', which has no offset"),
    ],
)
def test_a_mistyped_mapping_is_named(scene, options, words):
    made_up(scene, {}, {"group": 1})
    assert words in groups(scene, *options, status=2).err


def test_a_topic_that_was_emptied_or_deleted_under_a_running_daemon(scene, monkeypatch):
    """Each restore is repeated on what the daemon has captured of it, and must then change nothing."""
    monkeypatch.setattr(translation, "_PARTITIONS_AT_ONCE", 1)
    topic, readers = scene.kafka.create_topic(partitions=2), {new_name(): read for read in (0, 4, 10)}
    for partition in (0, 1):
        scene.send(topic, numbered(10), partition=partition)
    for group, read in readers.items():
        commit_offsets(scene.kafka, group, {topic: read})
        with contextlib.closing(scene.consumer(**{"group.id": group})) as consumer:
            consumer.commit(offsets=[TopicPartition(topic, 1, read)], asynchronous=False)

    def resume(*options):
        groups(scene, "--topic", topic, *options)
        for group, read in readers.items():
            assert unread(scene, group, topic) == numbered(10)[read:]
            first, second = group_offsets(scene.kafka, group)
            assert first.offset == second.offset

    def empty_and_restore():
        results(scene.kafka.admin().delete_records([TopicPartition(topic, n, 10) for n in (0, 1)]))
        scene.restore(topic)

    async def scenario():
        async with capturing(capture_config(scene.servers, scene.store, [topic, TOPIC])) as capture:
            await capture.synced(topic, TOPIC)
            before = moment()
            await asyncio.to_thread(empty_and_restore)
            for options in (["--at", before], []):
                await capture.synced(topic, TOPIC)
                await asyncio.to_thread(resume, *options)
            await capture.synced(topic, TOPIC)

    asyncio.run(scenario())
    before = moment()
    scene.kafka.delete_topic(topic)
    scene.kafka.wait_for(lambda: not any(group_offsets(scene.kafka, g) for g in readers), "the offsets to go")
    scene.restore(topic)
    for options in (["--at", before], [], ["--at", before]):
        scene.back_up(topic, TOPIC)
        resume(*options)


@pytest.mark.long
@pytest.mark.parametrize(
    ("release", "code"), [("kafka_dist", "topic_not_backed_up"), ("oldest_kafka_dist", "topic_newer")]
)
def test_a_topic_without_a_backup_is_told_from_its_namesake(
    release, code, cluster_factory, request, tmp_path
):
    scene = Scene(cluster_factory(request.getfixturevalue(release), combined=1), tmp_path / "store")
    topic = scene.kafka.create_topic()
    scene.send(topic, numbered(9))
    commit_offsets(scene.kafka, "group", {topic: 4})
    scene.back_up(TOPIC)
    assert [each["restored"] for each in groups(scene).json["plan"]["offsets"]] == [4]

    scene.kafka.delete_topic(topic)
    scene.kafka.wait_applied()
    scene.send(scene.kafka.create_topic(topic), numbered(9, 100))
    assert groups(scene, status=1).facts(code) == [{"topic": topic}]


@pytest.mark.long
def test_translated_offsets_without_a_topic_id_are_not_translated_again(
    cluster_factory, oldest_kafka_dist, tmp_path
):
    scene = Scene(cluster_factory(oldest_kafka_dist, combined=1), tmp_path / "store")
    topic = scene.kafka.create_topic()
    scene.send(topic, numbered(9))
    delete_records(scene.kafka, topic, 2)
    commit_offsets(scene.kafka, "group", {topic: 6})
    scene.back_up(topic, TOPIC)
    scene.kafka.delete_topic(topic)
    scene.kafka.wait_for(lambda: not group_offsets(scene.kafka, "group"), "the offsets to go")
    scene.restore(topic)
    groups(scene)
    scene.back_up(TOPIC)
    assert groups(scene, status=1).facts("timeline_unclear") == [{"topic": topic, "timelines": [1]}]

    scene.back_up(topic)
    groups(scene, "--topic-timeline", f"{topic}=2")
    assert unread(scene, "group", topic) == numbered(3, 6)
