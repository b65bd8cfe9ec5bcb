"""When the daemon verifies and prunes its logs: one log at a time, and never in the way of shipping."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from logkeel.archive.log_backup import LogBackup
from logkeel.base.backoff import Backoff
from logkeel.base.tasks import monotonic
from logkeel.config.settings import Settings
from logkeel.daemon.scheduled.metrics import JobResults, ScheduledMetrics
from logkeel.daemon.scheduled.timeline_jobs import TimelineJobs
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import StoreError
from logkeel.inspection.verify.kraft_faults import GuardState

_FIRST_WAIT = 30.0
"""The wait for the first round, and for the first retry after a failure. Each further retry doubles it."""
_STANDBY_SLOWDOWN = 4
"""A standby prunes less often, so that the peers of a writer do not fold the same topic again."""


@dataclass(slots=True, kw_only=True)
class _Timer:
    interval: float
    due: float
    failures: int = 0

    @staticmethod
    def start(interval: float | None) -> "_Timer":
        return _Timer(
            interval=interval or math.inf,
            due=monotonic() + min(interval, _FIRST_WAIT) if interval else math.inf,
        )

    def reschedule(self, *, failed: bool, factor: float) -> None:
        self.failures = self.failures + 1 if failed else 0
        backoff = Backoff(first=_FIRST_WAIT, limit=self.interval * factor, jitter=0)
        self.due = monotonic() + (backoff.delay(self.failures) if failed else backoff.limit)


@dataclass(slots=True, kw_only=True)
class _LogSchedule:
    log_backup: LogBackup
    results: JobResults
    verification: _Timer
    retention: _Timer
    timeline: int = 0
    jobs: TimelineJobs | None = None


class Scheduler:
    def __init__(self, settings: Settings, supervisor: Supervisor) -> None:
        self._settings = settings
        self._supervisor = supervisor
        self._schedules: dict[str, _LogSchedule] = {}

    def job_results(self) -> dict[str, JobResults]:
        return {log: schedule.results for log, schedule in self._current_schedules().items()}

    async def run(self) -> None:
        intervals = (self._settings.verification.interval, self._settings.retention.pass_interval())
        tick = min(_FIRST_WAIT, *(interval or math.inf for interval in intervals)) / 4
        while True:
            for schedule in self._current_schedules().values():
                await self._run_due_jobs(schedule)
            await asyncio.sleep(tick)

    def _current_schedules(self) -> dict[str, _LogSchedule]:
        log_backups = self._supervisor.log_backups
        kept = {
            log: schedule
            for log, schedule in self._schedules.items()
            if log_backups.get(log) is schedule.log_backup
        }
        self._schedules = {
            log: kept.get(log) or self._new_schedule(log_backup) for log, log_backup in log_backups.items()
        }
        return self._schedules

    def _new_schedule(self, log_backup: LogBackup) -> _LogSchedule:
        interval = self._settings.verification.interval
        return _LogSchedule(
            log_backup=log_backup,
            results=JobResults(progress=log_backup.progress, interval=interval),
            verification=_Timer.start(interval),
            retention=_Timer.start(self._settings.retention.pass_interval()),
        )

    async def _run_due_jobs(self, schedule: _LogSchedule) -> None:
        results, chance = schedule.results, self._supervisor.backup.runtime.chance
        if (jobs := self._jobs(schedule)) and monotonic() >= schedule.verification.due:
            error = await _attempt(schedule.log_backup, "verification", jobs.verify)
            # A store that does not answer says nothing about the backup. The last success grows old.
            results.failed = results.failed or not (error is None or isinstance(error, StoreError))
            schedule.verification.reschedule(
                failed=results.failed or error is not None, factor=chance.uniform(0.9, 1)
            )
        keep = self._settings.retention.keep
        if keep and (jobs := self._jobs(schedule)) and monotonic() >= schedule.retention.due:
            error = await _attempt(schedule.log_backup, "retention", partial(jobs.prune, keep))
            slowdown = _STANDBY_SLOWDOWN if results.progress.standby else 1
            schedule.retention.reschedule(failed=error is not None, factor=slowdown * chance.uniform(0.9, 1))

    def _jobs(self, schedule: _LogSchedule) -> TimelineJobs | None:
        active = schedule.log_backup.active
        if active is None:
            schedule.jobs = None
        elif schedule.jobs is None or schedule.jobs.active is not active:
            if schedule.timeline not in (0, active.timeline.info.number):
                schedule.results.guard, schedule.results.window, schedule.results.failed = (
                    GuardState(),
                    None,
                    False,
                )
                schedule.verification = _Timer.start(schedule.results.interval)
            schedule.timeline = active.timeline.info.number
            schedule.jobs = TimelineJobs(
                self._settings, schedule.log_backup, active, schedule.results, self._supervisor
            )
        return schedule.jobs


async def _attempt(
    log_backup: LogBackup, activity: str, work: Callable[[], Awaitable[None]]
) -> Exception | None:
    try:
        await work()
    except Exception as error:  # noqa: BLE001 - not even a bug here may end the daemon, or the jobs of other logs
        log_backup.retrier.record(activity, error)
        return error
    log_backup.retrier.clear(activity)
    return None


async def set_up(settings: Settings, supervisor: Supervisor) -> None:
    scheduler = Scheduler(settings, supervisor)
    supervisor.registry.register(ScheduledMetrics(scheduler.job_results))
    if settings.verification.interval or settings.retention.keep:
        supervisor.spawn(scheduler.run)
