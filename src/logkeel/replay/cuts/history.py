"""What a cut has to know of partitions and coordinators, gathered from their batches. No I/O.

A *share* is what one committed transaction wrote to one partition. A *decision* is a coordinator's record
that a transaction commits. There are millions of both, so they are kept in columns, and batch headers are
unpacked in place. Times are in ms.
"""

import struct
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Final

from logkeel.errors import MalformedData
from logkeel.formats.kafka.batch import (
    CODEC_MASK,
    CONTROL,
    HEADER,
    LENGTH_END,
    TRANSACTIONAL,
    BatchHeader,
    read_header,
)
from logkeel.formats.kafka.records import ControlType, control_type_of, read_records
from logkeel.formats.topics import consumer_offsets
from logkeel.formats.topics.transaction_state import VALUE_HEAD, Status, decode_partitions
from logkeel.sources.topics.state_topics import SHARE_STATE

Partition = tuple[str, int]
NEVER: Final = -(2**62)
FOREVER: Final = 2**62

# How a share stands to its producer's previous one in the partition.
ADRIFT: Final = 0
"""There may have been others between them."""
FIRST: Final = 1
"""It is the first of its producer's epoch."""
NEXT: Final = 2
ALONE: Final = 3
"""Transaction version 2: its epoch is its own."""

_BATCH = struct.Struct(">qi9xhi8xqqhii")
_LENGTH_AND_ATTRIBUTES = struct.Struct(">8xi9xh")
_MARKER_BYTES, _MARKER_TYPE_AT = 78, 69
"""Of a marker as brokers write it."""
_COMMITTED_OFFSET = struct.Struct(">2xq")
_SMALLEST_LENGTH = HEADER.size - LENGTH_END
_COMMIT_KEYS = (b"\x00\x00", b"\x00\x01")
_CACHED_KEYS = 20_000
_COMMIT, _EMPTY, _PREPARE_COMMIT = int(ControlType.COMMIT), int(Status.EMPTY), int(Status.PREPARE_COMMIT)


def _column(code: str = "q") -> "array[int]":
    return array(code)


@dataclass(slots=True)
class Reads:
    """The offsets on one partition that transactions committed, each with its share of the offsets topic."""

    offset: "array[int]" = field(default_factory=_column)
    share: "array[int]" = field(default_factory=partial(_column, "i"))


@dataclass(slots=True)
class ProducerState:
    """One producer in one partition."""

    epoch: int = -1
    first: int = -1
    """Where its open transaction begins; -1 without one."""
    last: int = -1
    kind: int = ADRIFT
    holes: int = 0
    reads: list[tuple[Reads, int]] = field(default_factory=list)
    shares: "array[int]" = field(default_factory=partial(_column, "i"))


