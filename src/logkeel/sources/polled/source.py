"""Polling the brokers, and handing what has changed to the archive as batches of a metadata log.

A timeline begins with a snapshot of the first poll, at offset 1, so its log holds only changes.

Invariants:
- `_head` is the replay of the log up to the cursor. It moves only as a reading is returned.
- A poll is proposed at the offset whose state it was compared with, and it began after that state was
  decided. So a daemon with an older view never reverses what a peer has recorded.
- No poll is taken from a broker that has applied less than an earlier poll saw.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.log_backup import ActiveSession
from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import Identity, shown_id
from logkeel.archive.objects.ranges import Offsets, Span
from logkeel.archive.objects.runs import Run, run_of
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.source import Continues, Contradicts, Opening, OtherHistory, Reading, SnapshotOffer
from logkeel.base.tasks import monotonic
from logkeel.errors import BackupDamaged, MalformedData, NotEncrypted, SourceChanged, SourceUnavailable
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.formats.log_kinds import METADATA_LOG
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.live.merge import merged
from logkeel.live.reader import Reader, StaleBrokers
from logkeel.live.served import Served
from logkeel.live.unseen import Unseen
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.replay import Replay, ReplayError
from logkeel.metadata.state.snapshot import Snapshot, fold_snapshot, load_snapshot
from logkeel.sources.polled.coverage import coverage_context, stored_unseen
from logkeel.sources.polled.differences import EPOCH, batch_of, records_between
from logkeel.sources.polled.polls import Notes, Poll, Polls, require_create_only

START = 1
_SNAPSHOT_INTERVAL = 3_600_000
"""In ms, as Kafka's own. A log that has not moved gets none."""
_SNAPSHOT_CHUNK = 4 * 2**20
_NO_CLUSTER_ID_YET = (None, "redpanda.initializing")


@dataclass(frozen=True, slots=True, kw_only=True)
class PolledSource:
    backup: Backup
    cluster: Cluster
    interval: float
    allow_delete: bool
    sole_poller: bool
    active: Callable[[], ActiveSession]
    """The session's place in the archive, once it is attached."""
    replay: Callable[[Timeline, Catalog, int], Awaitable[Snapshot]]
    """The stored state before an offset."""
    report: Callable[[Sequence[Unseen]], None]
    """Is told after each poll what that could not see."""
    rewound_after: float
    """When every broker has been behind the backup for this long, the cluster itself has gone back."""

    @property
    def log(self) -> str:
        return METADATA_LOG

    async def connect(self) -> "PolledSession":
        cluster_id = (await self.cluster.metadata(())).cluster_id
        if cluster_id is None or cluster_id in _NO_CLUSTER_ID_YET:
            raise SourceUnavailable("the brokers tell no cluster id yet")
        if not self.sole_poller:
            await require_create_only(self.backup.store)
        return PolledSession(self, cluster_id)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Pending:
    poll: Poll
    """Its data is empty if nothing has changed."""
    asked_at: float


