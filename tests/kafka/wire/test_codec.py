import contextlib
import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kio.index import load_response_schema
from kio.schema.metadata.v12.response import MetadataResponse
from kio.serial import entity_reader
from kio.static.primitive import Records

from logkeel.errors import MalformedData
from logkeel.kafka.wire import codec

# Produce, Fetch, ListOffsets, Metadata, OffsetFetch, CreateTopics, DescribeConfigs, DescribeQuorum,
# FetchSnapshot and ConsumerGroupHeartbeat: between them, every kind of field.
REPLIES = [
    (0, 7),
    (0, 10),
    (1, 11),
    (1, 17),
    (2, 7),
    (3, 8),
    (3, 12),
    (9, 8),
    (19, 7),
    (32, 4),
    (55, 2),
    (59, 1),
    (68, 0),
]


@pytest.mark.parametrize(("api_key", "version"), REPLIES)
@settings(max_examples=5)
@given(data=st.data())
def test_replies_decode_as_kio_decodes_them(api_key, version, data):
    schema = load_response_schema(api_key, version)
    encoded = codec.encode(data.draw(entities(schema)))
    assert codec.decode(schema, encoded) == entity_reader(schema)(encoded, 0)


def entities(schema):
    def values(field):
        element, is_array, nullable = codec._shape(field)
        element = bytes if element is Records else element
        value = entities(element) if dataclasses.is_dataclass(element) else st.from_type(element)
        value = st.lists(value, min_size=1, max_size=2).map(tuple) if is_array else value
        return value | st.none() if nullable and "tag" not in field.metadata else value

    return st.builds(schema, **{field.name: values(field) for field in dataclasses.fields(schema)})


@settings(max_examples=300)
@given(st.binary(max_size=60))
def test_any_bytes_give_a_reply_or_malformed_data(data):
    with contextlib.suppress(MalformedData):
        reply, end = codec.decode(MetadataResponse, data)
        assert isinstance(reply, MetadataResponse)
        assert end <= len(data)
