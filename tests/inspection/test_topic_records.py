"""Where a topic's read begins, after a pause in capture that may have hidden tombstones."""

import pytest

from logkeel.archive.header import GapKind, GapNote
from logkeel.archive.ranges import Span
from logkeel.archive.runs import Run
from logkeel.archive.source import SnapshotOffer
from logkeel.formats.kafka_records import Record, build_batch
from tests.inspection.backups import StoredTopic, flip, moment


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
