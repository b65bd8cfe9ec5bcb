"""Keeping the coverage record current, and reporting the topics that lack a fresh backup."""

import asyncio
import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.base.tasks import monotonic
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import LogkeelError, StoreError
from logkeel.inspection.coverage.folder import CoverageFolder
from logkeel.inspection.coverage.record import CoverageRecord, DaemonNote, merge
from logkeel.inspection.coverage.rules import Reason, StoredTopic, TopicCoverage
from logkeel.inspection.coverage.stored import stored_names, stored_topics
from logkeel.inspection.coverage.survey import survey, survey_backup
from logkeel.inspection.coverage.wording import grouped
from logkeel.sources.topics.selector import TopicSelector

_REVIEW_SECONDS = 3600.0
_TROUBLED_ROUNDS = 30
"""While something is reported, the store is asked this often whether it has been cured or retired."""
_LAST_WRITE_SECONDS = 2.0
_HIDDEN = (
    "the controller log has this topic, and the brokers do not show it; allow this login Read and "
    "DescribeConfigs on it, or name it in topics.exclude"
)


class TopicCapture(Protocol):
    """The part of a daemon that backs up topics."""

    @property
    def searched(self) -> bool: ...

    def recall(self, stored: Collection[str], record: CoverageRecord) -> None: ...

    def news(self, own: DaemonNote) -> CoverageRecord: ...

    def in_sync(self) -> dict[str, StoredTopic]: ...

    def missing(self) -> dict[str, LogkeelError]: ...


