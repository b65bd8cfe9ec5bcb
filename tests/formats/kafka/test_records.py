import contextlib
import struct
import tracemalloc

import cramjam
import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from hypothesis import given
from hypothesis import strategies as st

from logkeel.errors import LimitExceeded, LogkeelError, MalformedData, UnsupportedVersion
from logkeel.formats.kafka import varints
from logkeel.formats.kafka.batch import HEADER, read_header, walk
from logkeel.formats.kafka.compression import Codec, compress, decompress
from logkeel.formats.kafka.records import (
    ControlType,
    Producer,
    Record,
    build_batch,
    build_marker,
    control_type_of,
    delete_horizon_of,
    read_records,
)
from tests.support.machine import RECORDED

INT64 = st.integers(-(2**63), 2**63 - 1)
NULLABLE = st.none() | st.binary(max_size=200)
COMPRESSING = [codec for codec in Codec if codec]
SAMPLE = [Record(n, 1000 + n, b"key", b"value" * 20_000, ((b"h", b"1"),)) for n in range(3)]


@st.composite
def record_lists(draw):
    base = draw(st.integers(0, 2**62))
    headers = st.lists(st.tuples(st.binary(max_size=3), NULLABLE), max_size=3).map(tuple)
    return [
        Record(base + delta, draw(INT64), draw(NULLABLE), draw(NULLABLE), draw(headers))
        for delta in sorted(draw(st.sets(st.integers(0, 2**31 - 1), min_size=1, max_size=4)))
    ]


def with_body(batch, body, **changes):
    header = read_header(batch)._replace(length=HEADER.size - 12 + len(body), **changes)
    return HEADER.pack(*header) + body


@given(INT64)
def test_a_varint_survives_a_round_trip(value):
    data = varints.signed(value)
    assert varints.read_signed(data, 0) == (value, len(data))


@pytest.mark.parametrize("data", [b"", b"\x80", b"\xff" * 9 + b"\x02", b"\x80" * 11 + b"\x00"])
def test_a_torn_or_oversized_varint_is_malformed(data):
    with pytest.raises(MalformedData):
        varints.read_unsigned(data, 0)


@given(record_lists(), st.sampled_from(Codec), st.none() | INT64)
def test_records_survive_a_round_trip_exactly(records, codec, horizon):
    [(header, batch)] = walk(build_batch(records, codec=codec, delete_horizon=horizon))
    assert list(read_records(batch)) == records
    assert delete_horizon_of(header) == horizon


def test_rebuilding_kafkas_own_batches_gives_the_same_bytes():
    batches = [batch for path in RECORDED.glob("kraft-*/**/*.log") for batch in walk(path.read_bytes())]
    assert len(batches) > 200
    for header, batch in batches:
        records = list(read_records(batch))
        assert build_batch(records, leader_epoch=header.leader_epoch, control=header.is_control) == batch


@pytest.mark.parametrize("codec", Codec)
def test_another_client_reads_our_batches_and_we_read_its(codec):
    theirs = DefaultRecordBatch(build_batch(SAMPLE, codec=codec))
    assert theirs.validate_crc()
    assert [(r.offset, r.timestamp, r.key, r.value) for r in theirs] == [record[:4] for record in SAMPLE]

    builder = DefaultRecordBatchBuilder(2, int(codec), 0, -1, -1, -1, 2**20)
    for record in SAMPLE:
        builder.append(record.offset, record.timestamp, record.key, record.value, [("h", b"1")])
    assert list(read_records(bytes(builder.build()))) == SAMPLE


def test_a_bare_snappy_block_is_read():
    plain = build_batch(SAMPLE)
    body = bytes(cramjam.snappy.compress_raw(plain[HEADER.size :]))
    assert list(read_records(with_body(plain, body, attributes=Codec.SNAPPY))) == SAMPLE


def test_lz4_blocks_are_independent_as_kafka_demands():
    assert compress(Codec.LZ4, b"x" * 200_000)[4] & 0x20


def test_log_append_time_replaces_every_timestamp():
    assert {record.timestamp for record in read_records(build_batch(SAMPLE, log_append_time=77))} == {77}


def test_an_emptied_batch_keeps_its_range_and_producer():
    batch = build_batch([], base_offset=5, end_offset=9, producer=Producer(id=7, epoch=1, base_sequence=3))
    header = read_header(batch)
    assert (len(batch), header.end_offset, header.producer_id, header.base_sequence) == (61, 9, 7, 3)
    assert list(read_records(batch)) == []
    assert list(read_records(with_body(batch, b"", attributes=Codec.GZIP))) == []


def test_an_abort_marker_has_kafkas_layout():
    batch = build_marker(commit=False, offset=9, timestamp=1, producer_id=4, producer_epoch=2, leader_epoch=3)
    [(header, _)] = walk(batch)
    [record] = read_records(batch)
    assert (len(batch), header.attributes, header.base_sequence, header.leader_epoch) == (78, 0x30, -1, 3)
    assert (record.key, record.value, control_type_of(record)) == (bytes(4), bytes(6), ControlType.ABORT)


@pytest.mark.parametrize("offsets", [[], [3, 3], [4, 2, 5], [-1], [0, 2**31]])
def test_impossible_offsets_are_not_built(offsets):
    with pytest.raises(MalformedData):
        build_batch([Record(offset, 0, None, None) for offset in offsets])


@pytest.mark.parametrize("codec", COMPRESSING)
def test_decompression_stops_at_the_limit_in_bounded_memory(codec):
    assert decompress(codec, compress(codec, bytes(5000)), 5000) == bytes(5000)
    with pytest.raises(LimitExceeded):
        decompress(codec, compress(codec, bytes(5001)), 5000)
    batch = build_batch([Record(8, 0, None, bytes(32 * 2**20))], codec=codec)
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="offset 8"):
            list(read_records(batch, max_decompressed_bytes=2**20))
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_an_oversized_record_is_refused():
    with pytest.raises(LimitExceeded, match="the limit is 1000"):
        list(read_records(build_batch(SAMPLE), max_record_bytes=1000))


def test_an_unknown_codec_is_named():
    with pytest.raises(UnsupportedVersion, match="codec 6"):
        list(read_records(with_body(build_batch(SAMPLE), b"x", attributes=6)))


@pytest.mark.parametrize("count", [-1, 2, 4, 2**31 - 1])
def test_a_wrong_record_count_is_malformed(count):
    batch = build_batch(SAMPLE)
    with pytest.raises(MalformedData):
        list(read_records(batch[:57] + struct.pack(">i", count) + batch[61:]))


@pytest.mark.parametrize("codec", Codec)
def test_damage_ends_only_in_our_own_errors(codec):
    batch = build_batch([Record(n, n, b"k", b"ab" * 9, ((b"h", None),)) for n in range(2)], codec=codec)
    for bit in range(len(batch) * 8):
        damaged = bytearray(batch)
        damaged[bit // 8] ^= 1 << bit % 8
        with contextlib.suppress(LogkeelError):
            list(read_records(bytes(damaged)))
    for size in range(len(batch)):
        with contextlib.suppress(LogkeelError):
            list(read_records(with_body(batch, batch[HEADER.size : size])))
        with pytest.raises(MalformedData):
            list(read_records(batch[:size]))
