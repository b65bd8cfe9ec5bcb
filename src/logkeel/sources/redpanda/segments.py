"""Reading the controller's folder while Redpanda writes to it.

A file's length means nothing, pages are rewritten in place, and writes land out of order. So batches are
found only by walking from a segment's start, and the walk ends at the first thing that is not the next
sound batch. Whether that is the tail or damage is for the caller to say, who knows what is committed.

Nothing here keeps state, so calls may run in several threads at once.
"""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

from logkeel.errors import MalformedData, SourceCorrupt, SourceDenied, SourceError, SourceUnavailable
from logkeel.formats.redpanda.batch import HEADER, BatchHeader, check_body, read_header
from logkeel.formats.redpanda.files import (
    SNAPSHOT,
    SNAPSHOT_HEAD_BYTES,
    SnapshotHead,
    parse_segment_name,
    read_snapshot_head,
    unknown_segment_version,
)

END = 2**63
_SECTOR = 512
_PAGE = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    base: int
    term: int
    path: Path


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchLocation:
    """Where a sound batch was found."""

    segment: Segment
    position: int
    header: BatchHeader

    @property
    def end(self) -> int:
        return self.header.end_offset


class Obstacle(Enum):
    ABSENT = auto()
    """No segment holds the offset."""
    UNWRITTEN = auto()
    """The file ends, or holds zeros, where the header should be."""
    TORN = auto()
    """Some of the batch's sectors are unwritten."""
    DAMAGED = auto()


class NewerFormat(SourceError):
    """A file is of a version that this logkeel cannot read. That is no damage."""


class Blocked(SourceCorrupt):
    """The walk cannot get past `offset`. The message is for the case that this offset is committed."""

    def __init__(self, obstacle: Obstacle, offset: int, path: Path, position: int, reason: str) -> None:
        where = str(path) if obstacle is Obstacle.ABSENT else f"{path}, at byte {position}"
        super().__init__(
            f"committed offset {offset} cannot be read from {where}: {reason}. It is not uploaded; check "
            "this node's disk, and back up another node of the cluster"
        )
        self.obstacle = obstacle
        self.offset = offset
        self.path = path
        self.position = position

    def ends_the_data(self) -> bool:
        """Whether nothing at all was written from there on."""
        if self.obstacle is not Obstacle.UNWRITTEN:
            return self.obstacle is Obstacle.ABSENT
        with explained(self.path), suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self.position)
            return not any(piece.strip(b"\0") for piece in iter(lambda: file.read(2**20), b""))
        return True

    def drop_cached_pages(self) -> None:
        """A cached read that raced one of Redpanda's direct writes can leave a stale page behind."""
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError), self.path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True, slots=True, kw_only=True)
class Listing:
    folder: Path
    segments: tuple[Segment, ...]
    snapshot: SnapshotHead | None
    snapshot_damage: SourceCorrupt | None

    @property
    def snapshot_end(self) -> int:
        return self.snapshot.end_offset if self.snapshot else 0

    def holding(self, offset: int) -> Segment | None:
        return next((segment for segment in reversed(self.segments) if segment.base <= offset), None)

    def next_base(self, offset: int) -> int:
        return next((segment.base for segment in self.segments if segment.base > offset), END)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise SourceDenied(
            f"cannot read {error.filename or path}; run logkeel as Redpanda's user or group, or let user id "
            f"{os.geteuid()} read it"
        ) from None
    except (FileNotFoundError, NotADirectoryError):
        raise SourceUnavailable(
            f"{path} does not exist; redpanda.data_directory must be the data_directory of redpanda.yaml, "
            "and the node must have started once"
        ) from None
    except OSError as error:
        raise SourceError(f"cannot read {error.filename or path}: {error.strerror}") from None


def damaged_snapshot(path: Path, error: MalformedData) -> SourceCorrupt:
    return SourceCorrupt(
        f"{path} is damaged: {error}. It is not uploaded, and this node may fail at its next start; "
        "Redpanda replaces it within a minute of the next change to the cluster"
    )


def files_of(folder: Path) -> list[Path]:
    """To pass over a segment of another version would be to take its offsets for lost, or for unwritten."""
    paths = sorted(folder.iterdir())
    for path in paths:
        if version := unknown_segment_version(path.name):
            raise NewerFormat(
                f"{path} is a segment of version {version}, and this logkeel reads only v1. The node's disk "
                "is not at fault; upgrade logkeel"
            )
    return paths


