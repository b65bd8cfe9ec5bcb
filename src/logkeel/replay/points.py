"""From the point that an operator names to a timeline and the offsets to stop at."""

import difflib
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS, Kind
from logkeel.archive.objects.ranges import (
    Coverage,
    Offsets,
    Span,
    between,
    ends_of,
    furthest,
    position,
    reached,
)
from logkeel.archive.objects.runs import BatchFormat, Mark, Run
from logkeel.archive.reading.reader import Step, plan_reads, read_runs
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.rules.prune_plan import BEHIND_SNAPSHOT, floor_detail, is_removed
from logkeel.base.quoting import printable
from logkeel.base.times import format_time
from logkeel.errors import BackupDamaged, UsageError
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.restore_signature import FILLER_EPOCH, begins_restore, is_restored
from logkeel.formats.log_kinds import KRAFT_LOG, METADATA_LOG


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    """With nothing set: the end of the only timeline."""

    timeline: int | None = None
    at: int | None = None
    before_offset: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Cut:
    ends: Offsets
    """Everything below these offsets is in. `--before-offset` may put one inside a batch."""
    by_record_time: bool = False
    """A topic was cut by its records' timestamps, since that stretch was captured in a catch-up."""
    hole: Span | None = None
    """Offsets that the backup lacks come right after the cut, and may be from before the time asked for."""


async def find_log(backup: Backup, name: str) -> str:
    """The log that a name means. A topic may be named without `topics/`."""
    logs = await backup.logs()
    for log in (name.rstrip("/"), TOPICS + name):
        if log in logs:
            return log
    if not logs:
        raise UsageError(f"{backup.store.url} holds no backup; is that the store.url that the daemon used?")
    if name == KRAFT_LOG and METADATA_LOG in logs:
        raise UsageError(
            f"{backup.store.url} holds no {KRAFT_LOG} log. Its `{METADATA_LOG}` log was polled from the "
            "brokers, and cannot boot controllers: start a new cluster, and fill it with "
            "`logkeel restore metadata`"
        )
    close = difflib.get_close_matches(name, logs, cutoff=0.4) or logs[:10]
    raise UsageError(f"{backup.store.url} holds no log named {name!r}; it has {', '.join(close)}")


async def choose_timeline(backup: Backup, name: str, number: int | None) -> Timeline:
    """The newest timeline is often the accident itself, so among several none is ever guessed."""
    log = await find_log(backup, name)
    found = await backup.timelines(log)
    asked = [timeline for timeline in found.readable if number in (None, timeline.info.number)]
    if len(found.readable) > 1:
        kept = [timeline for timeline in asked if not await _was_removed(timeline)]
        if asked and not kept:
            raise UsageError(f"{asked[0]} was removed with `logkeel prune`, and holds nothing")
        asked = kept
    if len(asked) == 1 and (number is not None or not found.unreadable):
        return asked[0]
    if not found.readable:
        error = BackupDamaged if found.unreadable else UsageError
        raise error(f"{backup.store.url} holds no readable timeline of {log}")
    lines = [await _describe(timeline) for timeline in asked or found.readable]
    lines += [f"  {folder}: unreadable" for folder in found.unreadable]
    problem = "several timelines" if number is None else f"no readable timeline {number}"
    raise UsageError("\n".join([f"{log} has {problem}; choose one with --timeline:", *map(printable, lines)]))


async def _was_removed(timeline: Timeline) -> bool:
    return bool(await timeline.list(Kind.GAP)) and is_removed(await timeline.scan())


async def _describe(timeline: Timeline) -> str:
    info, catalog = timeline.info, await timeline.scan()
    return (
        f"  {info.number}: opened {format_time(info.opened_at)} ({info.reason}), last written "
        f"{format_time(await last_captured(timeline, catalog))}, ends at position {position(catalog.ends)}"
    )


def end_of(catalog: Catalog) -> Offsets:
    """A controller's snapshot can be stored before the log up to it is."""
    if catalog.info.identity.controller:
        return furthest({0: 0}, catalog.ends, *(entry.snapshot_ends for entry in catalog.snapshots[-1:]))
    return catalog.ends


def damaged_tail(catalog: Catalog) -> list[Entry]:
    """Objects past the end. A topic's ranges come from headers, so a damaged one leaves no hole there."""
    end = position(catalog.ends)
    return [e for e in catalog.damaged if e.name.kind in (Kind.PART, Kind.SEGMENT) and e.name.end > end]


def folded_base(catalog: Catalog) -> Entry | None:
    """The snapshot in which retention keeps what is still live of a topic's pruned offsets."""
    if catalog.info.identity.controller or floor_detail(catalog) != BEHIND_SNAPSHOT:
        return None
    return next((entry for entry in catalog.snapshots if reached(entry.snapshot_ends, catalog.pruned)), None)


async def resolve_cut(timeline: Timeline, catalog: Catalog, point: Point) -> Cut:
    ends = end_of(catalog)
    if point.at is not None and point.before_offset is not None:
        raise UsageError("give --at or --before-offset, not both")
    if point.before_offset is not None:
        if len(ends) > 1:
            raise UsageError(
                f"{timeline.info.log} has {len(ends)} partitions, so it needs --at, not an offset"
            )
        if point.before_offset > ends.get(0, 0):
            raise UsageError(
                f"{timeline} ends before offset {ends.get(0, 0)}, short of {point.before_offset}"
            )
        if not timeline.controller and point.before_offset < catalog.pruned.get(0, 0):
            raise UsageError(f"retention has given up {timeline} before offset {catalog.pruned[0]}")
        return Cut(ends={0: point.before_offset})
    if point.at is None:
        return Cut(ends=ends)
    if not timeline.controller:
        return await _cut_topic(timeline, catalog, point.at)
    cut = await _cut_controller(timeline, catalog, point.at)
    if cut.hole or cut.ends[0] >= catalog.ends.get(0, 0):
        cut = await _use_later_snapshot(timeline, catalog, cut, point.at)
    if not cut.ends[0]:
        raise UsageError(
            f"{timeline} holds nothing from before {format_time(point.at)}; see `logkeel status`"
        )
    return cut


