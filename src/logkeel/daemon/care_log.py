"""Verifying and pruning one timeline while it is being written."""

from contextlib import suppress
from dataclasses import replace

from logkeel.archive.catalog import Catalog
from logkeel.archive.follower import Follower, Following
from logkeel.archive.ranges import position
from logkeel.archive.timeline import Timeline
from logkeel.archive.writer import Writer
from logkeel.config.settings import Settings
from logkeel.daemon.care_metrics import Standing
from logkeel.daemon.care_replay import ReplayJob, replay_apart
from logkeel.daemon.roster import Roster
from logkeel.daemon.topic_tiered import warn_if_uncaptured
from logkeel.errors import BackupDamaged
from logkeel.inspection.coverage.rules import ClusterTopics
from logkeel.inspection.verify import Finding
from logkeel.inspection.verify_round import Rotation, newest_window

_LEAST_GAIN = 0.25
"""A topic's snapshot is rewritten once it would free this share of its size, and not for every record."""
_MOST_LOGGED = 10


class Carer:
    """It lasts as long as one session. What must outlast that is in `standing`."""

    def __init__(
        self, settings: Settings, follower: Follower, following: Following, standing: Standing, roster: Roster
    ) -> None:
        self.following = following
        self._settings = settings
        self._timeline = following.timeline
        self._logger = follower.faults.logger.bind(timeline=following.timeline.info.number)
        self._standing = standing
        self._roster = roster
        self._heavy_work = roster.budget.heavy_work
        self._topics: ClusterTopics | None = None
        self._rotation = Rotation(following.timeline)
        self._writer = Writer(following.timeline)
        self._said: set[Finding] = set()
        self._held: str | None = None

    async def verify(self) -> None:
        timeline, standing = self._timeline, self._standing
        durable = self.following.shipper.backlog.durable
        budget = int(self._settings.verification.budget)
        catalog, findings = await self._rotation.read_back(durable, budget, self._heavy_work)
        news = [finding for finding in findings if finding not in self._said]
        self._said = set(findings)
        for finding in news[:_MOST_LOGGED]:
            say = self._logger.warning if finding.made_good else self._logger.error
            say(f"verification: {finding.message}", kind=finding.kind)
        flawed = any(not finding.made_good for finding in findings)
        if flawed or news:
            self.following.upkeep.request_repair()
        standing.failed = standing.failed or flawed
        standing.window = await newest_window(timeline, catalog)
        if timeline.info.log == "kraft":
            async with self._heavy_work:
                flawed = await self._replay(None) or flawed
            await warn_if_uncaptured(timeline.store, standing.guard.tiered)
        elif timeline.controller:
            await self._list_topics()
        standing.failed = flawed or standing.guard.fault is not None
        if not standing.failed:
            standing.last_verified = timeline.runtime.wall()
            self._logger.info("verified the backup", position=position(catalog.ends))

    async def prune(self, keep: float) -> None:
        from logkeel.archive.retention import prune
        from logkeel.inspection.pruning import Exempt, method_for

        timeline, settings = self._timeline, self._settings
        method = await method_for(
            timeline, self._guard, exclude=settings.retention.exclude, least_gain=_LEAST_GAIN
        )
        if isinstance(method, Exempt):
            self._note_held(method.reason, refused=False)
            return
        async with self._heavy_work:
            done = await prune(self._writer, method, keep=keep, allow_delete=settings.store.allow_delete)
        if not (done.refused and self._standing.guard.fault):  # a fault has had its one line
            self._note_held(done.held, refused=done.refused)
        if not done.refused:
            self._standing.last_pruned = timeline.runtime.wall()
        if done.doomed:
            freed = sum(entry.stored_size for entry in done.doomed)
            self._logger.info("pruned", floor=position(done.floor), objects=len(done.doomed), bytes=freed)
            self._standing.window = await newest_window(timeline, await timeline.scan())
            self.following.upkeep.request_repair()  # it learns the new floor from its survey

    async def _list_topics(self) -> None:
        from logkeel.inspection.coverage.controller_topics import controller_topics

        with suppress(BackupDamaged):  # verification reports it
            async with self._heavy_work:
                self._topics = await controller_topics(self._timeline, self._topics)
            self._roster.cluster_topics = self._topics

    def _note_held(self, reason: str | None, *, refused: bool) -> None:
        if reason and reason != self._held:
            (self._logger.error if refused else self._logger.info)(f"not pruning further: {reason}")
        self._held = reason

    async def _guard(self, _: Timeline, __: Catalog, offset: int) -> str | None:
        await self._replay(offset)
        return self._standing.guard.objection

    async def _replay(self, prune_behind: int | None) -> bool:
        """Says whether it came upon damaged objects that were not known."""
        timeline, standing = self._timeline, self._standing
        job = ReplayJob(
            store=self._settings.store.options(),
            keyring=timeline.keyring,
            timeline=timeline.info,
            damage=dict(timeline.damage),
            state=replace(standing.guard, objection=None),
            budget=int(self._settings.verification.budget),
            prune_behind=prune_behind,
        )
        result = await replay_apart(job)
        before, fault = standing.guard.fault, result.state.fault
        standing.guard = result.state
        self._roster.cluster_topics = result.topics or self._roster.cluster_topics
        if fault and fault.key:
            self.following.deletions.excuse(fault.key)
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
            self.following.upkeep.request_repair()
        return bool(fresh)
