"""The words that an operator acts on, once for each code. Other tests assert on codes and facts."""

import pytest

from logkeel.restore.cluster.codes import WORDING as CLUSTER
from logkeel.restore.entries import entry, sentence
from logkeel.restore.groups.codes import WORDING as GROUPS
from logkeel.restore.topics.codes import WORDING as TOPICS

TIMELINE = {"topic": "orders", "timeline": 2}
SEGMENTS = {"count": 2, "partitions": ["orders-0"]}
RANGE = {"partition": 0, "first_offset": 3, "last_offset": 5}
SETTING = {"key": "retention.ms", "value": "-1", "old": "60", "system": "ksqlDB"}

OF_CLUSTERS = {
    "quorum_alive": ({"leader": 3, "epoch": 7}, "node 3 leads it in epoch 7. A backup must not be used"),
    "quorum_formatted": ({"leader": 3, "timeline": 1}, "the quorum was formatted: node 3 leads it"),
    "plan_spent": (TIMELINE, "has already run, as kraft timeline 2"),
    "tail_unseen": ({"brokers": [101, 102]}, "Broker 101, 102 was neither asked nor salvaged"),
    "adopted": ({"topic": "late", "partitions": 3}, "Topic late is adopted, with 3 partition(s)"),
    "no_common_moment": ({}, "Outside transactions, each topic is restored to its own end"),
    "topics_unknown": ({"topics": ["a", "b"]}, "not restored: a, b."),
    "topic_tail_damaged": ({"topic": "orders"}, "orders: GAP: the last objects of its backup are damaged"),
    "topic_timeline_unreadable": ({"topic": "a", "folder": "topics/a/1"}, "a: GAP: topics/a/1 is unreadable"),
    "topic_timeline_passed_over": (TIMELINE, "add --topic-timeline orders=2"),
    "namesake_not_restored": (TIMELINE, "topics/orders timeline 2 is of another topic"),
    "records_lacking": ({"topic": "orders", "detail": "GAP"}, "orders: GAP"),
    "offsets_moved_back": ({"offsets": ["a", "b"]}, "2 group offset(s) move back to the end: a, b."),
    "share_offsets_lost": ({"topic": "state"}, "Share groups' offsets are lost"),
    "share_offsets_stale": ({"detail": "a record is odd"}, "are not moved back, since a record is odd"),
    "connector_ahead": (
        {"connector": "a b", "topics": ["lines"], "argument": "'a b'"},
        "Add --reset-offsets 'a b' to have it send everything again, or --keep-offsets 'a b'",
    ),
    "application_ahead": (
        {"application": "app", "topics": ["app-s-changelog"], "argument": "app"},
        "without app-s-changelog, which does not return whole. Add --reset-offsets app",
    ),
    "transactions_aborted": ({"topic": "orders", "count": 1}, "1 open transaction(s) in orders are aborted"),
    "aborted_may_return": (SEGMENTS, "At risk: read_committed may return aborted records of orders-0, if"),
    "offsets_in_no_segment": (
        {"partition": "orders-0", "spans": ["4 to 5", "8 to 9"]},
        "No segment holds offsets 4 to 5, 8 to 9 of orders-0",
    ),
    "remote_metadata_incomplete": ({}, "GAP: the backup of __remote_log_metadata lacks records"),
    "backup_contradicts_segments": ({"partition": "orders-0"}, "orders-0 contradicts its remote segments"),
    "segments_found": ({"count": 2, "bucket": "s3://b"}, "2 remote segment(s) that the backup lacks"),
    "segments_of_no_topic": ({"topic": "gone", "topic_id": "id"}, "The remote segments of gone (id)"),
    "segments_abandoned": (SEGMENTS, "2 remote segment(s) of orders-0 precede an earlier restore, and the"),
    "segments_doubtful": (SEGMENTS, "If that left some out, they may return now"),
    "segments_of_later_restore": (SEGMENTS, "are of a cluster that was restored after this point"),
}
OF_TOPICS = {
    "gap_dropped": (RANGE, "GAP: the backup lacks offsets 3 to 5 of partition 0"),
    "gap_damaged": (RANGE, "GAP: the objects that held offsets 3 to 5 of partition 0 are damaged"),
    "base_lost": ({}, "GAP: the snapshot"),
    "aborted_left_out": ({"count": 2}, "aborted transactions are left out: 2"),
    "unfinished_left_out": ({"count": 1}, "unfinished at that point are left out: 1"),
    "offsets_change": ({}, "`logkeel restore groups` translates"),
    "repeat_with_timeline": (TIMELINE, "run it again with --timeline 2"),
    "setting_required": (SETTING, "retention.ms becomes -1, not 60"),
    "setting_left_out": ({"key": "segment.ms", "detail": "unknown"}, "segment.ms is left out"),
    "retention_time_lifted": (SETTING, "retention.ms becomes -1: with 60"),
    "topic_not_empty": ({"detail": "it holds records"}, "or delete the topic"),
    "too_many_partitions": ({"topic": "a", "count": 21, "needed": 20}, "has 21 partitions and needs 20"),
    "holes_unfillable": ({"count": 1}, "pass --no-preserve-offsets"),
}
OF_GROUPS = {
    "topics_absent": ({"topics": ["orders"]}, "restore the topics first"),
    "topic_not_backed_up": ({"topic": "a"}, "--exclude-topic a to leave it out, or --same-offsets a"),
    "records_differ": (TIMELINE | {"target": "b", "partitions": [0]}, "--topic-timeline orders=N"),
}


@pytest.mark.parametrize(
    ("wording", "code", "facts", "words"),
    [
        pytest.param(wording, code, *example, id=code)
        for wording, examples in ((CLUSTER, OF_CLUSTERS), (TOPICS, OF_TOPICS), (GROUPS, OF_GROUPS))
        for code, example in examples.items()
    ],
)
def test_a_code_is_put_into_words(wording, code, facts, words):
    assert words in sentence(entry(code, **facts), wording)