async def _cut_controller(timeline: Timeline, catalog: Catalog, at: int) -> Cut:
    """Before the first batch that is later than `at`. Bisection takes timestamps to rise, as they do."""
    whole = Span(partition=0, start=0, end=catalog.ends.get(0, 0))  # a damaged last object leaves a hole
    while True:
        with suppress(ObjectDamaged):
            return await _bisect(timeline, plan_reads(timeline.sound(catalog.objects), [whole]), whole, at)


async def _bisect(timeline: Timeline, steps: Sequence[Step], whole: Span, at: int) -> Cut:
    low, high = 0, len(steps)
    while low < high:
        middle = (low + high) // 2
        times = (await timeline.header(steps[middle].entry)).partitions[0].timestamps
        low, high = (low, middle) if times and times[1] > at else (middle + 1, high)
    end = steps[low - 1].spans[0].end if low else 0
    ahead = steps[low].spans[0].start if low < len(steps) else whole.end
    if low < len(steps):
        run = (await timeline.load(steps[low].entry)).runs[0]
        for batch in timeline.batch_format.split(run.data):
            if batch.timestamp > at:
                break
            end = ahead = max(end, batch.end)
    return Cut(ends={0: end}, hole=Span(partition=0, start=end, end=ahead) if ahead > end else None)


async def _use_later_snapshot(timeline: Timeline, catalog: Catalog, cut: Cut, at: int) -> Cut:
    limit = cut.hole.end if cut.hole else end_of(catalog)[0]
    for entry in reversed(catalog.snapshots):
        offset = entry.name.position
        if cut.ends[0] < offset <= limit:
            note = None
            with suppress(ObjectDamaged):
                note = (await timeline.header(entry)).snapshot
            if note and note.timestamp <= at:
                hole = Span(partition=0, start=offset, end=limit) if cut.hole and offset < limit else None
                return Cut(ends={0: offset}, hole=hole)
    return cut


async def _cut_topic(timeline: Timeline, catalog: Catalog, at: int) -> Cut:
    base = folded_base(catalog)
    if base and base.header and base.header.snapshot and at < base.header.snapshot.timestamp:
        raise UsageError(
            f"retention has given up {timeline} before {format_time(base.header.snapshot.timestamp)}, "
            f"so it cannot be restored to {format_time(at)}"
        )
    early = [entry for entry in catalog.objects if entry.header and entry.header.captured_at <= at]
    ends = furthest(
        dict.fromkeys(catalog.ends, 0),
        catalog.floor,
        ends_of(span for entry in early for span in entry.spans),
    )
    open_partitions = {span.partition for span in between(ends, catalog.ends)}
    everything = Coverage(between({}, catalog.ends))
    by_record_time, hole = False, None
    restores = _UndatedRestores({span.partition for span in between(catalog.floor, ends)})
    async with aclosing(read_runs(timeline, catalog, dict(ends), catalog.ends, skipping=everything)) as runs:
        async for run in runs:
            if run.partition not in open_partitions:
                continue
            end, guessed = _end_by_time(run, at, timeline.batch_format)
            restores.follow(run, end, at)
            by_record_time = by_record_time or guessed
            if end > run.start:
                ends[run.partition] = end
            elif run.start > ends[run.partition]:
                hole = Span(partition=run.partition, start=ends[run.partition], end=run.start)
            if end < run.end:
                open_partitions.remove(run.partition)
            if not open_partitions:
                break
    return Cut(ends=ends | restores.starts, by_record_time=by_record_time, hole=hole)


class _UndatedRestores:
    """A restore's records bear their old timestamps, so these do not show that it had run by some moment.

    Where one follows earlier records, it takes a mark to show that, or another producer's record after it.
    """

    def __init__(self, written: set[int]) -> None:
        self.starts: dict[int, int] = {}
        self._written = written

    def follow(self, run: Run, end: int, at: int) -> None:
        dated = max((mark.end for mark in run.marks if mark.time <= at), default=0)
        for header, _ in walk(run.data, check_crc=False):
            if header.base_offset >= end:
                return
            if header.producer_epoch == FILLER_EPOCH:
                continue
            if header.base_offset < dated or not is_restored(header):
                self.starts.pop(run.partition, None)
            elif begins_restore(header) and run.partition in self._written:
                self.starts.setdefault(run.partition, header.base_offset)
            self._written.add(run.partition)


def _end_by_time(run: Run, at: int, batch_format: BatchFormat) -> tuple[int, bool]:
    """How much of a run was there at `at`, and whether record timestamps had to tell."""
    end, guessed = run.start, False
    batches = batch_format.split(run.data)
    for mark in (*run.marks, Mark(run.end, 2**63, False)):
        if mark.end <= end:
            continue
        if mark.time > at:
            if mark.live:
                break
            guessed = True
            for batch in batches:
                if batch.end > end and batch.timestamp > at:
                    return max(end, batch.start), True
                if batch.end >= mark.end:
                    break
        end = mark.end
    return end, guessed