class PartitionHistory:
    """Its shares are in the order of their markers."""

    def __init__(self, partition: Partition, start: int, end: int) -> None:
        self.partition = partition
        self.start = start
        self.end = end
        """The latest offset at which it may be cut. It is read this far, or further."""
        self.read_to = start
        self.read_until = NEVER
        """All that was acknowledged by this time is below `read_to`."""
        self.whole_until = NEVER
        """The same for `end`."""
        self.watched = False
        """Its high watermarks were recorded, so an early `whole_until` means that it is behind."""
        self.is_state = False
        """Of a state topic, for which the daemon gathers no proof."""
        self.has_gap = False
        self.holes = 0
        """How often offsets were without a batch."""
        self.newest = NEVER
        """The time of the latest thing in it, as far as brokers' or daemons' clocks tell."""
        self.first, self.last, self.marker = _column(), _column(), _column()
        """Of each share: its first offset, the offset after its data, and its marker's."""
        self.time = _column()
        self.epoch, self.kind = _column("h"), _column("b")
        self.producers: defaultdict[int, ProducerState] = defaultdict(ProducerState)
        self.reads: defaultdict[Partition, Reads] = defaultdict(Reads)
        self.plain_offset, self.plain_time = _column(), _column()
        """Of the batches that move a reader's position outside a transaction."""
        self._reads_of = lru_cache(_CACHED_KEYS)(self._find_reads)

    def add(self, data: bytes) -> None:
        """The next batches."""
        try:
            self._add(data)
        except (struct.error, IndexError, StopIteration):
            raise MalformedData(f"a batch near offset {self.read_to} is cut short") from None
        if self.time:
            self.newest = max(self.newest, self.time[-1])

    def producer_of(self, share: int) -> int:
        return next(
            producer
            for producer, state in self.producers.items()
            if (index := bisect_left(state.shares, share)) < len(state.shares)
            and state.shares[index] == share
        )

    def pass_to(self, offset: int) -> None:
        """No batch is left below this offset."""
        if offset > self.read_to:
            self.read_to, self.holes = offset, self.holes + 1

    def _add(self, data: bytes) -> None:
        unpack, producers, size = _BATCH.unpack_from, self.producers, len(data)
        commits_offsets = self.partition[0] == consumer_offsets.TOPIC
        position, cursor = 0, self.read_to
        while position < size:
            base, length, attributes, delta, time, producer, epoch, sequence, count = unpack(data, position)
            if length < _SMALLEST_LENGTH:
                raise MalformedData(f"the batch at offset {base} has an impossible length")
            start, position = position, position + length + LENGTH_END
            if base > cursor:
                self.holes += 1
            cursor = base + delta + 1
            if not attributes & TRANSACTIONAL:
                continue
            state = producers[producer]
            if not attributes & CONTROL:
                if epoch != state.epoch:
                    state.epoch, state.holes, state.first = epoch, self.holes, base
                    state.kind = ADRIFT if sequence else FIRST
                elif state.first < 0:
                    state.first = base
                state.last = cursor
                if commits_offsets:
                    for key, value in _pairs(data, start, position, attributes, count):
                        if value and (reads := self._reads_of(key)):
                            state.reads.append((reads, _COMMITTED_OFFSET.unpack_from(value)[0]))
                continue
            if position - start == _MARKER_BYTES:
                outcome = data[start + _MARKER_TYPE_AT]
            elif count:
                outcome = control_type_of(next(read_records(data[start:position])))
            else:  # the cleaner has emptied it
                outcome = ControlType.ABORT
                self.holes += 1
            if outcome == _COMMIT and state.first >= 0:
                share = len(self.marker)
                state.shares.append(share)
                self.first.append(state.first)
                self.last.append(state.last)
                self.marker.append(base)
                self.time.append(time)
                self.epoch.append(epoch)
                self.kind.append(
                    ALONE if epoch != state.epoch else state.kind if state.holes == self.holes else ADRIFT
                )
                state.kind, state.holes = NEXT, self.holes
                for reads, offset in state.reads:
                    reads.offset.append(offset)
                    reads.share.append(share)
            elif (
                outcome == _COMMIT
            ):  # it is repeated, or its transaction named the partition and wrote nothing
                state.epoch, state.kind = epoch, ADRIFT
            state.first = -1
            if commits_offsets:
                state.reads.clear()
        self.read_to = cursor

    def _find_reads(self, key: bytes) -> Reads | None:
        found = consumer_offsets.decode_key(key)
        return self.reads[found.topic, found.partition] if found else None


def plain_batches(data: bytes) -> Iterator[tuple[BatchHeader, bytes]]:
    """Those outside transactions, of batches that a history has accepted."""
    position = 0
    while position < len(data):
        length, attributes = _LENGTH_AND_ATTRIBUTES.unpack_from(data, position)
        start, position = position, position + length + LENGTH_END
        if not attributes & TRANSACTIONAL:
            yield read_header(data, start), data[start:position]


def moves_a_position(topic: str, batch: bytes | memoryview) -> bool:
    """Of a batch in a topic where readers keep their positions. Deleting one moves none."""
    keys = (record.key or b"" for record in read_records(batch) if record.value is not None)
    if topic == consumer_offsets.TOPIC:
        return any(key.startswith(_COMMIT_KEYS) for key in keys)
    return topic == SHARE_STATE or any(key.startswith((b"[", b"{")) for key in keys)


@dataclass(slots=True)
class Coordinated:
    """One producer, as its coordinator logged it."""

    home: int
    """Its partition of the coordinators' log."""
    preparing: int = -1
    """The decision that no later record has followed yet."""
    trailer: int = 0
    """How many bytes followed the partitions in its last decision."""
    epochs: dict[int, int] = field(default_factory=dict)
    """Those whose beginning was seen, each with its stretch."""
    decisions: "array[int]" = field(default_factory=partial(_column, "i"))
    naming: "defaultdict[Partition, array[int]]" = field(
        default_factory=lambda: defaultdict(partial(_column, "i"))
    )
    """Its decisions, by the partitions that they name."""


