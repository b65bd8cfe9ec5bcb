"""Metadata logs that survived, and what they add to the backup.

Invariants:
- Two logs that share a batch share all before it, so one batch proves a log to be of the backup's history.
- Of such logs, the one with the highest last epoch, and then the longest, holds every committed record that
  any of them holds. Its last records may be uncommitted; nobody can have been told that they failed.
- A log of another history is never merged. The partitions beside it still count.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from enum import Enum, auto

from logkeel.archive.objects.ranges import Span
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import MalformedData, Refused
from logkeel.formats.kafka.batch import BatchHeader, walk
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import Snapshot, load_snapshot
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.codes import Seen
from logkeel.restore.kraft.evidence.disks import Disk, batches_in, reading
from logkeel.restore.kraft.far_position import EPOCH_MARGIN
from logkeel.restore.kraft.plan import Position

_FEED_BYTES = 2**20


class LogMatch(Enum):
    MATCHES = auto()
    UNPROVEN = auto()
    """It shares no batch with the backup. Only its cluster id and its epochs speak for it."""
    ABANDONED = auto()
    """It ends in batches that a later leader replaced. They were never committed, so never applied."""
    RESTORED = auto()
    """It has already taken the snapshot of a restore."""
    OTHER_HISTORY = auto()
    """Its node has followed a formatted quorum, or another timeline."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SurvivingLog:
    disk: Disk
    start: int
    tip: Position
    match: LogMatch
    fault: str | None
    """Why it could not be read to its end."""

    @property
    def usable(self) -> bool:
        return self.match in (LogMatch.MATCHES, LogMatch.UNPROVEN)

    @property
    def accounted_for(self) -> bool:
        """Whether all that its node can have applied is known."""
        return self.fault is None and self.match not in (LogMatch.RESTORED, LogMatch.OTHER_HISTORY)

    def entries(self, backup_end: int) -> list[Entry]:
        node, path, ahead = self.disk.node.node_id, str(self.disk.path), max(self.tip.offset - backup_end, 0)
        found = [entry(_CODES[self.match], node=node, path=path, ahead=ahead if self.usable else 0)]
        if self.fault:
            found.append(
                entry(Seen.LOG_UNREADABLE, node=node, path=path, offset=self.tip.offset, fault=self.fault)
            )
        return found


