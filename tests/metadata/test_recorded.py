"""Files that real Kafka wrote are the oracle here."""

import pytest

from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.metadata.records.codec import decode, encode
from logkeel.metadata.state.snapshot import fold_snapshot, load_snapshot
from tests.support.builders.metadata_logs import directory, every_directory, log_of, replayed, snapshots_of


def raw_records(data):
    return [(raw, header.is_control) for header, batch in walk(data) for raw in read_records(batch)]


@every_directory
def test_every_record_is_encoded_back_to_its_bytes(name):
    paths = [path for path in directory(name).rglob("*") if path.suffix in (".log", ".checkpoint")]
    records = [record for path in paths for record in raw_records(path.read_bytes())]
    assert len(records) > 20
    for raw, control in records:
        assert encode(*decode(raw, control=control)) == (raw.key, raw.value)


@pytest.mark.parametrize("name", ["kraft-rich/log-dir", "kraft-dynamic/log-dir", "kraft-3.6"])
def test_replay_equals_kafkas_snapshot_at_the_same_offset(name):
    data, snapshots = log_of(directory(name)), snapshots_of(directory(name))
    assert snapshots[-1].end_offset > 0
    final = replayed(data).state
    for snapshot in snapshots:
        assert replayed(data, snapshot).state == final
        if snapshot.end_offset:
            replay = replayed(data, before_offset=snapshot.end_offset)
            assert replay.state == snapshot.state
            assert (replay.epoch, replay.timestamp) == (snapshot.epoch, snapshot.timestamp)


@every_directory
def test_a_folded_state_loads_as_the_same_state(name):
    snapshots = snapshots_of(directory(name))
    state = replayed(log_of(directory(name)), snapshots[-1] if snapshots else None).state
    assert state.metadata_version
    assert load_snapshot(fold_snapshot(state, epoch=9, timestamp=5), end_offset=1).state == state


@pytest.mark.parametrize(
    "name", ["kraft-rich/log-dir", "kraft-dynamic/log-dir", "kraft-3.6", "kraft-4.1-snapshots-only"]
)
def test_a_fold_has_the_record_types_versions_and_order_of_kafkas_own(name):
    def outline(data):
        decoded = [decode(raw, control=control) for raw, control in raw_records(data)]
        return [(type(record), version) for record, version in decoded]

    def partitions_last(entries):
        return sorted(entries, key=lambda entry: entry[0].__name__ == "PartitionRecord")

    path = max(directory(name).glob("__cluster_metadata-0/*.checkpoint"))
    ours = fold_snapshot(snapshots_of(directory(name))[-1].state, epoch=1, timestamp=1)
    assert partitions_last(outline(ours)) == partitions_last(outline(path.read_bytes()))
