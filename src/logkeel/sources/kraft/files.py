"""The KRaft metadata log, read from a node's own files."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path
from typing import Protocol

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import shown_id
from logkeel.archive.objects.ranges import Offsets, Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.source import Continues, Contradicts, Opening, Reading, SnapshotOffer
from logkeel.base.backoff import Backoff
from logkeel.base.tasks import monotonic
from logkeel.errors import SourceChanged, SourceCorrupt, SourceError, SourceUnavailable
from logkeel.formats.kafka.kraft_files import NodeIdentity
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.metadata.records.ids import id_text
from logkeel.sources.controller_history import STALE_LEADER_SECONDS, Extent, judge_controller
from logkeel.sources.file_watch import FileWatch
from logkeel.sources.kraft.commit_check import LeaderAnswer
from logkeel.sources.kraft.common import (
    BUSY_SPACING,
    CORRUPT_TIMEOUT,
    checked_snapshot,
    kraft_identity,
    voter_contexts,
    with_release,
)
from logkeel.sources.kraft.directory import KraftDirectory
from logkeel.sources.kraft.segments import END

_IDLE_ASK = 1.0
"""How often the leader is asked while nothing but no-ops is unconfirmed."""
_SILENT_LEADER_PAUSE = 5.0
_SNAPSHOT_CHUNK = 4 * 2**20


class Quorum(Protocol):
    async def describe(self) -> QuorumState: ...


class KraftFileSource:
    log = KRAFT_LOG

    def __init__(self, path: Path, quorum: Quorum | None) -> None:
        """Without a quorum to ask, the node must be stopped, and its files are taken as they are."""
        self._path = path
        self._quorum = quorum

    async def connect(self) -> "KraftFileSession":
        try:
            session = KraftFileSession(await asyncio.to_thread(KraftDirectory, self._path), self._quorum)
            await session.extent()
        except SourceUnavailable as error:
            if self._quorum is None:  # a stopped node's files will not get better
                raise SourceError(str(error)) from None
            raise
        return session


class KraftFileSession:
    def __init__(self, directory: KraftDirectory, quorum: Quorum | None) -> None:
        self.identity = kraft_identity(directory.node.cluster_id)
        self._directory = directory
        self._quorum = quorum
        self._watch: FileWatch | None = None
        self._state: QuorumState | None = None
        self._answer = LeaderAnswer(epoch=0, high_watermark=0, asked_at=0)
        self._ask_again = self._released = -math.inf
        self._commit_backoff = Backoff(first=0.002, limit=0.25, jitter=0)
        self._corrupt_since: float | None = None
        self._offers: dict[tuple[int, int], SnapshotOffer] = {}

    async def extent(self) -> Extent:
        await self._ask()
        directory, answer = self._directory, self._answer
        if not directory.proved:
            self._require_readable(0)
            raise SourceUnavailable(
                f"nothing in {directory.segments.folder} is known to be committed yet"
                + (f": this node has no batch of the leader's epoch {answer.epoch}" if self._quorum else "")
            )
        start, first_epoch, tip = await asyncio.to_thread(directory.bounds)
        return Extent(
            start=start,
            first_epoch=first_epoch,
            tip=tip,
            leader_end=answer.high_watermark,
            leader_epoch=answer.epoch,
        )

    async def judge(self, timeline: Timeline, catalog: Catalog) -> Continues | Contradicts:
        return await judge_controller(
            self, timeline, catalog, settle=STALE_LEADER_SECONDS if self._quorum else 0
        )

    async def opening(self) -> Opening:
        start, _, tip = await asyncio.to_thread(self._directory.bounds)
        return Opening(starts={0: start}, origin=tip)

    async def read(self, cursor: Offsets, room: Callable[[], int]) -> Reading:
        offset, directory = cursor.get(0, 0), self._directory
        if offset >= directory.proved:
            await self._await_commit(offset)
        elif monotonic() >= self._ask_again:
            try:
                await self._ask()
            except SourceUnavailable:  # what was proved before can be shipped with the quorum gone
                self._ask_again = monotonic() + _SILENT_LEADER_PAUSE
        committed = max(self._answer.high_watermark, directory.proved)
        if self._quorum is None and directory.blocked_at is not None:
            committed += 1  # there is more in the file, and a catch-up must not pass over it in silence
        reading = Reading(committed={0: committed}, asked_at=self._answer.asked_at)
        try:
            self._require_readable(offset)
            if offset >= directory.proved or not (limit := room()):
                return reading
            released = await asyncio.to_thread(directory.read, offset, END, limit)
        except SourceCorrupt as error:
            if self._corrupt_since is None:
                self._corrupt_since = monotonic()
                return reading  # so that the lag counts from here
            if monotonic() > self._corrupt_since + CORRUPT_TIMEOUT:
                raise SourceChanged(f"searching the backup for a way past this: {error}") from None
            raise
        self._corrupt_since = None
        if released.changes:
            self._released = monotonic()
        return with_release(reading, released, at_hand=directory.proved)

    async def reread(self, span: Span, limit: int) -> Run:
        return (await asyncio.to_thread(self._directory.read, span.start, span.end, limit)).run

    async def snapshots(self) -> Sequence[SnapshotOffer]:
        def offers() -> dict[tuple[int, int], SnapshotOffer]:
            return {
                snapshot: self._offers.get(snapshot)
                or SnapshotOffer(
                    ends={0: snapshot[0]},
                    epoch=snapshot[1],
                    timestamp=self._directory.snapshot_timestamp(snapshot),
                )
                for snapshot in self._directory.snapshots()
            }

        self._offers = await asyncio.to_thread(offers)
        return list(self._offers.values())

    def read_snapshot(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        snapshot = (offer.ends[0], offer.epoch)
        return checked_snapshot(
            lambda place: asyncio.to_thread(self._directory.read_snapshot, snapshot, place, _SNAPSHOT_CHUNK),
            snapshot[0],
            str(self._directory.snapshot_path(snapshot)),
        )

    async def contexts(self) -> Sequence[Context]:
        directory = self._directory
        own = Context(
            subject=f"node-{directory.node.node_id}",
            position=directory.proved,
            files=directory.side_files,
            disk_id=directory.node.directory_id,
        )
        return [own, *(voter_contexts(self._state) if self._state else ())]

    async def close(self) -> None:
        if self._watch:
            self._watch.close()

    async def _await_commit(self, offset: int) -> None:
        """Return after one fresh answer: at once if a change waits for it, and else after a while."""
        directory = self._directory
        self._watch = self._watch or FileWatch(directory.segments.folder)
        await asyncio.sleep(self._released + BUSY_SPACING - monotonic())
        while self._quorum is not None and (left := self._ask_again - monotonic()) > 0:
            if (await asyncio.to_thread(directory.tail)).last_change > offset:
                break
            await self._watch.wait(left)
        await self._ask()
        if directory.proved > offset:
            self._commit_backoff.reset()
        elif directory.segments.last_change > offset:
            await asyncio.sleep(self._commit_backoff.next_delay())

    async def _ask(self) -> None:
        directory, asked_at = self._directory, time.time()
        if self._quorum is None:
            await asyncio.to_thread(directory.prove, None)
            self._answer = LeaderAnswer(epoch=0, high_watermark=directory.proved, asked_at=asked_at)
        else:
            try:
                state = await self._quorum.describe()
                _require_member(directory.node, state)
            except SourceError:
                await asyncio.to_thread(directory.tail)  # a wiped directory says more than a silent quorum
                raise
            answer = LeaderAnswer(
                epoch=state.leader_epoch, high_watermark=state.high_watermark, asked_at=asked_at
            )
            await asyncio.to_thread(directory.prove, answer)
            self._state, self._answer = state, answer
        self._ask_again = monotonic() + _IDLE_ASK

    def _require_readable(self, offset: int) -> None:
        """Damage to a header hides the batches after it, and with them the proof of what is committed."""
        blocked_at = self._directory.blocked_at
        if blocked_at is None or offset < self._directory.proved:
            return
        if self._quorum is None or blocked_at < self._answer.high_watermark:
            raise self._directory.corrupt(blocked_at, "has a damaged header")


def _require_member(node: NodeIdentity, state: QuorumState) -> None:
    """Another cluster's high watermark would release batches that are not committed."""
    if state.cluster_id is not None and state.cluster_id != node.cluster_id:
        raise SourceError(
            f"the files belong to cluster {shown_id(node.cluster_id)}, but kafka.bootstrap_servers leads to "
            f"cluster {shown_id(state.cluster_id)}; point both at the same cluster"
        )
    disks = [replica.directory_id for replica in state.voters + state.observers if replica.id == node.node_id]
    if not any(disk is None or node.directory_id in (None, id_text(disk.bytes)) for disk in disks):
        raise SourceUnavailable(
            f"the quorum that answers does not know node {node.node_id} with this directory. That clears "
            "when the node joins; otherwise check that the kafka.* addresses lead to this node's cluster"
        )
