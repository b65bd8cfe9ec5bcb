"""Moving records into new batches for Produce, without parsing their keys, values or headers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from crc32c import crc32c

from logkeel.errors import LimitExceeded, MalformedData
from logkeel.formats.kafka import varints
from logkeel.formats.kafka.batch import (
    CODEC_MASK,
    CRC_START,
    DELETE_HORIZON,
    HEADER,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    BatchHeader,
)
from logkeel.formats.kafka.compression import Codec, compress, decompress
from logkeel.formats.kafka.records import MAX_DECOMPRESSED_BYTES, MAX_RECORD_BYTES, NO_TIMESTAMP, codec_of

RawRecord = tuple[int, int, bytes]
"""A record outside any batch: its offset, its timestamp, and its encoded key, value and headers."""

RECORD_OVERHEAD = 21
"""The most that a record takes beyond its encoded key, value and headers."""

MAX_RAW_RECORDS = 2**22
"""A record takes seven bytes in a batch and twenty times that outside one, so a size limit is too weak."""

_HALF = 2**63
_NULL = varints.signed(-1)


@dataclass(frozen=True, slots=True, kw_only=True)
class ProduceBatch:
    """Records at consecutive offsets, encoded, that lack only a producer to be a batch."""

    body: bytes | memoryview
    codec: Codec
    count: int
    base_timestamp: int
    max_timestamp: int

    @property
    def size(self) -> int:
        return HEADER.size + len(self.body)

    def seal(self, producer_id: int, epoch: int, sequence: int) -> bytes:
        times = (self.base_timestamp, self.max_timestamp)
        fields = (self.codec, self.count - 1, *times, producer_id, epoch, sequence, self.count)
        head = HEADER.pack(0, self.size - LENGTH_END, -1, MAGIC, 0, *fields)
        crc = crc32c(self.body, crc32c(head[CRC_START:]))
        return b"".join((head[: CRC_START - 4], crc.to_bytes(4), head[CRC_START:], self.body))


def whole_batch(header: BatchHeader, batch: memoryview) -> ProduceBatch:
    """For a batch that has all its records and their own timestamps."""
    return ProduceBatch(
        body=batch[HEADER.size :],
        codec=codec_of(header),
        count=header.record_count,
        base_timestamp=header.base_timestamp,
        max_timestamp=header.max_timestamp,
    )


def raw_records(header: BatchHeader, batch: memoryview) -> list[RawRecord]:
    """A batch's records, with the timestamps that a consumer sees."""
    if header.record_count > MAX_RAW_RECORDS:
        raise LimitExceeded(
            f"the batch at offset {header.base_offset} has {header.record_count} records; "
            f"the limit is {MAX_RAW_RECORDS}"
        )
    data = bytes(batch[HEADER.size :])
    if header.attributes and data:
        data = decompress(codec_of(header), data, MAX_DECOMPRESSED_BYTES)
    read, base_offset, base_time = varints.read_signed, header.base_offset, header.base_timestamp
    records, at, previous, last = [], 0, -1, header.last_offset_delta
    far_from_wrapping = base_time < _HALF - 0x80
    try:
        # The short varints are read in line, which halves the time per record.
        for _ in range(header.record_count):
            size = data[at]
            if size < 0x80:
                size, at = size >> 1, at + 1
            elif data[at + 1] < 0x80:
                size, at = (size & 0x7F) >> 1 | data[at + 1] << 6, at + 2
            else:
                size, at = read(data, at)
                if size > MAX_RECORD_BYTES:
                    raise LimitExceeded(
                        f"a record of the batch at offset {base_offset} has {size} bytes; "
                        f"the limit is {MAX_RECORD_BYTES}"
                    )
            end = at + size
            delay = data[at + 1]
            if not delay & 0x81 and far_from_wrapping:
                timestamp, at = base_time + (delay >> 1), at + 2
            else:
                delay, at = read(data, at + 1)
                timestamp = (base_time + delay + _HALF) % (2 * _HALF) - _HALF
            delta = data[at]
            delta, at = (delta >> 1, at + 1) if delta < 0x80 else read(data, at)
            if at >= end:
                raise IndexError
            if not previous < delta <= last:
                raise MalformedData(
                    f"a record of the batch at offset {base_offset} is out of order, or outside its range"
                )
            previous = delta
            records.append((base_offset + delta, timestamp, data[at:end]))
            at = end
    except IndexError:
        at = -1
    if at != len(data):
        raise MalformedData(f"the records of the batch at offset {base_offset} do not add up to its length")
    if header.attributes & LOG_APPEND_TIME:
        return [(offset, header.max_timestamp, content) for offset, _, content in records]
    return records


