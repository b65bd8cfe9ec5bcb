"""Reading what a cut needs of one topic's backup."""

from bisect import bisect_right
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass

from logkeel.archive.heartbeats import LogHeartbeat
from logkeel.archive.objects.ranges import Coverage, Offsets, between, ends_of, furthest, reached
from logkeel.archive.objects.runs import Mark, Run
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.timeline import ObjectDamaged
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import ObjectMissing
from logkeel.formats.kafka.batch import walk
from logkeel.replay.cuts.history import NEVER, Decisions, PartitionHistory, moves_a_position, plain_batches
from logkeel.replay.selection import Selection
from logkeel.sources.topics.cut_evidence import TopicWatermarks, Watermarks

_CAPTURE_DELAY = 1_000
"""In ms. A daemon that keeps up sees a batch sooner than this: its longest poll takes half of it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredLog:
    """A topic's backup, and what else the store says of how far it reaches."""

    topic: str
    selection: Selection
    """Up to where it may be restored."""
    horizon: Offsets
    """Up to where it is read. Markers past a point prove the shares before it."""
    at: int | None = None
    horizon_at: int | None = None
    heartbeat: LogHeartbeat | None = None
    watermarks: tuple[TopicWatermarks, ...] = ()
    is_state: bool = False
    holds_positions: bool = False

    @property
    def synced_at(self) -> int:
        """When a daemon last found that the source had nothing that the backup lacks."""
        beat, catalog = self.heartbeat, self.selection.catalog
        sound = beat and beat.timeline == catalog.info and reached(catalog.ends, beat.ends)
        return beat.synced_at if beat and sound and beat.synced_at else NEVER

    @property
    def partitions(self) -> list[int]:
        watched = (number for each in self.watermarks for number in each.partitions)
        return sorted({*self.horizon, *watched})

    async def caught_up_at(self) -> int:
        """A time by which it was not behind. A log that is new has no heartbeat yet."""
        timeline, catalog = self.selection.timeline, self.selection.catalog
        if self.synced_at > NEVER or catalog.newest is None:
            return self.synced_at if self.synced_at > NEVER else catalog.info.opened_at
        watched = min((self.whole_until(n, catalog.ends.get(n, 0)) for n in self.partitions), default=NEVER)
        with suppress(ObjectDamaged, ObjectMissing):
            for run in (await timeline.load(catalog.newest)).runs:
                watched = max(watched, _last_live(run, NEVER))
        return watched

    def starts(self, since: int) -> Offsets:
        """Offsets below which nothing is later than this time."""
        catalog = self.selection.catalog
        early = (each for each in catalog.objects if each.header and each.header.captured_at < since)
        starts = furthest(catalog.floor, ends_of(span for each in early for span in each.spans))
        return {n: min(starts.get(n, 0), self.selection.ends.get(n, 0)) for n in self.partitions}

    def whole_until(self, number: int, end: int) -> int:
        """By heartbeat and watermarks: all that was acknowledged by then is below this offset."""
        times = [each.partitions.get(number, Watermarks()).whole_until(end) for each in self.watermarks]
        if self.heartbeat and end >= self.heartbeat.ends.get(number, 0):
            times.append(self.synced_at)
        return max((time for time in times if time is not None), default=NEVER)

    def read_until(self, number: int, last_live: int) -> int:
        catalog, end = self.selection.catalog, self.horizon.get(number, 0)
        times = [self.whole_until(number, end), last_live - _CAPTURE_DELAY]
        if 0 < end <= catalog.info.starts.get(number, 0):  # Kafka had deleted all of it
            times.append(catalog.info.opened_at)
        if self.horizon_at is not None and end < catalog.ends.get(number, 0):
            times.append(self.horizon_at - _CAPTURE_DELAY)
        return max(times)

    async def runs(self, starts: Offsets, bar: ProgressBar) -> AsyncGenerator[Run, None]:
        """Damage is passed over as a hole. Whoever restores the topic comes upon it again."""
        timeline, catalog = self.selection.timeline, self.selection.catalog
        ends = {number: min(end, catalog.ends.get(number, 0)) for number, end in self.horizon.items()}
        everything = Coverage(between({}, ends))
        async with aclosing(read_runs(timeline, catalog, starts, ends, skipping=everything)) as runs:
            async for run in runs:
                yield run
                bar.advance(run.width)


