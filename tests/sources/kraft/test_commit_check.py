from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.formats.kafka.records import Record, build_batch
from logkeel.sources.kraft.commit_check import release
from tests.support.builders.batch_strategies import INT64, OFFSETS


@settings(max_examples=30)
@given(
    OFFSETS, st.lists(st.tuples(st.integers(1, 3), st.booleans(), INT64), min_size=1, max_size=5), st.data()
)
def test_exactly_the_whole_batches_below_the_end_are_given_back(start, shapes, data):
    log, offset, epoch, places, epochs = b"", start, 0, {start: 0}, {}
    for count, elected, timestamp in shapes:
        epoch += elected
        epochs.setdefault(epoch, offset)
        records = [Record(offset + n, timestamp, None, b"x") for n in range(count)]
        log += build_batch(records, leader_epoch=epoch, control=elected)
        offset += count
        places[offset] = len(log)
    end, torn = data.draw(st.integers(start, offset + 1)), data.draw(st.sampled_from([0, 1, 70]))
    log = log[: max(0, len(log) - torn)]

    found = release(log, start=start, end=end, epoch_before=0, leader_epoch=epoch)

    last = max(offset for offset, place in places.items() if offset <= end and place <= len(log))
    assert (found.fault, found.run.end, found.run.data) == (None, last, log[: places[last]])
    assert found.run.records == found.changes == last - start
    assert found.run.epochs == tuple(each for each in epochs.items() if each[1] < last)
