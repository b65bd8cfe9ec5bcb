"""The cluster state at a point of a KRaft timeline: a snapshot, and the log from there to the cut.

Invariants:
- A replay never crosses offsets that the backup lacks.
- It starts from the newest snapshot that loads, at or below both the cut and every offset to be skipped.
"""

from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from logkeel.archive.objects.ranges import Span
from logkeel.archive.reading.reader import RangeUnavailable, read_runs, read_snapshot_file
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.base.progress_bar import NoProgressBar, ProgressBar
from logkeel.errors import BackupDamaged, MalformedData, ObjectMissing, UnsupportedVersion
from logkeel.metadata.state.replay import Observer, Replay
from logkeel.metadata.state.snapshot import Snapshot, load_snapshot
from logkeel.replay.points import damaged_tail, end_of

UNUSABLE_SNAPSHOT = (ObjectDamaged, ObjectMissing, MalformedData, UnsupportedVersion)
"""What `load_stored_snapshot` raises when another snapshot may do better."""
DECODING_COST = 64
"""Decoding a byte takes about as long as decompressing this many, which decides on a thread."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Base:
    entry: Entry | None
    """None where the replay starts from an empty state at offset 0."""
    snapshot: Snapshot | None
    passed_over: tuple[str, ...]
    """Why each newer snapshot was not used."""

    @property
    def offset(self) -> int:
        return self.entry.name.position if self.entry else 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayed:
    replay: Replay
    passed_over: tuple[str, ...]
    """Why each newer snapshot was not used. Worth a warning each."""


async def replay_timeline(
    timeline: Timeline,
    catalog: Catalog,
    end: int,
    *,
    skip_offsets: Collection[int] = (),
    until_timestamp: int | None = None,
    collect_faults: bool = False,
    observer: Observer | None = None,
    base_at_most: int | None = None,
    bar: ProgressBar | None = None,
) -> Replayed:
    """Replay everything below `end`. The other options are `Replay`'s.

    Where `end` is the end of the backup, the replay is left open for more batches. Where it is past that,
    the replay holds the whole backup and takes further batches up to `end`.
    """
    bar = bar or NoProgressBar()
    stored_end = end_of(catalog)[0]
    stop = min(end, stored_end)
    latest = min(stop, *skip_offsets, stop if base_at_most is None else base_at_most)
    base = await find_base(timeline, catalog, latest, stop, bar)
    replay = Replay(
        base.snapshot,
        before_offset=None if end == stored_end else end,
        until_timestamp=until_timestamp,
        skip_offsets=skip_offsets,
        collect_faults=collect_faults,
        observer=observer,
    )
    passed_over = base.passed_over
    del base  # the replay has its own copy of the state
    bar.begin("Replaying the log", stop - replay.next_offset)
    async with aclosing(feed_in_steps(timeline, catalog, replay, stop)) as steps:
        async for offsets in steps:
            bar.advance(offsets)
    return Replayed(replay=replay, passed_over=passed_over)


async def find_base(timeline: Timeline, catalog: Catalog, latest: int, end: int, bar: ProgressBar) -> Base:
    """The newest start at or below `latest` from which the log is whole up to `end`."""
    passed_over: list[str] = []
    candidates: Sequence[Entry | None] = [
        *(entry for entry in reversed(catalog.snapshots) if entry.name.position <= latest),
        None,
    ]
    for entry in candidates:
        start = entry.name.position if entry else 0
        if holes := catalog.covered.holes([Span(partition=0, start=start, end=end)]):
            break
        if entry is None:
            return Base(entry=None, snapshot=None, passed_over=tuple(passed_over))
        bar.begin(f"Loading the snapshot at offset {start}", 1)
        try:
            snapshot = await load_stored_snapshot(timeline, entry)
        except UNUSABLE_SNAPSHOT as error:
            passed_over.append(f"the snapshot at offset {start} cannot be used: {error}")
        else:
            bar.advance(1)
            return Base(entry=entry, snapshot=snapshot, passed_over=tuple(passed_over))
    unavailable: BackupDamaged = RangeUnavailable(timeline, catalog, holes[-1])
    if catalog.objects and holes[0].start >= (log_end := catalog.ends[0]) and not damaged_tail(catalog):
        unavailable = BackupDamaged(
            f"the stored log of {timeline} ends at offset {log_end}, and only snapshots reach further; "
            f"--before-offset {log_end} takes the whole log"
        )
    if passed_over:
        raise BackupDamaged(f"{'; '.join(passed_over)}; and before that, {unavailable}")
    if latest < holes[-1].end <= end and any(latest < e.name.position <= end for e in catalog.snapshots):
        raise BackupDamaged(f"this needs a replay from offset {latest} or earlier, but {unavailable}")
    raise unavailable


async def load_stored_snapshot(timeline: Timeline, entry: Entry) -> Snapshot:
    data = await read_snapshot_file(timeline, entry)
    work = partial(load_snapshot, data, end_offset=entry.name.position)
    return await timeline.runtime.compute(len(data) * DECODING_COST, work)


async def snapshot_after(timeline: Timeline, catalog: Catalog, offset: int) -> Snapshot | None:
    """The first that can be loaded."""
    for entry in catalog.snapshots:
        if entry.name.position > offset:
            with suppress(*UNUSABLE_SNAPSHOT):
                return await load_stored_snapshot(timeline, entry)
    return None


async def feed_in_steps(
    timeline: Timeline, catalog: Catalog, replay: Replay, end: int
) -> AsyncGenerator[int, None]:
    """Carry a replay on to `end`, or to where it stops. Yields how many offsets each object added."""
    if replay.stopped or replay.next_offset >= end:
        return
    async with aclosing(read_runs(timeline, catalog, {0: replay.next_offset}, {0: end})) as runs:
        async for run in runs:
            before = replay.next_offset
            await timeline.runtime.compute(len(run.data) * DECODING_COST, partial(replay.feed, run.data))
            yield replay.next_offset - before
            if replay.stopped:
                return
