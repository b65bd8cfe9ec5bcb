"""Where a topic's read begins, after a pause in capture that may have hidden tombstones."""

import asyncio
import os

import pytest

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.source import SnapshotOffer
from logkeel.formats.kafka.records import Producer, Record, build_batch
from logkeel.formats.kafka.restore_signature import FILLER_EPOCH
from logkeel.replay.points import Point
from logkeel.restore.entries import entry
from logkeel.restore.topics.origin import context_at, origin_in_backup
from tests.support.builders.backups import StoredTopic, flip, moment


@pytest.fixture
def topic(tmp_path):
    """Key `doomed` was deleted during the pause, and the baseline that was taken afterwards lacks it."""
    stored = StoredTopic(tmp_path)
    stored.capture(10, [(b"doomed", b"1"), (b"kept", b"1")])
    pause = [Span(partition=0, start=2, end=2)]
    stored._write(stored.writer.write_gap(pause, GapNote(kind=GapKind.TOMBSTONES)))
    stored.capture(20, [(b"during", b"1")])

    async def baseline():
        data = build_batch([Record(1, 0, b"kept", b"1"), Record(2, 0, b"during", b"1")])
        yield Run(partition=0, start=1, end=3, data=data, records=2)

    offer = SnapshotOffer(ends={0: 3}, epoch=0, timestamp=20_000, baseline=True)
    stored._write(stored.writer.write_snapshot(offer, baseline()))
    stored.capture(30, [(b"after", b"1")])
    return stored


def keys(records):
    return [record["key"] for record in records]


def test_a_key_that_was_deleted_unseen_stays_deleted(topic):
    assert keys(topic.records()) == ["kept", "during", "after"]


def test_a_moment_before_the_pause_is_read_from_the_log(topic):
    assert keys(topic.records("--at", moment(15))) == ["doomed", "kept"]


def test_a_damaged_baseline_leaves_the_log_and_a_warning(topic):
    flip(topic.find("snapshot", 3))

    events = topic("history", topic.log, "--json").json["events"]

    assert [event["offset"] for event in events if event["kind"] == "record"] == [0, 1, 2, 3]
    assert any("may come back" in event["text"] for event in events if event["fault"])


def test_what_kafka_had_deleted_before_the_baseline_is_named(topic):
    text = "a baseline leaves out offset 0 of partition 0"
    assert text in topic("export", topic.log, "--format", "jsonl", "--to", "-").err
    assert text in topic("history", topic.log).out
    origin = origin_in_backup(topic.timeline, Point(), skip_offsets=(), skip_damaged=False, thorough=False)
    assert (
        entry("gap_before_baseline", partition=0, first_offset=0, last_offset=0)
        in asyncio.run(origin).warnings
    )


def test_a_restores_filler_is_left_out_and_records_of_the_same_epoch_are_not(tmp_path):
    stored, filler = StoredTopic(tmp_path), Producer(id=7, epoch=FILLER_EPOCH, base_sequence=0)
    stored.capture(10, [(None, None)], producer=filler)
    stored.capture(20, [(b"real", b"1")], producer=filler)
    stored.capture(30, [(None, None)])
    assert [record["offset"] for record in stored.records()] == [1, 2]


def test_the_last_events_are_the_newest_of_all_partitions(tmp_path):
    stored = StoredTopic(tmp_path, partitions=2)
    stored.capture(30, [(b"newest", b"1")], partition=0)
    stored.capture(20, [(b"old", b"1")] * 3, partition=1)
    events = stored("history", stored.log, "--last", 2, "--json").json["events"]
    assert [(event["partition"], event["offset"]) for event in events] == [(1, 2), (0, 0)]


def test_a_copied_backup_gives_the_config_of_the_moment(tmp_path):
    stored = StoredTopic(tmp_path, policy="delete")
    for second, policy in (10, "compact"), (30, "compact,delete"):
        stored.now = second
        stored.set_policy(policy)
    for path in tmp_path.rglob("*.context"):
        os.utime(path, (100, 100))
    context = asyncio.run(context_at(stored.timeline, {0: 0}, 20_000))
    assert context.effective == {"cleanup.policy": "compact"}


def test_an_export_from_before_the_pruned_point_says_why_it_is_empty(tmp_path):
    stored = StoredTopic(tmp_path, policy="delete")
    stored.capture(10, [(b"key", b"1")])
    stored.set_policy("delete", {0: 1})
    stored.capture(100, [(b"key", b"1")])
    stored("prune", "--keep", "5s", "--yes")
    result = stored("export", stored.log, "--format", "jsonl", "--to", "-", "--at", moment(15))
    assert (result.out, "retention has given up" in result.err) == ("", True)


def test_objects_that_vanished_with_the_timelines_file_are_missed(tmp_path):
    stored = StoredTopic(tmp_path)
    first = stored.capture(10, [(b"old", b"1")])
    stored.capture(20, [(b"new", b"1")])
    for path in (first, *tmp_path.rglob("timeline.json")):
        path.unlink()
    assert "offset 0" in stored("export", stored.log, "--format", "jsonl", "--to", "-", status=1).err


def test_a_timeline_that_began_late_misses_nothing_without_its_file(tmp_path):
    stored = StoredTopic(tmp_path, start=6)
    stored.capture(10, [(b"first", b"1")])
    next(tmp_path.rglob("timeline.json")).unlink()
    assert [record["offset"] for record in stored.records()] == [6]
