"""Keeping one log backed up, through changes of its source and failures of anything."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.maintenance.deletion_watch import DeletionWatch, restore_timeline_file
from logkeel.archive.maintenance.passes import Maintenance
from logkeel.archive.objects.keys import TIMELINE_FILE
from logkeel.archive.objects.ranges import position
from logkeel.archive.reading.shared_listing import SharedListing
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.source import OtherHistory, Session, Source
from logkeel.archive.writing.attach import Attachment, attach
from logkeel.archive.writing.gaps import require_accepted
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import GivenUp, Retrier
from logkeel.archive.writing.rounds import Rounds
from logkeel.archive.writing.shipper import BeforeWrite, Shipper
from logkeel.base.tasks import alongside
from logkeel.errors import SourceChanged, SourceUnavailable

_SESSION_ACTIVITIES = ("read", "write", "side files", "snapshot", "maintenance", "listing")


@dataclass(frozen=True, slots=True, kw_only=True)
class ActiveSession:
    """A session at work in its timeline."""

    timeline: Timeline
    shipper: Shipper
    maintenance: Maintenance
    deletions: DeletionWatch


class LogBackup:
    def __init__(
        self,
        backup: Backup,
        source: Source,
        progress: Progress,
        policy: FlushPolicy,
        budget: MemoryBudget,
        *,
        give_up_after: float | None = None,
        listing: SharedListing | None = None,
        heartbeats: Heartbeats | None = None,
        before_write: BeforeWrite | None = None,
        rounds: Rounds | None = None,
    ) -> None:
        """With `give_up_after`, failures are raised as `Retrier` describes. Without it they never are.

        A process's logs share a `listing`, and its topics share `rounds`. The `heartbeats` tell how far
        earlier processes had got.
        """
        self.progress = progress
        self.retrier = Retrier(progress, backup.runtime, give_up_after=give_up_after)
        self.active: ActiveSession | None = None
        self._backup = backup
        self._source = source
        self._policy = policy
        self._budget = budget
        self._listing = listing or SharedListing(backup.store)
        self._heartbeats = heartbeats
        self._before_write = before_write
        self._rounds = rounds
        self._reached: LogHeartbeat | None = None
        self._ruled_out: dict[int, str] = {}
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def reached(self) -> LogHeartbeat | None:
        """How far this log is known to be durable. None until it has found its timeline."""
        if self.active is None:
            return self._reached
        backlog = self.active.shipper.backlog
        return LogHeartbeat(
            timeline=self.active.timeline.info,
            ends=dict(backlog.durable),
            others=tuple(sorted(self.active.deletions.others)),
            synced_at=int(min(backlog.synced_at or 0, self.progress.last_synced) * 1000),
        )

    async def follow(self, stop: asyncio.Event) -> None:
        """Back the log up until `stop` is set, then flush and return."""

        async def work(active: ActiveSession) -> None:
            await alongside(active.shipper.follow(stop), active.maintenance.run(), active.maintenance.watch())

        async def until_stopped_idle() -> None:
            await stop.wait()
            await self._idle.wait()

        await alongside(until_stopped_idle(), self._keep_trying(work))

    async def catch_up(self) -> None:
        """Store what is committed now, and consolidate."""

        async def work(active: ActiveSession) -> None:
            await active.shipper.catch_up()
            await self.retrier.persist("maintenance", active.maintenance.run_once)
            try:
                active.shipper.side_files.require_base()
            except SourceUnavailable as error:  # the source's next snapshot may be hours away
                raise GivenUp(error) from error
            active.shipper.side_files.require_sound_snapshots()
            controller = active.timeline.controller
            require_accepted(self._source.log, active.shipper.unaccepted_gaps, controller=controller)

        await self._keep_trying(work)

    async def _keep_trying(self, work: Callable[[ActiveSession], Awaitable[None]]) -> None:
        try:
            while True:
                try:
                    return await self._run_session(work)
                except GivenUp:
                    raise
                except Exception as error:  # noqa: BLE001 - not even a bug may end a backup, or stop other logs
                    await self.retrier.pause("attach", error)
        except GivenUp as given_up:
            raise given_up.error from None

    async def _run_session(self, work: Callable[[ActiveSession], Awaitable[None]]) -> None:
        session = await self._source.connect()
        try:
            self.progress.identity = session.identity
            before = self._reached
            if before is None and self._heartbeats:
                before = (await self._heartbeats.read()).get(self._source.log)
            # A timeline whose folder was deleted goes on, so that what it has lost shows as a gap.
            was_gone = False
            if before and before.timeline.identity.admits(session.identity):
                store, overwrite = self._backup.store, self._policy.allow_delete
                was_gone = await restore_timeline_file(store, before.timeline, overwrite=overwrite)
            attachment = await attach(self._backup, self._source.log, session, self._ruled_out)
            self.active = await self._begin(session, attachment, before)
            del attachment  # its catalog holds a header for each of the topic's parts in journals
            if before and was_gone:
                self.active.deletions.report([f"the {TIMELINE_FILE} of timeline {before.timeline.number}"])
            self._idle.clear()
            await work(self.active)
        except OtherHistory as error:
            if reached := self.reached:
                self._ruled_out[reached.timeline.number] = str(error)
            raise
        except SourceChanged:
            self._ruled_out.clear()
            raise
        finally:
            self._reached, self.active = self.reached, None
            self.retrier.forget(*_SESSION_ACTIVITIES)
            await session.close()
            self._idle.set()

    async def _begin(
        self, session: Session, attachment: Attachment, before: LogHeartbeat | None
    ) -> ActiveSession:
        timeline, catalog, progress = attachment.timeline, attachment.catalog, self.progress
        shipper = Shipper(
            attachment,
            session,
            progress,
            self.retrier,
            self._policy,
            self._budget,
            self._before_write,
            self._rounds,
        )
        await shipper.side_files.learn(catalog)
        deletions = DeletionWatch(self._backup, self._listing, shipper, progress, self.retrier)
        needs_repair = deletions.begin(catalog, before)
        progress.timeline, progress.timeline_opened = timeline.info.number, timeline.info.opened_at / 1000
        progress.last_captured = 0
        shipper.note_catalog(catalog, attachment.cursor)
        self.retrier.forget("attach")
        logger = self.retrier.logger.bind(timeline=timeline.info.number, writer=shipper.writer.id)
        if not attachment.opened:
            logger.info("continuing a timeline", position=position(attachment.cursor))
        else:
            say = logger.info if timeline.info.parent is None else logger.warning
            say("opened a timeline", reason=timeline.info.reason)
        maintenance = Maintenance(
            shipper, session, catalog, deletions, progress, self.retrier, self._policy, self._budget
        )
        if needs_repair:
            maintenance.request_repair()
        return ActiveSession(timeline=timeline, shipper=shipper, maintenance=maintenance, deletions=deletions)
