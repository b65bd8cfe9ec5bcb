"""Moving one session's committed batches into one timeline.

Reading and writing run side by side, with the backlog between them. Objects appear singly and in order,
so one writer never leaves a hole. While the store is down the backlog fills, reading stops, and the source
is the buffer.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.ranges import Coverage, Offsets, Span, between, position, reached
from logkeel.archive.objects.runs import Disagreement, Run
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog, Gap
from logkeel.archive.rules.flush_policy import FlushPolicy, Pending, flush_due, should_stand_by
from logkeel.archive.source import OtherHistory, Reading, Session, SleepingSession
from logkeel.archive.writing.attach import Attachment
from logkeel.archive.writing.backlog import Backlog, Capture
from logkeel.archive.writing.gaps import is_loss, unaccepted_gaps
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.archive.writing.other_writers import OtherWriters
from logkeel.archive.writing.packer import Packer
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import GivenUp, Retrier
from logkeel.archive.writing.rounds import Rounds, RoundWriter
from logkeel.archive.writing.snapshot_uploader import SnapshotUploader
from logkeel.archive.writing.writer import Writer
from logkeel.base.backoff import Backoff
from logkeel.base.tasks import alongside, monotonic, wait_for
from logkeel.errors import LogkeelError, SourceChanged, SourceError, SourceUnavailable

_LAST_READ_SECONDS = 5.0

BeforeWrite = Callable[[Timeline, Sequence[Run]], Awaitable[None]]
"""Stores what should be in the store before these runs are."""


class Shipper:
    def __init__(
        self,
        attachment: Attachment,
        session: Session,
        progress: Progress,
        retrier: Retrier,
        policy: FlushPolicy,
        budget: MemoryBudget,
        before_write: BeforeWrite | None = None,
        rounds: Rounds | None = None,
    ) -> None:
        self._timeline = attachment.timeline
        self._session = session
        self._sleeping = session if isinstance(session, SleepingSession) else None
        self._progress = progress
        self._retrier = retrier
        self._policy = policy
        self._budget = budget
        self._before_write = before_write
        self._rounds = rounds
        self.writer = RoundWriter(self._timeline, rounds) if rounds else Writer(self._timeline)
        self.standby = False
        self.unaccepted_gaps: Sequence[Gap] = ()
        self.side_files = SnapshotUploader(self.writer, session, progress, retrier, lambda: self.standby)
        self.backlog = Backlog(attachment.cursor, keep_marks=not self._timeline.controller)
        self._packer = Packer(self.writer, self.backlog, policy.segment_bytes)
        self._peers = OtherWriters(self._timeline, attachment.catalog, attachment.cursor)
        self._news = asyncio.Event()
        self._room = asyncio.Event()
        self._wrote = asyncio.Event()
        self._wrote_own_part = False
        """Since the last look for peers. They write such parts too, and a listing for each topic is dear."""
        self._last_flush = -math.inf
        self._flush_at_once = False
        self._once = False
        self._reading = True
        self._settings_lacking = not self._timeline.controller
        """A topic's present settings are not known to be stored, so it might come back with others."""
        self._ended_by: SourceChanged | GivenUp | None = None
        """What ended the reading. It is raised once what was read before has been flushed."""

    async def follow(self, stop: asyncio.Event) -> None:
        """Ship until `stop`, then flush. Raises `SourceChanged`, after a flush, if the source does."""
        await self._run(lambda: self._read_until(stop), self._watch_peers(), self._keep_side_files())
        with suppress(TimeoutError, LogkeelError):
            async with asyncio.timeout(_LAST_READ_SECONDS):
                await self._store_side_files()

    async def catch_up(self) -> None:
        """Ship what is committed now."""
        self._once = True
        await self._run(self._read_to_end)
        await self._retrier.persist("side files", self._store_side_files)

    def note_catalog(self, catalog: Catalog, durable: Offsets) -> None:
        self.side_files.base_needed = catalog.base_needed
        self._note_gaps(catalog)
        self._progress.note_damage(catalog, durable)

    def _note_gaps(self, catalog: Catalog) -> None:
        self.unaccepted_gaps = unaccepted_gaps(catalog)
        self._progress.note_gaps(catalog, self.unaccepted_gaps)

    def _note_synced(self) -> None:
        """Let the staleness signal follow the backlog, unless the backup has a known flaw."""
        sound = self.side_files.base_needed is None and not self._settings_lacking
        if sound and self.backlog.synced_at is not None:
            self._progress.note_synced(self.backlog.synced_at)

    async def _run(self, read: Callable[[], Awaitable[None]], *others: Coroutine[Any, Any, None]) -> None:
        self._progress.backlog, self._progress.standby = self.backlog, False
        try:
            await alongside(self._write_all(), self._read_and_end(read), *others)
        finally:
            self._budget.release(self.backlog)
            self._leave_round()
            await self._packer.discard()
        if self._ended_by:
            raise self._ended_by

    async def _read_and_end(self, read: Callable[[], Awaitable[None]]) -> None:
        try:
            await read()
        except (SourceChanged, GivenUp) as error:
            self._ended_by = error
        self._reading, self._flush_at_once = False, True
        self._news.set()

    async def _read_until(self, stop: asyncio.Event) -> None:
        async def read_on() -> None:
            while not self._ended_by:
                await self._retrier.persist("read", self._read)
            raise self._ended_by

        await alongside(stop.wait(), read_on())
        self._flush_at_once = True
        self._news.set()
        # Kafka may have stopped first, and then there is nobody left to ask.
        with suppress(TimeoutError, SourceError):
            async with asyncio.timeout(_LAST_READ_SECONDS):
                if self._sleeping:
                    await self._sleeping.wind_down()
                await self._read()
                target = self.backlog.committed
                while not reached(self.backlog.cursor, target):
                    await self._read()

    async def _read_to_end(self) -> None:
        target: Offsets | None = None
        stalls = 0

        async def advance() -> None:
            nonlocal target, stalls
            before, had_room = self.backlog.cursor, self._room_now() > 0
            reading = await self._read()
            if target is None and reading.asked_at is not None:
                target = reading.committed
            stalls = stalls + 1 if had_room and self.backlog.cursor == before else 0
            # After one stall, the source may have a better reason to give.
            if target and stalls > 1 and not reached(before, target):
                raise SourceUnavailable(
                    f"the source stays at position {position(before)}, and its leader has committed "
                    f"{position(target)}; is this node running and part of the cluster?"
                )

        while target is None or not reached(self.backlog.cursor, target):
            await self._retrier.persist("read", advance)

    async def _read(self) -> Reading:
        if not self._room_now():
            self._room.clear()
            await wait_for(self._room, 1.0)
        reading = await self._session.read(self.backlog.cursor, self._room_now)
        self.backlog.add(reading, now=monotonic(), wall=self._timeline.runtime.wall())
        self._budget.update(self.backlog)
        self._note_synced()
        if self.backlog.captures:
            self._news.set()
        return reading

    def _room_now(self) -> int:
        return self._budget.room(self.backlog, self._policy.segment_bytes, self._packer.depth)

    async def _write_all(self) -> None:
        while self._reading or self.backlog.captures:
            self._news.clear()
            if (wait := self._time_to_flush()) > 0:
                await wait_for(self._news, None if wait == math.inf else wait)
            else:
                await self._retrier.persist("write", self._flush)
                self._leave_round()
                self._note_synced()

    def _time_to_flush(self) -> float:
        """A small part of a topic goes with the next round, even before it is due."""
        backlog, rounds = self.backlog, self._rounds
        small = rounds and backlog.captures and backlog.size < rounds.largest_part
        if not (rounds and small) or self.standby or backlog.captures[0].gap:
            self._leave_round()
            return self._due() - monotonic()
        if rounds.has_called(self.writer):
            return 0.0
        rounds.book(self.writer, self._news, self._due(), urgent=self._flush_at_once or not self._room_now())
        return math.inf

    def _leave_round(self) -> None:
        if self._rounds:
            self._rounds.leave(self.writer)

    def _due(self) -> float:
        backlog = self.backlog
        if not backlog.captures:
            return math.inf
        if self._flush_at_once:
            return -math.inf
        pending = Pending(
            oldest=backlog.captures[0].read_at,
            oldest_change=backlog.oldest_change.read_at if backlog.oldest_change else None,
            full=backlog.size >= self._policy.segment_bytes or not self._room_now(),
            catching_up=backlog.catching_up or self._once,
            behind_snapshot=self.side_files.snapshot_position > position(backlog.durable),
        )
        return flush_due(pending, self._policy, last_flush=self._last_flush, standby=self.standby)

    async def _flush(self) -> None:
        began, standby = monotonic(), self.standby
        if self.side_files.base_needed is not None and not self._ended_by:
            await self.side_files.store_snapshots()  # the base first, if the source has one
        if standby:
            await self._peers.look(self.backlog)
        if await self._adopt_stored():
            return
        if standby:
            if self._due() > began:
                return
            self.standby = self._progress.standby = False
            self._retrier.logger.info("taking over: no peer has stored what was due")
        if note := self.backlog.captures[0].gap:
            await self._cross_gap(self.backlog.captures[0], note)
        else:
            await self._upload(self.backlog.next_object(self._policy.segment_bytes))

    async def _adopt_stored(self) -> bool:
        try:
            count = await self._peers.count_stored(self.backlog)
        except Disagreement as error:
            raise OtherHistory(f"the source and the backup disagree: {error}") from None
        self._acknowledge(count)
        if count:
            await self._packer.discard()
        return count > 0

    async def _upload(self, captures: list[Capture]) -> None:
        self._last_flush = monotonic()
        if self._before_write:
            await self._before_write(self._timeline, [run for each in captures for run in each.runs])

        async def store() -> None:
            await self._retrier.persist("write", await self._packer.pack(captures, as_segment=self._once))

        if self._packer.is_full(captures):
            await alongside(store(), self._packer.pack_ahead(len(captures), self._news))
        else:
            await store()
        if (changed_at := self._acknowledge(len(captures))) is not None:
            self._progress.on_durable(monotonic() - changed_at)
        size = sum(capture.size for capture in captures)
        self._wrote_own_part |= not self._rounds or size >= self._rounds.largest_part
        self._wrote.set()

    def _acknowledge(self, count: int) -> float | None:
        if count and (last := self.backlog.captures[count - 1]).runs:
            self._progress.last_captured = last.captured_at
        changed_at = self.backlog.acknowledge(count)
        self._budget.update(self.backlog)
        self._room.set()
        return changed_at

    async def _cross_gap(self, capture: Capture, note: GapNote) -> None:
        """Base first and gap second, so that a crash between them leaves nothing half explained."""
        if note.kind.alarming and not (self._flush_at_once or self._once):
            await asyncio.sleep(capture.read_at + self._policy.gap_wait - monotonic())
        catalog = await self._timeline.scan()
        self._peers.learn(catalog.objects, self.backlog.durable)
        spans = Coverage([*catalog.covered, *catalog.excused]).holes(capture.spans)
        if note.kind is GapKind.TOMBSTONES:
            spans = [
                Span(partition=p, start=capture.before.get(p, 0), end=e) for p, e in capture.after.items()
            ]
        if spans:
            await self.side_files.store_snapshots(urgent=True)
            if note.kind is GapKind.TOMBSTONES:
                catalog = await self._timeline.scan()  # with the baseline that makes the gap good
            entry = await self.writer.write_gap(spans, note)
            self.side_files.expect([entry])
            catalog = replace(catalog, gap_records=(*catalog.gap_records, entry))
            lost = any(gap.key == entry.key and is_loss(catalog, gap) for gap in catalog.gaps)
            say = self._retrier.logger.error if lost else self._retrier.logger.info
            described = [span.describe(name_partition=not self._timeline.controller) for span in spans[:10]]
            say("recorded a gap", kind=str(note.kind), offsets=described, detail=note.detail)
        self._note_gaps(catalog)
        if holes := catalog.covered.holes(between(capture.before, capture.after)):
            self.side_files.need_base(holes[-1].end)
        self._acknowledge(1)

    async def _watch_peers(self) -> None:
        """A writer looks for peers soon after it starts to write, and then ever less often."""
        backoff, looks = Backoff(first=1, limit=60 if self._rounds else 15, jitter=0), 1
        while True:
            await self._wrote.wait()
            await asyncio.sleep(pause := backoff.delay(looks))
            self._wrote.clear()
            try:
                fresh = await self._peers.fresh_members(
                    self.backlog.durable, writer=self.writer.id, max_age=pause
                )
                if self._wrote_own_part:
                    self._wrote_own_part = False
                    fresh += await self._peers.fresh_parts(self.backlog.durable)
            except LogkeelError:
                continue  # the next write or listing reports it
            # A peer may be ahead by a moment only. Were that enough, two writers could both stand by.
            if any(part.end > position(self.backlog.cursor) for part in fresh):
                await asyncio.sleep(backoff.first)
            if should_stand_by(fresh, writer=self.writer.id, position=position(self.backlog.cursor)):
                self.standby = self._progress.standby = True
                looks = 1
                self._wrote.clear()
                self._retrier.logger.info("standing by: a peer is storing this log")
            else:
                looks += 1

    async def _keep_side_files(self) -> None:
        async def attempt() -> None:
            await self._store_side_files()
            self.side_files.require_base()

        try:
            while True:
                await self._retrier.persist("side files", attempt)
                await asyncio.sleep(self._policy.side_interval)
                if self._sleeping:
                    await self._sleeping.side_files_due()
        except SourceChanged as error:
            self._ended_by = error

    async def _store_side_files(self) -> None:
        await self.side_files.store_snapshots()
        try:
            await self.side_files.store_contexts()
        except LogkeelError:
            self._settings_lacking = not self._timeline.controller
            raise
        if self._settings_lacking:
            self._settings_lacking = False
            self._note_synced()
