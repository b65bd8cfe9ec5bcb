"""The journal that a daemon's topics share."""

import asyncio

from logkeel.archive.maintenance.journal_passes import ACTIVITY, JournalMaintenance
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.archive.writing.rounds import Rounds
from logkeel.base.tasks import cancel_all
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import LogkeelError


class _SharedRetrier(Retrier):
    """A failure is logged once, and shows in the status and the metrics of every topic."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(Progress(log=ACTIVITY), supervisor.backup.runtime)
        self._supervisor = supervisor

    def record(self, activity: str, error: Exception) -> None:
        super().record(activity, error)
        for progress in self._topics():
            progress.note_failure(activity, error)

    def clear(self, activity: str) -> None:
        if activity in self._progress.problems:
            for progress in self._topics():
                progress.problems.pop(activity, None)
        super().clear(activity)

    def _topics(self) -> list[Progress]:
        logs = (log_backup.progress for log_backup in self._supervisor.log_backups.values())
        return [progress for progress in logs if progress.identity and not progress.identity.controller]


def set_up(supervisor: Supervisor, policy: FlushPolicy) -> Rounds | None:
    """A catch-up writes segments, and only drains the journals that daemons have left."""
    backup = supervisor.backup

    def active() -> dict[str, Timeline]:
        sessions = (log_backup.active for log_backup in supervisor.log_backups.values())
        return {session.timeline.folder: session.timeline for session in sessions if session}

    async def drain() -> dict[str, LogkeelError]:
        try:
            await backup.journals.look(max_age=policy.consolidate_interval)
            await JournalMaintenance(backup, policy).run_pass()
        except LogkeelError as error:
            return {ACTIVITY: error}
        return {}

    if supervisor.once:
        supervisor.conclusions.append(drain)
        return None
    rounds = Rounds(backup, policy)
    # Unlike the supervisor's helpers, it outlasts the last flush.
    supervisor.resources.push_async_callback(cancel_all, [asyncio.create_task(rounds.run())])
    maintenance = JournalMaintenance(backup, policy, rounds.id, active)
    supervisor.spawn(lambda: maintenance.run(rounds.written, _SharedRetrier(supervisor)))
    return rounds
