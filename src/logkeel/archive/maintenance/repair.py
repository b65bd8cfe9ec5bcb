"""Filling holes in a timeline from the source, or admitting that they cannot be filled."""

from collections.abc import Sequence
from dataclasses import replace

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run, join
from logkeel.archive.reading.reader import any_reads_back
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.prune_plan import snapshots_at
from logkeel.archive.source import Session
from logkeel.archive.writing.retrier import Retrier
from logkeel.archive.writing.writer import Writer
from logkeel.errors import SourceCorrupt

_COMPACTED = "a damaged or missing range was read again after compaction had removed records from it"


async def refill(
    writer: Writer, session: Session, holes: Sequence[Span], retrier: Retrier, limit: int
) -> None:
    """Upload the holes again, in segments of about `limit` bytes. What the source lacks becomes a gap.

    A hole that is damaged in the source too stays. Its error is raised once the others are filled.
    """
    timeline = writer.timeline
    gathered: list[Run] = []
    ends: dict[int, int] = {}
    lost = []
    corruption: SourceCorrupt | None = None

    async def upload() -> None:
        runs = join(gathered, timeline.batch_format, exact=timeline.controller)
        gathered.clear()
        ends.clear()
        # The gap goes first, so that a crash cannot leave a thinner copy unexplained.
        if not timeline.controller and (edges := _compacted_edges(runs)):
            await writer.write_gap(edges, GapNote(kind=GapKind.TOMBSTONES, detail=_COMPACTED))
            retrier.logger.error("recorded a gap", kind=str(GapKind.TOMBSTONES), detail=_COMPACTED)
        entry = await writer.upload(await writer.seal_runs(Kind.SEGMENT, runs, timeline.runtime.wall_ms()))
        retrier.logger.warning("uploaded a missing or damaged range again", key=entry.key)

    async def read_again(hole: Span) -> None:
        cursor = hole.start
        while cursor < hole.end:
            run = await session.reread(Span(partition=hole.partition, start=cursor, end=hole.end), limit)
            if run.start > cursor:
                lost.append(Span(partition=hole.partition, start=cursor, end=min(run.start, hole.end)))
            if run.width:
                full = sum(len(held.data) for held in gathered) >= limit
                if full or ends.get(run.partition, run.start) != run.start:
                    await upload()
                gathered.append(run)
                ends[run.partition] = run.end
            cursor = run.end

    for hole in holes:
        try:
            await read_again(hole)
        except SourceCorrupt as error:
            corruption = corruption or error
    if gathered:
        await upload()
    if lost:
        await writer.write_gap(lost, GapNote(kind=GapKind.LOST))
        described = [span.describe(name_partition=not timeline.controller) for span in lost[:10]]
        retrier.logger.error("stored offsets are gone, and the source no longer has them", offsets=described)
    if corruption:
        raise corruption


def _compacted_edges(runs: Sequence[Run]) -> list[Span]:
    """The first and last offset of each run that may have lost a tombstone.

    The spans are empty: a gap over the whole run would excuse its next disappearance.
    """
    return [
        Span(partition=run.partition, start=offset, end=offset)
        for run in runs
        if run.records < run.width
        for offset in sorted({run.start, run.end - 1})
    ]


async def delete_replaced_snapshots(timeline: Timeline, catalog: Catalog) -> list[str]:
    """Delete each damaged snapshot, and its pieces, if another of the same offsets reads back."""
    deleted = []
    for entry in catalog.damaged:
        name = entry.name
        if name.kind is not Kind.SNAPSHOT or timeline.damage[entry.key].misplaced:
            continue
        if not (entry.header or timeline.controller):
            continue  # a topic's position does not tell its offsets
        if await any_reads_back(timeline, timeline.sound(snapshots_at(catalog, entry.snapshot_ends))):
            pieces = [
                piece.key
                for piece in (*catalog.pieces, *catalog.damaged)
                if piece.name == replace(name, kind=Kind.PIECE, piece=piece.name.piece)
            ]
            for keys in filter(None, ([entry.key], pieces)):
                await timeline.store.delete(keys)
                deleted += keys
    return deleted