def list_folder(folder: Path) -> Listing:
    """Segments first: a snapshot is in place before what it covers is deleted, so it explains any absence."""
    with explained(folder):
        names = sorted(
            (parsed, path) for path in files_of(folder) if (parsed := parse_segment_name(path.name))
        )
        by_base: dict[int, Segment] = {}
        for (base, term), path in names:
            # A term that wrote nothing leaves an empty file, with the base of another.
            if base not in by_base or any(_bytes_at(path, 0, HEADER.size)):
                by_base[base] = Segment(base=base, term=term, path=path)
        snapshot = damage = None
        try:
            with (folder / SNAPSHOT).open("rb") as file:
                snapshot = read_head(file)
        except FileNotFoundError:
            pass
        except MalformedData as error:
            damage = damaged_snapshot(folder / SNAPSHOT, error)
    segments = _in_history_of(snapshot, tuple(by_base.values()))
    return Listing(folder=folder, segments=segments, snapshot=snapshot, snapshot_damage=damage)


def _in_history_of(snapshot: SnapshotHead | None, segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
    """Without the segments that a snapshot from the leader may have overruled.

    Such a snapshot raises the commit index over whatever the node holds, and a deposed leader's last batches
    are dropped only afterwards. A segment of the snapshot's own term vouches for itself and all before it.
    """
    if snapshot is None:
        return segments
    end = snapshot.end_offset
    vouched = max((s.base for s in segments if s.base < end and s.term == snapshot.term), default=-1)
    return tuple(segment for segment in segments if not vouched < segment.base < end)


def read_head(file: BinaryIO) -> SnapshotHead:
    try:
        return read_snapshot_head(os.pread(file.fileno(), _PAGE, 0))
    except MalformedData:  # the Raft configuration of a large cluster takes more than a page
        return read_snapshot_head(os.pread(file.fileno(), SNAPSHOT_HEAD_BYTES, 0))


def still_there(place: BatchLocation) -> bool | None:
    """Whether the file has the same batch at that place; None if the file is gone."""
    with explained(place.segment.path):
        data = _bytes_at(place.segment.path, place.position, HEADER.size)
        if data == HEADER.pack(*place.header):
            return True
        return False if place.segment.path.exists() else None


def batches(
    listing: Listing, start: int, end: int, hint: BatchLocation | None = None
) -> Generator[tuple[BatchLocation, bytes], None, None]:
    """The batches that reach into [start, end), with both CRCs checked. Raises `Blocked`.

    `hint` is a committed batch that was read before. It saves the walk up to there.
    """
    while start < end:
        segment = listing.holding(start)
        if segment is None:
            raise Blocked(Obstacle.ABSENT, start, listing.folder, 0, "no segment holds it")
        offset, position = segment.base, 0
        if hint and hint.segment == segment and hint.header.base_offset <= start:
            offset, position = hint.header.base_offset, hint.position
        stop = min(end, listing.next_base(start))
        with explained(segment.path):
            try:
                file = segment.path.open("rb")
            except FileNotFoundError:
                raise Blocked(Obstacle.ABSENT, start, segment.path, 0, "the file was deleted") from None
            with file:
                while offset < stop:
                    header, batch = _read_batch(file, segment, position, offset, start)
                    if batch:
                        yield BatchLocation(segment=segment, position=position, header=header), batch
                    offset, position = header.end_offset, position + header.size
        start = offset


def _read_batch(
    file: BinaryIO, segment: Segment, position: int, offset: int, start: int
) -> tuple[BatchHeader, bytes]:
    """Of a batch that ends at or before `start`, only the header is read."""
    file.seek(position)
    head, size = file.read(HEADER.size), HEADER.size
    if not any(head):
        raise Blocked(Obstacle.UNWRITTEN, offset, segment.path, position, "nothing is written there")
    try:
        header = read_header(head)
        if header.base_offset != offset:
            raise MalformedData(f"the batch there has offset {header.base_offset}")
        if header.end_offset <= start:
            return header, b""
        size = header.size
        body = file.read(size - HEADER.size)
        check_body(header, body)
    except MalformedData as error:
        obstacle = Obstacle.TORN if _has_unwritten_sector(file, position, size) else Obstacle.DAMAGED
        raise Blocked(obstacle, offset, segment.path, position, str(error)) from None
    return header, head + body


def _has_unwritten_sector(file: BinaryIO, position: int, size: int) -> bool:
    if os.fstat(file.fileno()).st_size < position + size:
        return True
    first = position - position % _SECTOR + _SECTOR
    sectors = (os.pread(file.fileno(), _SECTOR, at) for at in range(first, position + size, _SECTOR))
    return bytes(_SECTOR) in sectors


def _bytes_at(path: Path, position: int, size: int) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, position)
    except FileNotFoundError:
        return b""
