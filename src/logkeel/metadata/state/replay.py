"""Replaying the metadata log into a cluster state.

Invariants:

- Offsets are replayed in order and once each. Batches already behind are passed over; a hole is an error.
- `state` holds whole transactions only. An open one works on a copy, which its end adopts and its abort
  drops. Voter changes belong to the Raft layer, and take effect whatever becomes of the transaction.
- A record that is skipped or faulty changes nothing.
"""

import re
import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from crc32c import crc32c

from logkeel.errors import BackupDamaged, LogkeelError, MalformedData, UnsupportedVersion
from logkeel.formats.kafka.batch import CRC_START, BatchHeader, TornBatch, read_header
from logkeel.formats.kafka.records import Record, read_records
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import decode
from logkeel.metadata.state.cluster import ClusterState, InvalidChange
from logkeel.metadata.state.snapshot import Snapshot
from logkeel.metadata.state.transitions import apply

# An idle controller writes 172,800 of these batches a day. All that gives one a meaning is matched exactly.
_NO_OP_RUN = re.compile(
    rb"(?:.{8}\0\0\0\x3c.{4}\x02.{4}\0{6}.{30}\0\0\0\x01\x14\0\0\0\x01\x08\x01\x14\0\0\0){1,4096}+", re.DOTALL
)
_NO_OP_FIELDS = struct.Struct(">q4xi19xq29x")
_MERGED = (
    r.PartitionChangeRecord,
    r.BrokerRegistrationChangeRecord,
    r.FenceBrokerRecord,
    r.UnfenceBrokerRecord,
)


class ReplayError(LogkeelError):
    """A poison record: one on which Kafka's controllers die."""

    def __init__(self, offset: int, message: str) -> None:
        super().__init__(message)
        self.offset = offset


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    offset: int
    timestamp: int
    record: r.AnyRecord | None
    """None if it could not be decoded."""
    message: str
    unsupported: bool
    """It is too new for this logkeel, and Kafka may be content with it. The state is then incomplete."""


class Observer(Protocol):
    """Is told of each record but the no-ops, in order, whether or not its transaction will commit."""

    def before(self, state: ClusterState, record: r.AnyRecord, offset: int, timestamp: int) -> None:
        """`record` is about to be applied to `state`. Either `applied` or `failed` follows."""

    def applied(self) -> None: ...

    def failed(self, fault: Fault) -> None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class _Transaction:
    offset: int
    state: ClusterState


