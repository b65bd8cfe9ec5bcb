"""Following one partition through its leaders.

Invariants:
- Nothing is fetched from a leader before it has shown that it holds what was read before, and again after
  every failure. Each fetch names the leader's epoch, so a change of leader is such a failure.
- At most one run waits to be taken, and the place moves only when it is taken.
- At its partition's end, a tail sleeps through answers that repeat the last one. They only move `asked_at`.
"""

import asyncio
import math
import time
from dataclasses import replace
from typing import Protocol

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.source import OtherHistory
from logkeel.base.backoff import Backoff
from logkeel.base.tasks import monotonic
from logkeel.errors import LogkeelError, SourceChanged, SourceUnavailable
from logkeel.kafka.brokers.fetching import Fetched, Known, OutOfRange, Pace
from logkeel.kafka.brokers.leaders import Leader, leader_of
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.sources.topics.batches import scan
from logkeel.sources.topics.client import TopicClient, corrupt, scan_fetched
from logkeel.sources.topics.continuity import Discontinuity, ReadPosition, Tip, TombstoneWatch

_BUSY_FOR = 5.0
_LASTING_PAUSE = 5.0
_ROOM_PAUSE = 1.0
_EMPTY_REPLIES = 5
_EMPTY_PAUSE = 0.1


class TailSession(Protocol):
    """What a tail needs from its topic's session."""

    topic: TopicInfo

    def room(self) -> int: ...

    async def refresh(self) -> None: ...

    def note_emptied(self, partition: int, log_start: int) -> None:
        """The leader has nothing left of what was read."""

    def notify(self, tail: "Tail") -> None:
        """The tail has a run, a problem, or its first answer."""


