"""Redpanda's on-disk batches: Kafka's v2 records behind a little-endian header that has a CRC of its own."""

import enum
import struct
from collections.abc import Iterator
from typing import NamedTuple

from crc32c import crc32c

from logkeel.errors import LimitExceeded, MalformedData
from logkeel.formats.kafka import batch as kafka_batch
from logkeel.formats.kafka.batch import MAX_BATCH_BYTES, TornBatch
from logkeel.formats.kafka.records import Record, read_records

HEADER = struct.Struct("<IiqbIhiqqqhii")
_KAFKA_FIELDS = struct.Struct(">hiqqqhii")
"""The header from `attributes` on, as Kafka stores it. The batch's CRC is taken over this form."""
_FIRST_KAFKA_FIELD = 5


class BatchType(enum.IntEnum):
    """The types that a controller log or a kvstore holds. A header may name any other."""

    RAFT_CONFIGURATION = 2
    KVSTORE = 4
    CHECKPOINT = 5
    TOPIC = 6
    USER = 12
    ACL = 13
    NODE = 17
    DATA_POLICY = 18
    CONFIG = 20
    FEATURE = 21
    BOOTSTRAP = 22
    VERSION_FENCE = 23
    PLUGIN = 26
    RECOVERY = 28
    ROLE = 30
    QUOTA = 31
    MIGRATION = 32


class BatchHeader(NamedTuple):
    """It has no term: only the name of the segment tells that."""

    header_crc: int
    size: int
    base_offset: int
    type: int
    crc: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def end_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1


def read_header(data: bytes | memoryview, position: int = 0) -> BatchHeader:
    """The header at `position`, with its CRC checked. The records need not be in the buffer."""
    if len(data) - position < HEADER.size:
        raise TornBatch("the data ends inside a batch header")
    header = BatchHeader._make(HEADER.unpack_from(data, position))
    if header.header_crc != crc32c(data[position + 4 : position + HEADER.size]):
        raise MalformedData("a batch header fails its CRC")
    if header.size < HEADER.size or header.base_offset < 0 or header.last_offset_delta < 0:
        raise MalformedData("a batch has an impossible size or offset")
    if header.size > MAX_BATCH_BYTES:
        raise LimitExceeded(f"a batch has {header.size} bytes; the limit is {MAX_BATCH_BYTES}")
    return header


def check_body(header: BatchHeader, body: bytes | memoryview) -> None:
    if len(body) != header.size - HEADER.size:
        raise TornBatch(f"the data ends inside the batch at offset {header.base_offset}")
    if _body_crc(header, body) != header.crc:
        raise MalformedData(f"the batch at offset {header.base_offset} fails its CRC")


def sealed(header: BatchHeader, body: bytes) -> BatchHeader:
    """The header with the size and the two CRCs that go with this body."""
    header = header._replace(size=HEADER.size + len(body), crc=_body_crc(header, body))
    return header._replace(header_crc=crc32c(HEADER.pack(*header)[4:]))


def walk(data: bytes, *, check_crc: bool) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Each header with its whole batch. Headers are always checked, and records with `check_crc`."""
    view, position = memoryview(data), 0
    while position < len(view):
        header = read_header(view, position)
        batch = view[position : position + header.size]
        if check_crc or len(batch) < header.size:
            check_body(header, batch[HEADER.size :])
        yield header, batch
        position += header.size


def records_of(batch: bytes | memoryview) -> Iterator[Record]:
    header = read_header(batch)
    as_kafka = kafka_batch.HEADER.pack(
        header.base_offset,
        header.size - kafka_batch.LENGTH_END,
        0,
        kafka_batch.MAGIC,
        header.crc,
        *header[_FIRST_KAFKA_FIELD:],
    )
    return read_records(as_kafka + batch[HEADER.size :])


def _body_crc(header: BatchHeader, body: bytes | memoryview) -> int:
    return crc32c(body, crc32c(_KAFKA_FIELDS.pack(*header[_FIRST_KAFKA_FIELD:])))
