"""Filling holes in a timeline from the source, or admitting that they cannot be filled."""

from collections.abc import Sequence

from logkeel.archive.faults import Faults
from logkeel.archive.header import GapKind, GapNote
from logkeel.archive.keys import Kind
from logkeel.archive.ranges import Span
from logkeel.archive.runs import Run, join
from logkeel.archive.source import Session
from logkeel.archive.writer import Writer


async def refill(writer: Writer, session: Session, holes: Sequence[Span], faults: Faults, limit: int) -> None:
    """Upload the holes again, in segments of about `limit` bytes. What the source lacks becomes a gap."""
    timeline = writer.timeline
    gathered: list[Run] = []
    ends: dict[int, int] = {}
    lost = []

    async def upload() -> None:
        runs = join(gathered, timeline.batch_format, exact=timeline.controller)
        gathered.clear()
        ends.clear()
        entry = await writer.upload(await writer.seal_runs(Kind.SEGMENT, runs, timeline.runtime.wall_ms()))
        faults.logger.warning("uploaded a missing or damaged range again", key=entry.key)

    for hole in holes:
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
    if gathered:
        await upload()
    if lost:
        await writer.write_gap(lost, GapNote(kind=GapKind.LOST))
        described = [span.describe(name_partition=not timeline.controller) for span in lost[:10]]
        faults.logger.error("stored offsets are gone, and the source no longer has them", offsets=described)
