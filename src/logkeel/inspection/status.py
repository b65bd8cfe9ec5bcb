"""What a store holds, from listings and a few headers. These classes are the JSON of `status`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from logkeel.archive.backup import Backup
from logkeel.archive.objects.header import Header
from logkeel.archive.objects.keys import TOPICS, Kind
from logkeel.archive.objects.ranges import Span, between, position
from logkeel.archive.reading.recency import sound_headers, window_edges, window_times
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog, Entry, Window
from logkeel.archive.rules.prune_plan import is_removed
from logkeel.archive.writing.gaps import unaccepted_gaps
from logkeel.base.tasks import fetch_all
from logkeel.base.times import iso_time
from logkeel.errors import StoreUnavailable
from logkeel.inspection.listed_store import list_topics_once
from logkeel.live.unseen import Unseen
from logkeel.sources.polled.coverage import stored_unseen


@dataclass(frozen=True, slots=True, kw_only=True)
class Restorable(Span):
    """A controller log can be restored to any offset from `start` to `end`; a topic has these offsets."""

    start_time: str | None = None
    end_time: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class GapStatus:
    kind: str
    detail: str
    recorded_at: str | None
    ranges: list[Span]
    unaccepted: bool
    """It makes checks fail: no snapshot makes it good, and nobody has accepted it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TimelineStatus:
    timeline: int
    cluster_id: str
    topic_id: str | None
    controller: bool
    opened_at: str | None
    reason: str
    parent: int | None
    removed: bool
    """By `prune --remove-timeline`."""
    position: int
    end_offsets: dict[int, int]
    last_captured_at: str | None
    age_seconds: float | None
    """Since the newest stored batch was captured. A quiet topic is old, and yet up to date."""
    restorable: list[Restorable]
    gaps: list[GapStatus]
    missing: list[Span]
    damaged: list[str]
    """Only what reading these few headers has shown. `verify` reads everything."""
    parts: int
    segments: int
    snapshots: int
    stored_bytes: int
    key_id: str | None
    """The key that the newest object is encrypted with."""
    unseen: list[Unseen]
    """What polling could not see when it last looked. Only the `metadata` log has any."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LogStatus:
    log: str
    timelines: list[TimelineStatus]
    unreadable_timelines: list[str]


async def backup_status(backup: Backup, logs: Sequence[str] | None = None) -> list[LogStatus]:
    """Of all logs, unless some are named."""
    listed = await list_topics_once(backup) if logs is None else backup

    async def status_of(log: str) -> LogStatus:
        if listed is not backup and log.startswith(TOPICS):
            with suppress(StoreUnavailable):
                status = await _log_status(listed, log)
                if not any(
                    [status.unreadable_timelines, *(x.missing or x.damaged for x in status.timelines)]
                ):
                    return status
        return await _log_status(backup, log)

    statuses = await fetch_all(await listed.logs() if logs is None else logs, status_of)
    return [status for status in statuses if status.timelines or status.unreadable_timelines]


async def _log_status(backup: Backup, log: str) -> LogStatus:
    found = await backup.timelines(log)
    timelines = [await timeline_status(timeline, await timeline.scan()) for timeline in found.readable]
    return LogStatus(log=log, timelines=timelines, unreadable_timelines=list(found.unreadable))


async def timeline_status(timeline: Timeline, catalog: Catalog) -> TimelineStatus:
    if not timeline.controller:
        status = topic_status(timeline.undamaged(catalog), now=timeline.runtime.wall())
        return replace(status, damaged=sorted(timeline.damage))
    catalog, headers = await sound_headers(timeline, catalog, _dating_objects)
    status = _status(catalog, headers, now=timeline.runtime.wall())
    return replace(status, damaged=sorted(timeline.damage), unseen=list(await stored_unseen(timeline) or ()))


def topic_status(catalog: Catalog, *, now: float) -> TimelineStatus:
    """Listing a topic has read all its headers."""
    newest = catalog.newest
    return _status(catalog, {newest.key: newest.header} if newest and newest.header else {}, now=now)


def _status(catalog: Catalog, headers: Mapping[str, Header], *, now: float) -> TimelineStatus:
    info = catalog.info
    newest = headers.get(catalog.newest.key) if catalog.newest else None
    kinds = [entry.name.kind for entry in catalog.entries]
    unaccepted = {gap.key for gap in unaccepted_gaps(catalog)}
    return TimelineStatus(
        timeline=info.number,
        cluster_id=info.identity.cluster_id,
        topic_id=info.identity.topic_id,
        controller=info.identity.controller,
        opened_at=iso_time(info.opened_at),
        reason=info.reason,
        parent=info.parent,
        removed=is_removed(catalog),
        position=position(catalog.ends),
        end_offsets=dict(sorted(catalog.ends.items())),
        last_captured_at=iso_time(newest.captured_at) if newest else None,
        age_seconds=round(now - newest.captured_at / 1000, 3) if newest else None,
        restorable=_restorable(catalog, headers),
        gaps=[
            GapStatus(
                kind=str(gap.kind),
                detail=gap.detail,
                recorded_at=iso_time(gap.recorded_at),
                ranges=[Span(partition=span.partition, start=span.start, end=span.end) for span in gap.spans],
                unaccepted=gap.key in unaccepted,
            )
            for gap in (*catalog.gaps, *catalog.lost_moments)
        ],
        missing=catalog.missing(),
        damaged=sorted(entry.key for entry in catalog.damaged),
        parts=kinds.count(Kind.PART),
        segments=kinds.count(Kind.SEGMENT),
        snapshots=kinds.count(Kind.SNAPSHOT),
        stored_bytes=sum(entry.stored_size for entry in catalog.entries),
        key_id=newest.encryption.key_id if newest and newest.encryption else None,
        unseen=[],
    )


def _dating_objects(catalog: Catalog) -> list[Entry | None]:
    return [catalog.newest, *(edge for window in catalog.windows for edge in window_edges(catalog, window))]


def _restorable(catalog: Catalog, headers: Mapping[str, Header]) -> list[Restorable]:
    def dated(window: Window) -> Restorable:
        first, last = map(iso_time, window_times(window_edges(catalog, window), headers))
        return Restorable(partition=0, start=window.start, end=window.end, start_time=first, end_time=last)

    if catalog.info.identity.controller:
        return [dated(window) for window in catalog.windows]
    kept = (piece for span in between(catalog.pruned, catalog.ends) for piece in catalog.covered.within(span))
    return [Restorable(partition=span.partition, start=span.start, end=span.end) for span in kept]
