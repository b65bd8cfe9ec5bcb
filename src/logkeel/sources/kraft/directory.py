"""One history of a KRaft metadata directory, and how much of it is proved committed. Blocking.

The directory can be wiped and formatted again at any moment, under the same cluster id. So every result is
followed by a check that `meta.properties` and the last committed batch seen are still what they were.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from logkeel.archive.objects.timeline_file import Origin
from logkeel.errors import (
    MalformedData,
    SourceChanged,
    SourceCorrupt,
    SourceDenied,
    SourceError,
    SourceUnavailable,
)
from logkeel.formats.kafka import kraft_files
from logkeel.formats.kafka.kraft_files import BOOTSTRAP_CHECKPOINT, META_PROPERTIES, PARTITION_FOLDER
from logkeel.sources.kraft.commit_check import CommittedBatches, LeaderAnswer, proved_end, release
from logkeel.sources.kraft.segments import END, BatchLocation, Layout, Segments

_SNAPSHOT_HEAD_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Tail:
    end: int
    last_change: int
    """The end of the last batch that is not a no-op, committed or not."""


class KraftDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == PARTITION_FOLDER else path
        self.segments = Segments(self.path / PARTITION_FOLDER)
        self.proved = 0
        """Everything that the directory holds below this offset is committed."""
        self.blocked_at: int | None = None
        """Where the log's last segment stops being readable, if it does."""
        self._tip: BatchLocation | None = None
        self._base: tuple[int, int] | None = None
        """The snapshot that stands in for a log which is empty or wholly behind it."""
        self._leader_epoch = 0
        self._lock = threading.Lock()
        meta = self.path / META_PROPERTIES
        try:
            self._signature = _signature(meta)
            self.side_files = {META_PROPERTIES: meta.read_bytes()}
            self.node = kraft_files.parse_node_identity(self.side_files[META_PROPERTIES])
            if (self.path / BOOTSTRAP_CHECKPOINT).exists():
                self.side_files[BOOTSTRAP_CHECKPOINT] = (self.path / BOOTSTRAP_CHECKPOINT).read_bytes()
            self.segments.layout()
        except FileNotFoundError as error:
            raise SourceUnavailable(
                f"{error.filename} does not exist. If Kafka has yet to format its directory and start, this "
                "clears by itself; otherwise set kraft.metadata_log_dir to Kafka's metadata.log.dir, or to "
                "the first of its log.dirs"
            ) from None
        except OSError as error:
            raise _explained(error) from None
        except MalformedData as error:
            raise SourceUnavailable(f"{meta} cannot be used: {error}") from None

    def tail(self) -> Tail:
        with self._guarded():
            last = self.segments.find(self.segments.layout(), END).batch
            end = last.header.end_offset if last else 0
            self.segments.last_change = min(self.segments.last_change, end)
            return Tail(end=end, last_change=self.segments.last_change)

    def prove(self, answer: LeaderAnswer | None) -> None:
        """Raise `proved` by an answer that has just come. With None, all that is there is committed."""
        with self._guarded():
            layout = self.segments.layout()
            found = self.segments.find(layout, END)
            last = found.batch
            if last is None and found.blocked and layout.segments[-1] > layout.segments[0]:
                last = self.segments.find(layout, layout.segments[-1] - 1).batch
            end, epoch = (last.header.end_offset, last.header.leader_epoch) if last else (0, 0)
            self.blocked_at = end if found.blocked else None
            snapshot = layout.snapshots[-1] if layout.snapshots else (0, 0)
            superseded = snapshot[0] > end and not found.blocked
            if superseded:
                if self.proved and self._base != snapshot:
                    raise SourceChanged("a snapshot has replaced the log")
                last, (end, epoch) = None, snapshot
            answer = answer or LeaderAnswer(epoch=epoch, high_watermark=end, asked_at=0)
            self._leader_epoch = max(self._leader_epoch, answer.epoch)
            if superseded:
                if epoch <= answer.epoch and end <= answer.high_watermark:
                    self.proved, self._base = end, snapshot
                return
            proved = proved_end(answer, local_epoch=epoch, local_end=end)
            if proved > self.proved:
                tip = last if proved == end else self.segments.find(layout, proved - 1).batch
                if tip is not None and tip.header.end_offset > proved:
                    proved = tip.header.base_offset
                    if self.segments.fails_crc(tip):  # it only seems to reach past the high watermark
                        self.blocked_at = proved
                    tip = self.segments.find(layout, proved - 1).batch
                self._require_same()
                if tip is not None:
                    self.proved, self._tip, self._base = proved, tip, None

    def bounds(self) -> tuple[int, int, Origin]:
        """The first offset, its epoch, and the last committed batch. Needs `proved` > 0."""
        with self._guarded():
            if self._tip is None:
                end, epoch = self._base or (0, 0)
                return end, epoch, Origin(end=end, epoch=epoch)
            layout, tip = self.segments.layout(), self._tip.header
            start = self._start(layout)
            first = self.segments.find(layout, start).batch
            origin = Origin(end=tip.end_offset, epoch=tip.leader_epoch, timestamp=tip.max_timestamp)
            return start, first.header.leader_epoch if first else tip.leader_epoch, origin

    def read(self, offset: int, end: int, limit: int) -> CommittedBatches:
        """Committed batches from the one that holds `offset`, or from the log's start if that is later.

        They stop at the first that reaches `end`. Raises `SourceCorrupt` if the very first is unsound.
        """
        with self._guarded():
            layout = self.segments.layout()
            offset = max(offset, self._start(layout))
            if offset >= min(end, self.proved):
                return release(b"", start=min(offset, end), end=0, epoch_before=None, leader_epoch=0)
            first = self.segments.find(layout, offset).batch
            if first is None or first.header.end_offset <= offset:
                raise self.corrupt(offset, "has a damaged header, or is missing")
            start = first.header.base_offset
            before = self.segments.find(layout, start - 1).batch
            released = release(
                self.segments.read(first.segment, first.place, limit),
                start=start,
                end=min(max(end, first.header.end_offset), self.proved),
                epoch_before=before.header.leader_epoch if before else None,
                leader_epoch=self._leader_epoch,
            )
            if released.last_batch is None:
                raise self.corrupt(start, released.fault or "is cut short")
            self.segments.remember(
                first.segment, released.last_batch[0], first.place + released.last_batch[1]
            )
            return released

    def snapshots(self) -> list[tuple[int, int]]:
        with self._guarded():
            return [snapshot for snapshot in self.segments.layout().snapshots if snapshot[0] <= self.proved]

    def read_snapshot(self, snapshot: tuple[int, int], place: int, limit: int) -> bytes:
        with self._guarded(), self.snapshot_path(snapshot).open("rb") as file:
            return os.pread(file.fileno(), limit, place)

    def snapshot_timestamp(self, snapshot: tuple[int, int]) -> int:
        try:
            return kraft_files.snapshot_timestamp(self.read_snapshot(snapshot, 0, _SNAPSHOT_HEAD_BYTES))
        except MalformedData:
            return 0  # reading the whole of it reports the damage

    def snapshot_path(self, snapshot: tuple[int, int]) -> Path:
        return self.segments.folder / kraft_files.snapshot_name(*snapshot)

    def _start(self, layout: Layout) -> int:
        return self._base[0] if self._base else layout.segments[0] if layout.segments else 0

    def corrupt(self, offset: int, fault: str) -> SourceCorrupt:
        return SourceCorrupt(
            f"the committed batch at offset {offset} in {self.segments.folder} {fault}, and is not uploaded. "
            "Check this node's disk; a daemon on another controller can store that batch"
        )

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                try:
                    yield
                finally:
                    self._require_same()
            except FileNotFoundError as error:
                raise SourceUnavailable(f"{error.filename} was deleted while it was being read") from None
            except OSError as error:
                raise _explained(error) from None

    def _require_same(self) -> None:
        try:
            same = _signature(self.path / META_PROPERTIES) == self._signature
        except FileNotFoundError:
            same = False
        if not same:
            raise SourceChanged(f"{self.path / META_PROPERTIES} has been removed or replaced")
        if self._tip is not None and not self.segments.still_there(self._tip):
            raise SourceChanged(f"the log no longer holds the batch at offset {self._tip.header.base_offset}")
        if self._base is not None and not self.snapshot_path(self._base).exists():
            raise SourceChanged("the snapshot that stood in for the log is gone")


def _signature(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def _explained(error: OSError) -> SourceError:
    if isinstance(error, PermissionError):
        return SourceDenied(
            f"{error.filename} is not readable by uid {os.geteuid()}; run logkeel as Kafka's user or in its "
            "group, with read access to the directory and its files"
        )
    if isinstance(error, NotADirectoryError):
        return SourceError(f"kraft.metadata_log_dir must name a directory, but {error.filename} is in a file")
    return SourceUnavailable(f"cannot read {error.filename or 'the metadata log'}: {error.strerror}")
