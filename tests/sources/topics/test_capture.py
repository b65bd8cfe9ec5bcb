"""Topics of a running Kafka node, captured into a directory."""

import asyncio
import json
import random
from contextlib import aclosing

import pytest
from confluent_kafka.admin import NewPartitions
from structlog.testing import capture_logs

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.reader import read_snapshot
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.formats.kafka.batch import walk
from logkeel.sources.topics.tail import Tail
from tests.support.builders.backups import json_lines, last_values
from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import alter_config, delete_records
from tests.support.kafka.fixtures import lasting_node
from tests.support.kafka.topic_capture import (
    capture_config,
    capturing,
    catch_up,
    consume,
    eventually,
    produce,
    producer,
    records_in,
    stored,
    stored_context,
    stored_runs,
    timelines,
)
from tests.support.kafka.wire import kafka_id

DAY = "86400000"
PROMPT_CLEANER = {"log.cleaner.backoff.ms": 100, "log.cleaner.enable": True}
EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": 100,
    "min.cleanable.dirty.ratio": 0,
    "delete.retention.ms": 100,
}


@pytest.fixture(scope="module")
def kafka(kafka_dist, tmp_path_factory):
    """It creates any topic that a client asks about with leave to do so, as Kafka does by default."""
    properties = PROMPT_CLEANER | {"auto.create.topics.enable": True}
    with lasting_node(kafka_dist, tmp_path_factory, properties) as cluster:
        yield cluster


@pytest.fixture
def servers(kafka):
    return kafka.bootstrap_servers


def values(count, prefix=b"value"):
    return [b"%s-%d" % (prefix, number) for number in range(count)]


def set_retention(kafka, topic, ms):
    alter_config(kafka, "topic", topic, "retention.ms", str(ms))
    kafka.wait_applied()


def write_commands(servers, topic, statements):
    """One transaction for each, as ksqlDB writes its commands."""
    client = producer(servers, **{"transactional.id": topic})
    client.init_transactions(120)
    client.list_topics(topic, 120)
    for statement in statements:
        client.begin_transaction()
        client.produce(topic, json.dumps({"statement": statement}), '"stream/`S`/create"')
        client.commit_transaction(120)


def log_bytes(cluster, topic, partition=0):
    folder = cluster.brokers[0].log_dirs[0] / f"{topic}-{partition}"
    return b"".join(path.read_bytes() for path in sorted(folder.glob("*.log")))


async def stored_bytes(timeline, partition=0):
    return b"".join(run.data for run in await stored_runs(timeline) if run.partition == partition)


async def gaps_of(store, topic):
    (timeline,) = await timelines(store, topic)
    gaps = (await timeline.scan()).gaps
    return [(gap.kind, [(span.start, span.end) for span in gap.spans]) for gap in gaps]


@pytest.mark.parametrize("release", ["newest", pytest.param("oldest", marks=pytest.mark.long)])
async def test_the_backup_holds_the_bytes_of_the_log_markers_included(release, request, tmp_path):
    if release == "newest":
        kafka = request.getfixturevalue("kafka")
    else:
        factory = request.getfixturevalue("cluster_factory")
        kafka = factory(request.getfixturevalue("oldest_kafka_dist"), combined=1)
    servers = kafka.bootstrap_servers
    topic = kafka.create_topic(partitions=3, config={"max.message.bytes": 8 << 20})
    config = capture_config(servers, tmp_path, [topic])
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        produce(servers, topic, [*values(50), (b"key", None)], **{"compression.type": codec})
    assert await catch_up(config) == {}

    async with capturing(config) as capture:
        await capture.synced(topic)
        produce(servers, topic, [random.Random(1).randbytes(5 << 20)], 1, **{"message.max.bytes": 8 << 20})
        client = producer(servers, **{"transactional.id": topic, "transaction.timeout.ms": 600_000})
        client.init_transactions(120)
        client.list_topics(topic, 120)
        for end in (client.commit_transaction, client.abort_transaction, None):
            client.begin_transaction()
            client.produce(topic, b"in a transaction", partition=0)
            client.flush()
            if end:
                end(120)
        await capture.synced(topic)

    (timeline,) = await timelines(tmp_path, topic)
    assert await stored(tmp_path, topic) == consume(servers, topic, 3)
    for partition in range(3):
        assert await stored_bytes(timeline, partition) == log_bytes(kafka, topic, partition)
    headers = [header for header, _ in walk(await stored_bytes(timeline))]
    assert [header.is_control for header in headers[-5:]] == [False, True, False, True, False]
    runs = [run for run in await stored_runs(timeline) if run.partition == 0 and run.width]
    assert sum(run.records for run in runs) == 5 * 51 + 5
    assert {epoch for run in runs for epoch, _ in run.epochs} == {0}
    assert max(run.timestamps[1] for run in runs) == max(header.max_timestamp for header in headers)


