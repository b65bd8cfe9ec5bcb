"""Damaged and unusual objects. The plugin's own are read in tests/restore/cluster/tiered/test_aiven.py."""

import base64
import json
from itertools import pairwise

import pytest
import zstandard
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData
from logkeel.formats.tiered import aiven
from logkeel.formats.tiered.aiven_keys import WrappingKey
from logkeel.metadata.records.ids import id_text
from tests.support.builders.batch_strategies import OFFSETS

CHUNKS = [zstandard.compress(chunk) for chunk in (b"a" * 8, b"abcdefgh", b"end")]


def manifest(sizes=None, **changes):
    sizes = sizes or [len(chunk) for chunk in CHUNKS]
    base = min(sizes[:-1])
    listed = len(sizes).to_bytes(4) + base.to_bytes(4) + b"\x01"
    listed += bytes(size - base for size in sizes[:-1]) + sizes[-1].to_bytes(4)
    index = {"type": "variable", "originalChunkSize": 8, "originalFileSize": 19}
    index["transformedChunks"] = base64.b64encode(zstandard.compress(listed)).decode()
    places = {"producerSnapshot": {"position": 2, "size": 3}}
    usual = {"version": "1", "chunkIndex": index, "segmentIndexes": places, "compression": True}
    return aiven.parse_manifest(json.dumps(usual | changes).encode())


def test_a_name_is_parsed_by_width_since_ids_hold_dashes():
    name = aiven.ObjectName(12, 345, "-a-b_cdefghijklmnopqr-", aiven.MANIFEST)
    assert aiven.parse_object_name(str(name)) == name
    assert aiven.parse_object_name(f"{name}.tmp") is None


def test_compressed_chunks_are_joined():
    assert b"".join(aiven.SegmentDecoder(manifest(), {}).log(b"".join(CHUNKS))) == b"aaaaaaaaabcdefghend"


@pytest.mark.parametrize("sizes", [[len(CHUNKS[0]), len(CHUNKS[1])], [5, 200, 7]])
def test_a_list_of_chunks_that_does_not_fit_is_noticed(sizes):
    with pytest.raises(MalformedData):
        list(aiven.SegmentDecoder(manifest(sizes), {}).log(b"".join(CHUNKS)))


def test_indexes_that_are_cut_short_are_noticed():
    found = manifest()
    with pytest.raises(MalformedData, match="shorter"):
        aiven.SegmentDecoder(found, {}).index(b"1234", found.segment_indexes.producer_snapshot)


def test_the_wrong_private_key_is_named_as_the_cause():
    plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = WrappingKey(rsa.generate_private_key(65537, 2048).private_bytes(*plain))
    encryption = {"dataKey": "one:" + base64.b64encode(bytes(range(256))).decode(), "aad": ""}
    with pytest.raises(MalformedData, match="wrapped with another key"):
        aiven.SegmentDecoder(manifest(encryption=encryption), {"one": key})


@pytest.mark.parametrize(
    ("custom", "prefix"),
    [
        (b"\x02\x00\x01\x07\x01\x05\x05old/", "old/"),
        (b"\x01\x00\x01\x07", None),
        (b"", None),
        (b"\x09\x00", None),
    ],
)
def test_custom_metadata_may_name_a_prefix(custom, prefix):
    assert aiven.prefix_in_metadata(custom) == prefix


@settings(max_examples=30)
@given(st.integers(0, 10**9 - 1), OFFSETS, st.binary(min_size=16, max_size=16).map(id_text))
def test_any_name_survives_a_round_trip(partition, offset, segment_id):
    name = aiven.ObjectName(partition, offset, segment_id, aiven.LOG)
    assert aiven.parse_object_name(str(name)) == name


@settings(max_examples=30)
@given(st.binary(min_size=19, max_size=19), st.sets(st.integers(1, 18), min_size=1))
def test_a_segment_survives_a_round_trip_however_it_is_cut(segment, cuts):
    chunks = [zstandard.compress(segment[a:b]) for a, b in pairwise([0, *sorted(cuts), 19])]
    decoder = aiven.SegmentDecoder(manifest([*map(len, chunks)]), {})
    assert b"".join(decoder.log(b"".join(chunks))) == segment
