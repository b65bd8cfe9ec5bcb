"""A topic as one log: the runs of all its partitions, gathered into readings."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import GapKind, GapNote, Identity
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import Offsets, Span, position
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.source import (
    LONGEST_READ,
    Continues,
    Contradicts,
    Opening,
    OtherHistory,
    Reading,
    SnapshotOffer,
)
from logkeel.base.tasks import cancel_all, monotonic, wait_for
from logkeel.errors import LogkeelError, SourceChanged, SourceError, SourceUnavailable
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.formats.topics.context import SUBJECT, TopicContext, encode_context
from logkeel.kafka.brokers.descriptions import Description
from logkeel.kafka.brokers.leaders import leader_of
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.sources.topics.client import TopicClient, answered, topic_id
from logkeel.sources.topics.context import ContextReader
from logkeel.sources.topics.continuity import (
    Discontinuity,
    ReadPosition,
    check_floor,
    offsets_of,
    read_positions,
)
from logkeel.sources.topics.last_records import check_last_records
from logkeel.sources.topics.stored_id import stored_topic_id
from logkeel.sources.topics.tail import Tail

_NO_CLUSTER_ID_YET = "redpanda.initializing"
_IDLE_READ = 1.0
_IDLE_READ_PER_TOPIC = 0.02
"""With many topics, each that is idle tells so less often."""
_DOUBT_PAUSE = 0.5
_BRIEF_PROBLEM = 5.0
"""A leader that moves, or a broker that restarts, is not worth a word."""
_REMIND_AFTER = 60.0
_SNAPSHOT_CHUNK = 4 * 2**20


class TopicSource:
    def __init__(
        self,
        client: TopicClient,
        name: str,
        *,
        once: bool = False,
        on_missing: Callable[[], None] = lambda: None,
    ) -> None:
        """With `once` nobody waits for a topic to appear, and a problem is raised as soon as it is met."""
        self.log = TOPICS + name
        self.name = name
        self.missing = False
        """Whether the cluster said so when it was last asked."""
        self._client = client
        self._once = once
        self._on_missing = on_missing
        self._was_there = False

    async def connect(self) -> "TopicSession":
        found = await self._client.describe.topic(self.name)
        if found.topic is None and self._was_there:
            self._on_missing()
        self.missing, self._was_there = found.topic is None, found.topic is not None
        if found.topic is None:
            raise (SourceError if self._once else SourceUnavailable)(
                f"topic {self.name!r} does not exist. If it was deleted by mistake, `logkeel restore topic` "
                "brings it back; if it is not needed, take it out of topics.include, or exclude it"
            )
        if not found.topic.partitions or found.cluster_id == _NO_CLUSTER_ID_YET:
            raise SourceUnavailable(f"topic {self.name!r} or its cluster is still being set up")
        return TopicSession(self._client, found.topic, _identity(found, found.topic), once=self._once)


def _identity(found: Description, topic: TopicInfo) -> Identity:
    return Identity(
        cluster_id=found.cluster_id or "",
        topic_id=topic_id(topic),
        batch_format=KafkaFraming.name,
        controller=False,
    )


class TopicSession:
    def __init__(self, client: TopicClient, topic: TopicInfo, identity: Identity, *, once: bool) -> None:
        self.identity = identity
        self.topic = topic
        self._client = client
        self._once = once
        self._places: dict[int, ReadPosition] = {}
        self._tails: dict[int, Tail] = {}
        self._ready: dict[int, Tail] = {}
        """The tails with a run, longest waiting first."""
        self._tasks: list[asyncio.Task[None]] = []
        self._news = asyncio.Event()
        self._side_news = asyncio.Event()
        self._may_sleep = not once
        self._room: Callable[[], int] = lambda: 0
        self._ended_by: BaseException | None = None
        self._remind_at = -math.inf
        self._offer: SnapshotOffer | None = None
        self._context_reader = ContextReader(client)
        self._context: tuple[TopicContext, Context] | None = None
        self._opened_at: int | None = None
        self._first_context: TopicContext | None = None
        """Read before a timeline is opened, in case the topic is deleted a moment later."""

    async def judge(self, timeline: Timeline, catalog: Catalog) -> Continues | Contradicts:
        """A partition without a leader is judged when it has one, before anything is read from it."""
        places, own_id = read_positions(catalog), self.identity.topic_id
        stored_id = await stored_topic_id(timeline) if own_id else None
        if stored_id not in (None, own_id):
            return Contradicts(reason=f"the topic id changed from {stored_id} to {own_id}")
        heard = set()

        async def discontinuity(partition: int) -> Discontinuity | None:
            if partition >= len(self.topic.partitions):
                return Discontinuity(reason=f"partition {partition} is gone", certain=False)
            leader = leader_of(self.topic, partition)
            if stored_id is None:  # an id that the backup has never seen proves nothing
                leader = leader._replace(topic_id=None)
            found = await self._client.discontinuity(leader, places[partition])
            found = found or await check_last_records(
                self._client, leader, places[partition], timeline, catalog
            )
            heard.add(partition)
            return found

        settled_at = monotonic() + self._client.timing.settle
        while discontinuities := [each for each in (await answered(places, discontinuity)).values() if each]:
            strongest = max(discontinuities, key=lambda each: each.certain)
            if strongest.certain or monotonic() >= settled_at:
                return Contradicts(reason=strongest.reason)
            await asyncio.sleep(_DOUBT_PAUSE)
            await self.refresh()
        if own_id and stored_id is None and (silent := places.keys() - heard):
            raise SourceUnavailable(
                f"topic {self.topic.name!r} has gained an id, and partition {min(silent)} has no leader yet "
                "to show that it is still the topic of the backup"
            )
        if catalog.pruned and (
            floor_fault := check_floor(catalog, await self._client.log_starts(self.topic))
        ):
            return Contradicts(reason=floor_fault.reason)
        self._places, self._opened_at, self._first_context = places, None, None
        return Continues(cursor=offsets_of(places))

    async def opening(self) -> Opening:
        """A partition without a leader starts at 0: what it turns out to lack is then a gap."""
        starts = await self._client.log_starts(self.topic)
        self._first_context = None
        with suppress(SourceError):  # the records matter more; `contexts` asks again, and reports it
            self._first_context = await self._context_reader.current(self.topic)
        await self.refresh()  # leaders are asked by name, and the name may have passed to another topic
        if not starts:
            raise SourceUnavailable(f"no leader of topic {self.topic.name!r} answers")
        self._places = {partition: ReadPosition(offset=start) for partition, start in starts.items()}
        self._opened_at = position(starts)
        return Opening(starts=starts)

    async def read(self, cursor: Offsets, room: Callable[[], int]) -> Reading:
        self._room = room
        first = not self._tails
        if first:
            self._start(cursor)
        if room():
            for tail in self._tails.values():
                tail.wake()
        began, deadline = monotonic(), math.inf
        while not self._has_news(first=first) and monotonic() < deadline:
            deadline = min(deadline, self._idle_until(began))
            self._news.clear()
            # A timeout would end the wait with an exception, which costs more than the reading.
            alarm = asyncio.get_running_loop().call_at(deadline, self._news.set)
            try:
                await self._news.wait()
            finally:
                alarm.cancel()
        if not self._ready:
            self._raise_problem()
        return self._reading()

    async def reread(self, span: Span, limit: int) -> Run:
        await self.refresh()
        leader = leader_of(self.topic, span.partition)
        tail = self._tails.get(span.partition)
        place = tail.place if tail else self._places.get(span.partition, ReadPosition(offset=span.end))
        if discontinuity := await self._client.discontinuity(leader, place):
            raise SourceUnavailable(discontinuity.reason)
        return await self._client.read_span(leader, span, limit)

    async def snapshots(self) -> Sequence[SnapshotOffer]:
        """Once the topic has changed, the runs that were read are stored without their baseline."""
        return [self._offer] if self._offer and not self._ended_by else []

    async def read_snapshot(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        for partition, end in sorted(offer.ends.items()):
            offset = 0
            while offset < end:
                try:
                    run = await self.reread(Span(partition=partition, start=offset, end=end), _SNAPSHOT_CHUNK)
                except SourceChanged as error:
                    self._end(error)
                    raise SourceUnavailable(str(error)) from None
                offset = run.end
                if run.width:
                    yield run

    async def contexts(self) -> Sequence[Context]:
        self._side_news.clear()
        first, self._first_context = self._first_context, None
        if first:
            self._side_news.set()  # the topic may have changed since
        if self._ended_by and first is None:
            return []
        current = first or await self._context_reader.current(self.topic)
        if self._context is None or self._context[0] != current:
            if first is None:
                await self.refresh()  # settings are asked for by name too
            places = self._places | {partition: tail.place for partition, tail in self._tails.items()}
            # The first context stands at the timeline's start, so that every point has one.
            at = position(offsets_of(places)) if self._opened_at is None else self._opened_at
            self._context = current, Context(subject=SUBJECT, position=at, files=encode_context(current))
            self._opened_at = None
        return [self._context[1]]

    async def side_files_due(self) -> None:
        if self._offer is None:
            await wait_for(self._side_news, self._context_reader.due - monotonic())

    async def wind_down(self) -> None:
        self._may_sleep = False
        await asyncio.sleep(self._client.fetcher.longest_pause)

    async def close(self) -> None:
        self._ended_by = self._ended_by or SourceChanged("the session is closed")
        self._client.followed.discard(self)
        await cancel_all(self._tasks)

    def room(self) -> int:
        return 0 if self._ended_by else self._room()

    async def refresh(self) -> None:
        """Learn the topic's leaders and partitions again."""
        found = await self._client.describe.topic(self.topic.name)
        if found.topic is None:
            # Without an id, nothing would tell a topic that comes back from the one that was deleted.
            changed = SourceChanged if self.identity.topic_id else OtherHistory
            raise changed(f"topic {self.topic.name!r} was deleted")
        if _identity(found, found.topic) != self.identity:
            raise SourceChanged(f"topic {self.topic.name!r} is no longer the same: its id or cluster changed")
        if found.topic.partitions and found.topic != self.topic:
            self.topic = found.topic
            self._side_news.set()
        if self._tails and not self._ended_by:
            for partition in range(len(self._tails), len(self.topic.partitions)):
                self._add_tail(partition, ReadPosition(offset=0))

    def note_emptied(self, partition: int, log_start: int) -> None:
        self._context_reader.note_emptied(partition, log_start)
        self._side_news.set()

    def notify(self, tail: Tail) -> None:
        if tail.run:
            self._ready[tail.partition] = tail
        self._news.set()

    def _start(self, cursor: Offsets) -> None:
        for partition in range(max(len(self.topic.partitions), max(cursor, default=0) + 1)):
            place = self._places.get(partition, ReadPosition(offset=0))
            self._add_tail(partition, replace(place, offset=cursor.get(partition, 0)))
        self._spawn(self._watch_partitions())
        self._client.followed.add(self)

    def _add_tail(self, partition: int, place: ReadPosition) -> None:
        self._tails[partition] = Tail(self._client, self, partition, place)
        self._spawn(self._tails[partition].follow())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda done: None if done.cancelled() else self._end(done.exception()))
        self._tasks.append(task)

    def _end(self, error: BaseException | None) -> None:
        self._ended_by = self._ended_by or error
        self._news.set()

    async def _watch_partitions(self) -> None:
        while True:
            await asyncio.sleep(self._client.next_round() - monotonic())
            try:
                await self.refresh()
                await self._watch_tombstone_setting()
            except SourceChanged:
                raise
            except SourceError:
                continue  # the tails meet the same problem, and report it

    async def _watch_tombstone_setting(self) -> None:
        if any(tail.is_behind for tail in self._tails.values()):
            setting = await self._client.tombstone_setting(self.topic.name)
            for tail in self._tails.values():
                tail.note_tombstone_setting(setting)

    def _idle_until(self, began: float) -> float:
        """A long wait ends on a whole second, so that many topics share one turn of the loop."""
        wait = min(len(self._client.followed) * _IDLE_READ_PER_TOPIC, LONGEST_READ)
        if wait < 2 * _IDLE_READ or not self._may_sleep:
            return began + _IDLE_READ
        for tail in self._tails.values():
            if tail.is_behind or tail.asked_at is None:
                return began + _IDLE_READ
        return math.floor(began + wait)

    def _has_news(self, *, first: bool) -> bool:
        if first:
            heard = all(tail.asked_at or tail.problem for tail in self._tails.values())
            return heard or self._ended_by is not None
        return bool(self._ready) or self._ended_by is not None

    def _raise_problem(self) -> None:
        """A read that fails is followed by a pause. So while other partitions work, it seldom fails."""
        if self._ended_by:
            raise self._ended_by
        now, brief = monotonic(), 0 if self._once else _BRIEF_PROBLEM
        problems: list[LogkeelError] = [
            tail.problem
            for tail in self._tails.values()
            if tail.problem and (now - tail.problem_since >= brief or not _is_transient(tail.problem))
        ]
        if problems and (self._once or len(problems) == len(self._tails) or now >= self._remind_at):
            self._remind_at = now + _REMIND_AFTER
            raise min(problems, key=_is_transient).with_traceback(None)

    def _reading(self) -> Reading:
        tails = self._tails.values()
        runs: list[Run] = []
        needs_baseline = False
        left = self._room()
        for tail in list(self._ready.values()):
            doubtful = tail.needs_baseline
            if not left and not runs:
                tail.drop()
            elif run := tail.take(left, at_least_one=not runs):
                runs.append(run)
                needs_baseline = needs_baseline or doubtful
                left = max(left - len(run.data), 0)
            else:
                continue
            del self._ready[tail.partition]
        committed = {tail.partition: tail.committed for tail in tails}
        asked = [tail.asked_at for tail in tails if tail.asked_at and not tail.problem]
        return Reading(
            committed=committed,
            asked_at=min(asked) if len(asked) == len(tails) else None,
            runs=runs,
            changes=sum(run.width for run in runs),
            more=any(tail.place.offset < tail.committed and not tail.problem for tail in tails),
            gap=self._offer_baseline(committed) if needs_baseline else None,
        )

    def _offer_baseline(self, ends: Offsets) -> GapNote:
        self._offer = SnapshotOffer(ends=ends, epoch=0, timestamp=int(time.time() * 1000), baseline=True)
        self._side_news.set()
        for tail in self._tails.values():
            tail.rebase(ends[tail.partition])
        return GapNote(
            kind=GapKind.TOMBSTONES,
            detail="compaction removed unread records, and tombstones may have been among them; a snapshot "
            "of the topic is the new baseline",
        )


def _is_transient(error: LogkeelError) -> bool:
    return isinstance(error, SourceUnavailable)
