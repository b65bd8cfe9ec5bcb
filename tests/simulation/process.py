"""A daemon's process. It can die or pause before and after anything that it does to the world."""

import asyncio
import math
import random
from contextlib import suppress

from logkeel.archive.backup import Backup
from logkeel.archive.log_backup import LogBackup
from logkeel.archive.maintenance.journal_passes import JournalMaintenance
from logkeel.archive.maintenance.retention import prune
from logkeel.archive.reading.shared_listing import SharedListing
from logkeel.archive.reading.timeline import ObjectDamaged
from logkeel.archive.rules.catalog import Member
from logkeel.archive.runtime import Runtime
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.archive.writing.rounds import Rounds
from logkeel.base.tasks import monotonic
from logkeel.errors import BackupDamaged, StoreError
from tests.simulation.bucket import Client
from tests.simulation.cluster import BOOT_TIME, ModelFormat, ModelSource, retention_method
from tests.simulation.oracle import Violation, require


class _NotingRetrier(Retrier):
    def __init__(self, process):
        super().__init__(Progress(log="journals"), process.backup.runtime)
        self._bugs = process.bugs

    def record(self, activity, error):
        super().record(activity, error)
        if not isinstance(error, StoreError | ObjectDamaged):
            self._bugs.append(error)


class Process:
    def __init__(self, world, node):
        self.world, self.node = world, node
        self.skew = self.paused_until = 0.0
        self.dead = self.stopping = False
        runtime = Runtime(wall=self.wall, chance=random.Random(world.chance.random()), thread_above=math.inf)
        self.backup = Backup(
            Client(world.bucket, world.chance, world.weather, self.step), [ModelFormat()], None, runtime
        )
        self.budget, self.listing = MemoryBudget(world.buffer), SharedListing(self.backup.store)
        self.followers = {}
        self.tasks = []
        self.bugs = []
        self.rounds = None
        if not world.controller and node >= world.old_nodes:
            self._start_journal()
        self.take_share()

    def _start_journal(self):
        def active():
            sessions = (follower.log_backup.active for follower in self.followers.values())
            return {session.timeline.folder: session.timeline for session in sessions if session}

        self.rounds = Rounds(self.backup, self.world.policy)
        maintenance = JournalMaintenance(self.backup, self.world.policy, self.rounds.id, active)
        self.spawn(self.rounds.run())
        self.spawn(maintenance.run(self.rounds.written, _NotingRetrier(self)))

    def wall(self):
        return BOOT_TIME + monotonic() + self.skew

    async def step(self):
        chance, world = self.world.chance, self.world
        if chance.random() < world.crash_rate:
            self.kill()
        if chance.random() < world.pause_rate:
            self.paused_until = monotonic() + chance.uniform(1, 30)
            world.seen["pause"] += 1
        if self.dead:
            await asyncio.Event().wait()
        if self.paused_until > monotonic():
            await asyncio.sleep(self.paused_until - monotonic())

    def spawn(self, work):
        self.tasks.append(asyncio.create_task(work))
        return self.tasks[-1]

    def take_share(self):
        """As a replica does: a topic that it gives up is flushed, while its next owner already reads."""
        for log in self.world.logs:
            follower, wanted = self.followers.get(log), self.node in log.owners and not self.stopping
            if follower and follower.task.done() and not self.dead:
                self.followers.pop(log).task.result()
                follower = None
            if follower and not wanted:
                follower.stop.set()
            elif wanted and not (follower or self.dead):
                self.followers[log] = Follower(self, log)

    @property
    def ended(self):
        return self.dead or (self.stopping and not self.followers)

    def check_complaints(self):
        require(not self.bugs, f"a daemon met an unexpected error: {self.bugs}")
        for follower in self.followers.values():
            follower.check_complaints()

    def kill(self):
        self.world.seen["crash"] += not self.ended
        self.dead = True
        for task in self.tasks:
            task.cancel()


class Follower:
    """One process at work on one log."""

    def __init__(self, process, log):
        self._world, self._log, self._backup = process.world, log, process.backup
        self.stop = asyncio.Event()
        self.source = ModelSource(log.cluster, process.node, process.step)
        self.progress = Progress(log=self.source.log)
        self.log_backup = LogBackup(
            process.backup,
            self.source,
            self.progress,
            self._world.policy,
            process.budget,
            listing=process.listing,
            rounds=process.rounds,
        )
        self.task = process.spawn(self.log_backup.follow(self.stop))
        if self._world.keep:
            process.spawn(self._keep_pruning())
        self._backlog = self._history = self._durable = None
        self._synced = 0.0

    async def _keep_pruning(self):
        world = self._world
        while not self.task.done():
            await asyncio.sleep(world.chance.uniform(2, 10))
            if active := self.log_backup.active:
                method = retention_method(self.source.session.history, self._log.compacted)
                with suppress(StoreError, BackupDamaged):
                    done = await prune(
                        active.shipper.writer, method, keep=world.keep, allow_delete=world.policy.allow_delete
                    )
                    world.seen["prunes"] += done.advances
                    if world.purges and any(isinstance(entry, Member) for entry in done.to_delete):
                        holding = world.oracle.journals_below_floor(
                            self.source.log, active.timeline.info.number
                        )
                        await JournalMaintenance(self._backup, world.policy).purge([active.timeline])
                        world.oracle.guard(world.oracle.require_gone)(holding)
                        world.seen["purges"] += 1

    def check_claims(self):
        progress, oracle = self.progress, self._log.oracle
        if progress.backlog is not self._backlog:
            self._backlog, self._history, self._durable = progress.backlog, self.source.session.history, {}
            self._timeline = progress.timeline
        if self._backlog and self._backlog.durable is not self._durable:
            oracle.note_durable(self._timeline, self._history, self._durable, self._backlog.durable)
            self._durable = self._backlog.durable
            self._world.seen["standby"] += progress.standby
        if progress.last_synced != self._synced:
            self._synced = progress.last_synced
            oracle.note_synced(self._timeline, self._history, self._synced)

    def check_complaints(self):
        progress = self.progress
        if progress.errors.get("other"):
            raise Violation(f"a daemon met an unexpected error: {progress.problems}")
        require(not progress.disputed_objects, "copies of one history were taken to disagree")
        if progress.last_deletion and not self._log.oracle.rotten:
            raise Violation("a merge or retention was taken for a stranger's deletion")
