"""A whole drill. It only reads the store, and a log that fails keeps no other from being tried."""

import time
from dataclasses import dataclass
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.checks import Outcome, warned
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.times import iso_time
from logkeel.drill.boot import boot
from logkeel.drill.installation import Installation
from logkeel.drill.logs import RestoredLog, restore_log
from logkeel.drill.report import KafkaResult, LogResult, Report
from logkeel.drill.scratch import scratch_in
from logkeel.drill.topics_cut import TopicsCut, cut_all_topics
from logkeel.errors import BackupDamaged, ConfigError, LogkeelError, Refused, UsageError
from logkeel.formats.log_kinds import KRAFT_LOG, METADATA_LOG
from logkeel.inspection.coverage.survey import survey_backup
from logkeel.inspection.verify.completeness import (
    age_findings,
    current_to,
    gap_findings,
    given_up,
    unseen_findings,
    vanished,
    vanished_findings,
)
from logkeel.replay.points import choose_timeline
from logkeel.restore.kraft.evidence.formatted import newest_if_formatted
from logkeel.restore.kraft.plan import Request
from logkeel.sources.topics.selector import TopicSelector


@dataclass(frozen=True, slots=True, kw_only=True)
class Drill:
    request: Request
    """Its time is for every log, and its timeline and offsets for the controller's."""
    installation: Installation | None
    scratch: Path | None
    timeout: float
    max_age: float | None = None
    wanted_topics: TopicSelector | None = None
    """Beside those that the daemons have recorded."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Requirements:
    """What a log is held to, beyond being restorable."""

    heartbeat: LogHeartbeat | None
    now: int
    """The drill's start, as its heartbeats were read then."""
    max_age: float | None


async def run_drill(backup: Backup, drill: Drill, bar: ProgressBar) -> Report:
    started = iso_time(int(time.time() * 1000))
    heartbeats, now = await Heartbeats(backup).read(), backup.runtime.wall_ms()
    stored = [log for log in await backup.logs() if (await backup.timelines(log)).next_number > 1]
    logs = sorted({*stored, *heartbeats})
    may_age = await given_up(backup) if drill.max_age else set()
    if not logs:
        raise BackupDamaged(f"{backup.store.url} holds no backup")
    _require_a_log_for(drill.request, logs)
    cluster_logs = [log for log in logs if not log.startswith(TOPICS)]
    # Beside a controller's own log, a timeline and offsets are not meant for the polled one.
    controller_logs = [log for log in cluster_logs if log != METADATA_LOG] or cluster_logs
    results, kafka, began = [], None, time.monotonic()
    cut = await cut_all_topics(backup, drill.request.at, bar)
    cut_seconds = time.monotonic() - began
    with scratch_in(drill.scratch) as scratch:
        for log in logs:
            required = _Requirements(
                heartbeat=heartbeats.get(log), now=now, max_age=None if log in may_age else drill.max_age
            )
            request = drill.request if log in controller_logs else Request(at=drill.request.at)
            result, restored = await _drill_log(backup, log, request, required, scratch.path, cut, bar)
            results.append(result)
            if drill.installation and restored and restored.bootable:
                bar.begin("Booting Kafka", 1)
                try:
                    kafka = await boot(scratch, drill.installation, *restored.bootable, drill.timeout)
                except OSError as error:
                    raise LogkeelError(f"cannot set Kafka up in {scratch.path}: {error.strerror}") from None
    if drill.installation and KRAFT_LOG not in logs:
        note = warned("boot", "the backup has no kraft log to boot from", "Leave out --kafka-home.")
        kafka = KafkaResult(version=drill.installation.version, boot_seconds=None, checks=(note,))
    ok = all(result.outcome is not Outcome.FAILED for result in results) and (kafka is None or kafka.ok)
    coverage = await survey_backup(backup, drill.wanted_topics, now=None)
    ok = ok and not coverage.unprotected
    seconds = cut_seconds + sum(result.seconds for result in results) + ((kafka and kafka.boot_seconds) or 0)
    return Report(
        store=backup.store.url,
        ok=ok,
        started=started,
        recovery_seconds=round(seconds, 3) if ok else None,
        logs=tuple(results),
        kafka=kafka,
        coverage=coverage,
    )


def _require_a_log_for(request: Request, logs: list[str]) -> None:
    if request.at is not None and request.before_offset is not None:
        raise UsageError("give --at or --before-offset, not both")
    if request.drop_offsets and KRAFT_LOG not in logs:
        raise UsageError("--drop-offset is for the kraft log, and the backup has none")
    if all(log.startswith(TOPICS) for log in logs) and (
        request.timeline or request.before_offset is not None
    ):
        raise UsageError("--timeline and --before-offset are for a controller log, and the backup has none")


async def _drill_log(
    backup: Backup,
    log: str,
    request: Request,
    required: _Requirements,
    scratch: Path,
    cut: TopicsCut,
    bar: ProgressBar,
) -> tuple[LogResult, RestoredLog | None]:
    began, timeline, restored, written, moment = time.monotonic(), None, None, None, None
    warnings: list[str] = []
    findings = []
    try:
        if request.timeline is None:
            findings += vanished_findings(
                log, await vanished(await backup.timelines(log), required.heartbeat)
            )
        timeline = await _choose(backup, log, request.timeline, warnings)
        catalog = await timeline.scan()
        written = iso_time(await last_captured(timeline, catalog)) if catalog.entries else None
        moment = await current_to(timeline, catalog, required.heartbeat)
        findings += [
            *gap_findings(catalog),
            *await unseen_findings(timeline),
            *age_findings(moment, now=required.now, max_age=required.max_age),
        ]
        restored = await restore_log(backup, timeline, request, scratch, cut, bar)
        warnings += restored.warnings
        outcome, detail = Outcome.WARNING if warnings else Outcome.OK, restored.detail
    except LogkeelError as error:
        wrong_point = isinstance(error, UsageError) and timeline is None and request.timeline is not None
        if isinstance(error, ConfigError) or wrong_point:
            raise
        outcome, detail = Outcome.FAILED, str(error)
    result = LogResult(
        log=log,
        timeline=timeline.info.number if timeline else None,
        outcome=Outcome.FAILED if findings else outcome,
        detail="\n".join([detail, *(finding.message for finding in findings)]),
        warnings=tuple(warnings),
        last_written=written,
        current_to=iso_time(moment),
        seconds=round(time.monotonic() - began, 3),
    )
    return result, restored


async def _choose(backup: Backup, log: str, number: int | None, warnings: list[str]) -> Timeline:
    """A drill runs unattended, so unlike a restore it takes the newest: the one that is being written."""
    if number is not None:
        return await choose_timeline(backup, log, number)
    found = await backup.timelines(log)
    newest = found.readable[-1] if found.readable else None
    if newest is None and not found.unreadable:
        raise BackupDamaged(f"nothing is left of {log}")
    if newest is None or any(folder > newest.folder for folder in found.unreadable):
        raise BackupDamaged(f"the newest timeline of {log} is unreadable; `logkeel verify` tells more")
    if log == KRAFT_LOG and (accident := await newest_if_formatted(backup)):
        raise Refused(f"{accident.problem}. {accident.fix}")
    warnings += (f"{folder} is unreadable." for folder in found.unreadable if log != KRAFT_LOG)
    return newest
