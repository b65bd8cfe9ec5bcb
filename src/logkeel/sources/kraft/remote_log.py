"""One history of the metadata log, as its leaders serve it.

Invariants:
- A batch is released only from a reply whose own high watermark lies above it. What lies above is dropped
  and fetched again, so nothing is ever held that a later leader could truncate.
- Only one thing shows that a leader has this history: it holds the newest committed batch seen, byte for
  byte. That is checked for every new connection and every new epoch, before anything else is asked.
  A wiped cluster can reuse addresses, id and epochs, but not a connection.
- When that cannot be shown, the history ends for good with `SourceChanged`.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from logkeel.archive.objects.timeline_file import Origin
from logkeel.errors import MalformedData, SourceChanged, SourceCorrupt, SourceError, SourceUnavailable
from logkeel.formats.kafka.batch import BatchHeader, read_header
from logkeel.kafka.controllers.leader_search import LeaderSearch
from logkeel.kafka.controllers.metadata_log import Fetched, LogLeader, OtherCluster, SnapshotRefused
from logkeel.kafka.controllers.quorum import NotLeader
from logkeel.kafka.errors import ConnectionLost
from logkeel.sources.controller_history import Extent
from logkeel.sources.kraft.commit_check import CommittedBatches, release

Result = TypeVar("Result")

_THREAD_ABOVE = 64 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    """A reply whose data starts with the batch that holds `offset`."""

    offset: int
    """The offset asked for, or the first that the leader serves if that is later."""
    reply: Fetched


@dataclass(frozen=True, slots=True, kw_only=True)
class _Anchor:
    end: int
    epoch: int
    digest: bytes | None
    """Of the batch before `end`. None if the log is empty, and a snapshot ends there."""


class RemoteLog:
    def __init__(self, search: LeaderSearch, cluster_id: str) -> None:
        self.search = search
        self.cluster_id = cluster_id
        self._anchor: _Anchor | None = None
        self._opening_batch = b""
        self._ended: str | None = None

    async def connect(self) -> LogLeader:
        """A new connection to a leader that has this history."""
        self.require_unbroken()
        try:
            leader = await self.search.find(self.cluster_id)
        except OtherCluster as error:
            if self._anchor is None:
                raise
            raise self.end(str(error)) from None
        try:
            await (self.extent(leader) if self._anchor is None else self._recognise(leader, self._anchor))
        except BaseException:
            leader.connection.close()
            raise
        return leader

    def require_unbroken(self) -> None:
        if self._ended:
            raise SourceChanged(self._ended)

    def end(self, reason: str) -> SourceChanged:
        self._ended = reason
        return SourceChanged(reason)

    async def extent(self, leader: LogLeader) -> Extent:
        bounds = await leader.bounds()
        end = bounds.high_watermark
        if end <= bounds.log_start:
            start, first_epoch = end, await leader.oldest_snapshot_epoch()
            tip = Origin(end=end, epoch=first_epoch)
            self._advance(_Anchor(end=end, epoch=first_epoch, digest=None))
        else:
            last = await self.committed(leader, await self.page(leader, end - 1), end=end, limit=1)
            oldest = await self.page(leader, 0)
            if not last.run.data or (first := _first_header(oldest)) is None:
                raise SourceUnavailable(f"{leader.connection.address} served no batch below offset {end}")
            header = read_header(last.run.data)
            tip = Origin(end=header.end_offset, epoch=header.leader_epoch, timestamp=header.max_timestamp)
            start, first_epoch = first.base_offset, first.leader_epoch
            if start == 0:
                self._opening_batch = oldest.reply.data[: first.size]
        return Extent(
            start=start, first_epoch=first_epoch, tip=tip, leader_end=end, leader_epoch=leader.epoch
        )

    async def page(
        self, leader: LogLeader, offset: int, *, limit: int = 1, wait: float = 0, timeout: float | None = None
    ) -> Page:
        reply = await leader.fetch(offset, limit=limit, wait=wait, timeout=timeout)
        if reply.diverging:
            raise self.end(f"the log of {leader.connection.address} ends before offset {offset}")
        if reply.snapshot is None:
            return Page(offset=offset, reply=reply)
        start = reply.log_start
        if start == 0 and self._opening_batch:
            return Page(offset=0, reply=replace(reply, data=self._opening_batch, snapshot=None))
        if start > 0:
            # The first offset is served only to a client that names the epoch of the snapshot before it.
            reply = await leader.fetch(start, limit=limit, last_epoch=await leader.oldest_snapshot_epoch())
            if reply.snapshot is None and not reply.diverging:
                return Page(offset=start, reply=reply)
        # Offset 0 is never served once there is a snapshot. Its batch comes too if it reaches offset 1.
        if reply.log_start == start:
            reply = await leader.fetch(start + 1, limit=limit)
        if reply.snapshot is not None or reply.diverging:
            raise SourceUnavailable(f"{leader.connection.address} was deleting the start of its log")
        page = Page(offset=start + 1, reply=reply)
        return replace(page, offset=first.base_offset) if (first := _first_header(page)) else page

    async def committed(self, leader: LogLeader, page: Page, *, end: int, limit: int) -> CommittedBatches:
        """About `limit` bytes of a page's committed batches, up to the first that reaches `end`.

        Raises `SourceCorrupt` if the very first is unsound.
        """
        committed, data = page.reply.high_watermark, page.reply.data
        if page.offset >= min(end, committed):
            return release(b"", start=min(page.offset, end), end=0, epoch_before=None, leader_epoch=0)
        if (first := _first_header(page)) is None:
            raise _corrupt(leader, page.offset, "has a damaged header, or is missing")
        anchor = self._anchor

        def check() -> CommittedBatches:
            return release(
                data[: max(limit, first.size)],
                start=first.base_offset,
                end=min(max(end, first.end_offset), committed),
                epoch_before=anchor.epoch if anchor and anchor.end == first.base_offset else None,
                leader_epoch=leader.epoch,
            )

        released = await asyncio.to_thread(check) if len(data) > _THREAD_ABOVE else check()
        if released.last_batch is None:
            raise _corrupt(leader, first.base_offset, released.fault or "is cut short")
        run = released.run
        digest = _digest(run.data[released.last_batch[1] :])
        self._advance(_Anchor(end=run.end, epoch=run.epochs[-1][0], digest=digest))
        return released

    def _advance(self, anchor: _Anchor) -> None:
        if self._anchor is None or anchor.end > self._anchor.end:
            self._anchor = anchor

    async def _recognise(self, leader: LogLeader, anchor: _Anchor) -> None:
        if anchor.digest is None:
            same = (await leader.bounds()).log_start == anchor.end
            same = same and await leader.oldest_snapshot_epoch() == anchor.epoch
        else:
            page = await self.page(leader, anchor.end - 1)
            first = _first_header(page)
            same = first is not None and _digest(page.reply.data[: first.size]) == anchor.digest
        if not same:
            raise self.end(
                f"{leader.connection.address} does not hold the batch that was read at offset "
                f"{anchor.end - 1}"
            )


class LeaderConnection:
    """A connection to whichever controller leads. A long poll holds it up, so that gets one to itself."""

    def __init__(self, log: RemoteLog) -> None:
        self._log = log
        self._leader: LogLeader | None = None
        self._lock = asyncio.Lock()

    async def ask(self, ask: Callable[[LogLeader], Awaitable[Result]]) -> Result:
        """It is asked once more if an old connection turns out dead, or its leader deposed."""
        async with self._lock:
            self._log.require_unbroken()
            if self._leader is not None and self._leader.connection.usable:
                try:
                    return await self._ask(self._leader, ask)
                except (ConnectionLost, NotLeader):
                    pass
            self.close()
            self._leader = await self._log.connect()
            return await self._ask(self._leader, ask)

    def close(self) -> None:
        if self._leader is not None:
            self._leader.connection.close()
            self._leader = None

    async def _ask(self, leader: LogLeader, ask: Callable[[LogLeader], Awaitable[Result]]) -> Result:
        try:
            return await ask(leader)
        except (SourceCorrupt, SnapshotRefused):
            raise
        except SourceError:
            self.close()
            raise


def _first_header(page: Page) -> BatchHeader | None:
    try:
        header = read_header(page.reply.data)
    except MalformedData:
        return None
    return header if header.base_offset <= page.offset < header.end_offset else None


def _digest(batch: bytes) -> bytes:
    return hashlib.sha256(batch).digest()


def _corrupt(leader: LogLeader, offset: int, fault: str) -> SourceCorrupt:
    return SourceCorrupt(
        f"the committed batch at offset {offset} from {leader.connection.address} {fault}, and is not "
        "uploaded. Check that controller's disk; after a change of leader, another one serves the batch"
    )
