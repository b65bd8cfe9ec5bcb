"""Offering the controller's one snapshot, and reading it with all three CRCs checked."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from logkeel.archive.objects.runs import Run
from logkeel.archive.source import SnapshotOffer
from logkeel.errors import MalformedData, SourceUnavailable
from logkeel.formats.redpanda.files import (
    SNAPSHOT,
    SNAPSHOT_HEAD_BYTES,
    PayloadCheck,
    SnapshotHead,
    snapshot_cluster_uuid,
)
from logkeel.sources.redpanda.committed import locate_batch
from logkeel.sources.redpanda.segments import (
    END,
    BatchLocation,
    Listing,
    damaged_snapshot,
    explained,
    list_folder,
    read_head,
)

_PIECE = 4 * 2**20


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / SNAPSHOT
        self._offered: tuple[tuple[int, int], SnapshotOffer] | None = None

    def offers(self, last_read: BatchLocation | None) -> list[SnapshotOffer]:
        """This blocks. An offer stays the same for as long as the file does."""
        with explained(self._path):
            try:
                status = self._path.stat()
            except FileNotFoundError:
                return []
        version = (status.st_ino, status.st_mtime_ns)
        if self._offered is None or self._offered[0] != version:
            written = status.st_mtime_ns // 10**6
            self._offered = (version, _offer(list_folder(self._folder), last_read, written))
        return [self._offered[1]]

    async def read(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        """The whole file is checked before any of it is given out, and again as it is."""
        try:
            with explained(self._path), await asyncio.to_thread(self._path.open, "rb") as file:
                head = await asyncio.to_thread(check_snapshot, file)
                if (head.end_offset, head.term) != (offer.ends[0], offer.epoch):
                    self._offered = None
                    raise SourceUnavailable(f"{self._path} was replaced before it was read")
                pieces = _pieces(file, head)
                while piece := await asyncio.to_thread(next, pieces, b""):
                    yield Run(partition=0, start=head.end_offset, end=head.end_offset, data=piece)
        except MalformedData as error:
            raise damaged_snapshot(self._path, error) from None


def check_snapshot(file: BinaryIO) -> SnapshotHead:
    head = read_head(file)
    for _ in _pieces(file, head):
        pass
    return head


def snapshot_uuid(folder: Path) -> str | None:
    """The cluster's UUID, or None if there is no snapshot. Raises `SourceCorrupt`."""
    path = folder / SNAPSHOT
    try:
        with explained(path), suppress(FileNotFoundError), path.open("rb") as file:
            check_snapshot(file)
            return snapshot_cluster_uuid(os.pread(file.fileno(), SNAPSHOT_HEAD_BYTES, 0))
    except MalformedData as error:
        raise damaged_snapshot(path, error) from None
    return None


def _pieces(file: BinaryIO, head: SnapshotHead) -> Iterator[bytes]:
    check, position = PayloadCheck(head), 0
    while piece := os.pread(file.fileno(), _PIECE, position):
        check.feed(piece)
        position += len(piece)
        yield piece
    check.finish()


def _offer(listing: Listing, last_read: BatchLocation | None, written: int) -> SnapshotOffer:
    """The file's own time field is never set, so its moment is that of its last batch, if that is known."""
    head = listing.snapshot
    if head is None:
        # A damaged head names no offset. Offered past every other, it is read, and so reported.
        return SnapshotOffer(ends={0: END}, epoch=0, timestamp=written)
    known = last_read is not None and last_read.end == head.end_offset
    last = last_read if known else locate_batch(listing, head.end_offset - 1, None)
    moment = last.header.max_timestamp if last else written
    return SnapshotOffer(ends={0: head.end_offset}, epoch=head.term, timestamp=moment)
