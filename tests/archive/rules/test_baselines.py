"""A `tombstones` gap warns until a baseline makes it good, whatever retention folds meanwhile."""

import pytest

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.source import SnapshotOffer
from logkeel.archive.writing.writer import Writer
from logkeel.errors import StoreUnavailable
from logkeel.formats.kafka.records import Record, build_batch
from tests.support.builders.backups import StoredTopic

WARNING = "keys deleted meanwhile may come back"


@pytest.fixture
def topic(tmp_path):
    """Key `doomed` is deleted unseen at offset 2. Partition 1 stays idle."""
    stored = StoredTopic(tmp_path / "store", partitions=2)
    stored.capture(10, [(b"doomed", b"1"), (b"kept", b"1")])
    return stored


def record_gap(topic):
    spans = [Span(partition=partition, start=end, end=end) for partition, end in topic.ends.items()]
    topic._write(topic.writer.write_gap(spans, GapNote(kind=GapKind.TOMBSTONES)))


def store_baseline(topic, ahead=1):
    """As the source has it, up to `ahead` offsets past the backup's end."""

    async def content():
        yield Run(partition=0, start=0, end=2, data=build_batch([Record(1, 0, b"kept", b"1")]), records=1)

    ends = {0: topic.ends[0] + ahead, 1: 0}
    offer = SnapshotOffer(ends=ends, epoch=0, timestamp=1000 * topic.now, baseline=True)
    topic._write(topic.writer.write_snapshot(offer, content()))


def fold_all_before(topic, second, status=0):
    topic.capture(second, [(b"filler", b"1")])
    topic("prune", "--keep", "5s", "--yes", status=status)


def exported(topic, *options, status=0):
    return topic("export", topic.log, "--format", "jsonl", "--to", "-", *options, status=status)


def gaps(topic):
    return [gap["kind"] for gap in topic("status", "--json").json["logs"][0]["timelines"][0]["gaps"]]


def test_a_gap_without_a_baseline_still_warns_after_every_fold(topic):
    record_gap(topic)
    for second in (100, 200, 300):  # the floor comes to the gap, and then past it
        fold_all_before(topic, second)
        assert len(topic.positions("part")) == 1
        assert gaps(topic) == ["tombstones"]
        assert WARNING in topic("history", topic.log).out
        assert not exported(topic, status=1).out
        result = exported(topic, "--skip-damaged")
        assert "doomed" in result.out
        assert WARNING in result.err
    topic("verify", status=1)


def test_a_fold_that_was_cut_short_does_not_pass_for_a_baseline(topic, monkeypatch):
    async def refuse(*_):
        raise StoreUnavailable("gone")

    record_gap(topic)
    topic.capture(20, [(b"filler", b"1")])
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "write_gap", refuse)
        fold_all_before(topic, 100, status=1)
    assert topic.positions("snapshot") == [3]
    assert WARNING in exported(topic, "--skip-damaged").err
    fold_all_before(topic, 200)
    assert WARNING in exported(topic, "--skip-damaged").err


def test_a_gap_goes_when_the_floor_passes_its_baseline_and_no_sooner(topic):
    store_baseline(topic, ahead=2)
    record_gap(topic)
    topic.capture(20, [(b"filler", b"1")])
    for second, snapshots, left in (100, [3, 4], ["tombstones"]), (200, [4], []), (300, [5], []):
        fold_all_before(topic, second)
        assert (topic.positions("snapshot"), gaps(topic)) == (snapshots, left)
        result = exported(topic)
        assert ("doomed" in result.out, result.err) == (False, "")


def test_a_later_baseline_ends_the_warning_of_an_earlier_gap(topic):
    record_gap(topic)
    for second in (100, 200):
        fold_all_before(topic, second)
    store_baseline(topic)
    record_gap(topic)
    for second in (300, 400, 500):
        fold_all_before(topic, second)
        result = exported(topic)
        assert ("doomed" in result.out, result.err) == (False, "")
    assert gaps(topic) == []


@pytest.mark.parametrize("clock", [5, 15])
def test_a_baseline_counts_though_another_process_recorded_its_gap(topic, clock):
    store_baseline(topic)
    topic.writer, topic.now = Writer(topic.timeline), clock
    record_gap(topic)
    topic.capture(20, [(b"filler", b"1")])
    assert exported(topic).err == ""


def test_exported_segments_warn_since_they_do_not_start_from_the_baseline(topic, tmp_path):
    store_baseline(topic)
    record_gap(topic)
    topic.capture(20, [(b"filler", b"1")])
    assert WARNING in topic("export", topic.log, "--to", tmp_path / "segments").err
