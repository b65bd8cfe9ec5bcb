"""The source and its session."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import GapKind, GapNote, Identity
from logkeel.archive.objects.ranges import Offsets, Span
from logkeel.archive.objects.runs import Run, epoch_at
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.source import Continues, Contradicts, Opening, Reading, SnapshotOffer
from logkeel.base.backoff import Backoff
from logkeel.base.tasks import monotonic
from logkeel.errors import SourceChanged, SourceCorrupt, SourceError, SourceUnavailable
from logkeel.formats.log_kinds import REDPANDA_LOG
from logkeel.formats.redpanda.files import CONTROLLER_FOLDER
from logkeel.formats.redpanda.framing import RedpandaFraming
from logkeel.sources.controller_history import STALE_LEADER_SECONDS, Extent, judge_controller
from logkeel.sources.file_watch import FileWatch
from logkeel.sources.redpanda.admin import AdminClient, AnsweringNode
from logkeel.sources.redpanda.commit_check import CommitCheck, RunningNode, StoppedNode
from logkeel.sources.redpanda.committed import (
    Bounds,
    CommittedBatches,
    find_bounds,
    locate_batch,
    read_stretch,
    stopped_end,
)
from logkeel.sources.redpanda.identity import find_owner, require_same_node
from logkeel.sources.redpanda.node_files import NodeFiles, NodePaths
from logkeel.sources.redpanda.segments import END, BatchLocation, Blocked, Listing, list_folder, still_there
from logkeel.sources.redpanda.snapshots import Snapshots

KVSTORE_INTERVAL = 900.0

_IDLE_ASK = 1.0
_LOOK_INTERVAL = 0.1
"""inotify may not report Redpanda's asynchronous writes, so the folder is looked at this often too."""
_BUSY_SPACING = 0.025
_RETRY_PAUSES = (0.01, 0.1, 0.5)
"""Only a failure that outlasts these, with the page cache dropped, is damage."""
_DAMAGE_TIMEOUT = 60.0
"""How long damage is reported, and peers may store the batch, before a snapshot is used to get past it."""

Result = TypeVar("Result")


@dataclass(slots=True, kw_only=True)
class _Damage:
    """The offset that reading is stuck at. It outlives sessions, so that the gap is not called routine."""

    offset: int | None = None
    detail: str = ""
    since: float = 0.0


class RedpandaSource:
    log = REDPANDA_LOG

    def __init__(
        self, paths: NodePaths, admin: AdminClient | None, *, kvstore_interval: float = KVSTORE_INTERVAL
    ) -> None:
        """Without an admin API to ask, the node must be stopped, and its files are taken as they are."""
        self._paths = paths
        self._admin = admin
        self._kvstore_interval = kvstore_interval
        self._verified: AnsweringNode | None = None
        self._damage = _Damage()

    async def connect(self) -> "RedpandaSession":
        try:
            cluster_uuid, commit_check = await (
                self._running(self._admin) if self._admin else self._stopped()
            )
            files = NodeFiles(self._paths, self._kvstore_interval, commit_check.committed_end)
            session = RedpandaSession(self._paths, cluster_uuid, commit_check, files, self._damage)
            await session.bounds()
        except SourceUnavailable as error:
            if self._admin is None:  # a stopped node's files will not get better
                raise SourceError(str(error)) from None
            raise
        return session

    async def _running(self, admin: AdminClient) -> tuple[str, CommitCheck]:
        await asyncio.to_thread(list_folder, self._paths.data_directory / CONTROLLER_FOLDER)
        responder = await admin.responder()
        if responder != self._verified:  # a large kvstore takes seconds to read
            owner = await asyncio.to_thread(find_owner, self._paths.data_directory)
            require_same_node(owner, responder, admin.url)
            self._verified = responder
        return responder.cluster_uuid, RunningNode(admin, responder)

    async def _stopped(self) -> tuple[str, CommitCheck]:
        owner = await asyncio.to_thread(find_owner, self._paths.data_directory)
        listing = await asyncio.to_thread(list_folder, self._paths.data_directory / CONTROLLER_FOLDER)
        return owner.cluster_uuid, StoppedNode(
            await asyncio.to_thread(stopped_end, listing, owner.applied_end)
        )


