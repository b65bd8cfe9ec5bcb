"""Shortcuts for making, reading and writing a PartitionRecord, of which a cluster may have a million.

The reader and the writer here know only the usual partition: a few replicas, no reassignment and no tagged
field. They hand every other to those of flexible.py, which alone say what is wrong with one.
"""

import functools
import operator
import struct
from dataclasses import dataclass, fields
from typing import Any

from logkeel.metadata.records.definitions import PartitionRecord
from logkeel.metadata.records.flexible import FEW_NODES, Reader, Writer, shared_int32s
from logkeel.metadata.records.ids import Uuid, id_bytes, id_text
from logkeel.metadata.records.schema import UnknownTags

KNOWN_VERSIONS = range(3)

_REPLICAS_AT = 20
_NO_REASSIGNMENT = b"\x01\x01"
_NO_TAGS = b"\x00"


@dataclass(slots=True)
class EditablePartition:
    """For loops over every partition: it takes a quarter of the time of `dataclasses.replace`."""

    partition_id: int
    topic_id: Uuid
    replicas: tuple[int, ...]
    isr: tuple[int, ...]
    removing_replicas: tuple[int, ...]
    adding_replicas: tuple[int, ...]
    leader: int
    leader_recovery_state: int
    leader_epoch: int
    partition_epoch: int
    directories: tuple[Uuid, ...]
    eligible_leader_replicas: tuple[int, ...] | None = None
    last_known_elr: tuple[int, ...] | None = None
    unknown_tags: UnknownTags = ()

    def freeze(self) -> PartitionRecord:
        """This object becomes the record. Python allows that only while both classes have the same slots."""
        record: Any = self
        record.__class__ = PartitionRecord
        return record  # type: ignore[no-any-return]


_values_of = operator.attrgetter(*(field.name for field in fields(EditablePartition)))


def editable(partition: PartitionRecord) -> EditablePartition:
    """A copy."""
    return EditablePartition(*_values_of(partition))


def partition_reader(version: int, read_any: Reader) -> Reader:
    def read(data: bytes, position: int) -> tuple[Any, int]:
        try:
            size = data[position + _REPLICAS_AT] - 1
            in_sync = data[position + _REPLICAS_AT + 1 + 4 * size] - 1
            if not (0 <= size <= FEW_NODES and 0 <= in_sync <= FEW_NODES):
                return read_any(data, position)
            packing = _unpacking(size, in_sync, version)
            number, topic_id, replicas, isr, moving, leader, leader_epoch, epoch, tail = packing.unpack_from(
                data, position
            )
        except (IndexError, struct.error):
            return read_any(data, position)
        if moving != _NO_REASSIGNMENT or (directories := _directories(tail)) is None:
            return read_any(data, position)
        replicas, isr = shared_int32s(replicas), shared_int32s(isr)
        partition = EditablePartition(
            number, id_text(topic_id), replicas, isr, (), (), leader, 0, leader_epoch, epoch, directories
        )
        return partition.freeze(), position + packing.size

    return read


@functools.cache
def _unpacking(replicas: int, isr: int, version: int) -> struct.Struct:
    tail = 1 + 16 * replicas + 1 if version else 1
    return struct.Struct(f">i16sx{4 * replicas}sx{4 * isr}s2siii{tail}s")


@functools.lru_cache(maxsize=4096)
def _directories(tail: bytes) -> tuple[Uuid, ...] | None:
    """None unless `tail` is a list of them, or in version 0 nothing, followed by no tags."""
    if tail == _NO_TAGS:
        return ()
    if tail[0] - 1 != len(tail) // 16 or not tail.endswith(_NO_TAGS):
        return None
    return tuple(map(id_text, struct.unpack_from("16s" * (tail[0] - 1), tail, 1)))


def partition_writer(version: int, write_any: Writer) -> Writer:
    def write(partition: PartitionRecord) -> bytes:
        replicas, isr, directories = partition.replicas, partition.isr, partition.directories
        if not (
            partition.removing_replicas == partition.adding_replicas == ()
            and partition.eligible_leader_replicas is partition.last_known_elr is None
            and not (partition.leader_recovery_state or partition.unknown_tags)
            and None not in (replicas, isr, directories)
            and len(isr) <= len(replicas) <= FEW_NODES
            and len(directories) == (len(replicas) if version else 0)
        ):
            return write_any(partition)
        head = _packing(len(replicas), len(isr)).pack(
            partition.partition_id,
            id_bytes(partition.topic_id),
            len(replicas) + 1,
            *replicas,
            len(isr) + 1,
            *isr,
            _NO_REASSIGNMENT,
            partition.leader,
            partition.leader_epoch,
            partition.partition_epoch,
        )
        return head + (_tail(directories) if version else _NO_TAGS)

    return write


@functools.cache
def _packing(replicas: int, isr: int) -> struct.Struct:
    return struct.Struct(f">i16sB{replicas}iB{isr}i2siii")


@functools.lru_cache(maxsize=4096)
def _tail(directories: tuple[Uuid, ...]) -> bytes:
    return (len(directories) + 1).to_bytes() + b"".join(map(id_bytes, directories)) + _NO_TAGS
