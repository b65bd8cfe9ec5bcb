"""Recorded logs of Apache Kafka with the feature renamed stand in for Confluent Server, which is not run."""

from dataclasses import replace

import pytest

from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import Record, build_batch, read_records
from logkeel.metadata.describe.manifest import manifest
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.codec import decode, encode
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY
from logkeel.metadata.state.snapshot import fold_snapshot, load_snapshot
from tests.support.builders.backups import StoredKraft
from tests.support.builders.kraft_disks import ALL_DOWN
from tests.support.builders.metadata_logs import (
    BASE,
    ORDERS,
    an_id,
    broker,
    directory,
    log_of,
    partition,
    replayed,
)

CONFLUENT = r.FeatureLevelRecord(name="confluent.metadata.version", feature_level=114)
ELR = r.FeatureLevelRecord(name=versions.ELR_VERSION, feature_level=1)


def as_confluent(data):
    """A log or a snapshot."""

    def renamed(raw):
        record = decode(raw, control=False).record
        if not (isinstance(record, r.FeatureLevelRecord) and record.name == "metadata.version"):
            return raw
        value = encode(replace(CONFLUENT, feature_level=record.feature_level + 100), 0).value
        return Record(raw.offset, raw.timestamp, None, value)

    return b"".join(
        bytes(batch)
        if header.is_control
        else build_batch([renamed(raw) for raw in read_records(batch)], leader_epoch=header.leader_epoch)
        for header, batch in walk(data)
    )


def content(snapshot):
    return [
        decode(raw, control=header.is_control)
        for header, batch in walk(snapshot)
        for raw in read_records(batch)
    ]


def folded(state):
    return fold_snapshot(state, epoch=1, timestamp=1)


def state_of(*records):
    """Each is a record of version 0, or a record and its version."""
    pairs = [each if isinstance(each, tuple) else (each, 0) for each in records]
    raw = [Record(offset, 1, *encode(*pair)) for offset, pair in enumerate(pairs)]
    return replayed(build_batch(raw, leader_epoch=1)).state


def written_versions(state):
    found = {type(record): version for record, version in content(folded(state))}
    return found[r.RegisterBrokerRecord], found[r.PartitionRecord]


@pytest.mark.parametrize("name", ["kraft-rich/log-dir", "kraft-dynamic/log-dir", "kraft-3.6"])
def test_a_log_folds_as_apaches_does_but_for_the_feature(name):
    apache, confluent = (
        replayed(data).state for data in (log_of(directory(name)), as_confluent(log_of(directory(name))))
    )
    assert content(folded(confluent)) == content(as_confluent(folded(apache)))
    assert manifest(confluent)["features"][CONFLUENT.name] == apache.metadata_version + 100
    assert manifest(confluent)["metadata_version"] == {"level": 0, "release": None}
    # This is what a restore asks before it assigns directories.
    assert (confluent.metadata_version >= versions.DIRECTORIES) == (name == "kraft-rich/log-dir")


@pytest.mark.parametrize("name", ["kraft-rich/log-dir", "kraft-3.6", "kraft-4.1-snapshots-only"])
def test_a_snapshot_keeps_its_features_and_versions(name):
    original = max(directory(name).glob("__cluster_metadata-0/*.checkpoint")).read_bytes()
    apache, confluent = (load_snapshot(x, end_offset=1).state for x in (original, as_confluent(original)))
    assert content(folded(confluent)) == content(as_confluent(folded(apache)))


@pytest.mark.parametrize("level", [1, 108, 141, 9000])
def test_nothing_is_read_into_confluents_level(level):
    feature = replace(CONFLUENT, feature_level=level)
    state = state_of(feature, (broker(), 2), BASE[2], (partition(ORDERS), 1))
    assert content(folded(state))[1].record == feature
    assert written_versions(state) == (2, 1)


def test_versions_rise_with_the_changes_that_follow_an_upgrade():
    disks = (an_id(7), an_id(8))
    state = state_of(
        *(CONFLUENT, *BASE[1:]),
        (r.BrokerRegistrationChangeRecord(broker_id=1, broker_epoch=5, log_dirs=disks), 2),
        (r.PartitionChangeRecord(topic_id=ORDERS, partition_id=0, directories=disks), 1),
    )
    assert written_versions(state) == (3, 1)
    assert load_snapshot(folded(state), end_offset=1).state == state


def test_an_edit_gets_no_version_that_the_server_never_wrote():
    state = state_of(CONFLUENT, *BASE[1:])
    state.put_partition(partition(ORDERS, directories=(UNASSIGNED_DIRECTORY,) * 2))
    assert written_versions(state) == (0, 0)


def test_eligible_leaders_can_be_written_as_soon_as_their_feature_is_on():
    state = state_of(CONFLUENT, *BASE[1:3], (partition(ORDERS), 1), ELR)
    state.put_partition(partition(ORDERS, isr=(), eligible_leader_replicas=(1,)))
    assert load_snapshot(folded(state), end_offset=1).state == state


@pytest.mark.parametrize("left_at", [0, 7])
def test_a_cluster_that_moved_to_confluent_is_not_held_to_its_old_level(left_at):
    old = replace(BASE[0], feature_level=7)
    moved = partition(ORDERS, directories=(an_id(7), an_id(8)))
    state = state_of(old, CONFLUENT, replace(old, feature_level=left_at), *BASE[1:3], (moved, 1))
    assert state.feature_level("metadata.version") == left_at
    assert load_snapshot(folded(state), end_offset=1).state == state


def test_features_are_kept_where_no_metadata_version_is_known():
    other = r.FeatureLevelRecord(name="vendor.version", feature_level=3)
    state = state_of(other, (broker(log_dirs=(an_id(7),)), 3), BASE[2], (partition(ORDERS), 1))
    assert written_versions(state) == (3, 1)
    assert load_snapshot(folded(state), end_offset=1).state.features == {other.name: other}


@pytest.mark.parametrize("name", ["kraft-rich/log-dir", "kraft-3.6"])
def test_a_restore_writes_what_it_writes_for_apache_but_for_the_feature(name, tmp_path):
    def restored(folder, data):
        stored = StoredKraft(folder / "store", data)
        stored.part(0, replayed(data).next_offset)
        assert stored("verify", "--json").json["ok"]
        stored(
            "restore kraft",
            "--node-id",
            1,
            "--to",
            folder / "node",
            "--plan",
            folder / "plan",
            "--yes",
            *ALL_DOWN,
        )
        (snapshot,) = (folder / "node").glob("*/*.checkpoint")
        return snapshot.read_bytes()

    data = log_of(directory(name))
    apache, confluent = restored(tmp_path / "a", data), restored(tmp_path / "c", as_confluent(data))
    assert content(confluent)[1:] == content(as_confluent(apache))[1:]
