"""Reading a timeline back in order, around vanished and damaged objects."""

from bisect import bisect_right
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Coverage, Offsets, Span, between
from logkeel.archive.objects.runs import Run, cut, holds
from logkeel.archive.reading.overlap_check import Overlaps, check_overlap
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.rules.merge_plan import find_covers
from logkeel.base.tasks import prefetched
from logkeel.errors import BackupDamaged, ObjectMissing


class RangeUnavailable(BackupDamaged):
    """A read reached offsets that no sound object holds."""

    def __init__(self, timeline: Timeline, catalog: Catalog, span: Span) -> None:
        self.span = span
        self.catalog = catalog
        """The catalog as it now stands, which tells what is still restorable."""
        damaged = [entry.key for entry in catalog.damaged if any(span.overlaps(s) for s in entry.spans)]
        if catalog.excused.holds([span]):
            cause = "they are in a recorded gap, or older than the backup"
        elif damaged:
            cause = f"{damaged[0]} is damaged: {timeline.damage[damaged[0]].reason}"
        else:
            cause = "an object is missing or damaged"
        super().__init__(
            f"{timeline} lacks {span.describe(name_partition=not timeline.controller)}: {cause}. "
            "`logkeel verify` lists what can still be restored"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    entry: Entry
    spans: tuple[Span, ...]


def plan_reads(entries: Iterable[Entry], wanted: Iterable[Span]) -> list[Step]:
    """Few objects that hold as much of `wanted` as is stored, ordered so that each partition ascends."""
    copies: dict[int, list[tuple[Span, Entry]]] = {}
    for entry in entries:
        for span in entry.spans:
            copies.setdefault(span.partition, []).append((span, entry))
    queues = [deque(_cover(copies.get(span.partition, []), span)) for span in wanted]
    steps = []
    while queues := [queue for queue in queues if queue]:
        entry = min((queue[0][1] for queue in queues), key=lambda entry: (entry.name.position, entry.key))
        spans = tuple(queue.popleft()[0] for queue in queues if queue[0][1] is entry)
        steps.append(Step(entry=entry, spans=spans))
    return steps


def _cover(copies: list[tuple[Span, Entry]], wanted: Span) -> list[tuple[Span, Entry]]:
    ahead = deque(
        sorted((copy for copy in copies if copy[0].overlaps(wanted)), key=lambda copy: copy[0].start)
    )
    cursor, chosen = wanted.start, []
    while ahead and cursor < wanted.end:
        cursor = max(cursor, ahead[0][0].start)
        candidates = []
        while ahead and ahead[0][0].start <= cursor:
            candidates.append(ahead.popleft())
        span, entry = max(candidates, key=lambda copy: (copy[0].end, copy[1].name.size))
        if span.end > cursor:
            chosen.append(
                (Span(partition=span.partition, start=cursor, end=min(span.end, wanted.end)), entry)
            )
            cursor = span.end
    return chosen


async def read_runs(
    timeline: Timeline, catalog: Catalog, start: Offsets, end: Offsets, *, skipping: Coverage | None = None
) -> AsyncGenerator[Run, None]:
    """The batches that reach into [start, end), in order within each partition. Use with `aclosing`.

    Offsets that no sound object holds raise `RangeUnavailable` when they are reached, unless the caller
    has accepted their loss in `skipping`. Overlapping objects that differ raise `Disagreement`.
    """
    cursor = {partition: start.get(partition, 0) for partition in end}
    previous: dict[int, tuple[Run, Entry]] = {}

    def step_to(partition: int, offset: int) -> None:
        ahead = Span(partition=partition, start=cursor[partition], end=offset)
        if holes := (skipping or Coverage()).holes([ahead]):
            raise RangeUnavailable(timeline, catalog, holes[0])

    while True:
        catalog = catalog.without(timeline.damage)
        steps = plan_reads(catalog.objects, between(cursor, end))
        other_copies = _other_copies(catalog, steps) if timeline.controller else {}
        overlaps = Overlaps(() if timeline.controller else catalog.objects)
        loads = prefetched(steps, lambda step: timeline.load(step.entry), lambda step: step.entry.name.size)
        try:
            async with aclosing(loads):
                async for step, contents in loads:
                    runs = {run.partition: run for run in contents.runs}
                    for span in step.spans:
                        step_to(span.partition, span.start)
                        run = runs[span.partition]
                        if before := previous.get(span.partition):
                            check_overlap(timeline, *before, run, step.entry)
                        piece = cut(
                            run, max(span.start, cursor[span.partition]), span.end, timeline.batch_format
                        )
                        for other in other_copies.get(step.entry.key, ()):
                            check_overlap(
                                timeline, (await timeline.load(other)).runs[0], other, piece, step.entry
                            )
                        previous[span.partition] = (overlaps.for_overlap(run, step.entry), step.entry)
                        cursor[span.partition] = piece.end
                        yield piece
        except ObjectDamaged:
            if timeline.journals.unsound:  # what a damaged journal had replaced may still be there
                catalog = await timeline.scan()
            continue
        except ObjectMissing:
            listed, catalog = catalog, await timeline.scan()
            if catalog.objects == listed.objects:
                raise
            continue
        for span in between(cursor, end):
            step_to(span.partition, span.end)
        return


def _other_copies(catalog: Catalog, steps: Sequence[Step]) -> dict[str, list[Entry]]:
    """By a step's key, the other copies to compare it with, since they may be of another history.

    Under an object lock, every part that was ever merged is still there. But one writer's parts are of one
    history, and two logs that share a batch share all that precedes it. So of the objects that a segment
    covers, each writer's last one speaks for the rest.
    """
    chosen, covered = {step.entry.key for step in steps}, find_covers(catalog.objects)
    ends = [step.spans[0].end for step in steps]
    found: dict[str, dict[object, Entry]] = {}
    for entry in sorted(catalog.objects, key=lambda entry: entry.name.end):
        name = entry.name
        index = len(steps) if entry.key in chosen else bisect_right(ends, name.position)
        while index < len(steps) and steps[index].spans[0].start < name.end:
            group = (name.writer, name.kind) if entry.key in covered else entry.key
            found.setdefault(steps[index].entry.key, {})[group] = entry
            index += 1
    return {key: list(groups.values()) for key, groups in found.items()}


async def compare_with_store(timeline: Timeline, entries: Sequence[Entry], runs: Iterable[Run]) -> None:
    """Raise `Disagreement` if the last stored batches that overlap these runs are of another history.

    Two logs that share a batch share all that precedes it, so one object per partition settles it.
    """
    by_key: dict[str, tuple[Entry, list[Run]]] = {}
    for run in runs:
        overlapping = [
            (min(span.end, run.end), -entry.name.size, index)
            for index, entry in enumerate(entries)
            for span in entry.spans
            if span.overlaps(run)
        ]
        if overlapping:
            entry = entries[max(overlapping)[2]]
            by_key.setdefault(entry.key, (entry, []))[1].append(run)
    for entry, own_runs in by_key.values():
        stored = {run.partition: run for run in (await timeline.load(entry)).runs}
        for run in own_runs:
            copy = stored[run.partition]
            await timeline.runtime.compute(
                len(copy.data), partial(holds, copy, run, timeline.batch_format, exact=timeline.controller)
            )


async def read_snapshot(timeline: Timeline, snapshot: Entry) -> AsyncGenerator[Run, None]:
    """A snapshot's content in order. Raises `ObjectDamaged` if it, or a piece of it, is unreadable."""
    contents = await timeline.load(snapshot)
    for index in range(contents.header.snapshot.pieces if contents.header.snapshot else 0):
        name = replace(snapshot.name, kind=Kind.PIECE, piece=index)
        try:
            piece = await timeline.load(
                replace(snapshot, key=f"{timeline.folder}{name}", name=name, header=None)
            )
        except (ObjectDamaged, ObjectMissing) as error:
            await timeline.store.get(snapshot.key, first=1)  # if retention took it all, it is only missing
            raise timeline.mark_damaged(snapshot, f"a piece of it is unreadable ({error})") from None
        for run in piece.runs:
            yield run
    for run in contents.runs:
        yield run


async def any_reads_back(timeline: Timeline, snapshots: Iterable[Entry]) -> bool:
    for entry in snapshots:
        with suppress(ObjectDamaged, ObjectMissing):
            async for _ in read_snapshot(timeline, entry):
                pass
            return True
    return False


async def read_snapshot_file(timeline: Timeline, snapshot: Entry) -> bytes:
    """A controller's snapshot, as the file that its system wrote."""
    return b"".join([run.data async for run in read_snapshot(timeline, snapshot)])


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredContext:
    context: Context
    written_at: int
    disk_changed_at: int | None


async def read_context(
    timeline: Timeline,
    listed: Iterable[Entry],
    subject: str,
    *,
    at: int | None = None,
    written_by: int | None = None,
) -> StoredContext | None:
    """A subject's newest readable context at or below position `at`, from `timeline.list(Kind.CONTEXT)`.

    `written_by` is a time in ms. It goes by the headers, since a copy of the store has other file times.
    """
    own = [e for e in listed if e.name.subject == subject and (at is None or e.name.position <= at)]
    for place in sorted({entry.name.position for entry in own}, reverse=True):
        found = []
        for entry in own:
            stored = await _load_context(timeline, entry) if entry.name.position == place else None
            if stored and (written_by is None or stored.written_at <= written_by):
                found.append((stored.written_at, entry.name.serial, entry.key, stored))
        if found:
            return max(found)[-1]
    return None


async def _load_context(timeline: Timeline, entry: Entry) -> StoredContext | None:
    try:
        contents = await timeline.load(entry)
    except (ObjectDamaged, ObjectMissing):
        return None
    note = contents.header.context
    if note is None:
        return None
    content, files, place = b"".join(run.data for run in contents.runs), {}, 0
    for name, size in note.files:
        files[name] = content[place : place + size]
        place += size
    return StoredContext(
        context=Context(
            subject=entry.name.subject, position=entry.name.position, files=files, disk_id=note.disk_id
        ),
        written_at=contents.header.written_at,
        disk_changed_at=note.disk_changed_at,
    )