class Decisions:
    """The coordinators' log."""

    def __init__(self) -> None:
        self.epoch = _column("h")
        self.prepared, self.completed = _column(), _column()
        """Every marker was written between these times."""
        self.stretch = _column("i")
        """Between two decisions of a producer with the same number, the log lacks nothing."""
        self.producers: dict[int, Coordinated] = {}
        self.read_until: dict[int, int] = {}
        """By partition: all that was decided by this time has been read."""
        self.watched = False
        self.opened_at = NEVER
        self.read_to: dict[int, int] = {}
        self.holes: defaultdict[int, int] = defaultdict(int)
        self._appenders: dict[tuple[int, bytes], list[Callable[[int], None]]] = {}

    def add(self, home: int, data: bytes) -> None:
        """The next batches of one partition."""
        try:
            self._add(home, data)
        except (struct.error, IndexError):
            raise MalformedData(f"a record near offset {self.read_to.get(home, 0)} is cut short") from None

    def _add(self, home: int, data: bytes) -> None:
        unpack, head, producers, size = _BATCH.unpack_from, VALUE_HEAD.unpack_from, self.producers, len(data)
        position, cursor, time = 0, self.read_to.get(home, 0), NEVER
        while position < size:
            base, length, attributes, delta, time, _, _, _, count = unpack(data, position)
            if length < _SMALLEST_LENGTH:
                raise MalformedData(f"the batch at offset {base} has an impossible length")
            start, position = position, position + length + LENGTH_END
            if base > cursor or count <= delta:
                self.holes[home] += 1
            cursor = base + delta + 1
            for _, value in _pairs(data, start, position, attributes, count):
                if not value:
                    continue
                _, producer, epoch, status = head(value)
                state = producers.get(producer) or producers.setdefault(producer, Coordinated(home))
                if state.preparing >= 0:
                    if (
                        status == _PREPARE_COMMIT
                        and epoch == self.epoch[state.preparing]
                        and self._repeats(state)
                    ):
                        continue
                    self.completed[state.preparing], state.preparing = time, -1
                if status == _PREPARE_COMMIT:
                    state.preparing = decision = len(self.epoch)
                    state.decisions.append(decision)
                    self.epoch.append(epoch)
                    self.prepared.append(time)
                    self.completed.append(FOREVER)
                    self.stretch.append(self.holes[home])
                    for append in self._appenders_of(producer, state, value):
                        append(decision)
                elif status == _EMPTY:
                    state.epochs[epoch] = self.holes[home]
        self.read_to[home] = cursor
        self.read_until[home] = max(self.read_until.get(home, NEVER), time)

    def _repeats(self, state: Coordinated) -> bool:
        """A coordinator writes its record again if the first attempt timed out."""
        return self.stretch[state.preparing] == self.holes[state.home]

    def _appenders_of(self, producer: int, state: Coordinated, value: bytes) -> list[Callable[[int], None]]:
        """Most of a producer's transactions name the same partitions, so those are decoded once."""
        if (found := self._appenders.get((producer, value[VALUE_HEAD.size : -state.trailer]))) is None:
            if len(self._appenders) >= _CACHED_KEYS:
                self._appenders.clear()
            partitions, end = decode_partitions(value)
            state.trailer, found = len(value) - end, [state.naming[each].append for each in set(partitions)]
            self._appenders[producer, value[VALUE_HEAD.size : end]] = found
        return found


def _pairs(data: bytes, start: int, end: int, attributes: int, count: int) -> list[tuple[bytes, bytes]]:
    """A batch's keys and values, null as empty. Coordinators mostly write one short record, uncompressed."""
    if count == 1 and not attributes & CODEC_MASK:
        at = start + HEADER.size
        at += 2 if data[at] & 0x80 else 1
        size = data[at + 3]
        if not (data[at - 1] & 0x80 or data[at + 1] or data[at + 2] or size & 0x81 or data[end - 1]):
            key_end = at + 4 + (size >> 1)
            value_at = key_end + (2 if data[key_end] & 0x80 else 1)
            return [(data[at + 4 : key_end], data[value_at : end - 1])]
    return [(record.key or b"", record.value or b"") for record in read_records(data[start:end])]
