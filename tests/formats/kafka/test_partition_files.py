import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData
from logkeel.formats.kafka.partition_files import ProducerEntry, decode_producers, encode_producers
from tests.support.builders.batch_strategies import INT16, INT32, INT64

ENTRY = ProducerEntry(
    id=7,
    epoch=2,
    last_sequence=5,
    last_offset=40,
    offset_delta=3,
    timestamp=1000,
    coordinator_epoch=1,
    transaction_start=37,
)


def test_kafka_reads_a_producer_snapshot_as_it_was_meant(kafka_dist, tmp_path):
    path = tmp_path / f"{41:020}.snapshot"
    path.write_bytes(encode_producers([ENTRY]))
    dump = kafka_dist.dump_log(path, metadata=False)
    assert (
        "producerId: 7 producerEpoch: 2 coordinatorEpoch: 1 currentTxnFirstOffset: OptionalLong[37]" in dump
    )
    assert decode_producers(path.read_bytes()) == (ENTRY,)


def test_any_damage_to_a_producer_snapshot_is_noticed():
    data = encode_producers([ENTRY])
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(MalformedData):
                decode_producers(damaged)


FIELDS = dict(
    zip(ProducerEntry.__slots__, (INT64, INT16, INT32, INT64, INT32, INT64, INT32, INT64), strict=True)
)


@settings(max_examples=30)
@given(st.lists(st.builds(ProducerEntry, **FIELDS), max_size=3))
def test_any_producers_survive_a_round_trip(entries):
    assert decode_producers(encode_producers(entries)) == tuple(entries)
