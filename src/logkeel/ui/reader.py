"""What the page has read from the store, and is reading.

A read outlasts the request that began it, and every request for the same thing shares it. A result is used
again for a minute, or for longer if it was slow to get. A failure is reported once, and then tried again.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from logkeel.archive.backup import Backup
from logkeel.base.tasks import cancel_all, monotonic
from logkeel.base.times import parse_time
from logkeel.inspection.history.events import HistoryEvent, HistoryQuery
from logkeel.inspection.history.logs import log_events
from logkeel.replay.kraft_point import ClusterAt, cluster_at
from logkeel.replay.points import Point, choose_timeline
from logkeel.sources.topics.selector import TopicSelector
from logkeel.ui.survey import Survey, TimelineSurvey, read_survey
from logkeel.ui.tables import Table, cluster_tables

_T = TypeVar("_T")

MOST_CHANGES = 250_000
"""Of one stretch, the newest that are kept. Each takes about a kilobyte."""
USUAL_STRETCH = 7 * 86_400_000
"""How far before its end a timeline is read, in ms, unless an earlier time is asked for."""
_PREVIEW = 30 * 60_000
_PREVIEW_FROM_OFFSETS = 20_000
_PREVIEW_AFTER_SECONDS = 0.2
_LEAST_REUSE = 60.0
_REUSE_PER_SECOND_READ = 20


class StillReading(Exception):
    """Its message says how far the read has come."""


class Progress:
    def __init__(self, what: str) -> None:
        self.what, self.total, self.done = what, 0, 0

    def begin(self, what: str, total: int) -> None:
        self.what, self.total, self.done = what, total, 0

    def advance(self, amount: int) -> None:
        self.done += amount

    def __str__(self) -> str:
        if self.total > 1:
            return f"{self.what}: {100 * self.done // self.total}%"
        return f"{self.what}: {self.done:,} so far" if self.done > 1 else self.what


@dataclass(frozen=True, slots=True, kw_only=True)
class Stretch:
    """Every change in a range of time, oldest first."""

    events: Sequence[HistoryEvent]
    kinds: frozenset[str]
    since: int | None
    until: int | None
    cut_short: bool
    """There were more than `MOST_CHANGES`, so `since` is later than was asked for."""
    read_at: int

    def holds(self, since: int | None, until: int | None) -> bool:
        early = self.since is None or (since is not None and self.since <= since)
        return early and (self.until is None or (until is not None and until <= self.until))


@dataclass(frozen=True, kw_only=True)
class Moment:
    cluster: ClusterAt
    read_at: int

    @cached_property
    def tables(self) -> dict[str, Table]:
        return cluster_tables(self.cluster.state)


class _Read(Generic[_T]):
    def __init__(self, what: str, work: Callable[[Progress], Coroutine[Any, Any, _T]]) -> None:
        self.progress = Progress(what)
        self.task = asyncio.create_task(work(self.progress))
        self.task.add_done_callback(self._ended)
        self._began = monotonic()
        self._expires = float("inf")
        self.result: _T | None = None

    @property
    def expired(self) -> bool:
        return monotonic() > self._expires

    def _ended(self, task: "asyncio.Task[_T]") -> None:
        now = monotonic()
        self._expires = now + max(_LEAST_REUSE, _REUSE_PER_SECOND_READ * (now - self._began))
        if not task.cancelled() and task.exception() is None:
            self.result = task.result()


class _Reads(Generic[_T]):
    """The last few that were asked for."""

    def __init__(self, most: int) -> None:
        self.held: dict[Hashable, _Read[_T]] = {}
        self._most = most

    def start(
        self, key: Hashable, what: str, work: Callable[[Progress], Coroutine[Any, Any, _T]]
    ) -> _Read[_T]:
        read = self.held.pop(key, None)
        self.held[key] = read = read if read and not read.expired else _Read(what, work)
        if len(self.held) > self._most:
            self.held.pop(next(iter(self.held))).task.cancel()
        return read

    async def outcome(self, read: _Read[_T], patience: float) -> _T:
        await asyncio.wait([read.task], timeout=patience)
        if not read.task.done() or read.task.cancelled():
            raise StillReading(str(read.progress))
        if read.task.exception():
            self.held = {key: each for key, each in self.held.items() if each is not read}
        return read.task.result()

    async def clear(self) -> None:
        held, self.held = self.held, {}
        await cancel_all(read.task for read in held.values())


class Reader:
    """Each call raises `StillReading` if its answer takes longer than `patience` seconds."""

    def __init__(self, backup: Backup, own: TopicSelector | None = None, patience: float = 1.5) -> None:
        self.backup = backup
        self._own = own
        self._patience = patience
        self._surveys = _Reads[Survey](1)
        self._stretches = _Reads[Stretch](3)
        self._moments = _Reads[Moment](4)
        self._last_survey: Survey | None = None

    async def forget(self) -> None:
        self._last_survey = None
        for reads in (self._surveys, self._stretches, self._moments):
            await reads.clear()

    def start_survey(self) -> _Read[Survey]:
        return self._surveys.start(None, "Listing the logs", lambda _: read_survey(self.backup, self._own))

    async def survey(self) -> Survey:
        self._last_survey = await self._surveys.outcome(self.start_survey(), self._patience)
        return self._last_survey

    async def any_survey(self) -> Survey:
        """However old, if it has a timeline to show: for a view that only needs to know which there are."""
        return self._last_survey if self._last_survey and self._last_survey.sources else await self.survey()

    def start_changes(
        self, survey: Survey, source: TimelineSurvey, since: int | None = None, until: int | None = None
    ) -> _Read[Stretch]:
        usual = _usual_start(source, None)
        start = _usual_start(source, until) if since is None else since
        key = (source.name, start, until)
        for other, read in self._stretches.held.items():
            same_source = isinstance(other, tuple) and other[0] == source.name
            if same_source and read.result and not read.expired and read.result.holds(start, until):
                return read
        whole = self._stretches.held.get((source.name, usual, None))
        too_full = whole and whole.result and whole.result.cut_short
        within = usual is None or (start is not None and usual <= start)
        if within and not too_full and key not in self._stretches.held:
            # This also serves the ranges that are asked for next.
            return self._start_stretch(survey, source, usual, None, self._start_preview(survey, source))
        return self._start_stretch(survey, source, start, until)

    def _start_preview(self, survey: Survey, source: TimelineSurvey) -> _Read[Stretch] | None:
        since = _last_record_time(source) - _PREVIEW
        offsets = sum(window.end - window.start for window in source.status.restorable)
        if offsets < _PREVIEW_FROM_OFFSETS or not any(first < since for first, _ in source.windows):
            return None
        return self._start_stretch(survey, source, since, None)

    def _start_stretch(
        self,
        survey: Survey,
        source: TimelineSurvey,
        since: int | None,
        until: int | None,
        after: _Read[Stretch] | None = None,
    ) -> _Read[Stretch]:
        async def work(progress: Progress) -> Stretch:
            if after:  # two replays would share one core
                await asyncio.wait([after.task])
            query = HistoryQuery(since=since, until=until)
            return await _read_stretch(survey.backup, source, query, progress)

        return self._stretches.start((source.name, since, until), "Reading the changes", work)

    async def preview(self, survey: Survey, source: TimelineSurvey) -> Stretch | None:
        """The last half hour of a long timeline, while the rest is being read and if it has a change."""
        whole = self.start_changes(survey, source)
        await asyncio.wait([whole.task], timeout=_PREVIEW_AFTER_SECONDS)
        if whole.task.done() or (read := self._start_preview(survey, source)) is None:
            return None
        found = await self._stretches.outcome(read, self._patience)
        return found if found.events else None

    async def changes(
        self, survey: Survey, source: TimelineSurvey, since: int | None, until: int | None
    ) -> Stretch:
        found = await self._stretches.outcome(
            self.start_changes(survey, source, since, until), self._patience
        )
        if found.cut_short:  # only now is it known that the range may need a read of its own
            return await self._stretches.outcome(
                self.start_changes(survey, source, since, until), self._patience
            )
        return found

    async def moments(self, survey: Survey, *places: tuple[TimelineSurvey, Point]) -> list[Moment]:
        reads = [self._start_moment(survey, source, point) for source, point in places]
        return [await self._moments.outcome(read, self._patience) for read in reads]

    def _start_moment(self, survey: Survey, source: TimelineSurvey, point: Point) -> _Read[Moment]:
        point = replace(point, timeline=source.status.timeline)

        async def work(progress: Progress) -> Moment:
            now = self.backup.runtime.wall_ms()
            cluster = await cluster_at(survey.backup, point, progress, log=source.log)
            return Moment(cluster=cluster, read_at=now)

        return self._moments.start((source.log, point), "Finding the moment", work)


def _last_record_time(source: TimelineSurvey) -> int:
    """A log may have been captured long after that."""
    ends = (parse_time(window.end_time) for window in source.status.restorable if window.end_time)
    return max(ends, default=source.current_to)


def _usual_start(source: TimelineSurvey, until: int | None) -> int | None:
    """None if the timeline is no longer than the usual stretch."""
    last = _last_record_time(source)
    end = last if until is None else min(until, last)
    start = (end - USUAL_STRETCH) // 86_400_000 * 86_400_000
    return start if any(first < start for first, _ in source.windows) else None


async def _read_stretch(
    backup: Backup, source: TimelineSurvey, query: HistoryQuery, progress: Progress
) -> Stretch:
    now = backup.runtime.wall_ms()
    timeline = await choose_timeline(backup, source.log, source.status.timeline)
    kept: deque[HistoryEvent] = deque(maxlen=MOST_CHANGES)
    async with aclosing(log_events(timeline, query)) as events:
        async for event in events:
            if query.admits(event):
                kept.append(event)
                progress.advance(1)
    cut_short = progress.done > len(kept)
    return Stretch(
        events=list(kept),
        kinds=frozenset(event.kind for event in kept if not event.fault),
        since=kept[0].time + 1 if cut_short else query.since,
        until=query.until,
        cut_short=cut_short,
        read_at=now,
    )
