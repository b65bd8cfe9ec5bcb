"""The shortcuts for partitions do exactly what the general reader and writer do."""

import struct
from dataclasses import FrozenInstanceError, fields, replace
from unittest.mock import Mock

import pytest

from logkeel.errors import MalformedData
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import partitions
from logkeel.metadata.records.flexible import struct_reader, struct_writer
from logkeel.metadata.records.ids import id_text
from logkeel.metadata.records.layouts import METADATA_LAYOUTS

(LAYOUT,) = (each for each in METADATA_LAYOUTS if each.struct.cls is r.PartitionRecord)
every_version = pytest.mark.parametrize("version", range(LAYOUT.newest_version + 1))


def usual(version, replicas=3):
    nodes = tuple(range(1000, 1000 + replicas))
    return r.PartitionRecord(
        partition_id=7,
        topic_id=id_text(b"sixteen bytes id"),
        replicas=nodes,
        isr=nodes[1:],
        removing_replicas=(),
        adding_replicas=(),
        leader=1001,
        leader_epoch=300,
        partition_epoch=70_000,
        directories=tuple(id_text(node.to_bytes(16)) for node in nodes) if version else (),
    )


def variants(version):
    values = {
        "partition_id": (-1, 2**31),
        "topic_id": ("no id",),
        "replicas": ((), (1,), (2**31, 1, 2), None),
        "isr": ((), (1, 2, 3, 4), None),
        "removing_replicas": ((1000,), None),
        "adding_replicas": ((1002,), None),
        "leader": (-1,),
        "leader_recovery_state": (1,),
        "leader_epoch": (-1, 2**31),
        "partition_epoch": (-1, 2**31),
        "directories": ((), usual(1).directories, usual(1, 2).directories, ("no id",) * 3, None),
        "eligible_leader_replicas": ((), (1000,)),
        "last_known_elr": ((), (1000,)),
        "unknown_tags": (((9, b""),), ((9, b"\0"),)),
    }
    assert list(values) == [each.name for each in fields(r.PartitionRecord)]
    return [
        *(usual(version, replicas) for replicas in (0, 1, 3, 16, 17, 127, 300)),
        *(replace(usual(version), **{name: value}) for name in values for value in values[name]),
    ]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (MalformedData, IndexError, struct.error) as error:
        return type(error)


@every_version
def test_the_usual_partition_takes_the_shortcuts(version):
    assert version in partitions.KNOWN_VERSIONS
    general = Mock(side_effect=AssertionError)
    data = partitions.partition_writer(version, general)(usual(version))
    assert partitions.partition_reader(version, general)(data, 0) == (usual(version), len(data))


@every_version
def test_any_partition_is_written_and_read_alike_or_refused_alike(version):
    read, write = struct_reader(LAYOUT.struct, version), struct_writer(LAYOUT.struct, version)
    for record in variants(version):
        data = outcome(write, record)
        assert outcome(partitions.partition_writer(version, write), record) == data, record
        if isinstance(data, bytes):
            assert partitions.partition_reader(version, read)(data, 0) == (record, len(data))


@every_version
@pytest.mark.parametrize("replicas", [0, 1, 3])
def test_damaged_bytes_are_read_alike_or_refused_alike(version, replicas):
    general = struct_reader(LAYOUT.struct, version)
    short = partitions.partition_reader(version, general)
    data = struct_writer(LAYOUT.struct, version)(usual(version, replicas))
    for at in range(len(data)):
        changed = (data[:at] + bytes([byte]) + data[at + 1 :] for byte in (*range(6), 17, 18, 0x80, 0xFF))
        for damaged in (data[:at], *changed):
            for padded in (damaged, damaged + bytes(80)):
                assert outcome(short, padded, 0) == outcome(general, padded, 0), padded


def test_an_edit_leaves_the_original_and_ends_as_a_frozen_record():
    original = replace(usual(2), last_known_elr=(1000,), unknown_tags=((9, b"kept"),))
    edited = partitions.editable(original)
    edited.leader = 1002
    record = edited.freeze()
    assert {record} == {replace(original, leader=1002)}
    assert original.leader == 1001
    with pytest.raises(FrozenInstanceError):
        edited.leader = 1000
