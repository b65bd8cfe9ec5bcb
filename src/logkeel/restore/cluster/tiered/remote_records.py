"""The records of `__remote_log_metadata`, and which of its partitions a tiered partition's records go to.

They are framed and encoded as the controller's records are. Kafka 3.9 and 4.4 have the same three types, all
in version 0; 4.0 added one tagged field.
"""

import enum
import struct
from dataclasses import dataclass

from aiokafka.partitioner import murmur2

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.kafka.varints import read_unsigned, unsigned
from logkeel.metadata.records.flexible import struct_reader, struct_writer
from logkeel.metadata.records.ids import Uuid, id_bytes
from logkeel.metadata.records.schema import Field, Struct, UnknownTags

METADATA_TOPIC = "__remote_log_metadata"

_FRAME_VERSION = 1


class SegmentState(enum.IntEnum):
    COPY_STARTED = 0
    COPY_FINISHED = 1
    DELETE_STARTED = 2
    DELETE_FINISHED = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class TieredPartition:
    name: str
    topic_id: Uuid
    partition: int
    unknown_tags: UnknownTags = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class SegmentId:
    owner: TieredPartition
    id: Uuid
    unknown_tags: UnknownTags = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class EpochStart:
    epoch: int
    offset: int
    unknown_tags: UnknownTags = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class SegmentRecord:
    segment: SegmentId
    start_offset: int
    last_offset: int
    broker_id: int
    max_timestamp: int
    event_timestamp: int
    epochs: tuple[EpochStart, ...]
    size: int
    custom_metadata: bytes | None = None
    state: int = SegmentState.COPY_STARTED
    txn_index_empty: bool = False
    unknown_tags: UnknownTags = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class UpdateRecord:
    segment: SegmentId
    broker_id: int
    event_timestamp: int
    custom_metadata: bytes | None = None
    state: int
    unknown_tags: UnknownTags = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionDeleteRecord:
    owner: TieredPartition
    broker_id: int
    event_timestamp: int
    state: int
    unknown_tags: UnknownTags = ()


RemoteRecord = SegmentRecord | UpdateRecord | PartitionDeleteRecord

_PARTITION = Struct(
    TieredPartition, (Field("name", "string"), Field("topic_id", "uuid"), Field("partition", "int32"))
)
_SEGMENT_ID = Struct(SegmentId, (Field("owner", _PARTITION), Field("id", "uuid")))
_EPOCH = Struct(EpochStart, (Field("epoch", "int32"), Field("offset", "int64")))
_BY_TYPE = (
    Struct(
        SegmentRecord,
        (
            Field("segment", _SEGMENT_ID),
            Field("start_offset", "int64"),
            Field("last_offset", "int64"),
            Field("broker_id", "int32"),
            Field("max_timestamp", "int64"),
            Field("event_timestamp", "int64"),
            Field("epochs", _EPOCH, array=True),
            Field("size", "int32"),
            Field("custom_metadata", "bytes", nullable_since=0),
            Field("state", "int8"),
            Field("txn_index_empty", "bool", tag=0),
        ),
    ),
    Struct(
        UpdateRecord,
        (
            Field("segment", _SEGMENT_ID),
            Field("broker_id", "int32"),
            Field("event_timestamp", "int64"),
            Field("custom_metadata", "bytes", nullable_since=0),
            Field("state", "int8"),
        ),
    ),
    Struct(
        PartitionDeleteRecord,
        (
            Field("owner", _PARTITION),
            Field("broker_id", "int32"),
            Field("event_timestamp", "int64"),
            Field("state", "int8"),
        ),
    ),
)
_READERS = tuple(struct_reader(layout, 0) for layout in _BY_TYPE)
_WRITERS = {layout.cls: (kind, struct_writer(layout, 0)) for kind, layout in enumerate(_BY_TYPE)}


def decode_remote(value: bytes) -> RemoteRecord:
    frame, position = read_unsigned(value, 0)
    kind, position = read_unsigned(value, position)
    version, position = read_unsigned(value, position)
    if frame != _FRAME_VERSION or kind >= len(_READERS) or version:
        raise UnsupportedVersion(f"it has type {kind} in version {version}, which this logkeel does not know")
    try:
        found, position = _READERS[kind](value, position)
    except (IndexError, struct.error):
        raise MalformedData("it ends early") from None
    if position != len(value):
        raise MalformedData(f"{len(value) - position} bytes follow its last field")
    record: RemoteRecord = found
    return record


def encode_remote(record: RemoteRecord) -> bytes:
    kind, write = _WRITERS[type(record)]
    return unsigned(_FRAME_VERSION) + unsigned(kind) + unsigned(0) + write(record)


def metadata_partition(topic_id: Uuid, partition: int, count: int) -> int:
    """Brokers read a tiered partition's records from this one alone."""
    high, low = struct.unpack(">QQ", id_bytes(topic_id))
    code = 1
    for part in (low ^ low >> 32, high ^ high >> 32, partition):  # Java's Objects.hash
        code = (31 * code + part) % 2**32
    spread: int = murmur2(code.to_bytes(4))
    return (spread & 0x7FFFFFFF) % count
