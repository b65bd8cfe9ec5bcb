"""The parts of topic capture that need no cluster."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from logkeel.archive.objects.ranges import Span
from logkeel.config.topics import TopicsSettings
from logkeel.formats.kafka.batch import read_header
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.kafka.brokers.leaders import EpochEnd
from logkeel.sources.topics.batches import scan
from logkeel.sources.topics.continuity import (
    Tip,
    TombstoneWatch,
    check_batch_time,
    check_epoch_end,
    tombstone_seconds,
)
from logkeel.sources.topics.sharing import decode_topics, encode_topics, share_out

DAY = "86400000"
NAMES = st.sets(st.sampled_from([f"topic-{number}" for number in range(30)]))


def batch(*offsets, epoch=0, timestamp=1000):
    records = [Record(offset=offset, timestamp=timestamp, key=None, value=b"value") for offset in offsets]
    return build_batch(records, leader_epoch=epoch)


def span(start, end):
    return Span(partition=0, start=start, end=end)


def test_a_run_leaves_out_what_is_stored_uncommitted_or_cut_off():
    stored, first, second, third = batch(0), batch(1, 2), batch(3, epoch=4), batch(4, 5, epoch=4)
    for data, end in (stored + first + second + third, 5), (stored + first + second + third[:-1], 6):
        scanned = scan(data, span(1, end))
        assert (scanned.run.data, scanned.run.end, scanned.run.records) == (first + second, 4, 3)
        assert (scanned.run.epochs, scanned.holes_end, scanned.fault) == (((0, 1), (4, 3)), 0, None)


def test_a_run_ends_before_a_damaged_batch():
    scanned = scan(batch(0) + batch(1)[:-1] + b"\xff" + batch(2), span(0, 3))
    assert (scanned.run.data, scanned.fault) == (batch(0), "the batch at offset 1 fails its CRC")


def test_a_run_holds_one_batch_even_above_its_limit():
    assert scan(batch(0) + batch(1), span(0, 2), limit=1).run.data == batch(0)


@pytest.mark.parametrize(("batches", "holes_end"), [([[0], [5], [6]], 5), ([[0, 3], [4]], 4), ([[2]], 2)])
def test_offsets_that_compaction_removed_are_noticed(batches, holes_end):
    scanned = scan(b"".join(batch(*offsets) for offsets in batches), span(0, 10))
    assert (scanned.run.start, scanned.holes_end) == (0, holes_end)


@pytest.mark.parametrize(
    ("epoch", "end", "leader_epoch", "certain"),
    [(3, 10, 5, None), (3, 12, 3, None), (3, 9, 5, True), (3, 9, 3, False), (2, 12, 5, True)],
)
def test_a_leader_continues_the_backup_only_with_its_last_epoch_whole(epoch, end, leader_epoch, certain):
    discontinuity = check_epoch_end(0, Tip(epoch=3, end=10), EpochEnd(epoch=epoch, end=end), leader_epoch)
    assert (discontinuity and discontinuity.certain) == certain


@pytest.mark.parametrize(
    ("offset", "timestamp", "anew"), [(9, 1000, False), (9, 999, False), (10, 2000, False), (9, 1001, True)]
)
def test_only_a_younger_batch_at_a_stored_offset_shows_a_new_topic(offset, timestamp, anew):
    header = read_header(batch(offset, timestamp=timestamp))
    assert bool(check_batch_time(0, Tip(epoch=0, end=10, newest=1000), header)) == anew


@pytest.mark.parametrize(
    ("sightings", "ruled_out"),
    [
        ({10: DAY, 35: DAY, 60: DAY}, True),
        ({10: "-1"}, True),
        ({10: "20000", 20: "20000"}, False),
        ({10: DAY, 20: "100", 30: DAY}, False),
        ({10: DAY, 50: DAY, 60: DAY}, False),
        ({10: None}, False),
        ({-10: DAY}, False),
    ],
    ids=["watched", "kept-for-ever", "outlasted", "lowered", "unwatched", "denied", "clock-set-back"],
)
def test_a_missed_tombstone_is_ruled_out_only_by_a_setting_that_was_watched_throughout(sightings, ruled_out):
    watch, restarted = TombstoneWatch.begun(0), TombstoneWatch()
    for second, setting in sightings.items():
        watch, restarted = watch.seen(setting, second), restarted.seen(setting, second)
    assert (watch.rules_out_a_miss, restarted.rules_out_a_miss) == (ruled_out, False)


def test_tombstones_last_as_the_topic_says_and_else_are_not_counted_on():
    assert [tombstone_seconds(text) for text in ("1500", "-1", None, "")] == [1.5, math.inf, 0, 0]


@given(st.dictionaries(st.sampled_from("abcde"), NAMES))
def test_every_topic_goes_to_one_replica_that_selected_it(selected):
    shares = share_out({member: encode_topics(names) for member, names in selected.items()})
    assert all(decode_topics(shares[member]) <= names for member, names in selected.items())
    given_out = [name for share in shares.values() for name in decode_topics(share)]
    assert sorted(given_out) == sorted(set().union(*selected.values()))


def test_a_replica_that_joins_takes_an_even_share_and_moves_little_else():
    offer = encode_topics(f"topic-{number}" for number in range(400))
    before, after = (share_out(dict.fromkeys(members, offer)) for members in ("abc", "abcd"))
    assert [len(decode_topics(share)) for share in after.values()] == [100] * 4
    assert sum(len(decode_topics(after[member]) - decode_topics(before[member])) for member in "abc") < 40


@pytest.mark.parametrize("include", [["orders|payments"], ["a b"], [".."], ["x" * 250], ["[a"]])
def test_a_selection_that_can_match_nothing_is_refused(include):
    with pytest.raises(ValidationError, match="can match no topic"):
        TopicsSettings(include=include)
