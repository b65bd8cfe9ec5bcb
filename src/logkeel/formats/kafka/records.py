"""The records inside a Kafka batch (magic 2): reading them exactly, and building batches."""

import enum
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crc32c import crc32c

from logkeel.errors import LimitExceeded, MalformedData, UnsupportedVersion
from logkeel.formats.kafka import varints
from logkeel.formats.kafka.batch import (
    CODEC_MASK,
    CONTROL,
    CRC_START,
    DELETE_HORIZON,
    HEADER,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    MAX_BATCH_BYTES,
    TRANSACTIONAL,
    BatchHeader,
    TornBatch,
    read_header,
)
from logkeel.formats.kafka.compression import Codec, compress, decompress

MAX_DECOMPRESSED_BYTES = 256 * 2**20
MAX_RECORD_BYTES = MAX_BATCH_BYTES
MAX_RECORD_HEADERS = 2**20
"""A header takes two bytes on disk and some sixty in memory, so the size limits alone would not bound it."""
NO_TIMESTAMP = -1

_CONTROL_KEY = struct.Struct(">hh")
_MARKER_VALUE = struct.Struct(">hi")
_NULL = varints.signed(-1)


class ControlType(enum.IntEnum):
    ABORT = 0
    COMMIT = 1
    LEADER_CHANGE = 2
    SNAPSHOT_HEADER = 3
    SNAPSHOT_FOOTER = 4
    KRAFT_VERSION = 5
    VOTERS = 6


class Record(NamedTuple):
    """A tuple and not a dataclass, because a restore makes millions of them."""

    offset: int
    timestamp: int
    """Milliseconds, as a consumer sees them: in a LogAppendTime batch, the time of the append."""
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[bytes, bytes | None], ...] = ()
    """In order. Keys may repeat, and stay bytes because not every producer writes UTF-8."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Producer:
    id: int = -1
    epoch: int = -1
    base_sequence: int = -1
    transactional: bool = False


NO_PRODUCER = Producer()
_CODECS = {int(codec): codec for codec in Codec}


def codec_of(header: BatchHeader) -> Codec:
    number = header.attributes & CODEC_MASK
    if number not in _CODECS:
        raise UnsupportedVersion(
            f"the batch at offset {header.base_offset} uses compression codec {number}, "
            "which this logkeel does not know; upgrade logkeel"
        )
    return _CODECS[number]


def delete_horizon_of(header: BatchHeader) -> int | None:
    """When the cleaner may drop the batch's tombstones, if it has set a time."""
    return header.base_timestamp if header.attributes & DELETE_HORIZON else None


