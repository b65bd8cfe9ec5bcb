"""Finding batches in the segment files of a live KRaft log. Blocking, and read-only.

Kafka may append, truncate, roll or delete between any two calls. So no file stays open, and a remembered
place is only a hint, used if the batch that is expected is still there.
"""

import os
import struct
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from crc32c import crc32c

from logkeel.formats.kafka.batch import CRC_START, HEADER, LENGTH_END, MAGIC, MAX_BATCH_BYTES, BatchHeader
from logkeel.formats.kafka.kraft_files import (
    NOOP_BATCH_BYTES,
    NOOP_RECORD,
    parse_segment_name,
    parse_snapshot_name,
    segment_name,
)

END = 2**63
_FIELDS = struct.Struct(">qi4xb6xi")
_INDEX_ENTRY = struct.Struct(">II")
_CHUNK = 256 * 1024
_WORTH_AN_INDEX = 64 * 1024
_LARGEST_BATCH = 8 * 2**20
"""Of those that Kafka's Raft layer writes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    segments: tuple[int, ...] = ()
    """Base offsets, ascending."""
    snapshots: tuple[tuple[int, int], ...] = ()
    """End offset and epoch, ascending."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchLocation:
    segment: int
    place: int
    header: BatchHeader


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchSearch:
    batch: BatchLocation | None
    """The last whole batch that starts at or before the offset sought."""
    blocked: bool = False
    """What follows that batch is neither a batch nor the torn beginning of one."""


class Segments:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.last_change = 0
        """The end of the latest batch other than a no-op that any search has passed."""
        self._names: list[str] = []
        self._layout = Layout()
        self._hints: deque[tuple[int, int, int]] = deque(maxlen=16)

    def layout(self) -> Layout:
        names = os.listdir(self.folder)  # noqa: PTH208 - this runs on every poll
        if names != self._names:
            self._names = names
            self._layout = Layout(
                segments=tuple(sorted(b for name in names if (b := parse_segment_name(name)) is not None)),
                snapshots=tuple(sorted(found for name in names if (found := parse_snapshot_name(name)))),
            )
        return self._layout

    def find(self, layout: Layout, offset: int) -> BatchSearch:
        """Pass `END` for the log's last batch."""
        for segment in reversed(layout.segments[: bisect_right(layout.segments, offset)]):
            with self._open(segment) as descriptor:
                found = self._walk(descriptor, segment, offset)
            if found.batch or found.blocked:
                return found
        return BatchSearch(batch=None)

    def read(self, segment: int, place: int, limit: int) -> bytes:
        """About `limit` bytes from a batch's start, and at least all of that batch."""
        with self._open(segment) as descriptor:
            data = os.pread(descriptor, max(limit, HEADER.size), place)
            size = _FIELDS.unpack_from(data)[1] + LENGTH_END if len(data) >= HEADER.size else 0
            return os.pread(descriptor, size, place) if len(data) < size <= MAX_BATCH_BYTES else data

    def fails_crc(self, batch: BatchLocation) -> bool:
        data = self.read(batch.segment, batch.place, batch.header.size)
        return crc32c(data[CRC_START:]) != batch.header.crc

    def still_there(self, batch: BatchLocation) -> bool:
        try:
            with self._open(batch.segment) as descriptor:
                return _header_at(descriptor, batch.place) == batch.header
        except FileNotFoundError:
            return False

    def remember(self, segment: int, offset: int, place: int) -> None:
        if (segment, offset, place) not in self._hints:
            self._hints.append((segment, offset, place))

    @contextmanager
    def _open(self, segment: int) -> Iterator[int]:
        descriptor = os.open(f"{self.folder}/{segment_name(segment)}", os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _walk(self, descriptor: int, segment: int, target: int) -> BatchSearch:
        size = os.fstat(descriptor).st_size
        offset, place = self._start(descriptor, segment, target, size)
        last, blocked = None, False
        data, at, chunk = b"", 0, 4096
        while offset <= target and place + HEADER.size <= size:
            if at + NOOP_BATCH_BYTES > len(data):
                data, at, chunk = os.pread(descriptor, chunk, place), 0, min(chunk * 4, _CHUNK)
                if len(data) < HEADER.size:
                    break
            base, length, magic, delta = _FIELDS.unpack_from(data, at)
            length += LENGTH_END
            if base != offset or magic != MAGIC or delta < 0 or not HEADER.size <= length <= MAX_BATCH_BYTES:
                blocked = any(data[at:])  # a crash can leave zeros at the end of a file
                break
            if place + length > size:
                blocked = _is_whole(os.pread(descriptor, min(size - place, _LARGEST_BATCH), place))
                break
            last, offset = place, base + delta + 1
            if length != NOOP_BATCH_BYTES or not data.startswith(NOOP_RECORD, at + HEADER.size):
                self.last_change = max(self.last_change, offset)
            place += length
            at += length
        if last is None or (header := _header_at(descriptor, last)) is None:
            return BatchSearch(batch=None, blocked=blocked)
        self.remember(segment, header.base_offset, last)
        return BatchSearch(batch=BatchLocation(segment=segment, place=last, header=header), blocked=blocked)

    def _start(self, descriptor: int, segment: int, target: int, size: int) -> tuple[int, int]:
        """The offset and place of a whole batch at or before `target`, as near to it as is known."""
        start = (segment, 0)
        for _, offset, place in sorted((h for h in self._hints if h[0] == segment), reverse=True):
            header = _header_at(descriptor, place) if offset <= target else None
            if header and header.base_offset == offset and place + header.size <= size:
                start = (offset, place)
                break
        if min(size - start[1], (target - start[0]) * HEADER.size) > _WORTH_AN_INDEX:
            for offset, place in self._indexed(segment, target):
                if place > start[1] and (header := _header_at(descriptor, place)):
                    whole = header.magic == MAGIC and 0 < header.size <= size - place
                    if whole and header.base_offset <= offset < header.end_offset:
                        return header.base_offset, place
        return start

    def _indexed(self, segment: int, target: int) -> list[tuple[int, int]]:
        """The last few entries at or before `target` in Kafka's sparse index, which is padded with zeros."""
        with (
            suppress(OSError),
            (self.folder / segment_name(segment)).with_suffix(".index").open("rb") as file,
        ):

            def entry(number: int) -> tuple[int, int]:
                data = os.pread(file.fileno(), _INDEX_ENTRY.size, number * _INDEX_ENTRY.size)
                relative, place = _INDEX_ENTRY.unpack(data.ljust(_INDEX_ENTRY.size, b"\0"))
                return (segment + relative if place else END + 1), place

            entries = range(os.fstat(file.fileno()).st_size // _INDEX_ENTRY.size)
            count = bisect_right(entries, target, key=lambda number: entry(number)[0])
            return [entry(number) for number in reversed(range(max(0, count - 3), count))]
        return []


def _is_whole(data: bytes) -> bool:
    """Whether a batch that claims more bytes than there are is all there, and so has a damaged length."""
    if len(data) < HEADER.size:
        return False
    header = BatchHeader._make(HEADER.unpack_from(data))
    successor, end, crc = header.end_offset.to_bytes(8), CRC_START, 0
    while end < min(len(data), header.size):
        start, found = end, data.find(successor, end + 1)
        end = len(data) if found < 0 else found
        if (crc := crc32c(data[start:end], crc)) == header.crc:
            return end != header.size
    return False


def _header_at(descriptor: int, place: int) -> BatchHeader | None:
    data = os.pread(descriptor, HEADER.size, place)
    return BatchHeader._make(HEADER.unpack(data)) if len(data) == HEADER.size else None