class CoverageWatch(Collector):
    def __init__(self, settings: Settings, supervisor: Supervisor, capture: TopicCapture | None) -> None:
        runtime = supervisor.backup.runtime
        self._settings = settings
        self._supervisor = supervisor
        self._capture = capture
        self._folder = CoverageFolder(supervisor.backup)
        self._own = settings.daemon_note(f"{runtime.chance.getrandbits(64):016x}", runtime.wall_ms())
        self._tick = (settings.topics or TopicsSettings()).refresh_interval
        self._said: set[tuple[str, Reason]] = set()
        self._retrier = Retrier(Progress(log="coverage"), runtime)

    async def run(self) -> None:
        """The store is asked when this daemon has learnt something, and otherwise seldom."""
        due, known = monotonic() + (self._tick if self._capture else 0), None  # time for the first search
        failing = False
        while True:
            await asyncio.sleep(min(self._tick, max(due - monotonic(), 0)))
            facts = (self._news().stable_content(), self._in_sync().keys(), self._supervisor.cluster_topics)
            if facts == known and monotonic() < due:
                continue
            try:
                await self._review()
            except Exception as error:  # noqa: BLE001 - not even a bug here may end the daemon
                # A store that is down has had its line from each log, by the second attempt at the latest.
                told = any(
                    log_backup.progress.problems for log_backup in self._supervisor.log_backups.values()
                )
                if not isinstance(error, StoreError) or (failing and not told):
                    self._retrier.record("coverage", error)
                failing, known, due = True, None, math.inf
            else:
                self._retrier.clear("coverage")
                troubled = self._supervisor.coverage.unprotected or (
                    self._capture and self._capture.missing()
                )
                pause = self._tick * _TROUBLED_ROUNDS if troubled else math.inf
                failing, known, due = False, facts, monotonic() + min(pause, _REVIEW_SECONDS)

    async def conclude(self) -> dict[str, LogkeelError]:
        """After a catch-up. A stored topic that is still selected, and was not found, is a failure."""
        try:
            await self._read(await stored_names(self._supervisor.backup))
            await self._write(news := self._news(stopped=True))
            if self._capture is None:
                return {}
            failures = {name: LogkeelError(_HIDDEN) for name in await self._never_shown(news)}
        except LogkeelError as error:
            return {"coverage": error}
        return {TOPICS + name: error for name, error in (failures | self._capture.missing()).items()}

    async def stop(self) -> None:
        """Record what is still news, and let a successor that has just started replace these settings."""
        with suppress(TimeoutError, LogkeelError):
            async with asyncio.timeout(_LAST_WRITE_SECONDS):
                await self._folder.read()
                await self._write(self._news(stopped=True))

    def collect(self) -> Iterator[Metric]:
        coverage = self._supervisor.coverage
        family = GaugeMetricFamily(
            "logkeel_topic_unprotected",
            "1 for each state topic or selected topic that has no fresh backup.",
            labels=["log", "reason"],
        )
        for finding in coverage.unprotected:
            family.add_metric([TOPICS + finding.topic, finding.reason], 1)
        yield family
        yield GaugeMetricFamily(
            "logkeel_changelogs_left_out",
            "Streams changelogs that exist and are not selected.",
            sum(finding.reason is Reason.CHANGELOG for finding in coverage.noted),
        )

    async def _review(self) -> None:
        supervisor, stored = self._supervisor, await stored_topics(self._supervisor.backup)
        await self._read(stored)
        await self._write(news := self._news())
        for name, own in self._in_sync().items():
            stored[name] = max(own, stored.get(name, own), key=lambda topic: topic.synced_at)
        coverage = await survey(
            supervisor.backup,
            merge([self._folder.record, news]),
            supervisor.cluster_topics,
            stored,
            now=supervisor.backup.runtime.wall_ms(),
            own=self._settings.wanted_topics(),
        )
        self._log_news(coverage)
        supervisor.coverage = coverage

    async def _never_shown(self, news: CoverageRecord) -> list[str]:
        """The selected topics that the controller log has, and that the brokers have not listed."""
        choice, backup = self._own.choice, self._supervisor.backup
        shown = [name for name, note in news.topics.items() if note.seen_at]
        if not (choice and self._own.controller and self._capture and self._capture.searched):
            return []
        found = (await survey_backup(backup, None, now=backup.runtime.wall_ms())).unprotected
        lacking = (each for each in found if each.reason is Reason.NOT_BACKED_UP and each.topic not in shown)
        return [each.topic for each in lacking if choice.selects(each.topic, each.system)]

    async def _read(self, stored: Collection[str]) -> None:
        record = await self._folder.read()
        if self._capture:
            self._capture.recall(stored, record)

    async def _write(self, news: CoverageRecord) -> None:
        before = self._folder.record
        if self._capture and not self._capture.searched and self._own.choice in _choices(before):
            return  # what an earlier daemon saw says more than nothing
        if merge([before, news]).stable_content() != before.stable_content():
            await self._folder.write(news, allow_delete=self._settings.store.allow_delete)

    def _news(self, *, stopped: bool = False) -> CoverageRecord:
        own = replace(self._own, written_at=self._supervisor.backup.runtime.wall_ms(), stopped=stopped)
        return self._capture.news(own) if self._capture else CoverageRecord(daemons=(own,))

    def _in_sync(self) -> dict[str, StoredTopic]:
        return self._capture.in_sync() if self._capture else {}

    def _log_news(self, coverage: TopicCoverage) -> None:
        """A search that fails, and a topic that this daemon has taken up or misses, log their own lines."""
        if self._capture and not self._capture.searched:
            return
        said, self._said = self._said, {(each.topic, each.reason) for each in coverage.unprotected}
        own = {name for name, note in self._news().topics.items() if note.seen_at or note.missing}
        new = (each for each in coverage.unprotected if (each.topic, each.reason) not in said)
        for group in grouped(each for each in new if each.topic not in own):
            message = f"unprotected topics: {group.meaning}. {group.fix}"
            self._retrier.logger.error(message, topics=group.topics)


def _choices(record: CoverageRecord) -> list[TopicSelector | None]:
    return [daemon.choice for daemon in record.daemons]


def set_up(settings: Settings, supervisor: Supervisor, capture: TopicCapture | None) -> None:
    watch = CoverageWatch(settings, supervisor, capture)
    if supervisor.once:
        supervisor.conclusions.append(watch.conclude)
    else:
        supervisor.registry.register(watch)
        supervisor.resources.push_async_callback(watch.stop)
        supervisor.spawn(watch.run)
