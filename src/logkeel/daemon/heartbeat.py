"""When the daemon writes its heartbeat. While the store refuses it, no log counts as in sync."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.log_backup import LogBackup
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.runtime import Runtime
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.base.tasks import wait_for
from logkeel.errors import StoreError

_ACTIVITY = "heartbeat"
_FIRST_PAUSE = 30.0
_LAST_BEAT_SECONDS = 2.0


class HeartbeatWriter:
    def __init__(
        self,
        heartbeats: Heartbeats,
        log_backups: Callable[[], Mapping[str, LogBackup]],
        policy: FlushPolicy,
        runtime: Runtime,
    ) -> None:
        self._heartbeats = heartbeats
        self._log_backups = log_backups
        self._policy = policy
        self._retrier = Retrier(Progress(log=_ACTIVITY), runtime)
        self.due = asyncio.Event()
        """Set it for a heartbeat ahead of time."""

    async def run(self) -> None:
        await wait_for(self.due, min(_FIRST_PAUSE, self._policy.heartbeat_interval))
        while True:
            self.due.clear()
            await self._retrier.persist(_ACTIVITY, self.beat)
            await wait_for(self.due, self._policy.heartbeat_interval)

    async def beat(self) -> None:
        """The failure is logged once, and not once for each log."""
        said = {log: reached for log, each in self._log_backups().items() if (reached := each.reached)}
        try:
            if said:
                await self._heartbeats.write(said, allow_delete=self._policy.allow_delete)
        except StoreError as error:
            for log_backup in self._log_backups().values():
                log_backup.progress.note_failure(_ACTIVITY, error)
            raise
        for log_backup in self._log_backups().values():
            log_backup.progress.problems.pop(_ACTIVITY, None)

    async def last_beat(self) -> None:
        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(_LAST_BEAT_SECONDS):
                await self.beat()
