"""The small files that a broker keeps beside a partition's segments, and at the root of a log directory."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from crc32c import crc32c

from logkeel.errors import MalformedData

PARTITION_METADATA = "partition.metadata"
EPOCH_CHECKPOINT = "leader-epoch-checkpoint"
LOG_START_CHECKPOINT = "log-start-offset-checkpoint"
HIGH_WATERMARK_CHECKPOINT = "replication-offset-checkpoint"

NO_TRANSACTION = -1

_SNAPSHOT_VERSION = 1
_SNAPSHOT_HEAD = struct.Struct(">hI")
_COUNT = struct.Struct(">i")
_PRODUCER = struct.Struct(">qhiqiqiq")


@dataclass(frozen=True, slots=True, kw_only=True)
class ProducerEntry:
    """One producer's last batch in a partition. The fields are in the order of the file."""

    id: int
    epoch: int
    last_sequence: int
    last_offset: int
    offset_delta: int
    timestamp: int
    coordinator_epoch: int
    transaction_start: int
    """The first offset of its open transaction, or `NO_TRANSACTION`."""


def partition_folder(topic: str, partition: int) -> str:
    return f"{topic}-{partition}"


def producer_snapshot_name(offset: int) -> str:
    return f"{offset:020}.snapshot"


def partition_metadata(topic_id: str) -> bytes:
    return f"version: 0\ntopic_id: {topic_id}".encode()


def checkpoint(rows: Sequence[Iterable[object]]) -> bytes:
    """Rows are (epoch, first offset) in a partition's folder, and (topic, partition, offset) at the root."""
    lines = ["0", str(len(rows)), *(" ".join(map(str, row)) for row in rows)]
    return "".join(f"{line}\n" for line in lines).encode()


def encode_producers(entries: Sequence[ProducerEntry]) -> bytes:
    body = _COUNT.pack(len(entries)) + b"".join(_PRODUCER.pack(*astuple(entry)) for entry in entries)
    return _SNAPSHOT_HEAD.pack(_SNAPSHOT_VERSION, crc32c(body)) + body


def decode_producers(data: bytes) -> tuple[ProducerEntry, ...]:
    body = data[_SNAPSHOT_HEAD.size :]
    if len(body) < _COUNT.size:
        raise MalformedData("the producer snapshot is cut short")
    version, crc = _SNAPSHOT_HEAD.unpack_from(data)
    if version != _SNAPSHOT_VERSION:
        raise MalformedData(f"the producer snapshot has version {version}; only {_SNAPSHOT_VERSION} is known")
    if crc != crc32c(body) or len(body) != _COUNT.size + _COUNT.unpack_from(body)[0] * _PRODUCER.size:
        raise MalformedData("the producer snapshot fails its CRC")
    return tuple(
        ProducerEntry(**dict(zip(ProducerEntry.__slots__, values, strict=True)))
        for values in _PRODUCER.iter_unpack(body[_COUNT.size :])
    )