def read_records(
    batch: bytes | memoryview,
    header: BatchHeader | None = None,
    *,
    max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Iterator[Record]:
    """The records of one whole batch, one at a time. Checking the CRC is left to `kafka_batch.walk`."""
    header = header or read_header(batch)
    if len(batch) < header.size:
        raise TornBatch(f"the data ends inside the batch at offset {header.base_offset}")
    try:
        data = bytes(batch[HEADER.size : header.size])
        # The cleaner leaves bare headers behind, to remember a producer's last sequence.
        if data and header.attributes & CODEC_MASK:
            data = decompress(codec_of(header), data, max_decompressed_bytes)
        yield from _parse(header, data, max_record_bytes)
    except MalformedData as error:
        raise type(error)(f"the batch at offset {header.base_offset} cannot be read: {error}") from None


def _parse(header: BatchHeader, data: bytes, max_record_bytes: int) -> Iterator[Record]:
    read = varints.read_signed
    append_time = header.max_timestamp if header.attributes & LOG_APPEND_TIME else None
    position, previous_delta = 0, -1
    for _ in range(header.record_count):
        size, position = read(data, position)
        end = position + size
        if size < 0 or end > len(data):
            raise MalformedData("a record reaches past the batch's end")
        if size > max_record_bytes:
            raise LimitExceeded(f"a record has {size} bytes; the limit is {max_record_bytes}")
        timestamp_delta, position = read(data, position + 1)
        offset_delta, position = read(data, position)
        if not previous_delta < offset_delta <= header.last_offset_delta:
            raise MalformedData("a record's offset is out of order, or outside the batch's range")
        previous_delta = offset_delta
        key, position = _read_bytes(data, position, end)
        value, position = _read_bytes(data, position, end)
        header_count, position = read(data, position)
        headers: tuple[tuple[bytes, bytes | None], ...] = ()
        if header_count:
            headers, position = _read_headers(data, position, end, header_count)
        if position != end:
            raise MalformedData("a record's fields do not add up to its length")
        timestamp = _wrap(header.base_timestamp + timestamp_delta) if append_time is None else append_time
        yield Record(header.base_offset + offset_delta, timestamp, key, value, headers)
    if position != len(data) or header.record_count < 0:
        raise MalformedData(f"its content does not match its count of {header.record_count} records")


def _read_bytes(data: bytes, position: int, end: int) -> tuple[bytes | None, int]:
    size, position = varints.read_signed(data, position)
    if size < 0:
        return None, position
    if position + size > end:
        raise MalformedData("a field reaches past its record's end")
    return data[position : position + size], position + size


def _read_headers(
    data: bytes, position: int, end: int, count: int
) -> tuple[tuple[tuple[bytes, bytes | None], ...], int]:
    if not 0 <= count <= end - position:
        raise MalformedData("a record has an impossible number of headers")
    if count > MAX_RECORD_HEADERS:
        raise LimitExceeded(f"a record has {count} headers; the limit is {MAX_RECORD_HEADERS}")
    headers = []
    for _ in range(count):
        key, position = _read_bytes(data, position, end)
        if key is None:
            raise MalformedData("a header has a null key")
        value, position = _read_bytes(data, position, end)
        headers.append((key, value))
    return tuple(headers), position


def _wrap(value: int) -> int:
    """Java's 64-bit overflow: timestamps that lie far apart rely on it."""
    return (value + 2**63) % 2**64 - 2**63


def build_batch(
    records: Sequence[Record],
    *,
    base_offset: int | None = None,
    end_offset: int | None = None,
    leader_epoch: int = -1,
    codec: Codec = Codec.NONE,
    producer: Producer = NO_PRODUCER,
    control: bool = False,
    log_append_time: int | None = None,
    delete_horizon: int | None = None,
) -> bytes:
    """One batch. Its range is that of its records, unless `base_offset` or `end_offset` widen it.

    A batch without records needs both. Produce accepts only offsets that count up from 0 without a hole.
    """
    if records:
        base_offset = records[0].offset if base_offset is None else base_offset
        end_offset = records[-1].offset + 1 if end_offset is None else end_offset
    if base_offset is None or end_offset is None or not 0 <= base_offset < end_offset <= base_offset + 2**31:
        raise MalformedData(f"a batch cannot span the offsets from {base_offset} up to {end_offset}")
    base_timestamp = records[0].timestamp if records else NO_TIMESTAMP
    max_timestamp = max((record.timestamp for record in records), default=NO_TIMESTAMP)
    attributes = (TRANSACTIONAL if producer.transactional else 0) | (CONTROL if control else 0)
    if delete_horizon is not None:
        attributes |= DELETE_HORIZON
        base_timestamp = delete_horizon
    if log_append_time is not None:
        attributes |= LOG_APPEND_TIME
        max_timestamp = log_append_time

    parts = []
    previous = base_offset - 1
    for record in records:
        if not previous < record.offset < end_offset:
            raise MalformedData(f"offset {record.offset} is out of order, or outside its batch's range")
        previous = record.offset
        parts.append(_encode(record, base_offset, base_timestamp))
    body = b"".join(parts)
    if records:
        attributes |= codec
        body = compress(codec, body)
    if HEADER.size + len(body) > MAX_BATCH_BYTES:
        raise LimitExceeded(f"the batch at offset {base_offset} would exceed {MAX_BATCH_BYTES} bytes")

    head = HEADER.pack(
        base_offset,
        HEADER.size - LENGTH_END + len(body),
        leader_epoch,
        MAGIC,
        0,
        attributes,
        end_offset - base_offset - 1,
        base_timestamp,
        max_timestamp,
        producer.id,
        producer.epoch,
        producer.base_sequence,
        len(records),
    )
    crc = crc32c(body, crc32c(head[CRC_START:]))
    return b"".join((head[: CRC_START - 4], crc.to_bytes(4), head[CRC_START:], body))


def _encode(record: Record, base_offset: int, base_timestamp: int) -> bytes:
    parts = [
        b"\x00",
        varints.signed(_wrap(record.timestamp - base_timestamp)),
        varints.signed(record.offset - base_offset),
        _sized(record.key),
        _sized(record.value),
        varints.signed(len(record.headers)),
    ]
    for key, value in record.headers:
        parts += (_sized(key), _sized(value))
    return _sized(b"".join(parts))


def _sized(data: bytes | None) -> bytes:
    return _NULL if data is None else varints.signed(len(data)) + data


def control_key(kind: int) -> bytes:
    return _CONTROL_KEY.pack(0, kind)


def control_type_of(record: Record) -> int:
    """The type of a record from a control batch: a `ControlType`, unless a newer Kafka wrote it."""
    if record.key is None or len(record.key) < _CONTROL_KEY.size:
        raise MalformedData(f"the control record at offset {record.offset} has no valid key")
    kind: int = _CONTROL_KEY.unpack_from(record.key)[1]
    return kind


def build_marker(
    *,
    commit: bool,
    offset: int,
    timestamp: int,
    producer_id: int,
    producer_epoch: int,
    leader_epoch: int,
    coordinator_epoch: int = 0,
) -> bytes:
    """The batch that ends a producer's transaction in one partition."""
    key = control_key(ControlType.COMMIT if commit else ControlType.ABORT)
    return build_batch(
        [Record(offset, timestamp, key, _MARKER_VALUE.pack(0, coordinator_epoch))],
        leader_epoch=leader_epoch,
        producer=Producer(id=producer_id, epoch=producer_epoch, transactional=True),
        control=True,
    )
