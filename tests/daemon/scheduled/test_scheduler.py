"""The daemon verifies, repairs and prunes its backup of a running Kafka node."""

import random
import time

import pytest

from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import Record, build_batch, read_records
from logkeel.metadata.records.codec import encode
from logkeel.metadata.state.snapshot import fold_snapshot
from tests.support.builders import metadata_logs
from tests.support.builders.backups import POISON, StoredKraft, files_in, flip, json_lines, last_values, run
from tests.support.builders.metadata_logs import log_of
from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import delete_records
from tests.support.kafka.fixtures import lasting_node
from tests.support.kafka.topic_capture import capture_config, consume, produce, producer
from tests.support.kafka.wire import kafka_id
from tests.support.scenarios import kraft_restore

OFTEN = {"metadata.log.max.record.bytes.between.snapshots": 500}
GUARD_LINE = "the replay guard has stopped pruning"


@pytest.fixture(scope="module")
def kafka(kafka_dist, tmp_path_factory):
    with lasting_node(kafka_dist, tmp_path_factory, OFTEN) as cluster:
        yield cluster


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def with_kraft(kafka, store, *topics, **sections):
    config = capture_config(kafka.bootstrap_servers, store, list(topics))
    kraft = {"metadata_log_dir": kafka.node(1).metadata_log_dir}
    return config | {"kraft": kraft, "topics": config["topics"] if topics else False, **sections}


def said(daemon, words):
    return [event for event in daemon.events() if words in event["event"]]


def wait_for_next(daemon, what, log, times=1):
    """`what` is "pruned" or "verified". With `times=2`, one pass has run wholly after this call."""
    for _ in range(times):
        now = time.time()
        daemon.wait_for(
            lambda now=now: (daemon.metric(f"last_{what}_timestamp_seconds", log=log) or 0) > now,
            f"{log} to be {what}",
            timeout=300,
        )


def change_until_snapshots(kafka, count):
    """Returns the offsets of that many new snapshots, or more."""

    def offsets():
        return {int(path.name[:20]) for path in kafka.node(1).metadata_partition_dir.glob("*.checkpoint")}

    old = offsets()
    kafka.wait_for(lambda: kafka.change_metadata() and len(offsets() - old) >= count, "snapshots")
    kafka.change_metadata()
    return sorted(offsets() - old)


def test_kafka_boots_from_a_backup_that_the_daemon_has_pruned(
    cluster_factory, daemon_factory, store, tmp_path
):
    kafka = cluster_factory(combined=1, properties=OFTEN)
    produce(kafka.bootstrap_servers, kafka.create_topic("ancient"), [b"kept"])
    scheduler = {"retention": {"keep": "1ms", "interval": "1s"}, "verification": {"interval": "2s"}}
    daemon = daemon_factory(with_kraft(kafka, store, **scheduler))
    daemon.wait_synced()
    first_objects = [*store.rglob("*.part"), *store.rglob("*.segment")]
    change_until_snapshots(kafka, 2)
    kafka.create_topic("recent")
    daemon.wait_for(lambda: not any(path.exists() for path in first_objects), "old objects to go", 300)
    wait_for_next(daemon, "verified", "kraft")

    assert said(daemon, "pruned")[-1]["floor"] > 0
    for name in ("verification_failed", "replay_guard_failed", "missing_offsets", "gaps", "errors_total"):
        assert daemon.metric(name, log="kraft") == 0, name
    assert daemon.metric("verification_interval_seconds") == 2
    start, end = (daemon.metric(f"restorable_{edge}_timestamp_seconds") for edge in ("start", "end"))
    assert 0 < start <= end <= time.time()
    assert daemon.terminate() == 0
    run("verify", "--store", store)

    ids = [kraft_restore.topic_id(kafka, name) for name in ("ancient", "recent")]
    kafka.node(1).stop()
    logkeel("run", "--once", "--assume-committed", "--config", daemon.config)
    kraft_restore.set_log_aside(kafka.node(1), tmp_path / "lost")
    kraft_restore.restore(store, kafka.node(1))
    kafka.start()
    assert [kraft_restore.topic_id(kafka, name) for name in ("ancient", "recent")] == ids
    assert consume(kafka.bootstrap_servers, "ancient") == [(0, 0, None, b"kept")]


def backed_up_once(kafka, store, tmp_path):
    logkeel("run", "--once", "--config", write_config(tmp_path / "once.yaml", with_kraft(kafka, store)))
    return StoredKraft(store, kafka.node(1).metadata_log_bytes())


