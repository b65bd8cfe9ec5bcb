import contextlib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.kafka.records import Record, control_key
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import decode, encode
from logkeel.metadata.records.ids import id_bytes, id_text
from tests.support.builders.metadata_logs import ORDERS, broker, config, partition
from tests.support.builders.metadata_strategies import EVERY_VERSION, structs


def decoded(key, value):
    return decode(Record(77, 0, key, value), control=key is not None)


@pytest.mark.parametrize(
    ("layout", "version"), EVERY_VERSION, ids=[f"{x.struct.cls.__name__}-{v}" for x, v in EVERY_VERSION]
)
@settings(max_examples=10)
@given(data=st.data())
def test_every_type_and_version_survives_a_round_trip_and_no_truncation_does(layout, version, data):
    record = data.draw(structs(layout.struct, version))
    key, value = encode(record, version)
    assert decoded(key, value) == (record, version)
    for damaged in [value + b"\0", *(value[:size] for size in range(len(value)))]:
        with pytest.raises(MalformedData, match="offset 77"):
            decoded(key, damaged)


@pytest.mark.parametrize(
    ("record", "version"),
    [(broker(log_dirs=(ORDERS,), rack="a"), 4), (partition(ORDERS, eligible_leader_replicas=(2,)), 2)],
)
def test_any_changed_byte_ends_in_a_record_or_in_our_own_error(record, version):
    value = encode(record, version).value
    for position in range(len(value)):
        for byte in (0, 1, 2, 0x7F, 0x80, 0xFF):
            with contextlib.suppress(MalformedData, UnsupportedVersion):
                result = decoded(None, value[:position] + bytes([byte]) + value[position + 1 :])
                assert decoded(*encode(*result)) == result


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        (None, b"\x01\x63\x00\x00", "record type 99"),
        (None, b"\x01\x03\x09\x00", "version 9 of PartitionRecord"),
        (None, b"\x02\x03\x00\x00", "frame version 2"),
        (control_key(42), b"\x00\x00\x00", "control type 42"),
        (control_key(6), b"\x00\x07\x00", "version 7 of VotersRecord"),
    ],
)
def test_an_unknown_type_or_version_is_named_with_its_offset(key, value, named):
    with pytest.raises(UnsupportedVersion, match=f"offset 77 has {named}"):
        decoded(key, value)


@pytest.mark.parametrize(
    ("record", "version", "complaint"),
    [
        (partition(ORDERS, eligible_leader_replicas=(2,)), 1, "no room for its field eligible_leader"),
        (partition(ORDERS, leader_epoch=2**31), 2, "PartitionRecord cannot be written"),
        (partition(ORDERS, isr=None), 2, "isr is null"),
        (partition("orders"), 2, "not a Kafka id"),
        (config("a", "x" * 32768), 0, "Kafka allows 32767"),
    ],
)
def test_what_kafka_could_not_read_back_is_not_written(record, version, complaint):
    with pytest.raises(MalformedData, match=complaint):
        encode(record, version)


def test_a_tag_from_a_later_version_is_malformed_as_in_kafka():
    value = encode(replace(partition(ORDERS), unknown_tags=((1, b"\x01"),)), 0).value
    with pytest.raises(MalformedData, match="tag 1 is not valid in version 0"):
        decoded(None, value)


def test_text_that_is_not_utf8_keeps_its_bytes():
    value = b"\x01\x1a\x00\x03\xff\xfe\x00"
    assert encode(*decoded(None, value)).value == value


def test_the_retired_acl_type_is_not_taken_for_the_current_one():
    fields = b"\x02\x02t\x03\x02p\x02*\x03\x03\x00"
    assert type(decoded(None, b"\x01\x06\x00" + fields).record) is r.AccessControlRecord
    assert type(decoded(None, b"\x01\x12\x00" + bytes(16) + fields).record) is r.AccessControlEntryRecord


def test_a_records_repr_holds_no_secret():
    assert "hunter2" not in repr(config("ssl.key.password", "hunter2"))


@given(st.binary(min_size=16, max_size=16))
def test_an_id_survives_a_round_trip(raw):
    assert id_bytes(id_text(raw)) == raw
