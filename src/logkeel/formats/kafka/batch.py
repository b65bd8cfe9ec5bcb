"""The header of a Kafka record batch (magic 2), and walking a buffer of batches."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from crc32c import crc32c

from logkeel.errors import LimitExceeded, MalformedData

HEADER = struct.Struct(">qiibIhiqqqhii")
LENGTH_END = 12
"""A batch's length field counts the bytes after this position."""
CRC_START = 21
"""The CRC covers the bytes from here on: not the base offset, the length or the leader epoch."""
MAGIC = 2
MAX_BATCH_BYTES = 128 * 2**20
"""Above Kafka's default `socket.request.max.bytes` (100 MiB), which bounds what a producer can send."""

CODEC_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20
DELETE_HORIZON = 0x40


class TornBatch(MalformedData):
    """The buffer ends inside a batch."""


class BatchHeader(NamedTuple):
    """A tuple and not a dataclass, because a catch-up makes millions of them."""

    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def size(self) -> int:
        return self.length + LENGTH_END

    @property
    def end_offset(self) -> int:
        """The offset after this batch. Compaction removes records but keeps the range."""
        return self.base_offset + self.last_offset_delta + 1

    @property
    def is_control(self) -> bool:
        return bool(self.attributes & CONTROL)

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & TRANSACTIONAL)


def read_header(data: bytes | memoryview, position: int = 0) -> BatchHeader:
    """The header at `position`. The batch's records need not be in the buffer."""
    if len(data) - position < HEADER.size:
        raise TornBatch(f"the data ends inside a batch header, at byte {position}")
    header = BatchHeader._make(HEADER.unpack_from(data, position))
    if header.magic != MAGIC:
        raise MalformedData(f"the batch at byte {position} has magic {header.magic}; only {MAGIC} is known")
    if header.length < HEADER.size - LENGTH_END or header.base_offset < 0 or header.last_offset_delta < 0:
        raise MalformedData(f"the batch at byte {position} has an impossible length or offset")
    if header.length > MAX_BATCH_BYTES:
        raise LimitExceeded(
            f"the batch at offset {header.base_offset} claims {header.size} bytes; "
            f"the limit is {MAX_BATCH_BYTES}"
        )
    return header


def walk(
    data: bytes | memoryview, *, check_crc: bool = True, allow_torn_tail: bool = False
) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Each batch's header and whole bytes, without copying."""
    view = memoryview(data)
    position, size = 0, len(view)
    while position < size:
        if allow_torn_tail and size - position < HEADER.size:
            return
        header = read_header(view, position)
        end = position + header.length + LENGTH_END
        if end > size:
            if allow_torn_tail:
                return
            raise TornBatch(f"the data ends inside the batch at offset {header.base_offset}")
        batch = view[position:end]
        if check_crc and crc32c(batch[CRC_START:]) != header.crc:
            raise MalformedData(f"the batch at offset {header.base_offset} fails its CRC")
        yield header, batch
        position = end
