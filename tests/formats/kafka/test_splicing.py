import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import LimitExceeded, MalformedData
from logkeel.formats.kafka import varints
from logkeel.formats.kafka.batch import HEADER, read_header, walk
from logkeel.formats.kafka.compression import Codec
from logkeel.formats.kafka.records import Record, build_batch, read_records
from logkeel.formats.kafka.splicing import join_plain, pack, raw_records
from tests.support.builders.batch_strategies import INT64

NULLABLE = st.none() | st.binary() | st.sampled_from([bytes(100), bytes(9000)])
HEADERS = st.lists(st.tuples(st.binary(), NULLABLE), max_size=2).map(tuple)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(INT64, NULLABLE, NULLABLE, HEADERS), min_size=1, max_size=4), st.sampled_from(Codec)
)
def test_any_records_survive_being_moved_to_another_batch(contents, codec):
    spread = [Record(5 + 50 * n, *content) for n, content in enumerate(contents)]
    loose = raw_records(*next(walk(build_batch(spread, codec=codec))))
    assert [each[0] for each in loose] == [each.offset for each in spread]
    [(_, batch)] = walk(pack(loose, codec).seal(1, 0, 0))
    assert list(read_records(batch)) == [Record(n, *content) for n, content in enumerate(contents)]


@pytest.mark.parametrize(
    ("body", "count", "error", "problem"),
    [
        (b"\x0c\0\0\0\1\1\0" * 2, 2, MalformedData, "out of order"),
        (b"\x0c\0\0\x20\1\1\0", 1, MalformedData, "outside its range"),
        (b"", 2**22 + 1, LimitExceeded, "the limit is 4194304"),
        (varints.signed(2**27 + 1), 1, LimitExceeded, "the limit is 134217728"),
    ],
)
def test_impossible_records_and_too_many_or_too_large_ones_are_refused(body, count, error, problem):
    header = read_header(build_batch([], base_offset=8, end_offset=12))._replace(record_count=count)
    with pytest.raises(error, match=f"offset 8 .*{problem}"):
        raw_records(header, memoryview(HEADER.pack(*header) + body))
    with pytest.raises(error, match=f"offset 8 .*{problem}"):
        join_plain([(header, memoryview(HEADER.pack(*header) + body))])