def assert_guard_holds(kafka, daemon, stored, offset, clock):
    """`clock` is another log, whose passes show that those of the KRaft log have had their turn."""
    before = files_in(stored.folder)
    daemon.wait_for(lambda: daemon.metric("replay_guard_failed", log="kraft"), "the guard", 300)
    later = kafka.change_metadata()
    daemon.wait_synced()
    wait_for_next(daemon, "pruned", f"topics/{clock}", times=3)
    assert before.items() <= files_in(stored.folder).items()
    assert not [event for event in said(daemon, "pruned") if event["log"] == "kraft"]
    assert daemon.metric("replay_guard_offset", log="kraft") == offset
    (line,) = (event for event in daemon.events() if event["level"] == "error")
    assert (line["event"].startswith(GUARD_LINE), line["offset"]) == (True, offset)
    assert later in stored("history").out


def test_a_poison_record_stops_pruning_with_one_line_and_capture_goes_on(
    kafka, daemon_factory, store, tmp_path
):
    clock, victim = kafka.create_topic(), kafka.change_metadata()
    change_until_snapshots(kafka, 2)
    stored = backed_up_once(kafka, store, tmp_path)
    # Kafka would not survive the record, so it takes the place of another in the store alone.
    header, batch = next(found for found in walk(stored.data) if victim.encode() in bytes(found[1]))
    records = list(read_records(batch))  # a no-op may share the batch
    (offset,) = (record.offset for record in records if victim.encode() in record.value)
    poison = Record(offset, header.max_timestamp, *encode(POISON, 0))
    records = [poison if record.offset == offset else record for record in records]
    poisoned = stored.data.replace(batch, build_batch(records, leader_epoch=header.leader_epoch))
    end = stored("status", "--json").json["logs"][0]["timelines"][0]["position"]
    for path in [*store.rglob("*.part"), *store.rglob("*.segment")]:
        path.unlink()
    stored.segment(0, header.end_offset, poisoned)
    stored.segment(header.end_offset, end)

    scheduler = {"retention": {"keep": "1ms", "interval": "1s"}, "verification": {"interval": 0}}
    daemon = daemon_factory(with_kraft(kafka, store, clock, **scheduler))
    assert_guard_holds(kafka, daemon, stored, offset, clock)
    assert not stored("show", "--drop-offset", offset, "--before-offset", end).err


@pytest.mark.long
def test_a_doctored_snapshot_stops_pruning_until_it_is_gone(kafka, daemon_factory, store, tmp_path):
    clock = kafka.create_topic()
    offset = change_until_snapshots(kafka, 3)[0]
    stored = backed_up_once(kafka, store, tmp_path)
    forgetful = metadata_logs.replayed(stored.data, before_offset=offset)
    forgetful.state.quotas.clear()
    bad = stored.snapshot(offset, fold_snapshot(forgetful.state, epoch=1, timestamp=forgetful.timestamp))

    scheduler = {"retention": {"keep": "1ms", "interval": "2s"}, "verification": {"interval": "1s"}}
    daemon = daemon_factory(with_kraft(kafka, store, clock, **scheduler))
    assert_guard_holds(kafka, daemon, stored, offset, clock)
    assert said(daemon, GUARD_LINE)[0]["key"] == stored.key(bad)
    assert daemon.metric("verification_failed", log="kraft") == 1
    assert daemon.metric("last_verified_timestamp_seconds", log="kraft") == 0

    bad.unlink()
    daemon.wait_for(lambda: stored.positions("snapshot")[0] > offset, "pruning to resume", 300)
    assert daemon.metric("replay_guard_failed", log="kraft") == 0


def data_objects(folder):
    return sorted([*folder.rglob("*.part"), *folder.rglob("*.segment")], key=lambda path: path.name)


