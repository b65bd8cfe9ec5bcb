from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.redpanda.batch import records_of, walk
from logkeel.formats.redpanda.commands import Command, read_command
from logkeel.formats.redpanda.files import (
    PayloadCheck,
    parse_segment_name,
    read_snapshot_head,
    segment_name,
    snapshot_cluster_uuid,
)
from logkeel.formats.redpanda.kvstore import KvStore, build_snapshot, load_kvstore, read_snapshot
from tests.support.builders.batch_strategies import INT64, OFFSETS
from tests.support.redpanda import files


def each_bit_flipped(data, spare=()):
    for index in set(range(len(data))) - set(spare):
        for bit in range(8):
            yield data[:index] + bytes([data[index] ^ 1 << bit]) + data[index + 1 :]


def check_snapshot(data):
    head = read_snapshot_head(data)
    check = PayloadCheck(head)
    for start in range(0, len(data), 7):
        check.feed(data[start : start + 7])
    check.finish()
    return head


def test_every_flipped_bit_and_every_cut_of_a_batch_is_noticed():
    batch = files.create_topic("orders", offset=7)
    ((header, data),) = walk(batch, check_crc=True)
    assert (header.base_offset, header.end_offset, data) == (7, 8, batch)
    for damaged in [*each_bit_flipped(batch), *(batch[:size] for size in range(1, len(batch)))]:
        with pytest.raises(MalformedData):
            list(walk(damaged, check_crc=True))


def test_every_flipped_bit_of_a_snapshot_is_noticed_but_for_its_version_bytes():
    snapshot = files.controller_snapshot(15, 3)
    head = check_snapshot(snapshot)
    assert (head.end_offset, head.term) == (15, 3)
    versions = (head.payload_start - 10, head.payload_start - 9)
    for damaged in [*each_bit_flipped(snapshot, versions), snapshot[:-1], snapshot + b"\0"]:
        with pytest.raises(MalformedData):
            check_snapshot(damaged)


def test_only_segments_have_segment_names():
    assert parse_segment_name("11-3-v1.log") == (11, 3)
    for name in ("11-3-v1.base_index", "11-3-v1.log.staging", "snapshot.partial.1.abcd", "011-3-v1.log"):
        assert parse_segment_name(name) is None


@pytest.mark.parametrize(
    ("batch", "command"),
    [
        (files.delete_topic("a", mode=0), Command(kind="topic", action="purged", topic="a")),
        (files.delete_topic("a", mode=1), Command(kind="topic", action="deleted", topic="a")),
        (
            files.command(6, 2, files.blob("kafka_internal") + files.blob("tx") + b"\3\0\0\0"),
            Command(kind="partition", action="move started", topic="kafka_internal/tx", partition=3),
        ),
        (
            files.batch(12, [(files.blob("old"), b"\6\0")]),
            Command(kind="user", action="deleted", user="old"),
        ),
        (files.command(6, 99, b""), Command(kind="unknown", action="command 99 of batch type 6")),
        (files.command(99, 0, b""), Command(kind="unknown", action="batch of type 99")),
    ],
    ids=lambda value: getattr(value, "action", ""),
)
def test_a_command_is_named(batch, command):
    assert read_command(batch) == command


@given(st.sampled_from([6, 12, 17, 20, 22]), st.integers(0, 14), st.binary(), st.binary())
def test_any_command_is_read_or_called_malformed(kind, number, key, value):
    with suppress(MalformedData, UnsupportedVersion):
        assert read_command(files.command(kind, number, key, value)).action


def test_a_kvstore_is_its_snapshot_and_then_its_log_up_to_a_torn_batch():
    entries = {**files.identity_entries(4), files.VOTE: b"old", files.CONFIGURATIONS: b"gone"}
    snapshot = build_snapshot(KvStore(entries=entries, next_offset=10, timestamp=files.TIME))
    log = files.kvstore_batch({files.VOTE: b"new", files.CONFIGURATIONS: None}, 10)
    torn = files.kvstore_batch({files.VOTE: b"torn"}, 12)[:-2] + bytes(100)
    store, sound = load_kvstore({"snapshot": snapshot, "10-0-v1.log": log + torn, "0-0-v1.log": b"stale"})
    assert store.entries == {**files.identity_entries(4), files.VOTE: b"new"}
    assert sound == {"snapshot": snapshot, "10-0-v1.log": log}


def test_a_kvstore_that_lacks_its_snapshot_is_damaged():
    with pytest.raises(MalformedData, match="breaks off at offset 0"):
        load_kvstore({"10-0-v1.log": files.kvstore_batch({files.VOTE: b"new"}, 10)})


@settings(max_examples=30)
@given(st.lists(st.tuples(st.binary(), st.binary()), min_size=1, max_size=3), OFFSETS, INT64)
def test_any_batch_survives_a_round_trip(pairs, offset, time):
    [(_, batch)] = walk(files.batch(6, pairs, offset, time), check_crc=True)
    assert [each[:4] for each in records_of(batch)] == [
        (offset + n, time, *pair) for n, pair in enumerate(pairs)
    ]


@settings(max_examples=30)
@given(st.dictionaries(st.text(), st.none() | st.text(), max_size=3))
def test_any_change_of_properties_survives_a_round_trip(changes):
    upserts = {name: value for name, value in changes.items() if value is not None}
    assert read_command(files.set_properties(upserts, changes.keys() - upserts)).properties == changes


@settings(max_examples=30)
@given(OFFSETS, st.integers(0, 2**31), st.uuids().map(str), st.binary())
def test_any_snapshot_and_segment_name_survive_a_round_trip(offset, term, cluster, state):
    snapshot = files.controller_snapshot(offset + 1, term, cluster, state)
    head = check_snapshot(snapshot)
    assert (head.end_offset, head.term, snapshot_cluster_uuid(snapshot)) == (offset + 1, term, cluster)
    assert parse_segment_name(segment_name(offset, term)) == (offset, term)


@settings(max_examples=30)
@given(st.dictionaries(st.binary(), st.binary(), max_size=4), OFFSETS, INT64)
def test_any_kvstore_survives_a_round_trip(entries, offset, time):
    store = KvStore(entries=entries, next_offset=offset, timestamp=time)
    assert read_snapshot(build_snapshot(store)) == (offset, time, entries)