async def test_a_command_topic_that_comes_back_empty_leaves_its_first_timeline_intact(
    kafka, servers, tmp_path
):
    topic = kafka.create_topic(f"_confluent-ksql-{kafka_id()}_command_topic", config={"retention.ms": -1})
    async with capturing(capture_config(servers, tmp_path, ["_confluent-ksql-*_command_topic"])) as capture:
        write_commands(servers, topic, [f"CREATE STREAM S{n};" for n in range(3)])
        kafka.wait_for_end(topic, 6)
        await capture.synced(topic)
        original = log_bytes(kafka, topic)
        await eventually(lambda: any(tmp_path.rglob("*.context")), "the settings to be stored")
        assert (capture.metric("timeline", topic), capture.metric("topic_missing", topic)) == (1, 0)

        kafka.delete_topic(topic)
        await eventually(lambda: capture.metric("topic_missing", topic), "the topic to be missed")
        stale, errors = capture.progress(topic).last_synced, capture.progress(topic).errors
        failures = errors.total()
        await eventually(lambda: errors.total() >= failures + 3, "further attempts to read the topic")
        assert capture.metric("last_synced_timestamp_seconds", topic) == stale

        kafka.create_topic(topic)
        await capture.synced(topic)
        assert (capture.metric("timeline", topic), capture.metric("topic_missing", topic)) == (2, 0)
        fresh = produce(servers, topic, values(10))
        await capture.synced(topic)
    first, second = await timelines(tmp_path, topic)
    assert await stored_bytes(first) == original
    assert await stored(tmp_path, topic, 2) == fresh
    assert "topic id changed" in second.info.reason
    assert (await stored_context(first)).overrides == {"retention.ms": "-1"}


async def test_a_retention_of_zero_takes_nothing_from_the_backup(kafka, servers, tmp_path):
    topic = kafka.create_topic(config={"retention.ms": -1})
    written = produce(servers, topic, values(20))
    async with capturing(capture_config(servers, tmp_path, [topic])) as capture:
        await capture.synced(topic)
        (timeline,) = await timelines(tmp_path, topic)
        await eventually(lambda: stored_context(timeline), "the first context")
        set_retention(kafka, topic, 0)

        async def emptied():
            return (await stored_context(timeline)).log_starts == {0: 20}

        await eventually(emptied, "the new log start to be recorded")
        await capture.synced(topic)
    assert consume(servers, topic) == []
    assert await catch_up(capture_config(servers, tmp_path, [topic])) == {}
    assert await stored(tmp_path, topic) == written
    assert await gaps_of(tmp_path, topic) == []
    assert (await stored_context(timeline)).effective["retention.ms"] == "0"
    assert (await stored_context(timeline, at=0)).overrides == {"retention.ms": "-1"}


async def test_added_partitions_join_the_same_timeline(kafka, servers, tmp_path):
    topic = kafka.create_topic()
    written = produce(servers, topic, values(5))

    def grow(count):
        kafka.admin().create_partitions([NewPartitions(topic, count)])[topic].result()
        kafka.wait_for(
            lambda: len(kafka.admin().list_topics(topic).topics[topic].partitions) == count, "growth"
        )
        return produce(servers, topic, values(5), count - 1)

    async with capturing(capture_config(servers, tmp_path, [topic])) as capture:
        await capture.synced(topic)
        written += grow(3)
        await eventually(lambda: capture.metric("durable_offset", topic) == 10, "the new partition")
    written += grow(4)
    assert await catch_up(capture_config(servers, tmp_path, [topic])) == {}
    assert await stored(tmp_path, topic) == written
    context = await stored_context((await timelines(tmp_path, topic))[0])
    assert (context.partitions, context.replication_factor) == (4, 1)


