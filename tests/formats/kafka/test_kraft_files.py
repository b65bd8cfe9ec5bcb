from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.formats.kafka import kraft_files
from logkeel.metadata.state.snapshot import fold_snapshot
from tests.support.builders.batch_strategies import INT64, OFFSETS
from tests.support.builders.metadata_logs import BASE, log, replayed


@settings(max_examples=30)
@given(OFFSETS, st.integers(0, 2**31 - 1))
def test_any_name_survives_a_round_trip(offset, epoch):
    assert kraft_files.parse_segment_name(kraft_files.segment_name(offset)) == offset
    assert kraft_files.parse_snapshot_name(kraft_files.snapshot_name(offset, epoch)) == (offset, epoch)


@settings(max_examples=30)
@given(INT64, st.integers(1, 400))
def test_a_snapshot_gives_back_its_time_and_passes_in_chunks_of_any_size(timestamp, size):
    data = fold_snapshot(replayed(log(*BASE)).state, epoch=1, timestamp=timestamp)
    check = kraft_files.SnapshotCheck()
    for start in range(0, len(data), size):
        check.feed(data[start : start + size])
    check.finish()
    assert kraft_files.snapshot_timestamp(data) == timestamp
