"""Verifying a whole backup: its objects, its gaps, its age, and how it compares with the cluster."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.reading.recency import written_last
from logkeel.archive.rules.prune_plan import is_removed
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.base.times import iso_time
from logkeel.errors import BackupDamaged
from logkeel.formats.log_kinds import METADATA_LOG
from logkeel.inspection.verify.completeness import (
    age_findings,
    current_to,
    find_known_log,
    gap_findings,
    unseen_findings,
    vanished,
    vanished_findings,
)
from logkeel.inspection.verify.source_comparison import Comparison
from logkeel.inspection.verify.timeline import Finding, Verdict, verify_timeline


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    log: str | None
    timeline: int | None
    replay: bool
    max_age: float | None
    given_up: Collection[str] = ()
    """Logs that nobody wants kept up to date any more."""
    must_compare: bool = False
    """A log that cannot be compared with the cluster is a problem. Otherwise the cluster may be lost."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LogVerdict:
    """What concerns a log as a whole."""

    log: str
    current_to: str | None
    """When the backup was last known to lack no change."""
    compared: bool
    not_compared: str | None
    """Why not, if there was an address to ask."""
    findings: list[Finding]


@dataclass(frozen=True, slots=True, kw_only=True)
class BackupVerdict:
    timelines: list[Verdict]
    logs: list[LogVerdict]
    unreadable_timelines: list[str]

    @property
    def problems(self) -> int:
        findings = sum(len(each.findings) for each in self.timelines) + sum(
            len(x.findings) for x in self.logs
        )
        return findings + len(self.unreadable_timelines)


Compare = Callable[[Sequence[str], bool], Awaitable[Comparison]]
"""Takes the logs, and whether to add those that the cluster has and the store should."""


async def verify_backup(
    backup: Backup, scope: Scope, compare: Compare | None, bar: ProgressBar
) -> BackupVerdict:
    heartbeats = await Heartbeats(backup).read()
    logs = (
        [await find_known_log(backup, scope.log)]
        if scope.log
        else sorted({*await backup.logs(), *heartbeats})
    )
    verdicts: list[Verdict] = []
    unreadable: list[str] = []
    for log in logs:
        found = await backup.timelines(log)
        unreadable += found.unreadable
        for timeline in (each for each in found.readable if scope.timeline in (None, each.info.number)):
            verdict = await verify_timeline(
                timeline, bar, replay=scope.replay, newest=timeline is found.readable[-1]
            )
            gaps = gap_findings(await timeline.scan()) if verdict.status.gaps else []
            verdicts.append(replace(verdict, findings=[*verdict.findings, *gaps]))
    if not (verdicts or unreadable) and (scope.timeline or heartbeats.keys().isdisjoint(logs)):
        raise BackupDamaged(
            f"{backup.store.url} holds no backup{' with that timeline' if scope.timeline else ''}"
        )
    stored = {verdict.log for verdict in verdicts}
    comparison = Comparison()
    # An operator who names a timeline is looking at the past, which the cluster has left behind.
    if compare and scope.timeline is None:
        bar.begin("Comparing with the cluster", 1)
        comparison = await compare(sorted(stored.difference(scope.given_up)), scope.log is None)
    judged = (
        stored
        if scope.timeline
        else {*stored, *(log for log in logs if log in heartbeats), *comparison.lacks}
    )
    heartbeats = await Heartbeats(backup).read()  # reading everything may have taken hours
    whole = await fetch_all(
        sorted(judged), lambda log: _judge_log(backup, log, scope, heartbeats.get(log), comparison)
    )
    return BackupVerdict(timelines=verdicts, logs=whole, unreadable_timelines=unreadable)


async def _judge_log(
    backup: Backup, log: str, scope: Scope, heartbeat: LogHeartbeat | None, comparison: Comparison
) -> LogVerdict:
    found, now = await backup.timelines(log), backup.runtime.wall_ms()
    findings = []
    if scope.timeline in (None, heartbeat.timeline.number if heartbeat else None):
        findings += vanished_findings(log, await vanished(found, heartbeat))
    moment = now if log in comparison.in_sync else None
    chosen = [each for each in found.readable if scope.timeline in (None, each.info.number)]
    if chosen and not scope.timeline and log == METADATA_LOG:
        findings += await unseen_findings(await written_last(chosen))
    if chosen and moment is None:
        timeline = await written_last(chosen)
        if not is_removed(catalog := await timeline.scan()):
            moment = await current_to(timeline, catalog, heartbeat)
    if moment is not None and log not in scope.given_up:
        findings += age_findings(moment, now=now, max_age=scope.max_age)
    if (lack := comparison.lacks.get(log)) and (lack.lasting or scope.max_age is None):
        advice = (
            ""
            if lack.lasting
            else ". If the backup is made by `run --once`, say with --max-age how old it may be"
        )
        message = f"{lack.message}. Either no daemon keeps up, or its newest objects were deleted{advice}"
        findings.append(Finding(kind="behind", message=message))
    if (failure := comparison.failures.get(log)) and scope.must_compare:
        findings.append(
            Finding(kind="not_compared", message=f"it cannot be compared with the cluster: {failure}")
        )
    return LogVerdict(
        log=log,
        current_to=iso_time(moment),
        compared=log in comparison.in_sync or lack is not None,
        not_compared=failure,
        findings=findings,
    )