class Replay:
    """Feed it the log's batches, in pieces of any size, and read `state` at any time.

    It starts from a copy of `snapshot`, or from offset 0. It stops before `before_offset`, or before the
    first batch stamped later than `until_timestamp` (milliseconds). A poison record raises ReplayError and
    an unknown one UnsupportedVersion, unless it is in `skip_offsets` or `collect_faults` is set.
    """

    def __init__(
        self,
        snapshot: Snapshot | None = None,
        *,
        before_offset: int | None = None,
        until_timestamp: int | None = None,
        skip_offsets: Collection[int] = (),
        collect_faults: bool = False,
        observer: Observer | None = None,
    ) -> None:
        self.state = snapshot.state.copy() if snapshot else ClusterState()
        self.next_offset = snapshot.end_offset if snapshot else 0
        self.epoch = snapshot.epoch if snapshot else 0
        self.timestamp = snapshot.timestamp if snapshot else -1
        """Of the last batch that was replayed."""
        self.stopped = before_offset == self.next_offset
        """The point that was asked for has been reached."""
        self.split_batch: range | None = None
        """The offsets of the batch inside which `before_offset` fell. Kafka applies a batch as a whole."""
        self.faults: list[Fault] = []
        self.skipped: list[int] = []
        """Those of `skip_offsets` that were met."""
        self.unmerged_tags: dict[str, int] = {}
        """Types of change record that had unknown tagged fields, each with its first offset.

        What such a field does to the thing that it changes is unknown, so the state lacks it.
        """
        if before_offset is not None and before_offset < self.next_offset:
            raise BackupDamaged(
                f"the state before offset {before_offset} cannot be had from a start at {self.next_offset}"
            )
        if until_timestamp is not None and self.next_offset and self.timestamp > until_timestamp:
            raise BackupDamaged(
                f"the snapshot at offset {self.next_offset} is from after the time that was asked for"
            )
        self._before_offset = before_offset
        self._until_timestamp = until_timestamp
        self._skip_offsets = frozenset(skip_offsets)
        self._collect_faults = collect_faults
        self._observer = observer
        self._transaction: _Transaction | None = None

    @property
    def open_transaction(self) -> int | None:
        """The offset at which an unfinished transaction began. Nothing of it is in `state`."""
        return self._transaction.offset if self._transaction else None

    def feed(self, data: bytes | memoryview) -> bool:
        """Replay whole batches. False once the point has been reached, and no more are wanted."""
        view = memoryview(data)
        position = one_by_one_until = 0
        while position < len(view) and not self.stopped:
            if position >= one_by_one_until and (run := _NO_OP_RUN.match(view, position)):
                if self._pass_no_ops(view[position : run.end()]):
                    position = run.end()
                    continue
                one_by_one_until = run.end()
            header = read_header(view, position)
            batch = view[position : position + header.size]
            if len(batch) < header.size:
                raise TornBatch(f"the data ends inside the batch at offset {header.base_offset}")
            if header.end_offset > self.next_offset:
                self._replay_batch(header, batch)
            position += header.size
        return not self.stopped

    def _pass_no_ops(self, run: memoryview) -> bool:
        """Pass a run of no-ops at once, unless something in it needs a closer look."""
        offsets, epochs, timestamps = zip(*_NO_OP_FIELDS.iter_unpack(run), strict=True)
        expected = range(self.next_offset, self.next_offset + len(offsets))
        if (
            offsets != tuple(expected)
            or (self._before_offset is not None and self._before_offset <= expected.stop)
            or (self._until_timestamp is not None and max(timestamps) > self._until_timestamp)
            or any(offset in expected for offset in self._skip_offsets)
        ):
            return False
        self.next_offset, self.epoch, self.timestamp = expected.stop, epochs[-1], timestamps[-1]
        return True

    def _replay_batch(self, header: BatchHeader, batch: memoryview) -> None:
        if header.base_offset > self.next_offset:
            raise BackupDamaged(
                f"the metadata log lacks offsets {self.next_offset} to {header.base_offset - 1}; "
                "replay needs a snapshot from after them, or a point before them"
            )
        if crc32c(batch[CRC_START:]) != header.crc:
            raise MalformedData(f"the batch at offset {header.base_offset} fails its CRC")
        if header.record_count != header.last_offset_delta + 1:
            raise MalformedData(f"the batch at offset {header.base_offset} lacks some of its records")
        if self._until_timestamp is not None and header.max_timestamp > self._until_timestamp:
            self.stopped = True
            return
        for raw in read_records(batch, header):
            if raw.offset < self.next_offset:
                continue
            if raw.offset in self._skip_offsets:
                self.skipped.append(raw.offset)
            else:
                self._replay_record(raw, header.is_control)
            self.next_offset = raw.offset + 1
            self.epoch, self.timestamp = header.leader_epoch, header.max_timestamp
            if self.next_offset == self._before_offset:
                self.stopped = True
                if self.next_offset < header.end_offset:
                    self.split_batch = range(header.base_offset, header.end_offset)
                return

    def _replay_record(self, raw: Record, control: bool) -> None:
        try:
            record, version = decode(raw, control=control)
        except (MalformedData, UnsupportedVersion) as error:
            self._fail(raw, None, str(error), unsupported=isinstance(error, UnsupportedVersion))
            return
        if isinstance(record, r.NoOpRecord):
            return
        state = self._transaction.state if self._transaction else self.state
        if self._observer:
            self._observer.before(state, record, raw.offset, raw.timestamp)
        try:
            self._apply(state, record, raw.offset)
        except InvalidChange as error:
            message = f"the {type(record).__name__} at offset {raw.offset} cannot be replayed: {error}"
            self._fail(raw, record, message, unsupported=False)
            return
        state.versions_read = state.versions_read.after_reading(record, version)
        if control and state is not self.state:
            apply(self.state, record)
        if record.unknown_tags and isinstance(record, _MERGED):
            self.unmerged_tags.setdefault(type(record).__name__, raw.offset)
        if self._observer:
            self._observer.applied()

    def _apply(self, state: ClusterState, record: r.AnyRecord, offset: int) -> None:
        if isinstance(record, r.BeginTransactionRecord):
            if self._transaction:
                raise InvalidChange(f"the transaction at offset {self._transaction.offset} is still open")
            self._transaction = _Transaction(offset=offset, state=state.copy())
        elif isinstance(record, (r.EndTransactionRecord, r.AbortTransactionRecord)):
            if not self._transaction:
                raise InvalidChange("no transaction is open")
            if isinstance(record, r.EndTransactionRecord):
                self.state = state
            self._transaction = None
        else:
            apply(state, record)

    def _fail(self, raw: Record, record: r.AnyRecord | None, message: str, *, unsupported: bool) -> None:
        fault = Fault(
            offset=raw.offset,
            timestamp=raw.timestamp,
            record=record,
            message=message,
            unsupported=unsupported,
        )
        if self._observer:
            self._observer.failed(fault)
        if not self._collect_faults:
            raise (UnsupportedVersion(message) if unsupported else ReplayError(raw.offset, message)) from None
        self.faults.append(fault)
