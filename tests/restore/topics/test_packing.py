"""Packing and splicing, judged by the full record parser, which shares no loop with them."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData
from logkeel.formats.kafka.batch import HEADER, walk
from logkeel.formats.kafka.compression import Codec
from logkeel.formats.kafka.records import Record, build_batch, read_records
from logkeel.formats.kafka.splicing import join_plain, pack, raw_records
from logkeel.restore.topics.packing import outgoing_batches

FIELD = st.none() | st.binary(max_size=8) | st.sampled_from([55, 64, 8180, 9000]).map(bytes)
TIME = st.integers(-1, 200) | st.integers(2**40, 2**40 + 20_000) | st.integers(-(2**63), 2**63 - 1)
HEADERS = st.lists(st.tuples(st.binary(max_size=2), FIELD), max_size=2).map(tuple)
RECORD = st.tuples(st.sampled_from([1, 1, 1, 2, 100]), TIME, FIELD, FIELD, HEADERS)
OPTIONS = st.fixed_dictionaries(
    {"codec": st.sampled_from(Codec)}, optional={"log_append_time": TIME, "delete_horizon": TIME}
)


@st.composite
def logs(draw, plain=False):
    """A `plain` log is uncompressed, and has holes only between its batches."""
    batches, offset = [], -1
    for drawn, options in draw(
        st.lists(st.tuples(st.lists(RECORD, min_size=1, max_size=5), OPTIONS), max_size=6)
    ):
        if plain:
            drawn, options = [drawn[0], *((1, *fields) for _, *fields in drawn[1:])], {}
        records = [Record(offset := offset + step, *fields) for step, *fields in drawn]
        records += [
            Record(offset := offset + 1, 5, None, b"") for _ in range(draw(st.sampled_from([0, 0, 70, 300])))
        ]
        batches.append(build_batch(records, **options))
    return list(walk(b"".join(batches)))


def unpacked(offset, outgoing_batch):
    ((header, batch),) = walk(outgoing_batch.seal(1, 2, 3))
    records = list(read_records(batch))
    assert [record.offset for record in records] == list(range(header.last_offset_delta + 1))
    assert max(header.max_timestamp, -1) == max(-1, *(record.timestamp for record in records))
    return [record._replace(offset=offset + record.offset) for record in records]


@settings(max_examples=120)
@given(
    logs() | logs(plain=True),
    st.just(0) | st.integers(0, 20),
    st.booleans(),
    st.sampled_from([200, 20_000, 900_000]),
)
def test_every_record_from_the_start_on_is_packed_once_and_unchanged(log, start, keep_holes, room):
    original = [record for _, batch in log for record in read_records(batch) if record.offset >= start]

    packed = outgoing_batches(log, start=start, keep_holes=keep_holes, room=room)
    records = [record for offset, outgoing_batch in packed for record in unpacked(offset, outgoing_batch)]

    assert [record[1:] for record in records] == [record[1:] for record in original]
    assert not keep_holes or records == original


PLAIN_RECORD = st.tuples(st.integers(0, 100) | st.integers(0, 2**41), FIELD, FIELD, HEADERS)


@given(
    st.lists(st.tuples(st.lists(PLAIN_RECORD, min_size=1, max_size=4), st.sampled_from([1, 40])), min_size=1)
)
def test_plain_batches_are_joined_in_one_pass_as_they_are_in_two(drawn):
    built = (
        build_batch([Record(n, *each) for n, each in enumerate(some * times)]) for some, times in drawn[:5]
    )
    log = list(walk(b"".join(built)))
    expected = pack([record for each in log for record in raw_records(*each)], Codec.NONE)

    with mock.patch("logkeel.formats.kafka.splicing.raw_records", side_effect=AssertionError):
        assert join_plain(log) == expected


def small_batches(count):
    return list(walk(b"".join(build_batch([Record(n, n, None, bytes(100))]) for n in range(count))))


def test_small_batches_are_joined_within_the_room():
    packed = [
        outgoing_batch
        for _, outgoing_batch in outgoing_batches(
            small_batches(10_000), start=0, keep_holes=True, room=100_000
        )
    ]

    assert all(50_000 < outgoing_batch.size <= 100_000 for outgoing_batch in packed[:-1])
    assert sum(outgoing_batch.count for outgoing_batch in packed) == 10_000


@pytest.mark.parametrize("count", [2, 4])
def test_a_batch_whose_count_is_wrong_is_not_passed_on(count):
    ((header, batch),) = walk(build_batch([Record(n, 0, None, b"x") for n in range(3)]))
    wrong = header._replace(record_count=count, last_offset_delta=count - 1)
    log = [(wrong, memoryview(HEADER.pack(*wrong) + batch[HEADER.size :]))]

    with pytest.raises(MalformedData, match="do not add up"):
        list(outgoing_batches(log, start=0, keep_holes=False, room=1000))