class RedpandaSession:
    def __init__(
        self,
        paths: NodePaths,
        cluster_uuid: str,
        commit_check: CommitCheck,
        files: NodeFiles,
        damage: _Damage,
    ) -> None:
        self.identity = Identity(cluster_id=cluster_uuid, batch_format=RedpandaFraming.name, controller=True)
        self._folder = paths.data_directory / CONTROLLER_FOLDER
        self._commit_check = commit_check
        self._running = isinstance(commit_check, RunningNode)
        self._files = files
        self._snapshots = Snapshots(self._folder)
        self._damage = damage
        self._watch: FileWatch | None = None
        self._proved = 0
        """The highest committed end so far. A node that restarts names a lower one for a while."""
        self._anchor: BatchLocation | None = None
        """The furthest committed batch seen. While it stays, so does the history before it."""
        self._last_read: BatchLocation | None = None
        self._snapshot_end = 0
        self._ask_again = self._released = -math.inf
        self._commit_backoff = Backoff(first=0.005, limit=0.25, jitter=0)
        self._reported_at: float | None = None

    async def bounds(self) -> Bounds:
        committed = await self._ask()
        bounds = await self._look(
            lambda listing: find_bounds(listing, max(committed, listing.snapshot_end), self._anchor)
        )
        if bounds is None:
            raise SourceUnavailable(f"nothing in {self._folder} is known to be committed yet")
        self._note(bounds.tip_place)
        return bounds

    async def extent(self) -> Extent:
        bounds = await self.bounds()
        answer = await self._commit_check.ask_leader()
        leader = answer.leader if answer else None
        # With no leader to ask, this node may lag by any amount, which is no reason for a new timeline.
        return Extent(
            start=bounds.start,
            first_epoch=bounds.first_term,
            tip=bounds.tip,
            leader_end=max(leader.committed_end, bounds.tip.end) if leader else END,
            leader_epoch=(leader.term or bounds.tip.epoch) if leader else END,
        )

    async def judge(self, timeline: Timeline, catalog: Catalog) -> Continues | Contradicts:
        if contradiction := await _judge_snapshot(await self._look(lambda found: found), timeline, catalog):
            return contradiction
        return await judge_controller(self, timeline, catalog, settle=STALE_LEADER_SECONDS * self._running)

    async def opening(self) -> Opening:
        bounds = await self.bounds()
        await self._commit_check.ask_leader()
        return Opening(starts={0: bounds.start}, origin=bounds.tip)

    async def read(self, cursor: Offsets, room: Callable[[], int]) -> Reading:
        offset = cursor.get(0, 0)
        if self._running and offset >= self._proved:
            await self._await_news(offset)
        committed = await self._ask()
        answer = self._commit_check.recent_leader()
        end = max(self._proved, answer.leader.committed_end if answer else 0)
        reading = Reading(committed={0: end}, asked_at=answer.asked_at if answer else None)
        if not (limit := room()):
            return reading
        try:
            stretch = await self._stretch(Span(partition=0, start=offset, end=END), committed, limit)
        except SourceCorrupt as error:
            return await self._handle_damage(reading, offset, error)
        run = stretch.run
        if run.start < offset:
            raise SourceChanged(f"the controller has other batches than the backup around offset {offset}")
        if run.end == offset:
            if offset < self._proved or await self._has_news(offset):
                await asyncio.sleep(self._commit_backoff.next_delay())
            return reading
        gap = self._explain_gap(offset) if run.start > offset else None
        self._note(stretch.last)
        self._last_read = stretch.last or self._last_read
        self._commit_backoff.reset()
        self._released, self._reported_at = monotonic(), None
        self._damage.offset = None
        return replace(
            reading,
            committed={0: max(end, run.end)},
            runs=[run],
            changes=run.width,
            changed_at=min(run.timestamps[0] / 1000, time.time()) if run.timestamps else None,
            more=stretch.full and run.end < committed,
            gap=gap,
        )

    async def reread(self, span: Span, limit: int) -> Run:
        return (await self._stretch(span, self._proved, limit)).run

    async def snapshots(self) -> Sequence[SnapshotOffer]:
        offers = await asyncio.to_thread(self._snapshots.offers, self._anchor)
        await self._confirm_history()
        return offers

    def read_snapshot(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        return self._snapshots.read(offer)

    async def contexts(self) -> Sequence[Context]:
        contexts = await self._files.contexts()
        await self._confirm_history()
        return contexts

    async def close(self) -> None:
        if self._watch:
            self._watch.close()
        await self._commit_check.close()

    async def _ask(self) -> int:
        committed = await self._commit_check.committed_end()
        self._proved, self._ask_again = max(self._proved, committed), monotonic() + _IDLE_ASK
        return committed

    async def _await_news(self, offset: int) -> None:
        self._watch = self._watch or FileWatch(self._folder)
        await asyncio.sleep(self._released + _BUSY_SPACING - monotonic())
        while (left := self._ask_again - monotonic()) > 0 and not await self._has_news(offset):
            await self._watch.wait(min(left, _LOOK_INTERVAL))

    async def _has_news(self, offset: int) -> bool:
        return await self._look(
            lambda listing: listing.snapshot_end > offset or bool(locate_batch(listing, offset, self._anchor))
        )

    async def _stretch(self, span: Span, committed: int, limit: int) -> CommittedBatches:
        # Only what is committed gets into a snapshot, whatever a node that has just started says.
        return await self._look(
            lambda listing: read_stretch(
                listing, span, max(committed, listing.snapshot_end), limit, self._last_read or self._anchor
            )
        )

    async def _look(self, examine: Callable[[Listing], Result]) -> Result:
        """Examine a fresh listing in a thread, and again if a read may have raced a write."""
        for pause in _RETRY_PAUSES if self._running else ():
            try:
                return await asyncio.to_thread(self._examine, examine)
            except Blocked as blocked:
                await asyncio.to_thread(blocked.drop_cached_pages)
                await asyncio.sleep(pause)
        return await asyncio.to_thread(self._examine, examine)

    def _examine(self, examine: Callable[[Listing], Result]) -> Result:
        anchor, snapshot_end = self._anchor, self._snapshot_end
        present = still_there(anchor) if anchor else True
        try:
            listing = list_folder(self._folder)
        except SourceUnavailable:
            if not (anchor or snapshot_end):
                raise
            raise SourceChanged(f"{self._folder} was removed") from None
        covered = anchor is not None and present is None and listing.snapshot_end >= anchor.end
        if not (present or covered) or (listing.snapshot_end < snapshot_end and not listing.snapshot_damage):
            raise SourceChanged(
                f"{self._folder} has lost committed batches: it was wiped, rewound or damaged"
            )
        self._snapshot_end = max(self._snapshot_end, listing.snapshot_end)
        return examine(listing)

    async def _confirm_history(self) -> None:
        await self._look(lambda _: None)

    def _note(self, place: BatchLocation | None) -> None:
        if place and (self._anchor is None or place.end > self._anchor.end):
            self._anchor = place

    def _explain_gap(self, offset: int) -> GapNote:
        if self._damage.offset == offset:
            return GapNote(kind=GapKind.DROPPED, detail=self._damage.detail)
        return GapNote(kind=GapKind.ROUTINE, detail="a snapshot replaced them before they were read")

    async def _handle_damage(self, reading: Reading, offset: int, error: SourceCorrupt) -> Reading:
        damage, now = self._damage, monotonic()
        if damage.offset != offset:
            damage.offset, damage.detail, damage.since = offset, str(error), now
        if self._reported_at is None:
            self._reported_at = now
            if self._running:
                return reading  # so that the lag counts from here
        if now >= damage.since + _DAMAGE_TIMEOUT and self._snapshot_end > offset:
            past = Run(partition=0, start=self._snapshot_end, end=self._snapshot_end)
            return replace(reading, runs=[past], gap=self._explain_gap(offset))
        if now >= self._reported_at + _DAMAGE_TIMEOUT:
            raise SourceChanged(f"searching the backup for a way past this: {error}")
        raise error


async def _judge_snapshot(listing: Listing, timeline: Timeline, catalog: Catalog) -> Contradicts | None:
    """A restored cluster keeps its UUID, and soon has only its snapshot's term left to compare."""
    if (snapshot := listing.snapshot) is None:
        return None
    last = Span(partition=0, start=snapshot.end_offset - 1, end=snapshot.end_offset)
    terms = [entry.name.epoch for entry in catalog.snapshots if entry.name.position == last.end]
    if holder := next((entry for entry in catalog.objects if entry.spans[0].overlaps(last)), None):
        terms.append(epoch_at((await timeline.header(holder)).partitions[0].epochs, last.start))
    if any(term != snapshot.term for term in terms):
        return Contradicts(reason=f"the controller has another term at offset {last.start}")
    return None
