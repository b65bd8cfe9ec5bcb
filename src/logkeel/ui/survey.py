"""Reading what `status` tells of a backup, and what `verify` tells without loading any object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.reading.recency import written_last
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.listing import listed
from logkeel.base.tasks import fetch_all
from logkeel.base.times import parse_time
from logkeel.errors import LogkeelError, StoreDenied, StoreUnavailable
from logkeel.formats.log_kinds import CLUSTER_LOGS, KRAFT_LOG
from logkeel.inspection.coverage.rules import TopicCoverage
from logkeel.inspection.coverage.survey import survey_backup
from logkeel.inspection.listed_store import ListedStore, list_topics_once
from logkeel.inspection.status import Restorable, TimelineStatus, timeline_status
from logkeel.inspection.verify.completeness import current_to, gap_findings, vanished, vanished_findings
from logkeel.replay.points import end_of, folded_base
from logkeel.replay.state_log import state_log
from logkeel.restore.kraft.evidence.formatted import Formatted, newest_if_formatted
from logkeel.sources.topics.selector import TopicSelector


@dataclass(frozen=True, slots=True, kw_only=True)
class TimelineSurvey:
    log: str
    status: TimelineStatus
    in_use: bool
    windows: tuple[tuple[int, int], ...]
    """The stretches of time that can be restored, in ms."""
    gaps: tuple[tuple[int, str, bool], ...]
    """When each was recorded, its kind, and whether it is still to be accepted."""
    current_to: int
    """When it was last known to lack no change."""

    @property
    def name(self) -> str:
        """As it stands in an address."""
        return f"{self.log}/{self.status.timeline}"


@dataclass(frozen=True, slots=True, kw_only=True)
class LogSurvey:
    log: str
    timelines: tuple[TimelineSurvey, ...] = ()
    faults: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    backup: Backup
    """It knows the topics as they were listed, and reads the other logs afresh."""
    now: int
    logs: tuple[LogSurvey, ...]
    coverage: TopicCoverage
    formatted: Formatted | None
    state_log: str

    @property
    def sources(self) -> list[TimelineSurvey]:
        """The timelines that tell of a cluster's changes. The first is the one to show unasked."""
        displaced = (KRAFT_LOG, self.formatted.before) if self.formatted else None
        found = (x for log in self.logs if log.log in CLUSTER_LOGS for x in log.timelines)
        return sorted(
            (each for each in found if not each.status.removed),
            key=lambda x: (x.log != self.state_log, (x.log, x.status.timeline) != displaced, not x.in_use),
        )


async def read_survey(backup: Backup, own: TopicSelector | None) -> Survey:
    now = backup.runtime.wall_ms()
    heartbeats = await Heartbeats(backup).read()  # before the listing, which must hold all that they name
    quick = await list_topics_once(backup)

    async def read(log: str) -> LogSurvey:
        found = await _try_log(quick, log, heartbeats.get(log))
        return await _try_log(backup, log, heartbeats.get(log)) if found.faults else found

    names = sorted({*await quick.logs(), *heartbeats}, key=lambda log: (log not in CLUSTER_LOGS, log))
    logs = tuple(log for log in await fetch_all(names, read) if log.timelines or log.faults)
    formatted, usual = None, KRAFT_LOG
    try:
        usual = await state_log(quick)
        formatted = await newest_if_formatted(quick)
        coverage = await survey_backup(quick, own, now=now)
    except (StoreUnavailable, StoreDenied):
        raise
    except LogkeelError as error:
        coverage = TopicCoverage(unchecked=(str(error),))
    return Survey(backup=quick, now=now, logs=logs, coverage=coverage, formatted=formatted, state_log=usual)


async def _try_log(backup: Backup, log: str, heartbeat: LogHeartbeat | None) -> LogSurvey:
    """One log that cannot be read must not hide the others."""
    try:
        return await _read_log(backup, log, heartbeat)
    except LogkeelError as error:
        if isinstance(error, StoreUnavailable) and not isinstance(backup.store, ListedStore):
            raise
        return LogSurvey(log=log, faults=(f"it cannot be read: {error}",))


async def _read_log(backup: Backup, log: str, heartbeat: LogHeartbeat | None) -> LogSurvey:
    found = await backup.timelines(log)
    faults = [f"{folder} is unreadable" for folder in found.unreadable]
    faults += (each.message for each in vanished_findings(log, await vanished(found, heartbeat)))
    newest = await written_last(found.readable) if found.readable else None
    timelines = []
    for timeline in found.readable:
        catalog = await timeline.scan()
        status = await timeline_status(timeline, catalog)
        in_use = timeline is newest and not status.removed
        until = await current_to(timeline, catalog, heartbeat)
        prefix = f"timeline {status.timeline}: " if len(found.readable) > 1 else ""
        faults += (prefix + fault for fault in _faults(status, catalog, in_use=in_use))
        gaps = ((parse_time(x.recorded_at), x.kind, x.unaccepted) for x in status.gaps if x.recorded_at)
        timelines.append(
            TimelineSurvey(
                log=log,
                status=status,
                in_use=in_use,
                windows=() if status.removed else tuple(_windows(status, catalog, until)),
                gaps=tuple(gaps),
                current_to=until,
            )
        )
    return LogSurvey(log=log, timelines=tuple(timelines), faults=tuple(faults))


def _faults(status: TimelineStatus, catalog: Catalog, *, in_use: bool) -> Iterator[str]:
    if status.damaged:
        yield f"damaged: {listed(status.damaged, 3)}; run `logkeel verify`"
    if status.missing:
        spans = [span.describe(name_partition=not status.controller) for span in status.missing]
        yield f"missing: {listed(spans, 3)}; run `logkeel verify`"
    yield from (finding.message for finding in gap_findings(catalog))
    if in_use:
        yield from (f"polling {each.reason}" for each in status.unseen if each.cause.fails)
        if status.controller and not _reaches_end(status.restorable, catalog):
            yield "its newest state cannot be restored"


def _reaches_end(windows: Sequence[Restorable], catalog: Catalog) -> bool:
    return any(window.end >= end_of(catalog)[0] for window in windows)


def _windows(status: TimelineStatus, catalog: Catalog, until: int) -> Iterator[tuple[int, int]]:
    """A quiet log can be restored for as long as a daemon has found that it had nothing more."""
    if not status.controller:
        yield min(_topic_start(catalog), until), until
        return
    for window in status.restorable:
        if window.start_time and window.end_time:
            # The snapshot that a cluster is formatted with bears no time.
            start = parse_time(window.start_time)
            end = max(parse_time(window.end_time), until if _reaches_end([window], catalog) else 0)
            yield min(start if start > 0 else catalog.info.opened_at, end), end


def _topic_start(catalog: Catalog) -> int:
    if (base := folded_base(catalog)) and base.header and base.header.snapshot:
        return base.header.snapshot.timestamp
    pruned = any(end > catalog.info.starts.get(partition, 0) for partition, end in catalog.pruned.items())
    kept = (entry.header.captured_at for entry in catalog.objects if entry.header)
    return min(kept, default=catalog.info.opened_at) if pruned else catalog.info.opened_at
