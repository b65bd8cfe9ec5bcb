import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData, Refused
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.describe.history import History
from logkeel.metadata.describe.manifest import manifest
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import decode
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY
from logkeel.metadata.state.cluster import ClusterState, InvalidChange
from logkeel.metadata.state.snapshot import BATCH_BYTES, fold_snapshot, load_snapshot
from tests.support.builders.metadata_logs import (
    BASE,
    ORDERS,
    RICH,
    an_id,
    config,
    log,
    log_of,
    partition,
    replayed,
    voter,
)
from tests.support.builders.metadata_strategies import colliding_records

HEADER = r.SnapshotHeaderRecord(version=0, last_contained_log_timestamp=5)
FOOTER = r.SnapshotFooterRecord(version=0)


def folded(state):
    return fold_snapshot(state, epoch=7, timestamp=5)


def batches_of(data):
    return [
        [decode(raw, control=header.is_control) for raw in read_records(batch)]
        for header, batch in walk(data)
    ]


@settings(max_examples=60)
@given(st.lists(colliding_records(), min_size=8, max_size=25))
def test_whatever_is_replayed_can_be_folded_loaded_and_described(records):
    history = History()
    start = r.VotersRecord(version=0, voters=(voter(1),))
    records = [record for record in records if not isinstance(record, r.KRaftVersionRecord)]
    state = replayed(log(*BASE, start, *records), collect_faults=True, observer=history).state
    assert load_snapshot(folded(state), end_offset=1).state == state
    changes = history.finish() + diff(ClusterState(), state) + diff(state, ClusterState())
    assert all(change.text.isprintable() for change in changes)
    json.dumps([manifest(state), [change.as_json() for change in changes]], allow_nan=False)


def test_equal_states_give_equal_bytes_whatever_their_history():
    state = replayed(log_of(RICH)).state
    other = state.copy()
    tables = [other.topics, other.configs, other.acls, other.quotas, other.scram_credentials]
    for table in [*tables, *other.configs.values(), *(topic.partitions for topic in other.topics.values())]:
        for key in reversed(list(table)):
            table[key] = table.pop(key)
    assert list(other.acls) != list(state.acls)
    assert folded(other) == folded(state)


@pytest.mark.parametrize(
    ("level", "broker_version", "partition_version"),
    [(6, 0, 0), (7, 1, 0), (8, 2, 0), (16, 2, 0), (17, 3, 1), (22, 3, 1), (23, 3, 2), (29, 3, 2), (30, 4, 2)],
)
def test_record_versions_follow_the_metadata_version(level, broker_version, partition_version):
    feature = r.FeatureLevelRecord(name="metadata.version", feature_level=level)
    unassigned = partition(ORDERS, directories=(UNASSIGNED_DIRECTORY,) * 2)
    _, records, _ = batches_of(folded(replayed(log(feature, *BASE[1:3], unassigned)).state))
    versions = {type(record): version for record, version in records}
    assert records[0].record == feature
    assert (versions[r.RegisterBrokerRecord], versions[r.PartitionRecord]) == (
        broker_version,
        partition_version,
    )


def test_unknown_tags_survive_replay_and_folding():
    tags = ((40, b"new"),)
    tagged = [replace(record, unknown_tags=tags) for record in (*BASE, config("a", "b"))]
    changes = r.PartitionChangeRecord(topic_id=ORDERS, partition_id=0), r.UnfenceBrokerRecord(id=1, epoch=5)
    _, records, _ = batches_of(folded(replayed(log(*tagged, *changes)).state))
    assert [record.unknown_tags for record, _ in records] == [tags] * 5


def test_voters_share_the_headers_batch():
    state = replayed(log(*BASE)).state
    state.set_voters([voter(2), voter(1)])
    assert [record for record, _ in batches_of(folded(state))[0]] == [
        HEADER,
        r.KRaftVersionRecord(version=0, kraft_version=1),
        r.VotersRecord(version=0, voters=(voter(1), voter(2))),
    ]
    with pytest.raises(InvalidChange):
        state.set_voters([voter(1), voter(1)])


def test_a_large_state_is_split_into_batches():
    state = replayed(log(*BASE)).state
    for number in range(60):
        state.put_config(config(f"key-{number}", "x" * 30_000))
    data = folded(state)
    sizes = [header.size for header, _ in walk(data)]
    assert len(sizes) > 4
    assert max(sizes) < 2 * BATCH_BYTES
    snapshot = load_snapshot(data, end_offset=9)
    assert (snapshot.state, snapshot.epoch, snapshot.timestamp) == (state, 7, 5)


def test_edits_to_a_copy_leave_the_original_alone():
    original = replayed(log_of(RICH), before_offset=256).state
    state = original.copy()
    for _, old in state.partitions():
        state.put_partition(replace(old, leader_epoch=old.leader_epoch + 1000))
    state.fence_brokers()
    state.controllers.clear()
    state.set_next_producer_id(state.next_producer_id + 1_000_000)
    state.put_partition(partition(state.add_topic("adopted", an_id(5)).id))
    assert original == replayed(log_of(RICH), before_offset=256).state
    kinds = {change.kind for change in diff(original, load_snapshot(folded(state), end_offset=1).state)}
    assert kinds == {"partition", "broker", "controller", "producer_ids", "topic"}


def test_a_state_from_before_the_bootstrap_is_not_folded():
    with pytest.raises(Refused, match="later point"):
        folded(replayed(log_of(RICH), before_offset=3).state)


def test_the_bootstrap_snapshots_records_are_not_state():
    voters = r.VotersRecord(version=0, voters=(voter(1),))
    state = load_snapshot(log(HEADER, voters, BASE[0], FOOTER), end_offset=0).state
    assert (state.features, state.voters) == ({}, voters)


def test_every_truncation_of_a_snapshot_is_refused():
    data = folded(replayed(log(*BASE)).state)
    for size in range(len(data)):
        with pytest.raises(MalformedData):
            load_snapshot(data[:size], end_offset=1)


@pytest.mark.parametrize(
    "data",
    [
        log(*BASE, FOOTER),
        log(HEADER, FOOTER, *BASE),
        log(HEADER, HEADER, FOOTER),
        log(HEADER, r.BeginTransactionRecord(), FOOTER),
        log(HEADER, partition(ORDERS), FOOTER),
        log(HEADER) + log(FOOTER, start=5),
    ],
    ids=["no header", "after the footer", "two headers", "transaction", "poison", "missing batch"],
)
def test_a_misbuilt_snapshot_is_refused(data):
    with pytest.raises(MalformedData, match="snapshot"):
        load_snapshot(data, end_offset=1)
