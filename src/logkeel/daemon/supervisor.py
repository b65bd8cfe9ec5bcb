"""The logs that a daemon follows. Each has a task of its own, so one that fails never stops another."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.log_backup import LogBackup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.shared_listing import SharedListing
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.source import Source
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.rounds import Rounds
from logkeel.archive.writing.shipper import BeforeWrite
from logkeel.base.tasks import cancel_all
from logkeel.daemon.heartbeat import HeartbeatWriter
from logkeel.daemon.metrics import LogMetrics
from logkeel.errors import LogkeelError, StoreError
from logkeel.inspection.coverage.rules import ClusterTopics, TopicCoverage
from logkeel.inspection.status import TimelineStatus, topic_status


@dataclass(frozen=True, slots=True, kw_only=True)
class _Member:
    log_backup: LogBackup
    stop: asyncio.Event
    task: asyncio.Task[None]


class Supervisor:
    def __init__(self, backup: Backup, *, once: float | None, shutdown_timeout: float) -> None:
        """With `once`, each log is caught up and then done, and passing failures are borne that long."""
        self.backup = backup
        self.once = once is not None
        self.budget = MemoryBudget()
        self.registry = CollectorRegistry()
        self.resources = AsyncExitStack()
        """What sources share, such as connections. It is closed after the last flush."""
        self.failures: dict[str, LogkeelError] = {}
        """Of a catch-up, in work that is no log's, such as the search for topics."""
        self.conclusions: list[Callable[[], Awaitable[dict[str, LogkeelError]]]] = []
        """What follows the catch-ups. Each returns further failures."""
        self.cluster_topics: ClusterTopics | None = None
        """By the controller log, as of its last verification."""
        self.coverage = TopicCoverage()
        self.last_listed: dict[str, TimelineStatus] = {}
        """By log: a topic's present timeline, as of the daemon's last listing of it."""
        self._give_up_after = once
        self._shutdown_timeout = shutdown_timeout
        self._members: dict[str, _Member] = {}
        self._helpers: list[asyncio.Task[None]] = []
        self._listing = SharedListing(backup.store)
        self._heartbeats = Heartbeats(backup)
        self._beating: HeartbeatWriter | None = None
        self._metrics = LogMetrics(self.registry, lambda: [f.progress for f in self.log_backups.values()])

    @property
    def log_backups(self) -> dict[str, LogBackup]:
        return {log: member.log_backup for log, member in self._members.items()}

    @property
    def healthy(self) -> bool:
        """Whether every task that should be running is. A failing backup is still a working process."""
        running = (member.task for member in self._members.values() if not member.stop.is_set())
        return self.once or not any(task.done() for task in (*running, *self._helpers))

    def add(
        self,
        source: Source,
        policy: FlushPolicy,
        before_write: BeforeWrite | None = None,
        rounds: Rounds | None = None,
    ) -> None:
        if source.log in self._members:
            return
        progress = Progress(log=source.log, on_durable=self._metrics.observer(source.log))
        if source.log.startswith(TOPICS) and not self.once:
            progress.on_catalog = self._note_listing
        log_backup = LogBackup(
            self.backup,
            source,
            progress,
            policy,
            self.budget,
            give_up_after=self._give_up_after,
            listing=self._listing,
            heartbeats=self._heartbeats,
            before_write=before_write,
            rounds=rounds,
        )
        if self._beating is None:
            self._beating = HeartbeatWriter(
                self._heartbeats, lambda: self.log_backups, policy, self.backup.runtime
            )
            if not self.once:
                self.spawn(self._beating.run)
        stop = asyncio.Event()
        task = asyncio.create_task(log_backup.catch_up() if self.once else log_backup.follow(stop))
        self._members[source.log] = _Member(log_backup=log_backup, stop=stop, task=task)

    async def remove(self, log: str) -> None:
        """Flush a log and drop it, metrics included."""
        if member := self._members.get(log):
            await self._stop([member])
            self._members.pop(log, None)
            self.last_listed.pop(log, None)
            self._metrics.forget(log)

    def beat_soon(self) -> None:
        """When a source is gone, its restore must know that the backup was up to date until then."""
        if self._beating:
            self._beating.due.set()

    def spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run something for the daemon's life, such as the search for topics. It must never end by itself."""
        self._helpers.append(asyncio.create_task(work()))

    async def finish(self) -> dict[str, LogkeelError]:
        """Wait for every catch-up, and return the failures by log."""
        failures, done = dict(self.failures), 0
        while members := list(self._members.items())[done:]:  # one may show that another is needed
            for log, member in members:
                try:
                    await member.task
                except LogkeelError as error:
                    failures[log] = error
            done += len(members)
        try:
            if self._beating:
                await self._beating.beat()
        except StoreError as error:
            failures = dict.fromkeys(self._members, error) | failures
        for conclude in self.conclusions:
            failures = await conclude() | failures
        return failures

    async def stop(self) -> list[str]:
        """Flush everything, and return the logs that still have changes which were read and not stored."""
        await cancel_all(self._helpers)
        await self._stop(list(self._members.values()))
        if self._beating and not self.once:
            await self._beating.last_beat()
        backlogs = {log: log_backup.progress.backlog for log, log_backup in self.log_backups.items()}
        return [log for log, backlog in backlogs.items() if backlog and backlog.oldest_change]

    def _note_listing(self, catalog: Catalog) -> None:
        self.last_listed[catalog.info.log] = topic_status(catalog, now=self.backup.runtime.wall())

    async def _stop(self, members: list[_Member]) -> None:
        for member in members:
            member.stop.set()
        if members and not self.once:
            await asyncio.wait([member.task for member in members], timeout=self._shutdown_timeout)
        await cancel_all(member.task for member in members)