class Tail:
    def __init__(self, client: TopicClient, owner: TailSession, partition: int, place: ReadPosition) -> None:
        self.partition = partition
        self.place = place
        self.problem: LogkeelError | None = None
        self.problem_since = math.inf
        self.run: Run | None = None
        self.needs_baseline = False
        """Tombstones may be missing from the waiting run."""
        self._asked_at: float | None = None
        self._known: Known | None = None
        """While the leader is being asked again and again, and has nothing new to say."""
        self._watch = TombstoneWatch()
        self._baseline = 0
        self._client = client
        self._owner = owner
        self._room = owner.room
        self._high_watermark = 0
        self._log_start = 0
        self._fetched_start = -1
        self._taken = asyncio.Event()
        self._has_room = asyncio.Event()
        self._backoff = Backoff(first=0.05, limit=1.0)
        self._doubt_since: float | None = None
        self._busy_until = -math.inf
        self._empty_replies = 0
        self._empty_up_to = 0

    @property
    def asked_at(self) -> float | None:
        """The wall time just before the last request that the leader answered."""
        return (self._known and self._known.confirmed_at) or self._asked_at

    @property
    def committed(self) -> int:
        """Offsets that compaction has removed from the log's very end are passed with the next batch."""
        if self._high_watermark <= self._empty_up_to:
            return self.place.offset
        return max(self._high_watermark, self.place.offset)

    def take(self, limit: int, *, at_least_one: bool) -> Run | None:
        """Hand over the waiting run if it fits.

        With `at_least_one`, a run that is too large is cut, and its rest is fetched again. Otherwise it waits
        whole for the next reading.
        """
        run = self.run
        if run is not None and len(run.data) > limit:
            if not at_least_one:
                return None
            run = scan(run.data, run, limit=limit, check=False).run
        if run is not None:
            tip = self.place.tip
            if run.epochs and run.timestamps:
                tip = Tip(epoch=run.epochs[-1][0], end=run.end, newest=run.timestamps[1])
            if self.asked_at and not self.place.has_keys:
                self._watch = TombstoneWatch.begun(self.asked_at)
            self.place = ReadPosition(offset=run.end, tip=tip, has_keys=True)
            self._note_caught_up()
        self.drop()
        return run

    def drop(self) -> None:
        self.run, self.needs_baseline = None, False
        self._taken.set()

    def rebase(self, end: int) -> None:
        """A snapshot that is taken now accounts for the tombstones below `end`."""
        self._note_confirmed()
        self._baseline, self.needs_baseline = end, False
        self.place = replace(self.place, has_keys=self.place.has_keys or end > self.place.offset)
        if self.asked_at:
            self._watch = TombstoneWatch.begun(time.time())

    @property
    def is_behind(self) -> bool:
        return self.problem is not None or self.place.offset < self.committed

    def note_tombstone_setting(self, setting: str | None) -> None:
        self._note_confirmed()
        self._watch = self._watch.seen(setting, time.time())

    def wake(self) -> None:
        """There is room to read into."""
        self._has_room.set()

    async def follow(self) -> None:
        """Runs until the topic proves to have another history, and raises `SourceChanged` then."""
        while True:
            try:
                if self.problem:
                    await self._owner.refresh()
                leader = await self._checked_leader()
                while True:
                    await self._advance(leader)
            except SourceChanged:
                raise
            except LogkeelError as error:
                self.problem, self.problem_since = error, min(self.problem_since, monotonic())
                self._owner.notify(self)
                passing = isinstance(error, SourceUnavailable)
                await asyncio.sleep(self._backoff.next_delay() if passing else _LASTING_PAUSE)

    async def _checked_leader(self) -> Leader:
        topic = self._owner.topic
        if self.partition >= len(topic.partitions):
            raise self._error_for(Discontinuity(reason=f"partition {self.partition} is gone", certain=False))
        leader = leader_of(topic, self.partition)
        if discontinuity := await self._client.discontinuity(leader, self.place):
            raise self._error_for(discontinuity)
        self._doubt_since, self._log_start = None, 0
        return leader

    def _error_for(self, discontinuity: Discontinuity) -> LogkeelError:
        if self._doubt_since is None:
            self._doubt_since = monotonic()
        if discontinuity.certain or monotonic() - self._doubt_since >= self._client.timing.settle:
            return OtherHistory(discontinuity.reason)
        return SourceUnavailable(f"{discontinuity.reason}; waiting to see whether that lasts")

    async def _advance(self, leader: Leader) -> None:
        if not self._room():
            await self._await_room(leader)
            return
        offset = max(self.place.offset, self._log_start)
        try:
            fetched = await self._fetch(leader, offset)
        except OutOfRange:
            self._log_start = await self._client.leaders.log_start(leader)
            if self._log_start <= offset:
                raise
            return
        if fetched is None:
            return
        if fetched.high_watermark < offset:
            raise SourceUnavailable(f"the leader of {leader} has yet to learn that {offset} is committed")
        if fetched.log_start >= offset > 0:
            self._owner.note_emptied(self.partition, fetched.log_start)
        run = await self._run_from(leader, fetched, offset)
        news = run is not None or self._asked_at is None or self.problem is not None
        self._high_watermark, self._fetched_start = fetched.high_watermark, fetched.log_start
        self._asked_at = fetched.asked_at
        self.run, self.problem, self.problem_since = run, None, math.inf
        self._backoff.reset()
        if news:
            self._owner.notify(self)
        if run is None:
            self._note_caught_up()
            if self.committed > offset and not fetched.crowded:
                await self._note_empty_reply(leader)
            return
        del fetched, run
        self._busy_until, self._empty_replies = monotonic() + _BUSY_FOR, 0
        self._taken.clear()
        await self._taken.wait()

    async def _fetch(self, leader: Leader, offset: int) -> Fetched | None:
        pace = self._pace()
        if pace is not Pace.BEHIND and self.place.offset == offset <= self._high_watermark:
            until = self._busy_until if pace is Pace.BUSY else math.inf
            self._known = Known(
                high_watermark=self._high_watermark, log_start=self._fetched_start, until=until
            )
        try:
            return await self._client.fetcher.fetch(leader, offset, self._room, pace, self._known)
        finally:
            self._note_confirmed()
            self._known = None

    def _note_confirmed(self) -> None:
        """Take account of the answers that did not wake this tail."""
        if self._known and self._known.confirmed_at:
            self._asked_at, self._known.confirmed_at = self._known.confirmed_at, None
            self._note_caught_up()

    async def _run_from(self, leader: Leader, fetched: Fetched, offset: int) -> Run | None:
        place = self.place
        if fetched.data:
            span = Span(partition=self.partition, start=offset, end=fetched.high_watermark)
            scanned = await scan_fetched(fetched, span)
            if scanned.transactional:
                self._client.transactional.add(leader.topic)
            if scanned.run.width:
                if place.tip and scanned.run.start < place.tip.end:
                    raise OtherHistory(
                        f"partition {self.partition} has a batch across offset {place.tip.end}, where the "
                        "backup's last batch ends"
                    )
                self.needs_baseline = await self._may_have_missed_tombstones(leader, scanned.holes_end)
                return scanned.run
            if scanned.fault:
                self._high_watermark = fetched.high_watermark
                raise corrupt(leader, offset, scanned.fault)
        # With batches to come, the first of them tells where the gap ends: it may begin below the log start.
        if place.offset < offset == fetched.high_watermark:
            return Run(partition=self.partition, start=offset, end=offset)
        return None

    async def _may_have_missed_tombstones(self, leader: Leader, holes_end: int) -> bool:
        if not self.place.has_keys or holes_end <= self._baseline:
            return False
        self.note_tombstone_setting(await self._client.tombstone_setting(leader.topic))
        return holes_end > self._baseline and not self._watch.rules_out_a_miss  # the baseline may have moved

    async def _note_empty_reply(self, leader: Leader) -> None:
        """The leader sends nothing below its high watermark. Offsets are never skipped on that evidence."""
        self._empty_replies += 1
        if self._empty_replies < _EMPTY_REPLIES:
            await asyncio.sleep(_EMPTY_PAUSE)
            return
        self._empty_replies = 0
        if (await self._client.describe.config(leader.topic, "cleanup.policy")).compacted:
            self._empty_up_to = self._high_watermark

    async def _await_room(self, leader: Leader) -> None:
        self._has_room.clear()
        try:
            async with asyncio.timeout(_ROOM_PAUSE - monotonic() % _ROOM_PAUSE):
                await self._has_room.wait()
        except TimeoutError:
            self._high_watermark = await self._client.leaders.high_watermark(leader)

    def _pace(self) -> Pace:
        if self._asked_at is None or self.problem or self.committed > self.place.offset:
            return Pace.BEHIND
        return Pace.BUSY if monotonic() < self._busy_until else Pace.QUIET

    def _note_caught_up(self) -> None:
        if self._asked_at and self.place.offset >= self._high_watermark:
            self._watch = TombstoneWatch.begun(self._asked_at)
