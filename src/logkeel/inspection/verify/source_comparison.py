"""Asking a live source whether it has changes that its backup lacks. Nothing is written.

A working daemon is always a moment behind. So a log counts as behind only if it still lacks, after a wait, a
change that was committed when it was first looked at. No-ops are no changes.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from logkeel.archive.backup import Backup
from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.ranges import Offsets, Span, between, ends_of, furthest, reached
from logkeel.archive.reading.recency import last_captured, written_last
from logkeel.archive.source import Session, Source
from logkeel.archive.writing.attach import Attachment, find_timeline
from logkeel.base.listing import listed
from logkeel.base.tasks import fetch_all, monotonic
from logkeel.base.times import format_time
from logkeel.errors import SourceError, UnsupportedVersion
from logkeel.kafka.controllers.quorum import QuorumState

_READ_BYTES = 256 * 1024
_ANSWER_SECONDS = 60.0
_POLL_SECONDS = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Shortfall:
    message: str
    target: Offsets | None = None
    """What the source had committed at the first look."""
    lasting: bool = False
    """The next run of a daemon will not simply make up for it."""


Look = Callable[[Offsets | None], Awaitable[Shortfall | None]]
"""Compares one log, given the target of an earlier look. Raises `SourceError` if it cannot."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """By log. One that is in none of these was not asked about."""

    in_sync: set[str] = field(default_factory=set)
    lacks: dict[str, Shortfall] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


class _Undecidable(Exception):
    """The log's last minutes may be no-ops, and only the controllers could tell. Nothing is wrong."""


async def compare(looks: Mapping[str, Look], *, give_up_after: float) -> Comparison:
    result = Comparison()

    async def look(log: str) -> None:
        before = result.lacks.pop(log, None)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                lack = await looks[log](before.target if before else None)
        except _Undecidable:
            return
        except (SourceError, UnsupportedVersion, TimeoutError) as error:
            result.failures[log] = str(error) or f"the cluster gave no answer in {_ANSWER_SECONDS:.0f} s"
            return
        if lack:
            result.lacks[log] = lack
        else:
            result.in_sync.add(log)

    await fetch_all(looks, look)
    deadline = monotonic() + give_up_after
    while result.lacks and monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        await fetch_all(list(result.lacks), look)
    return result


async def look_at_source(backup: Backup, source: Source, target: Offsets | None) -> Shortfall | None:
    """By the rules with which a daemon would go on."""
    session = await source.connect()
    try:
        timelines = (await backup.timelines(source.log)).readable
        if not timelines:
            return Shortfall(message="the cluster has it, and the store has no backup of it", lasting=True)
        cluster_id = session.identity.cluster_id
        if all(timeline.info.identity.cluster_id != cluster_id for timeline in timelines):
            raise SourceError(f"the address leads to cluster {cluster_id}, and the backup is of another")
        found = await find_timeline(timelines, session, {})
        if not isinstance(found, Attachment):
            return Shortfall(message=f"no timeline holds what the cluster has now: {found}", lasting=True)
        return await _first_unstored(session, found, target)
    finally:
        await session.close()


async def _first_unstored(session: Session, found: Attachment, target: Offsets | None) -> Shortfall | None:
    def named(spans: list[Span]) -> str:
        return listed([span.describe(name_partition=not found.timeline.controller) for span in spans])

    cursor = stored = furthest(found.cursor, found.catalog.ends)
    while target is None or not reached(cursor, target):
        reading = await session.read(cursor, lambda: _READ_BYTES)
        runs = [
            run
            for run in reading.runs
            if target is None or cursor.get(run.partition, 0) < target.get(run.partition, 0)
        ]
        dropped = between(cursor, {run.partition: run.start for run in runs})
        if target is None and (reading.asked_at is not None or runs):
            target = furthest(reading.committed, ends_of(runs))
        if dropped and not (reading.gap and reading.gap.kind is GapKind.ROUTINE):
            message = f"the cluster has dropped {named(dropped)}, which the backup lacks"
            return Shortfall(message=message, target=target, lasting=True)
        if dropped or (runs and reading.changes):
            message = f"the cluster has {named(between(stored, target or {}))}, which the backup lacks"
            return Shortfall(message=message, target=target)
        cursor = furthest(cursor, ends_of(reading.runs))
        if reading.asked_at is not None and reached(cursor, reading.committed):
            break  # compaction may have removed the last offsets
    return None


async def look_at_quorum(
    backup: Backup, log: str, quorum: QuorumState, *, noop_wait: float
) -> Shortfall | None:
    """Where the log itself cannot be read, only an end that has stood still for longer than no-ops wait."""
    timelines = (await backup.timelines(log)).readable
    if not timelines:
        return Shortfall(message="the cluster has it, and the store has no backup of it", lasting=True)
    timeline = await written_last(timelines)
    if quorum.cluster_id not in (None, timeline.info.identity.cluster_id):
        raise SourceError(f"the address leads to cluster {quorum.cluster_id}, and the backup is of another")
    catalog = await timeline.scan()
    end, captured = catalog.ends.get(0, 0), await last_captured(timeline, catalog)
    if quorum.high_watermark <= end:
        return None
    if backup.runtime.wall() - captured / 1000 <= noop_wait:
        raise _Undecidable
    return Shortfall(
        message=f"the cluster has committed up to offset {quorum.high_watermark}, and the backup has "
        f"ended at {end} since {format_time(captured)}"
    )