_CODES = {
    LogMatch.MATCHES: Seen.LOG_MATCHES,
    LogMatch.UNPROVEN: Seen.LOG_UNPROVEN,
    LogMatch.ABANDONED: Seen.LOG_ABANDONED,
    LogMatch.RESTORED: Seen.LOG_RESTORED,
    LogMatch.OTHER_HISTORY: Seen.LOG_OF_OTHER_HISTORY,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Scan:
    start: int
    tip: Position
    first: tuple[BatchHeader, bytes] | None
    last_shared: tuple[BatchHeader, bytes] | None
    """The last batch that starts before the backup's end."""
    fault: str | None


async def examine(disk: Disk, timeline: Timeline, catalog: Catalog, backup: Position) -> SurvivingLog:
    scan = await asyncio.to_thread(_scan, disk, backup.offset)
    same = await is_stored(timeline, catalog, scan.last_shared)
    if scan.tip.epoch >= backup.epoch + EPOCH_MARGIN:
        match = LogMatch.RESTORED
    elif same:
        match = LogMatch.MATCHES
    elif same is None and _may_be_one_history(scan, backup):
        match = LogMatch.UNPROVEN
    elif scan.tip.epoch < backup.epoch and await is_stored(timeline, catalog, scan.first):
        match = LogMatch.ABANDONED
    else:
        match = LogMatch.OTHER_HISTORY
    return SurvivingLog(disk=disk, start=scan.start, tip=scan.tip, match=match, fault=scan.fault)


def fullest(logs: Sequence[SurvivingLog], backup: Position) -> SurvivingLog | None:
    """The log to go on with, if any has more than the backup. One that needs no snapshot wins a tie."""
    ahead = [log for log in logs if log.usable and log.tip.offset > backup.offset]
    return max(ahead, key=lambda log: (log.tip.epoch, log.tip.offset, -log.start), default=None)


def feed_from(log: SurvivingLog, replay: Replay) -> None:
    pending = bytearray()
    with reading(log.disk.path):
        for header, batch in _batches_from(log.disk, replay.next_offset):
            if header.end_offset > replay.next_offset:
                pending += batch
            last = header.end_offset >= log.tip.offset
            if last or len(pending) >= _FEED_BYTES:
                if not replay.feed(bytes(pending)) or last:
                    return
                pending.clear()
    replay.feed(bytes(pending))


def first_snapshot(log: SurvivingLog) -> Snapshot:
    """The oldest snapshot from which the log can be replayed, for one that starts past the backup's end."""
    problem = "it has no snapshot to start from"
    for position, path in log.disk.snapshots:
        if log.start <= position.offset <= log.tip.offset:
            with reading(path):
                try:
                    return load_snapshot(path.read_bytes(), end_offset=position.offset)
                except MalformedData as error:
                    problem = f"{path.name} cannot be used: {error}"
    raise Refused(
        f"the metadata log in {log.disk.path} starts at offset {log.start}, past the backup's end, and "
        f"{problem}. Leave that directory out"
    )


def _may_be_one_history(scan: _Scan, backup: Position) -> bool:
    if scan.last_shared and scan.last_shared[0].leader_epoch > backup.epoch:
        return False
    if scan.tip.offset <= backup.offset:
        return scan.tip.epoch <= backup.epoch
    return scan.tip.epoch >= backup.epoch and (
        not scan.last_shared or scan.last_shared[0].leader_epoch == backup.epoch
    )


def _batches_from(disk: Disk, offset: int) -> Iterator[tuple[BatchHeader, memoryview]]:
    """From the start of the last segment that has a batch at or below `offset`."""
    filled = [(base, path) for base, path in disk.segments if path.stat().st_size]
    first = max((index for index, (base, _) in enumerate(filled) if base <= offset), default=0)
    expected, epoch = None, 0
    for _, path in filled[first:]:
        for header, batch in batches_in(path):
            if expected not in (None, header.base_offset) or header.leader_epoch < epoch:
                raise MalformedData(f"the batch after offset {(expected or 0) - 1} is missing")
            expected, epoch = header.end_offset, header.leader_epoch
            yield header, batch


def _scan(disk: Disk, backup_end: int) -> _Scan:
    first = last_shared = last = fault = None
    with reading(disk.path):
        try:
            for header, batch in _batches_from(disk, backup_end - 1):
                first, last = first or (header, batch), header
                if header.base_offset < backup_end:
                    last_shared = header, batch
        except MalformedData as error:
            fault = str(error)
    tip = Position(offset=last.end_offset, epoch=last.leader_epoch) if last else Position(offset=0, epoch=0)
    start = first[0].base_offset if first else 0
    if disk.snapshots and (newest := disk.snapshots[-1][0]).offset > tip.offset:
        start, tip = newest.offset, newest
    return _Scan(
        start=start,
        tip=tip,
        first=(first[0], bytes(first[1])) if first else None,
        last_shared=(last_shared[0], bytes(last_shared[1])) if last_shared else None,
        fault=fault,
    )


async def is_stored(
    timeline: Timeline, catalog: Catalog, batch: tuple[BatchHeader, bytes] | None
) -> bool | None:
    """None if the backup has nothing at that offset."""
    if batch is None:
        return None
    offset = batch[0].base_offset
    if not catalog.covered.holds([Span(partition=0, start=offset, end=offset + 1)]):
        return None
    async with aclosing(read_runs(timeline, catalog, {0: offset}, {0: offset + 1})) as runs:
        return any([any(stored == batch[1] for _, stored in walk(run.data)) async for run in runs])