def content_of(key: bytes | None, value: bytes | None) -> bytes:
    """The third field of a loose record without headers."""
    fields = (b"\x01" if part is None else varints.signed(len(part)) + part for part in (key, value))
    return b"".join(fields) + b"\x00"


def key_in(content: bytes) -> tuple[bytes | None, bool]:
    """The key of a loose record, and whether its value is null."""
    size, at = varints.read_signed(content, 0)
    key = None if size < 0 else content[at : at + size]
    return key, varints.read_signed(content, at + max(size, 0))[0] < 0


def has_keyless(header: BatchHeader, batch: memoryview) -> bool:
    return any(content.startswith(_NULL) for _, _, content in raw_records(header, batch))


def pack(records: Sequence[RawRecord], codec: Codec) -> ProduceBatch:
    """The records one after another, whatever their offsets were."""
    signed = varints.signed
    base_time = latest = previous = records[0][1]
    stamp = b"\x00\x00"
    parts: list[bytes] = []
    for index, (_, timestamp, content) in enumerate(records):
        if timestamp != previous:
            if 0 <= (delay := timestamp - base_time) < _SHORT_LIMIT:
                stamp = b"\x00" + _SHORT[delay]
            else:
                stamp = b"\x00" + signed((delay + _HALF) % (2 * _HALF) - _HALF)
            previous = timestamp
            if timestamp > latest:
                latest = timestamp
        head = stamp + (_SHORT[index] if index < _SHORT_LIMIT else signed(index))
        size = len(head) + len(content)
        parts += [_SHORT[size] if size < _SHORT_LIMIT else signed(size), head, content]
    return ProduceBatch(
        body=compress(codec, b"".join(parts)),
        codec=codec,
        count=len(records),
        base_timestamp=base_time,
        max_timestamp=max(latest, NO_TIMESTAMP),
    )


def is_plain(header: BatchHeader) -> bool:
    """Uncompressed, with all its records and their own timestamps."""
    unusual = header.attributes & (CODEC_MASK | LOG_APPEND_TIME | DELETE_HORIZON)
    return not unusual and header.record_count == header.last_offset_delta + 1


def join_plain(batches: Sequence[tuple[BatchHeader, memoryview]]) -> ProduceBatch:
    """What `pack` makes of the `raw_records` of plain batches. Up to `QUICKLY_JOINED`, it is quicker."""
    with suppress(IndexError, MalformedData):
        if joined := _renumbered(batches):
            return joined
    return pack([record for each in batches for record in raw_records(*each)], Codec.NONE)


def _renumbered(batches: Sequence[tuple[BatchHeader, memoryview]]) -> ProduceBatch | None:
    """Both steps in one pass. It gives up on anything odd, which `raw_records` then handles or names."""
    short, signed, read = _SHORT, varints.signed, varints.read_unsigned
    parts: list[bytes] = []
    count, base_time, latest, stamp = 0, 0, NO_TIMESTAMP, b""
    for header, batch in batches:
        first, count = count, count + header.record_count
        if count > QUICKLY_JOINED:
            return None
        data, at, known, expected = bytes(batch), HEADER.size, -1, 0
        for number in short[first:count]:
            size = data[at]
            if size < 0x80:
                size, at = size >> 1, at + 2
            elif (high := data[at + 1]) < 0x80:
                size, at = (size - 0x80 >> 1) + high * 64, at + 3
            else:
                size, at = varints.read_signed(data, at)
                at += 1
            end = at + size - 1  # `at` is past the attributes, which are unused
            delay = data[at]
            delay, at = (delay, at + 1) if delay < 0x80 else read(data, at)
            if delay != known:
                known, timestamp = delay, header.base_timestamp + (delay >> 1 ^ -(delay & 1))
                if not 0 <= timestamp < _HALF:
                    return None
                if not parts:
                    base_time = timestamp
                if timestamp > latest:
                    latest = timestamp
                delay = timestamp - base_time
                stamp = b"\x00" + (short[delay] if 0 <= delay < _SHORT_LIMIT else signed(delay))
            delta = data[at]
            if delta < 0x80:
                at += 1
            else:
                delta, at = delta - 0x80 + data[at + 1] * 0x80, at + 2
            if delta != expected or at >= end:
                return None
            head = stamp + number
            size = len(head) + end - at
            parts += (short[size] if size < _SHORT_LIMIT else signed(size), head, data[at:end])
            at, expected = end, expected + 2
        if at != len(data):
            return None
    body = b"".join(parts)
    return ProduceBatch(
        body=body, codec=Codec.NONE, count=count, base_timestamp=base_time, max_timestamp=latest
    )


QUICKLY_JOINED = _SHORT_LIMIT = 8192
_SHORT = tuple(bytes((n << 1,) if n < 64 else (n << 1 & 0x7F | 0x80, n >> 6)) for n in range(_SHORT_LIMIT))
"""The varints of one or two bytes."""