async def test_records_that_were_deleted_before_capture_are_a_gap(kafka, servers, tmp_path):
    topic = kafka.create_topic()
    config = capture_config(servers, tmp_path, [topic])
    first = produce(servers, topic, values(5))
    assert await catch_up(config) == {}
    produce(servers, topic, values(5))
    set_retention(kafka, topic, 0)
    kafka.wait_for(lambda: not consume(servers, topic), "retention to run")
    assert list(await catch_up(config)) == [f"topics/{topic}"]
    assert await gaps_of(tmp_path, topic) == [(GapKind.DROPPED, [(5, 10)])]

    set_retention(kafka, topic, -1)
    produce(servers, topic, values(5))
    last = produce(servers, topic, values(5))
    delete_records(kafka, topic, 15)
    async with capturing(config) as capture:
        await capture.synced(topic)
        assert capture.metric("last_gap_timestamp_seconds", topic) > 0
    assert await stored(tmp_path, topic) == first + last
    assert (await gaps_of(tmp_path, topic))[1:] == [(GapKind.DROPPED, [(10, 15)])]


async def test_a_log_start_inside_a_batch_is_no_gap(kafka, servers, tmp_path):
    topic, one_batch = kafka.create_topic(), {"linger.ms": 60_000, "batch.num.messages": 10}
    config, written = capture_config(servers, tmp_path, [topic]), []
    for start in (4, 15):
        client = producer(servers, **one_batch)
        client.list_topics(topic, 120)
        for value in values(10):
            client.produce(topic, value, partition=0)
        kafka.wait_for(lambda client=client: client.poll(0.05) is None or not len(client), "the batch")
        written += values(10)
        delete_records(kafka, topic, start)
        assert await catch_up(config) == {}
    assert [value for *_, value in await stored(tmp_path, topic)] == written
    assert await gaps_of(tmp_path, topic) == []
    assert (await stored_context((await timelines(tmp_path, topic))[0])).log_starts == {0: 15}


async def purge(kafka, topic):
    """Delete the key `doomed` for good, as an operator would: lower delete.retention.ms, and set it back."""
    servers = kafka.bootstrap_servers

    def cleaned():
        produce(servers, topic, [(b"filler", b"2")])
        return b"doomed" not in [key for _, _, key, _ in consume(servers, topic)]

    alter_config(kafka, "topic", topic, "delete.retention.ms", "100")
    produce(servers, topic, [(b"doomed", None), (b"filler", b"1")])
    await eventually(cleaned, "the cleaner to remove the tombstone")
    alter_config(kafka, "topic", topic, "delete.retention.ms", DAY)
    kafka.wait_applied()


async def restorable_state(store, topic):
    export = ["export", topic, "--store", store, "--format", "jsonl", "--to", "-"]
    return last_values(json_lines((await asyncio.to_thread(logkeel, *export)).out))


async def test_a_key_that_was_purged_while_no_daemon_ran_stays_deleted(kafka, servers, tmp_path):
    settings = EAGER_COMPACTION | {"delete.retention.ms": DAY}
    topics = hit, idle, appended = [kafka.create_topic(partitions=2, config=settings) for _ in range(3)]
    config = capture_config(servers, tmp_path, topics)
    for topic in topics:
        produce(servers, topic, [(b"doomed", b"1"), (b"kept", b"1")])
    produce(servers, hit, [(b"elsewhere", b"1")], 1)
    assert await catch_up(config) == {}

    produce(servers, appended, [(b"new", b"1")])
    await purge(kafka, hit)
    for _ in range(2):
        assert await catch_up(config) == {}

    assert await restorable_state(tmp_path, hit) == {"kept": "1", "filler": "2", "elsewhere": "1"}
    assert [kind for kind, _ in await gaps_of(tmp_path, hit)] == [GapKind.TOMBSTONES]
    (timeline,) = await timelines(tmp_path, hit)
    catalog = await timeline.scan()
    (snapshot,) = catalog.snapshots
    async with aclosing(read_snapshot(timeline, snapshot)) as runs:
        baseline = {key: value async for run in runs for *_, key, value in records_in(run)}
    assert baseline == {b"kept": b"1", b"filler": b"2", b"elsewhere": b"1"}
    assert snapshot.snapshot_ends == catalog.ends
    assert (snapshot.header.snapshot.baseline, snapshot.header.snapshot.starts) == (True, {0: 0, 1: 0})
    assert (0, 0, b"doomed", b"1") in await stored(tmp_path, hit)
    for topic in (idle, appended):
        assert await gaps_of(tmp_path, topic) == []

    late = tmp_path / "first-seen-with-holes"
    assert await catch_up(capture_config(servers, late, [hit])) == {}
    assert await gaps_of(late, hit) == []
    assert set(consume(servers, hit, 2)) <= set(await stored(late, hit))


