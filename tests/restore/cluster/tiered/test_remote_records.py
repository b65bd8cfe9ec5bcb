from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.metadata.records.ids import id_text
from logkeel.restore.cluster.tiered import remote_records as remote
from tests.support.builders.batch_strategies import INT32, INT64

IDS = st.binary(min_size=16, max_size=16).map(id_text)
OWNERS = st.builds(remote.TieredPartition, topic_id=IDS, partition=INT32)
TAGS = st.dictionaries(st.integers(1, 300), st.binary(), max_size=2).map(
    lambda tags: tuple(sorted(tags.items()))
)
EVENT = {"broker_id": INT32, "event_timestamp": INT64, "state": st.integers(0, 3), "unknown_tags": TAGS}
UPDATE = EVENT | {"segment": st.builds(remote.SegmentId, owner=OWNERS, id=IDS), "custom_metadata": ...}
SEGMENT = UPDATE | dict.fromkeys(("start_offset", "last_offset", "max_timestamp"), INT64)
EPOCHS = st.lists(st.builds(remote.EpochStart, epoch=INT32, offset=INT64), max_size=3).map(tuple)


@settings(max_examples=30)
@given(
    st.builds(remote.SegmentRecord, epochs=EPOCHS, size=INT32, txn_index_empty=..., **SEGMENT)
    | st.builds(remote.UpdateRecord, **UPDATE)
    | st.builds(remote.PartitionDeleteRecord, owner=OWNERS, **EVENT)
)
def test_any_record_survives_a_round_trip(record):
    assert remote.decode_remote(remote.encode_remote(record)) == record
