"""Every version, spelled out. What a real Kafka writes is decoded in tests/restore/groups/test_command.py."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.topics.consumer_offsets import (
    Commit,
    CommitKey,
    decode_commit,
    decode_key,
    encode_commit,
    encode_key,
    partition_of,
)
from tests.support.builders.batch_strategies import INT32, INT64

OFFSET, TIME, TOPIC_ID = "000000000000002a", "00000000000003e8", "11" * 16
VALUES = {
    0: f"0000 {OFFSET} 00026869 {TIME}",
    1: f"0001 {OFFSET} 00026869 {TIME} 00000000000007d0",
    2: f"0002 {OFFSET} 00026869 {TIME}",
    3: f"0003 {OFFSET} 00000007 00026869 {TIME}",
    4: f"0004 {OFFSET} 00000007 036869 {TIME} 02 0010{TOPIC_ID} 0901ff",
}


@pytest.mark.parametrize("version", VALUES)
def test_every_version_of_a_commit_is_read_and_written_back(version):
    value = bytes.fromhex(VALUES[version])
    commit = decode_commit(value)

    assert (commit.offset, commit.metadata, commit.timestamp) == (42, "hi", 1000)
    assert commit.leader_epoch == (7 if version >= 3 else -1)
    assert commit.topic_id == (bytes.fromhex(TOPIC_ID) if version == 4 else None)
    assert encode_commit(commit) == value
    for size in range(len(value)):
        with pytest.raises(MalformedData):
            decode_commit(value[:size])


def test_a_future_version_is_refused_by_number():
    with pytest.raises(UnsupportedVersion, match="version 5"):
        decode_commit(b"\x00\x05" + bytes(40))


def test_only_the_keys_of_commits_are_decoded():
    key, fields = CommitKey(group="g", topic="t", partition=3), bytes.fromhex("000167 000174 00000003")

    assert decode_key(b"\x00\x00" + fields) == decode_key(b"\x00\x01" + fields) == key
    assert encode_key(key) == b"\x00\x01" + fields
    assert decode_key(b"\x00\x02\x00\x01g") is decode_key(None) is None


@pytest.mark.parametrize(
    ("group", "java_hash"),
    [("hello", 99162322), ("Hello World", -862545276), ("😀", 1772899), ("polygenelubricants", 0)],
)
def test_a_groups_partition_follows_javas_hash(group, java_hash):
    """The last one hashes to the lowest integer, which Kafka takes as 0."""
    assert partition_of(group, 50) == abs(java_hash) % 50


@settings(max_examples=30)
@given(st.builds(CommitKey, partition=INT32), st.integers(0, 4), st.data())
def test_any_commit_survives_a_round_trip(key, version, data):
    fields = {"version": st.just(version), "offset": INT64, "metadata": st.text(), "timestamp": INT64}
    tags = st.lists(st.tuples(st.integers(0, 2**31), st.binary()), max_size=3).map(tuple)
    fields |= {
        1: {"expires": INT64},
        3: {"leader_epoch": INT32},
        4: {"leader_epoch": INT32, "tags": tags},
    }.get(version, {})
    commit = data.draw(st.builds(Commit, **fields))
    assert (decode_key(encode_key(key)), decode_commit(encode_commit(commit))) == (key, commit)
