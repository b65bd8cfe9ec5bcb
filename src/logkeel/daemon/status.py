"""What `/status` tells. Topics are described from what the daemon knows, for there may be thousands."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import Coverage, between, furthest, position
from logkeel.archive.writing.progress import Progress
from logkeel.base.tasks import cancel_all, monotonic
from logkeel.base.times import iso_time
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import LogkeelError
from logkeel.inspection.status import LogStatus, Restorable, TimelineStatus, backup_status

_DEADLINE = 5.0
_BRIEF_WAIT = 0.1


class _Picture:
    """Some logs as the store has them. While it fails, the last good picture stays."""

    def __init__(self, backup: Backup, *, reuse: float, deadline: float | None) -> None:
        """Whoever can reach the port must not be able to run up the store's bill, hence `reuse`."""
        self._backup = backup
        self._reuse = reuse
        self._deadline = deadline
        self.logs: dict[str, LogStatus] = {}
        self.error: str | None = None
        self.reading: asyncio.Task[None] | None = None
        self._asked: Sequence[str] = ()
        self._read_at = -math.inf

    async def refresh(self, logs: Sequence[str], *, wait: float | None) -> None:
        due = logs != self._asked or monotonic() >= self._read_at + self._reuse
        if due and (self.reading is None or self.reading.done()):
            self._asked, self.reading = logs, asyncio.create_task(self._read(logs))
        if self.reading:
            await asyncio.wait([self.reading], timeout=wait)

    async def _read(self, logs: Sequence[str]) -> None:
        try:
            async with asyncio.timeout(self._deadline):
                self.logs = {status.log: status for status in await backup_status(self._backup, logs)}
            self.error = None
        except (LogkeelError, TimeoutError) as error:
            self.error = str(error) or f"no answer within {_DEADLINE:.0f} s"
        self._read_at = monotonic()


class StatusReport:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._controllers = _Picture(supervisor.backup, reuse=1.0, deadline=_DEADLINE)
        self._earlier = _Picture(supervisor.backup, reuse=60.0, deadline=None)
        """Topics with timelines that this daemon does not write. Those seldom change."""

    async def close(self) -> None:
        await cancel_all(filter(None, (self._controllers.reading, self._earlier.reading)))

    async def build(self) -> dict[str, object]:
        supervisor = self._supervisor
        progress = {log: each.progress for log, each in sorted(supervisor.log_backups.items())}
        topics = [log for log in progress if log.startswith(TOPICS)]
        await asyncio.gather(
            self._controllers.refresh([log for log in progress if not log.startswith(TOPICS)], wait=None),
            self._earlier.refresh([log for log in topics if progress[log].timeline != 1], wait=_BRIEF_WAIT),
        )
        errors = (
            self._controllers.error,
            *(progress[log].store_problem for log in topics),
            self._earlier.error,
        )
        return {
            "store": supervisor.backup.store.url,
            "store_error": next(filter(None, errors), None),
            "logs": [self._describe(each) for each in progress.values()],
            "coverage": supervisor.coverage,
        }

    def _describe(self, progress: Progress) -> dict[str, object]:
        stored = self._controllers.logs.get(progress.log) or self._earlier.logs.get(progress.log)
        timelines = {each.timeline: each for each in (stored.timelines if stored else ())}
        if listed := self._supervisor.last_listed.get(progress.log):
            timelines[listed.timeline] = self._advanced(listed, progress)
        return {
            "log": progress.log,
            "timelines": [timelines[number] for number in sorted(timelines)],
            "unreadable_timelines": stored.unreadable_timelines if stored else [],
            "daemon": _live(progress),
        }

    def _advanced(self, listed: TimelineStatus, progress: Progress) -> TimelineStatus:
        """With what the store has acknowledged since. The counts of objects stay as they were listed."""
        backup, captured_at = self._supervisor.backup, progress.last_captured
        if progress.timeline == listed.timeline and captured_at:
            age = round(backup.runtime.wall() - captured_at / 1000, 3)
            listed = replace(listed, last_captured_at=iso_time(captured_at), age_seconds=age)
        durable = (
            progress.backlog.durable if progress.backlog and progress.timeline == listed.timeline else {}
        )
        if not (stored_since := between(listed.end_offsets, durable)):
            return listed
        ends = furthest(listed.end_offsets, durable)
        return replace(
            listed,
            position=position(ends),
            end_offsets=dict(sorted(ends.items())),
            restorable=[
                Restorable(partition=span.partition, start=span.start, end=span.end)
                for span in Coverage([*listed.restorable, *stored_since])
            ],
            key_id=backup.keyring.ids[0] if backup.keyring.encrypts else None,
        )


def _live(progress: Progress) -> dict[str, object]:
    backlog = progress.backlog
    return {
        "timeline": progress.timeline or None,
        "standby": progress.standby,
        "committed_position": position(backlog.committed) if backlog else None,
        "durable_position": position(backlog.durable) if backlog else None,
        "lag_seconds": round(progress.lag_seconds(monotonic()), 3),
        "lag_offsets": backlog.lag_offsets if backlog else 0,
        "last_synced_at": iso_time(int(progress.last_synced * 1000) or None),
        "problems": dict(progress.problems),
    }