@pytest.mark.parametrize("purged", [False, True])
async def test_a_daemon_that_is_behind_takes_a_baseline_only_if_it_saw_tombstones_expire(
    kafka, servers, tmp_path, monkeypatch, purged
):
    topic = kafka.create_topic(config=EAGER_COMPACTION | {"delete.retention.ms": DAY})
    produce(servers, topic, [(b"doomed", b"1"), (b"kept", b"1")])
    seen, note = [], Tail.note_tombstone_setting
    monkeypatch.setattr(Tail, "note_tombstone_setting", lambda *both: (seen.append(both[1]), note(*both)))

    def compacted():
        produce(servers, topic, [(b"filler", b"2")])
        return consume(servers, topic)[0][2] == b"kept"

    async with capturing(capture_config(servers, tmp_path, [topic])) as capture:
        await capture.synced(topic)
        with monkeypatch.context() as stalled:
            stalled.setattr(MemoryBudget, "room", lambda *_: 0)
            produce(servers, topic, [(b"filler", b"1")])
            if purged:
                alter_config(kafka, "topic", topic, "delete.retention.ms", "100")
                await eventually(
                    lambda: produce(servers, topic, [(b"filler", b"1")]) and "100" in seen, "a look"
                )
                await purge(kafka, topic)
            else:
                await eventually(lambda: produce(servers, topic, [(b"filler", b"1")]) and seen, "a look")
                produce(servers, topic, [(b"doomed", None)] + [(b"filler", b"1")] * 2)
                await eventually(compacted, "the cleaner")
        await capture.synced(topic)
        assert capture.metric("last_gap_timestamp_seconds", topic) == 0

    (timeline,) = await timelines(tmp_path, topic)
    assert any(run.records < run.width for run in await stored_runs(timeline))
    assert len((await timeline.scan()).snapshots) == purged
    assert await restorable_state(tmp_path, topic) == {"kept": "1", "filler": "2"}


async def test_a_corrupt_batch_holds_up_only_its_partition_until_it_is_sound(kafka, servers, tmp_path):
    topic = kafka.create_topic(partitions=2)
    sound = produce(servers, topic, [b"sound"])
    held_up = produce(servers, topic, [b"flipped"]) + produce(servers, topic, [b"behind it"])
    (path,) = (kafka.brokers[0].log_dirs[0] / f"{topic}-0").glob("*.log")
    place = path.read_bytes().index(b"flipped")

    def overwrite(byte):
        with path.open("r+b") as file:
            file.seek(place)
            file.write(byte)

    overwrite(b"F")
    async with capturing(capture_config(servers, tmp_path, [topic])) as capture:
        await eventually(lambda: capture.progress(topic).errors["source_corrupt"], "the damage to be met")
        sound += produce(servers, topic, [b"elsewhere"], 1)
        await eventually(lambda: capture.metric("durable_offset", topic) == 2, "the other partition")
        assert await stored(tmp_path, topic) == sound
        assert capture.metric("last_synced_timestamp_seconds", topic) == 0
        overwrite(b"f")
        await capture.synced(topic)
    assert await stored(tmp_path, topic) == sorted(sound + held_up)


async def test_a_lost_object_is_uploaded_again_from_the_topic(kafka, servers, tmp_path):
    topic = kafka.create_topic(partitions=2)
    config = capture_config(servers, tmp_path, [topic])
    written = []
    async with capturing(config) as capture:
        for partition in (0, 1, 0):
            written += produce(servers, topic, values(5), partition)
            await capture.synced(topic)
    next(tmp_path.glob("topic-journals/whole/*")).unlink()
    assert await catch_up(config) == {}
    assert await stored(tmp_path, topic) == sorted(written)


async def test_a_restart_and_an_idle_topic_write_nothing(kafka, servers, tmp_path):
    topic = kafka.create_topic(partitions=50)
    produce(servers, topic, [(value, value) for value in values(500)], -1)
    config = capture_config(servers, tmp_path, [topic])
    assert await catch_up(config) == {}
    async with capturing(config) as capture:
        await capture.synced(topic)
        await capture.synced(topic)
        calls = capture.supervisor.backup.store.calls
    assert calls["put"] <= 1  # the process's heartbeat
    assert calls["list"] + calls["get"] <= 32  # the timeline, heartbeats and coverage; none by partition
    (timeline,) = await timelines(tmp_path, topic)
    assert len(await timeline.list(Kind.CONTEXT)) == 1