async def read_histories(log: StoredLog, since: int, bar: ProgressBar) -> list[PartitionHistory]:
    starts, ends = log.starts(since), log.selection.ends
    histories = {n: PartitionHistory((log.topic, n), starts[n], ends.get(n, 0)) for n in log.partitions}
    last_live, first_left_out = dict.fromkeys(histories, NEVER), {}
    async with aclosing(log.runs(starts, bar)) as runs:
        async for run in runs:
            history = histories[run.partition]
            if run.start > history.read_to:
                history.has_gap = True
            history.add(run.data)
            history.pass_to(run.end)
            last_live[run.partition] = _last_live(run, last_live[run.partition])
            if log.holds_positions:
                _add_positions(history, run)
            if log.at is not None and run.end > history.end and run.partition not in first_left_out:
                first_left_out[run.partition] = _written_after(run, history.end, log.at)
    for number, history in histories.items():
        if (horizon := log.horizon.get(number, 0)) > history.read_to:
            history.has_gap = True
            history.pass_to(horizon)
        history.read_until = max(history.newest, log.read_until(number, last_live[number]))
        history.whole_until = history.read_until
        if number in first_left_out:
            history.whole_until = max(first_left_out[number], log.whole_until(number, history.end))
        history.newest = max(history.newest, last_live[number])
        if log.at is not None:
            history.newest = min(history.newest, log.at)
        history.watched, history.is_state = bool(log.watermarks), log.is_state
    return list(histories.values())


async def read_decisions(log: StoredLog, since: int, bar: ProgressBar) -> Decisions:
    decisions, starts = Decisions(), log.starts(since)
    decisions.read_to, last_live = dict(starts), dict.fromkeys(starts, NEVER)
    async with aclosing(log.runs(starts, bar)) as runs:
        async for run in runs:
            decisions.add(run.partition, run.data)
            last_live[run.partition] = _last_live(run, last_live[run.partition])
    for number in starts:
        known = log.read_until(number, last_live[number])
        decisions.read_until[number] = max(known, decisions.read_until.get(number, NEVER))
    decisions.watched, decisions.opened_at = bool(log.watermarks), log.selection.catalog.info.opened_at
    return decisions


def _last_live(run: Run, before: int) -> int:
    return next((mark.time for mark in reversed(run.marks) if mark.live), before)


def _mark_at(run: Run, offset: int) -> Mark | None:
    index = bisect_right(run.marks, offset, key=lambda mark: mark.end)
    return run.marks[index] if index < len(run.marks) else None


def _add_positions(history: PartitionHistory, run: Run) -> None:
    """Each is dated by the daemon's clock, as watermarks are, unless it was read in a catch-up."""
    for header, batch in plain_batches(run.data):
        if moves_a_position(history.partition[0], batch):
            mark, time = _mark_at(run, header.base_offset), header.max_timestamp
            history.plain_offset.append(header.base_offset)
            history.plain_time.append(
                time if mark is None else mark.time if mark.live else min(time, mark.time)
            )


def _written_after(run: Run, offset: int, at: int) -> int:
    """A time before which the batch at this offset was not acknowledged, given that `at` leaves it out."""
    mark = _mark_at(run, offset)
    if mark is None or not mark.live:
        return at
    made = (
        header.base_timestamp for header, _ in walk(run.data, check_crc=False) if header.end_offset > offset
    )
    return max(mark.time - _CAPTURE_DELAY, min(next(made, NEVER), mark.time) - 1)
