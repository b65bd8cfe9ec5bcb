from logkeel.metadata.describe.history import History
from logkeel.metadata.records import definitions as r
from tests.support.builders.metadata_logs import (
    BASE,
    ORDERS,
    RICH,
    an_id,
    config,
    log,
    log_of,
    replayed,
    snapshots_of,
)

BEGIN = r.BeginTransactionRecord(name="move")


def events_of(data, snapshot=None):
    history = History()
    replayed(data, snapshot, collect_faults=True, observer=history)
    return history.finish()


def told(*records):
    return [(event.offset, event.text) for event in events_of(log(*BASE, *records)) if event.offset >= 4]


def test_the_recorded_accidents_are_told_in_words():
    events = {event.offset: event for event in events_of(log_of(RICH))}
    assert {offset: events[offset].text for offset in (72, 78, 105, 107, 111, 113, 115, 116, 118, 177)} == {
        72: "partition orders-0: leader 1 -> none",
        78: "broker 1 fenced",
        105: "topic scratch deleted",
        107: "ACL removed: ALLOW User:temp to ALL topic scratch from host *",
        111: "config listener.name.plaintext.ssl.key.password of broker 1 set to [hidden]",
        113: "config log.retention.ms of all brokers set to 259200000",
        115: "config max.message.bytes of topic orders removed (was 2097152)",
        116: "config retention.ms of topic orders changed from 604800000 to 86400000",
        118: "SCRAM-SHA-256 credential of user temp removed",
        177: "quota request_percentage of client-id batch and the default user set to 12.5",
    }
    deletion = events[105]
    assert (deletion.kind, deletion.action, deletion.topic) == ("topic", "deleted", "scratch")
    assert deletion.before["id"] == "JIxwwOP4Qd258TclWMbU9w"
    assert deletion.before["configs"] == {"retention.ms": "60000"}


def test_a_start_from_a_snapshot_tells_the_same_story():
    later = [event for event in events_of(log_of(RICH)) if event.offset >= 78]
    assert events_of(log_of(RICH), snapshots_of(RICH)[1]) == later


def test_a_topics_history_includes_the_acls_that_cover_it():
    events = [x for x in events_of(log_of(RICH)) if x.concerns("payments") and x.kind != "partition"]
    assert [event.offset for event in events] == [27, 28, 29, 46, 162, 164, 165, 175]


def test_records_that_change_nothing_give_no_event():
    setting = config("retention.ms", "1")
    assert [offset for offset, _ in told(r.NoOpRecord(), setting, setting, config("absent", None))] == [5]


def test_a_poison_record_is_an_event_that_says_so():
    change = r.PartitionChangeRecord(topic_id=ORDERS, partition_id=9)
    *_, poison, unknown = events_of(log(*BASE, change, b"\x01\x63\x00"))
    assert (poison.offset, poison.timestamp, poison.kind, poison.topic) == (4, 4000, "fault", "orders")
    assert poison.text == (
        "poison record: the PartitionChangeRecord at offset 4 cannot be replayed: "
        "topic 'orders' has no partition 9"
    )
    assert (unknown.offset, unknown.action, unknown.topic) == (5, "unsupported", None)


def test_a_transactions_events_appear_only_if_it_ends():
    delete = r.RemoveTopicRecord(topic_id=ORDERS)
    assert told(BEGIN, delete, r.EndTransactionRecord()) == [(5, "topic orders deleted")]
    assert told(BEGIN, delete, r.AbortTransactionRecord(reason="failover")) == [
        (6, "the transaction move that began at offset 4 was aborted (failover); changes left out: 1")
    ]
    assert told(BEGIN, delete) == [
        (4, "the transaction move that began at offset 4 has not ended; changes left out: 1")
    ]


def test_poison_in_an_aborted_transaction_is_still_told():
    events = events_of(log(BEGIN, r.RemoveTopicRecord(topic_id=an_id(9)), r.AbortTransactionRecord()))
    assert [event.action for event in events] == ["poison", "aborted"]


def test_names_cannot_carry_escapes_or_new_lines_into_a_sentence():
    assert told(config("a\x1b[2J", "1", resource="x\ny")) == [
        (4, r"config 'a\x1b[2J' of topic 'x\ny' set to 1")
    ]
