"""Verifying and pruning one timeline while it is being written."""

from contextlib import suppress
from dataclasses import replace

from logkeel.archive.log_backup import ActiveSession, LogBackup
from logkeel.archive.objects.ranges import position
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.writing.writer import Writer
from logkeel.config.settings import Settings
from logkeel.daemon.scheduled.metrics import JobResults
from logkeel.daemon.scheduled.replay_process import ReplayJob, replay_in_child
from logkeel.daemon.supervisor import Supervisor
from logkeel.daemon.wiring.tiered_warning import warn_if_uncaptured
from logkeel.errors import BackupDamaged
from logkeel.formats.log_kinds import is_replayable
from logkeel.inspection.coverage.rules import ClusterTopics
from logkeel.inspection.verify.rotation import Rotation, newest_window
from logkeel.inspection.verify.timeline import Finding

_LEAST_GAIN = 0.25
"""A topic's snapshot is rewritten once it would free this share of its size, and not for every record."""
_MOST_LOGGED = 10


class TimelineJobs:
    """It lasts as long as one session. What must outlast that is in `results`."""

    def __init__(
        self,
        settings: Settings,
        log_backup: LogBackup,
        active: ActiveSession,
        results: JobResults,
        supervisor: Supervisor,
    ) -> None:
        self.active = active
        self._settings = settings
        self._timeline = active.timeline
        self._logger = log_backup.retrier.logger.bind(timeline=active.timeline.info.number)
        self._results = results
        self._supervisor = supervisor
        self._heavy_work = supervisor.budget.heavy_work
        self._topics: ClusterTopics | None = None
        self._rotation = Rotation(active.timeline)
        self._writer = Writer(active.timeline)
        self._said: set[Finding] = set()
        self._held: str | None = None

    async def verify(self) -> None:
        timeline, results = self._timeline, self._results
        durable = self.active.shipper.backlog.durable
        budget = int(self._settings.verification.budget)
        catalog, findings = await self._rotation.read_back(durable, budget, self._heavy_work)
        news = [finding for finding in findings if finding not in self._said]
        self._said = set(findings)
        for finding in news[:_MOST_LOGGED]:
            say = self._logger.warning if finding.made_good else self._logger.error
            say(f"verification: {finding.message}", kind=finding.kind)
        flawed = any(not finding.made_good for finding in findings)
        if flawed or news:
            self.active.maintenance.request_repair()
        results.failed = results.failed or flawed
        results.window = await newest_window(timeline, catalog)
        if is_replayable(timeline.info.log):
            async with self._heavy_work:
                flawed = await self._replay(None) or flawed
            await warn_if_uncaptured(timeline.store, results.guard.tiered)
        elif timeline.controller:
            await self._list_topics()
        results.failed = flawed or results.guard.fault is not None
        if not results.failed:
            results.last_verified = timeline.runtime.wall()
            self._logger.info("verified the backup", position=position(catalog.ends))

    async def prune(self, keep: float) -> None:
        from logkeel.archive.maintenance.retention import prune
        from logkeel.retention.methods import Exempt, method_for

        timeline, settings = self._timeline, self._settings
        method = await method_for(
            timeline, self._guard, exclude=settings.retention.exclude, least_gain=_LEAST_GAIN
        )
        if isinstance(method, Exempt):
            self._note_held(method.reason, refused=False)
            return
        async with self._heavy_work:
            done = await prune(self._writer, method, keep=keep, allow_delete=settings.store.allow_delete)
        if not (done.refused and self._results.guard.fault):  # a fault has had its one line
            self._note_held(done.held, refused=done.refused)
        if not done.refused:
            self._results.last_pruned = timeline.runtime.wall()
        if done.to_delete:
            freed = sum(entry.stored_size for entry in done.to_delete)
            self._logger.info("pruned", floor=position(done.floor), objects=len(done.to_delete), bytes=freed)
            self._results.window = await newest_window(timeline, await timeline.scan())
            self.active.maintenance.request_repair()  # it learns the new floor from its survey

    async def _list_topics(self) -> None:
        from logkeel.inspection.coverage.controller_topics import controller_topics

        with suppress(BackupDamaged):  # verification reports it
            async with self._heavy_work:
                self._topics = await controller_topics(self._timeline, self._topics)
            self._supervisor.cluster_topics = self._topics

    def _note_held(self, reason: str | None, *, refused: bool) -> None:
        if reason and reason != self._held:
            (self._logger.error if refused else self._logger.info)(f"not pruning further: {reason}")
        self._held = reason

    async def _guard(self, _: Timeline, __: Catalog, offset: int) -> str | None:
        await self._replay(offset)
        return self._results.guard.objection

    async def _replay(self, prune_behind: int | None) -> bool:
        """Says whether it came upon damaged objects that were not known."""
        timeline, results = self._timeline, self._results
        job = ReplayJob(
            store=self._settings.store.options(),
            keyring=timeline.keyring,
            timeline=timeline.info,
            damage=dict(timeline.damage),
            state=replace(results.guard, objection=None),
            budget=int(self._settings.verification.budget),
            prune_behind=prune_behind,
        )
        result = await replay_in_child(job)
        before, fault = results.guard.fault, result.state.fault
        results.guard = result.state
        self._supervisor.cluster_topics = result.topics or self._supervisor.cluster_topics
        if fault and fault.key:
            self.active.deletions.excuse(fault.key)
        if fault and not (before and before.offset == fault.offset):
            self._logger.error(
                f"the replay guard has stopped pruning, and capture goes on: {fault.message}",
                offset=fault.offset,
                kind=fault.kind,
                key=fault.key,
            )
        elif before and not fault:
            self._logger.info("the replay guard's fault is gone", offset=before.offset)
        fresh = result.damage.keys() - timeline.damage.keys()
        timeline.damage.update(result.damage)
        if fresh:
            self.active.maintenance.request_repair()
        return bool(fresh)