async def test_a_missing_topic_shows_in_the_metrics_and_is_never_created(kafka, servers, tmp_path):
    present, absent = kafka.create_topic(), f"absent-{kafka_id()}"
    written = produce(servers, present, values(3))
    config = capture_config(servers, tmp_path / "store", [absent, present])
    async with capturing(config) as capture:
        await capture.synced(present)
        assert capture.metric("topic_missing", absent) == 1
        assert capture.metric("topic_missing", present) == 0
        assert capture.metric("last_synced_timestamp_seconds", absent) == 0

    written += produce(servers, present, values(3))
    result = logkeel("run", "--once", "--config", write_config(tmp_path / "config.yaml", config), status=1)
    assert f"topic {absent!r} does not exist" in result.err
    assert await stored(tmp_path / "store", present) == written
    assert absent not in kafka.admin().list_topics().topics
    assert not await timelines(tmp_path / "store", absent)

    producer(servers).list_topics(absent, 120)  # any other client would have created it
    kafka.wait_for(lambda: absent in kafka.admin().list_topics().topics, "the broker to create it")


async def test_globs_follow_new_topics_but_not_excluded_ones(kafka, servers, tmp_path):
    prefix = f"glob{kafka_id()}"
    config = capture_config(servers, tmp_path, [f"{prefix}-*"], exclude=["*-tmp"])
    with capture_logs() as events:
        async with capturing(config) as capture:
            await eventually(lambda: capture.metric("topics_last_search_timestamp_seconds"), "a search")
            kafka.create_topic(f"{prefix}-tmp")
            topic = kafka.create_topic(f"{prefix}-orders")
            written = produce(servers, topic, values(3))
            await capture.synced(topic)
            assert capture.topics == {topic}
    assert await stored(tmp_path, topic) == written
    assert sum("no topic is selected" in event["event"] for event in events) == 1


async def test_state_topics_are_found_by_name_and_by_content(kafka, servers, tmp_path):
    compact = {"cleanup.policy": "compact"}
    by_name = [
        "_schemas",
        "_confluent-ksql-default__command_topic",
        "connect-offsets",
        "mm2-configs.a.internal",
    ]
    by_content = {
        "etl.a": (b"session-key", b'{"key":"c2VjcmV0","algorithm":"HmacSHA256","creation-timestamp":1}'),
        "etl.b": (b'["files",{"filename":"in.txt"}]', b'{"position":12}'),
        "etl.c": (b"status-connector-files", b'{"state":"RUNNING","trace":null,"worker_id":"w:8083"}'),
        "registry": (b'{"keytype":"SCHEMA","subject":"a","version":1,"magic":1}', b'{"id":1}'),
    }
    ordinary = {"customers": (b"task-7", b'{"title":"call back"}'), "blobs": (b"\xff\x00", b"\xfe")}
    for name in [*by_name, *by_content, *ordinary, "etl.late", "connect-status"]:
        kafka.create_topic(name, partitions=2, config=compact)
    kafka.create_topic("vehicle-connect-status")
    for name, record in (by_content | ordinary).items():
        produce(servers, name, [record], 1)

    async with capturing(capture_config(servers, tmp_path, exclude=["connect-status"])) as capture:
        await capture.synced(*by_name, *by_content)
        produce(servers, "etl.late", [by_content["etl.b"]])
        await capture.synced("etl.late")
        found = {name for name in capture.topics if "ksql" not in name or "default" in name}
    assert found - {"__consumer_offsets"} == {*by_name, *by_content, "etl.late"}


async def test_the_documented_acls_suffice_and_a_denial_names_its_cure(secured_kafka, tmp_path):
    topic = secured_kafka.cluster.create_topic()
    written = produce(secured_kafka.cluster.bootstrap_servers, topic, values(3))
    allowed = secured_kafka.settings("topic-capture", controllers=False)
    assert await catch_up(capture_config(allowed, tmp_path, [topic])) == {}
    async with capturing(capture_config(allowed, tmp_path, [topic], group=topic)) as capture:
        await capture.synced(topic)
        assert capture.metric("topics_group_joined") == 1
        assert not capture.progress(topic).problems
    assert await stored(tmp_path, topic) == written

    denied = secured_kafka.settings("nobody", controllers=False)
    (failure,) = (await catch_up(capture_config(denied, tmp_path, [topic]))).values()
    assert f"--operation Read --topic {topic}" in str(failure)