def test_damaged_and_missing_objects_are_uploaded_again(kafka, daemon_factory, store, tmp_path):
    topic, servers = kafka.create_topic(), kafka.bootstrap_servers
    log, offset = f"topics/{topic}", change_until_snapshots(kafka, 1)[0]
    config = with_kraft(kafka, store, topic, verification={"interval": "1s"}, archive={"grace": 0})
    daemon = daemon_factory(config)
    for value in (b"one", b"two", b"three"):
        produce(servers, topic, [value])
        daemon.wait_synced(log)
    daemon.wait_for(lambda: list(store.rglob(f"{offset:020}_*.snapshot")), "the snapshot")
    daemon.wait_synced()

    flip(data_objects(store / "kraft")[0])
    bad_snapshot = flip(next(store.rglob(f"{offset:020}_*.snapshot")))
    max(store.rglob("*.journal"), key=lambda path: path.name).unlink()
    daemon.wait_for(
        lambda: {event["log"] for event in said(daemon, "uploaded a missing")} == {"kraft", log},
        "repairs",
        300,
    )
    daemon.wait_for(lambda: not bad_snapshot.exists(), "a new snapshot to replace the damaged one", 300)
    daemon.wait_for(lambda: run("verify", "--store", store, status=None).status == 0, "a sound backup", 300)
    for each in ("kraft", log):
        wait_for_next(daemon, "verified", each)
    assert daemon.metric("verification_failed") == daemon.metric("gaps") == 0

    run("export", "kraft", "--to", tmp_path / "out", "--store", store)
    exported = log_of(tmp_path / "out")
    assert exported
    assert kafka.node(1).metadata_log_bytes().startswith(exported)
    assert list(tmp_path.glob(f"out/{offset:020}-*.checkpoint"))
    assert [record["value"] for record in records_of(store, topic)] == ["one", "two", "three"]


def records_of(store, topic):
    return json_lines(run("export", topic, "--format", "jsonl", "--to", "-", "--store", store).out)


def test_a_loss_that_the_source_cannot_make_good_becomes_a_gap(kafka, daemon_factory, store):
    topic, servers = kafka.create_topic(), kafka.bootstrap_servers
    daemon = daemon_factory(capture_config(servers, store, [topic]) | {"verification": {"interval": "0.5s"}})
    for value in (b"lost", b"kept"):
        produce(servers, topic, [value])
        daemon.wait_synced(f"topics/{topic}")
    delete_records(kafka, topic, 1)
    next(store.glob("topic-journals/whole/*")).unlink()
    daemon.wait_for(lambda: daemon.metric("gaps") == 1, "a gap")
    assert daemon.metric("last_gap_timestamp_seconds") > 0
    (log,) = run("status", topic, "--json", "--store", store).json["logs"]
    assert [gap["kind"] for gap in log["timelines"][0]["gaps"]] == ["lost"]
    run("accept-gaps", topic, "--store", store, "--yes")
    assert [record["value"] for record in records_of(store, topic)] == ["kept"]


def test_a_compacted_topic_keeps_every_key_and_stops_growing_while_commands_all_stay(
    kafka, daemon_factory, store
):
    servers, chance = kafka.bootstrap_servers, random.Random(1)
    topic = kafka.create_topic(partitions=2, config={"cleanup.policy": "compact"})
    commands = kafka.create_topic(f"_confluent-ksql-{kafka_id()}_command_topic")
    config = capture_config(servers, store, [topic, commands])
    daemon = daemon_factory(config | {"retention": {"keep": "1ms", "interval": "0.2s"}})
    log, expected, sizes = f"topics/{topic}", {"ancient": "kept"}, []
    produce(servers, topic, [(b"ancient", b"kept"), (b"deleted", b"for now"), (b"deleted", None)])
    aborting = producer(servers, **{"transactional.id": topic})
    aborting.init_transactions(120)
    aborting.begin_transaction()
    aborting.produce(topic, b"aborted", b"ancient", partition=0)
    aborting.flush(120)
    aborting.abort_transaction(120)
    kafka.wait_for_end(topic, 5)

    for lap in range(5):
        for partition in (0, 1):
            churn = [(f"{partition}-{n % 20}", chance.randbytes(200).hex()) for n in range(100)]
            produce(servers, topic, churn, partition, **{"compression.type": "lz4"})
            expected |= churn
        produce(servers, commands, [(b"command", b"%d" % lap)])
        daemon.wait_synced(log)
        produce(servers, topic, [("lap", str(lap))])  # the window ends at the newest capture
        daemon.wait_synced(log)
        wait_for_next(daemon, "pruned", log, times=2)
        sizes.append(sum(map(len, files_in(store / log).values())))
    daemon.wait_synced(f"topics/{commands}")
    assert daemon.terminate() == 0

    assert max(sizes) < 1.5 * sizes[0] < 200 * 200, sizes
    assert len(records_of(store, commands)) == 5
    assert len(said(daemon, "ksqlDB needs every command")) == 1
    run("verify", "--store", store)
    copy = f"{topic}-restored"
    logkeel("restore", "topic", topic, "--as", copy, "--yes", "--config", daemon.config)
    restored = [{"key": k.decode(), "value": v and v.decode()} for _, _, k, v in consume(servers, copy, 2)]
    assert last_values(restored) == expected | {"lap": "4"}
