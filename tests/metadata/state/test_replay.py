import pytest

from logkeel.errors import BackupDamaged, MalformedData, UnsupportedVersion
from logkeel.formats.kafka.batch import walk
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state import replay as replay_module
from logkeel.metadata.state.replay import Replay, ReplayError
from tests.support.builders.metadata_logs import (
    BASE,
    ORDERS,
    RICH,
    an_id,
    batch_of,
    config,
    log,
    log_of,
    partition,
    replayed,
    snapshots_of,
    voter,
)

BEGIN, END, ABORT = r.BeginTransactionRecord(), r.EndTransactionRecord(), r.AbortTransactionRecord()
DELETE = r.RemoveTopicRecord(topic_id=ORDERS)
POISON = r.RemoveTopicRecord(topic_id=an_id(999))
IDLE = log(*BASE, *[r.NoOpRecord()] * 5000, DELETE)


@pytest.mark.parametrize(
    ("ending", "topics", "open_at"), [((END,), [], None), ((ABORT,), ["orders"], None), ((), ["orders"], 4)]
)
def test_a_transaction_counts_only_once_it_has_ended(ending, topics, open_at):
    replay = replayed(log(*BASE, BEGIN, DELETE, r.NoOpRecord(), *ending))
    assert (list(replay.state.topic_ids), replay.open_transaction) == (topics, open_at)


def test_an_aborted_transaction_leaves_no_trace_but_its_voter_changes():
    voters = r.VotersRecord(version=0, voters=(voter(1),))
    inside = partition(ORDERS, 1), config("retention.ms", "1"), voters
    assert replayed(log(*BASE, BEGIN, *inside, ABORT)).state == replayed(log(*BASE, voters)).state


@pytest.mark.parametrize("poison", [BEGIN, POISON])
def test_poison_counts_even_in_a_transaction_that_is_aborted(poison):
    with pytest.raises(ReplayError, match="offset 5"):
        replayed(log(*BASE, BEGIN, poison, ABORT))


def test_chosen_offsets_are_skipped_without_being_decoded():
    replay = replayed(log(*BASE, POISON, b"\x01\x63\x00", r.NoOpRecord(), DELETE), skip_offsets={4, 5, 6, 50})
    assert (replay.skipped, replay.state.topics, replay.next_offset) == ([4, 5, 6], {}, 8)


def test_faults_are_collected_on_request_and_replay_goes_on():
    data = log(*BASE, b"\x01\x63\x00", POISON, DELETE)
    with pytest.raises(UnsupportedVersion, match="offset 4 has record type 99"):
        replayed(data)
    replay = replayed(data, collect_faults=True)
    assert [(x.offset, x.timestamp, x.record, x.unsupported) for x in replay.faults] == [
        (4, 4000, None, True),
        (5, 5000, POISON, False),
    ]
    assert replay.state.topics == {}


def test_replay_stops_before_any_offset_and_tells_when_that_splits_a_batch():
    data = log_of(RICH)
    batches = [range(header.base_offset, header.end_offset) for header, _ in walk(data)]
    for offset in range(273):
        replay = Replay(before_offset=offset)
        assert not replay.feed(data)
        assert replay.next_offset == offset
        assert replay.split_batch == next((batch for batch in batches if offset in batch[1:]), None)
        assert ("scratch" in replay.state.topic_ids) == (33 < offset <= 105)
    assert not replayed(data, before_offset=273).stopped


@pytest.mark.parametrize("offset", [4, 5, 4100, 4101, 5004])
def test_a_run_of_no_ops_is_cut_at_the_exact_offset_or_time(offset):
    for replay in replayed(IDLE, before_offset=offset), replayed(IDLE, until_timestamp=1000 * offset - 1):
        assert (replay.stopped, replay.next_offset, replay.timestamp) == (True, offset, 1000 * (offset - 1))


def test_runs_of_no_ops_are_not_decoded(monkeypatch):
    offsets, decode = [], replay_module.decode
    monkeypatch.setattr(
        replay_module, "decode", lambda raw, **x: offsets.append(raw.offset) or decode(raw, **x)
    )
    assert replayed(IDLE).next_offset == 5005
    assert offsets == [0, 1, 2, 3, 5004]


@pytest.mark.parametrize("missing", [0, 2, 4, 2000, 5003])
def test_a_hole_is_never_read_across(missing):
    data = b"".join(batch for header, batch in walk(IDLE) if header.base_offset != missing)
    with pytest.raises(BackupDamaged, match=f"lacks offsets {missing} to {missing}"):
        replayed(data, collect_faults=True)


def test_overlapping_pieces_are_replayed_once():
    batches = [bytes(batch) for _, batch in walk(log_of(RICH))]
    replay = Replay()
    for start in range(0, len(batches), 5):
        replay.feed(b"".join(batches[max(0, start - 3) : start + 5]))
    assert (replay.state, replay.next_offset) == (replayed(log_of(RICH)).state, 272)


def test_a_point_before_the_snapshot_is_refused():
    snapshot = snapshots_of(RICH)[0]
    with pytest.raises(BackupDamaged):
        Replay(snapshot, before_offset=snapshot.end_offset - 1)
    with pytest.raises(BackupDamaged):
        Replay(snapshot, until_timestamp=snapshot.timestamp - 1)


def test_replay_leaves_its_snapshot_alone():
    snapshot = snapshots_of(RICH)[0]
    replayed(log_of(RICH), snapshot)
    assert snapshot == snapshots_of(RICH)[0]


def test_a_damaged_batch_is_no_mere_fault():
    data = batch_of(0, *BASE)
    for damaged in data[:-1], data[:-2] + b"\x01\x00":
        with pytest.raises(MalformedData, match="offset 0"):
            replayed(damaged, collect_faults=True)


def test_unknown_tags_on_a_change_are_reported_since_they_cannot_be_folded():
    change = r.PartitionChangeRecord(topic_id=ORDERS, partition_id=0, unknown_tags=((40, b"x"),))
    assert replayed(log(*BASE, change, change)).unmerged_tags == {"PartitionChangeRecord": 4}
