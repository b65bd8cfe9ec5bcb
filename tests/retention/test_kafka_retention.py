"""Retention keeps what Kafka held at any moment in the window. Times are seconds, and the window is 30."""

import pytest

from tests.support.builders.backups import StoredTopic, moment


def prune(topic):
    return topic("prune", "--keep", "30s", "--yes").out


def offsets(topic, *options):
    return [record["offset"] for record in topic.records(*options)]


def written(store, policy, **settings):
    """One key, written at seconds 10, 20 and 30."""
    topic = StoredTopic(store, policy=None)
    topic.now = 1
    topic.set_policy(policy, **settings)
    for second in (10, 20, 30):
        topic.capture(second, [(b"key", b"%d" % second)])
    return topic


def test_records_stay_for_a_window_after_kafka_has_deleted_them(tmp_path):
    topic = written(tmp_path, "delete")
    topic.capture(100, [(b"key", b"100")])
    assert "Kafka still held" in prune(topic)
    assert offsets(topic) == [0, 1, 2, 3]

    topic.set_policy("delete", {0: 2})
    for second, kept in (129, [0, 1, 2, 3, 4]), (130, [2, 3, 4, 5]), (1000, [2, 3, 4, 5, 6]):
        topic.capture(second, [(b"key", b"later")])
        prune(topic)
        assert offsets(topic) == kept
    topic("verify")


def test_each_partition_is_pruned_to_its_own_log_start_and_no_part_is_split(tmp_path):
    topic = StoredTopic(tmp_path, policy="delete", partitions=2)
    for second, partition in (10, 0), (11, 1), (20, 0), (21, 1):
        topic.capture(second, [(None, b"1"), (None, b"2")], partition)
    topic.set_policy("delete", {0: 3})
    topic.capture(100, [(None, b"3")])
    assert "transaction" not in prune(topic)
    kept = sorted((record["partition"], record["offset"]) for record in topic.records())
    assert kept == [(0, 2), (0, 3), (0, 4), (1, 0), (1, 1), (1, 2), (1, 3)]


def test_a_gap_leaves_the_window_though_kafka_keeps_all_that_follows_it(tmp_path):
    topic = written(tmp_path, "delete")
    topic.set_policy("delete", {0: 8})
    topic.now, topic.ends[0] = 90, 8
    topic.gap(3, 8)
    for second, gaps in (100, [3]), (130, []):
        topic.capture(second, [(b"key", b"later")])
        prune(topic)
        assert [start for start in topic.positions("gap") if start] == gaps
    assert offsets(topic) == [8, 9]


@pytest.mark.parametrize(("first", "then"), [("compact", "delete"), ("delete", "compact")])
def test_nothing_is_folded_if_kafka_did_not_compact_at_some_moment_in_the_window(tmp_path, first, then):
    topic = written(tmp_path, first)
    topic.now = 80
    topic.set_policy(then)
    topic.capture(100, [(b"key", b"100")])
    prune(topic)
    assert offsets(topic, "--at", moment(70)) == [0, 1, 2]

    topic.capture(110, [(b"key", b"110")])
    prune(topic)
    assert offsets(topic) == ([2, 3, 4] if then == "compact" else [0, 1, 2, 3, 4])


def test_nothing_is_folded_within_the_topics_compaction_lag(tmp_path):
    topic = written(tmp_path, "compact", min_compaction_lag_ms=45_000)
    topic.capture(100, [(b"key", b"100")])
    prune(topic)
    assert offsets(topic) == [1, 2, 3]


@pytest.mark.parametrize(("life", "folds_survived"), [(0, 0), (150_000, 2), (-1, 3)])
def test_a_tombstone_outlasts_folds_for_as_long_as_kafka_keeps_it(tmp_path, life, folds_survived):
    topic, survived = written(tmp_path, "compact", delete_retention_ms=life), 0
    topic.capture(40, [(b"key", None)])
    for second in (100, 200, 300):
        topic.capture(second, [(b"other", b"1")])
        prune(topic)
        values = [record["value"] for record in topic.records() if record["key"] == "key"]
        assert values in ([], [None])
        survived += len(values)
    assert survived == folds_survived