class PolledSession:
    def __init__(self, source: PolledSource, cluster_id: str) -> None:
        self.identity = Identity(cluster_id=cluster_id, batch_format=KafkaFraming.name, controller=True)
        self._source = source
        self._runtime = source.backup.runtime
        self._reader = Reader(source.cluster)
        self._polls: Polls | None = None
        self._head: Snapshot | None = None
        self._begun = asyncio.Event()
        self._notes = Notes()
        self._pending: _Pending | None = None
        self._asked_at: float | None = None
        self._due = -math.inf
        self._behind_since = math.inf
        self._context: Context | None = None
        self._offered: Snapshot | None = None
        self._snapshot_time = 0

    async def judge(self, timeline: Timeline, catalog: Catalog) -> Continues | Contradicts:
        """The source has no bytes to compare. Any state of this cluster can follow the stored one."""
        later = (t.info for t in (await self._source.backup.timelines(METADATA_LOG)).readable)
        if any(info.number > timeline.info.number and info.identity == self.identity for info in later):
            return Contradicts(reason="a later timeline is of the same cluster")
        end, head = catalog.ends.get(0, START), None
        if catalog.entries:
            newest = max((entry.name.position for entry in catalog.snapshots), default=0)
            if newest > end and newest > (await timeline.scan()).ends.get(0, START):
                return Contradicts(reason=f"the end of timeline {timeline.info.number} has vanished")
            try:
                head = await self._source.replay(timeline, catalog, end)
            except (BackupDamaged, MalformedData, ReplayError) as error:
                return Contradicts(reason=f"its end cannot be replayed: {error}")
            for entry in timeline.sound(catalog.snapshots)[-1:]:
                note = (await timeline.header(entry)).snapshot
                self._snapshot_time = note.timestamp if note else 0
        self._notes = await self._stored_notes(timeline)
        if head:
            self._move_to(head)
        return Continues(cursor={0: end})

    async def opening(self) -> Opening:
        return Opening(starts={0: START})

    async def read(self, cursor: Offsets, room: Callable[[], int]) -> Reading:
        try:
            return await self._read(room)
        except asyncio.CancelledError:
            self._due = -math.inf  # the daemon is stopping, and its last read should poll
            raise

    async def reread(self, span: Span, limit: int) -> Run:
        """Brokers keep no history. The archive records the loss, and asks for a snapshot."""
        return Run(partition=0, start=span.end, end=span.end)

    async def snapshots(self) -> Sequence[SnapshotOffer]:
        await self._begun.wait()
        shipper, head = self._source.active().shipper, self._head
        if head and shipper.side_files.snapshot_position < head.end_offset <= shipper.backlog.durable[0]:
            old = self._runtime.wall_ms() - self._snapshot_time >= _SNAPSHOT_INTERVAL
            if old or shipper.side_files.base_needed is not None:
                self._offered, self._snapshot_time = head, head.timestamp
        if (offered := self._offered) is None:
            return []
        return [SnapshotOffer(ends={0: offered.end_offset}, epoch=EPOCH, timestamp=offered.timestamp)]

    async def read_snapshot(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        if (offered := self._offered) is None or offered.end_offset != offer.ends[0]:
            raise SourceUnavailable("a newer snapshot has taken this one's place")
        data = await asyncio.to_thread(fold_snapshot, offered.state, epoch=EPOCH, timestamp=offer.timestamp)
        for start in range(0, len(data), _SNAPSHOT_CHUNK):
            chunk = data[start : start + _SNAPSHOT_CHUNK]
            yield Run(partition=0, start=offered.end_offset, end=offered.end_offset, data=chunk)

    async def contexts(self) -> Sequence[Context]:
        return [self._context] if self._context else []

    async def close(self) -> None:
        """The connections are the source's."""

    @property
    def _end(self) -> int:
        return self._head.end_offset if self._head else START

    async def _read(self, room: Callable[[], int]) -> Reading:
        active = self._source.active()
        if self._pending is None:
            wait = self._due - monotonic()
            await asyncio.sleep(min(max(wait, 0), 1))
            if wait > 1:
                return Reading(committed={0: self._end}, asked_at=self._asked_at)
            self._pending = await self._poll()
            if self._pending.poll.data and self._head:  # lag counts from here, even if the store is down
                return Reading(committed={0: self._end + 1}, asked_at=None)
        pending, offset = self._pending, self._head.end_offset if self._head else 0
        if self._head and pending.poll.data:
            await self._store_base(active)
            if active.shipper.backlog.durable[0] < offset or not room():
                await asyncio.sleep(0.1)
                return Reading(committed={0: offset + 1}, asked_at=None)
        polls = self._polls = self._polls or Polls(active.timeline, allow_delete=self._source.allow_delete)
        while not (reading := await self._from_peer(active.timeline, polls, offset)):
            if not pending.poll.data or await polls.propose(offset, pending.poll):
                return await self._accept(pending, active)
        self._pending, self._due = None, -math.inf
        return reading

    async def _poll(self) -> _Pending:
        began, known = monotonic(), self._head.state if self._head else ClusterState()
        served = await self._served(known)
        # Stamped as it ends, so that a point in time never holds what was done after it.
        timestamp = max(self._runtime.wall_ms(), self._head.timestamp if self._head else 0)
        data = await asyncio.to_thread(self._encode, known, served, timestamp)
        self._due = began + self._source.interval
        notes = Notes(applied=served.applied or 0, unseen=served.unseen)
        return _Pending(poll=Poll(data=data, notes=notes), asked_at=served.asked_at / 1000)

    async def _served(self, known: ClusterState) -> Served:
        try:
            served = await self._reader.read(known, not_before=self._notes.applied)
        except StaleBrokers as error:
            await self._require_same_cluster()
            self._behind_since = min(self._behind_since, monotonic()) if error.all_answered else math.inf
            if monotonic() - self._behind_since >= self._source.rewound_after:
                raise OtherHistory("the cluster's metadata log has gone back") from None
            raise
        self._behind_since = math.inf
        self._require_cluster(served.info.cluster_id)
        return served

    async def _require_same_cluster(self) -> None:
        self._require_cluster((await self._source.cluster.metadata(())).cluster_id)

    def _require_cluster(self, cluster_id: str | None) -> None:
        if cluster_id != self.identity.cluster_id:
            raise SourceChanged(f"the brokers now belong to cluster {shown_id(cluster_id or '')}")

    def _encode(self, known: ClusterState, served: Served, timestamp: int) -> bytes:
        state = merged(known, served)
        if self._head is None:
            return fold_snapshot(state, epoch=EPOCH, timestamp=timestamp)
        records = records_between(known, state, self._notes.unseen)
        return batch_of(records, state, offset=self._end, timestamp=timestamp) if records else b""

    async def _accept(self, pending: _Pending, active: ActiveSession) -> Reading:
        runs = await self._take(pending.poll.data) if pending.poll.data else []
        self._pending, self._notes, self._asked_at = None, pending.poll.notes, pending.asked_at
        self._context = coverage_context(self._notes.unseen, self._end)
        self._source.report(self._notes.unseen)
        if not runs:
            await self._store_base(active)
        return self._reading(runs, pending.asked_at)

    async def _from_peer(self, timeline: Timeline, polls: Polls, offset: int) -> Reading | None:
        """What is decided from `offset` on, if anything is."""
        while (newest := await polls.newest()) == offset:
            try:
                poll = await polls.decided(offset)
            except (MalformedData, NotEncrypted) as error:
                raise OtherHistory(f"the poll at offset {offset} cannot be read: {error}") from None
            if poll:
                runs = await self._take(poll.data)
                self._learn(poll.notes)
                return self._reading(runs, None)
        if newest is not None and newest < offset:
            return None
        catalog = await timeline.scan()
        if self._head is None and catalog.snapshots:
            raise SourceChanged("another daemon has begun this timeline")
        if self._head and catalog.ends[0] > offset:
            try:
                async with aclosing(read_runs(timeline, catalog, {0: offset}, catalog.ends)) as stored:
                    run = await anext(stored)
            except BackupDamaged as error:
                raise SourceChanged(f"another daemon has gone on, and {error}") from None
            self._learn(await self._stored_notes(timeline))
            return self._reading(await self._take(run.data), None)
        if newest is not None:
            raise OtherHistory(f"the end of timeline {timeline.info.number} has vanished")
        return None

    async def _take(self, data: bytes) -> list[Run]:
        """Move the head past something that is decided. Nothing may be awaited between this and a reading."""
        if (head := self._head) is None:
            self._move_to(await asyncio.to_thread(partial(load_snapshot, data, end_offset=START)))
            return []
        self._move_to(await asyncio.to_thread(_replayed, head, data))
        span = Span(partition=0, start=head.end_offset, end=self._end)
        return [run_of(span, ((batch, EPOCH) for batch in KafkaFraming().split(data)))]

    def _move_to(self, head: Snapshot) -> None:
        self._head = head
        self._begun.set()

    def _learn(self, notes: Notes) -> None:
        """A peer may have had other rights, and another broker."""
        unseen = tuple(dict.fromkeys((*self._notes.unseen, *notes.unseen)))
        self._notes = Notes(applied=max(self._notes.applied, notes.applied), unseen=unseen)

    def _reading(self, runs: Sequence[Run], asked_at: float | None) -> Reading:
        changes = sum(run.width for run in runs)
        return Reading(committed={0: self._end}, asked_at=asked_at, runs=runs, changes=changes)

    async def _store_base(self, active: ActiveSession) -> None:
        if active.shipper.side_files.base_needed is not None:
            await active.shipper.side_files.store_snapshots(urgent=True)

    async def _stored_notes(self, timeline: Timeline) -> Notes:
        polls, poll = Polls(timeline, allow_delete=False), None
        with suppress(MalformedData, NotEncrypted):
            while poll is None and (newest := await polls.newest()) is not None:
                poll = await polls.decided(newest)
        notes = poll.notes if poll else Notes()
        unseen = await stored_unseen(timeline)
        return notes if unseen is None else Notes(applied=notes.applied, unseen=unseen)


def _replayed(head: Snapshot, batches: bytes) -> Snapshot:
    replay = Replay(head)
    replay.feed(batches)
    return Snapshot(
        state=replay.state, end_offset=replay.next_offset, epoch=EPOCH, timestamp=replay.timestamp
    )
