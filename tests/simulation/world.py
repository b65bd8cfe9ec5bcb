"""One seeded run: daemons, a cluster and a bucket under faults, and then in calm until they converge."""

import asyncio
import math
import random
from collections import Counter
from contextlib import ExitStack, aclosing, suppress
from unittest import mock

import structlog

from logkeel.archive.backup import Backup
from logkeel.archive.log_backup import LogBackup
from logkeel.archive.maintenance.consolidator import Consolidator
from logkeel.archive.maintenance.retention import prune
from logkeel.archive.objects.ranges import between, reached
from logkeel.archive.reading.reader import RangeUnavailable, read_runs
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.rules.merge_plan import find_covers
from logkeel.archive.rules.prune_plan import objects_below
from logkeel.archive.runtime import Runtime
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.writer import Writer
from logkeel.base.tasks import cancel_all, monotonic
from logkeel.errors import BackupDamaged, StoreError
from tests.simulation.bucket import Bucket, Client, Weather
from tests.simulation.cluster import (
    BATCH,
    BOOT_TIME,
    Cluster,
    History,
    ModelFormat,
    ModelSource,
    retention_method,
)
from tests.simulation.oracle import Oracle, Violation, require
from tests.simulation.virtual_time import run_virtual

STORM_SECONDS = 40
CALM_SECONDS = 1200


class Process:
    """A daemon's process. It can die or pause before and after anything that it does to the world."""

    def __init__(self, world, node):
        self.world, self.node = world, node
        self.skew = self.paused_until = 0.0
        self.dead = False
        self.stop = asyncio.Event()
        runtime = Runtime(wall=self.wall, chance=random.Random(world.chance.random()), thread_above=math.inf)
        self.backup = Backup(
            Client(world.bucket, world.chance, world.weather, self.step), [ModelFormat()], None, runtime
        )
        self.source = ModelSource(world.cluster, node, self.step)
        self.progress = Progress(log=self.source.log)
        self.log_backup = LogBackup(
            self.backup, self.source, self.progress, world.policy, MemoryBudget(world.buffer)
        )
        self.tasks = [asyncio.create_task(self.log_backup.follow(self.stop))]
        if world.keep:
            self.tasks.append(asyncio.create_task(self._keep_pruning()))
        self._backlog = self._history = self._durable = None
        self._synced = 0.0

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

    async def _keep_pruning(self):
        world = self.world
        while not self.tasks[0].done():
            await asyncio.sleep(world.chance.uniform(2, 10))
            if active := self.log_backup.active:
                method = retention_method(self.source.session.history, world.compacted)
                with suppress(StoreError, BackupDamaged):
                    done = await prune(
                        active.shipper.writer,
                        method,
                        keep=world.keep,
                        allow_delete=world.policy.allow_delete,
                    )
                    world.seen["prunes"] += done.advances

    def kill(self):
        self.world.seen["crash"] += not self.dead
        self.dead = True
        for task in self.tasks:
            task.cancel()

    def check_claims(self):
        progress, oracle = self.progress, self.world.oracle
        if progress.backlog is not self._backlog:
            self._backlog, self._history, self._durable = progress.backlog, self.source.session.history, {}
            self._timeline = progress.timeline
        if self._backlog and self._backlog.durable is not self._durable:
            oracle.note_durable(self._timeline, self._history, self._durable, self._backlog.durable)
            self._durable = self._backlog.durable
            self.world.seen["standby"] += progress.standby
        if progress.last_synced != self._synced:
            self._synced = progress.last_synced
            oracle.note_synced(self._timeline, self._history, self._synced)
        if progress.errors.get("other"):
            raise Violation(f"a daemon met an unexpected error: {progress.problems}")
        require(not progress.disputed_objects, "copies of one history were taken to disagree")
        require(not progress.last_deletion, "a merge or retention was taken for a stranger's deletion")


class World:
    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.seen = Counter()
        """What happened, so that a test can tell that the seeds reach it."""
        self.controller = chance.random() < 0.55
        self.partitions = 1 if self.controller else chance.choice([1, 2, 5])
        self.cluster = Cluster(History(0, controller=self.controller, partitions=self.partitions))
        self.bucket = Bucket()
        self.keep, self.compacted = chance.choice([None, None, 3, 12]), chance.random() < 0.5
        self.oracle = Oracle(self.bucket, self.cluster, self.keep)
        self.policy = FlushPolicy(
            flush_interval=chance.choice([0.25, 1]),
            noop_interval=6,
            gap_wait=chance.choice([0, 3]),
            segment_bytes=BATCH.size * chance.choice([8, 40, 1000]),
            consolidate_interval=chance.choice([1, 3]),
            grace=chance.choice([0, 0, 4]),
            allow_delete=chance.random() < 0.95,
            side_interval=5,
        )
        self.buffer = chance.choice([4096, 2**20])

        def sometimes(rate):
            return rate if chance.random() < 0.6 else 0

        self.weather = Weather(
            refusal=sometimes(0.03),
            lost_reply=sometimes(0.03),
            late=sometimes(0.1),
            slow=sometimes(0.02),
            page=chance.choice([2, 5, 1000]),
        )
        self.crash_rate, self.pause_rate, self.spoil_rate = sometimes(0.003), sometimes(0.001), sometimes(0.2)
        self.oracle.spoil = lambda: chance.random() < self.spoil_rate
        self.processes = [Process(self, node) for node in range(chance.randint(1, 3))]
        self.retired = []

    def check(self):
        if self.oracle.failure:
            raise self.oracle.failure
        for process in self.processes:
            process.check_claims()

    async def run(self):
        loop = asyncio.get_running_loop()
        loop.after_each_step = self.check
        reader = asyncio.create_task(self._keep_reading())
        try:
            while monotonic() < STORM_SECONDS:
                await asyncio.sleep(self.chance.expovariate(2))
                self._produce()
                self._disturb()
                self._restart_dead(0.3)
            self._calm()
            await cancel_all([] if reader.done() else [reader])
            if not reader.cancelled():
                reader.result()
            await self._converge()
        finally:
            loop.after_each_step = lambda: None
            await cancel_all([reader, *(task for p in self.processes + self.retired for task in p.tasks)])

    def _produce(self):
        chance, history = self.chance, self.cluster.history
        for _ in range(chance.choice([1, 1, 1, 2, 12])):
            noop = self.controller and chance.random() < 0.4
            history.append(chance.choice(list(history.batches)), 1 if noop else chance.randint(1, 3), noop)

    def _disturb(self):
        chance, history = self.chance, self.cluster.history
        node, process, roll = chance.choice(history.nodes), chance.choice(self.processes), chance.random()
        # A history that has left no trace in the store, and no longer has its start, cannot be recognised.
        known = any(stored.history == history.number for stored in self.oracle.timelines.values())
        if roll < 0.03:
            history.epoch += 1
        elif roll < 0.05:
            self.weather.down = not self.weather.down
        elif roll < 0.06:
            self.cluster.down = not self.cluster.down
        elif roll < 0.2:
            self.weather.down = self.cluster.down = False
        elif roll < 0.22:
            process.skew = chance.choice([-86400, -30, 30, 86400])
            self.oracle.clock_was_slow |= process.skew < 0
        elif roll < 0.23:
            process.stop.set()
        elif roll < 0.26 and known:
            history.drop_prefix(node, chance.choice(list(history.batches)))
        elif roll < 0.27:
            self._replace_history()
        elif roll < 0.4 and self.controller:
            history.snapshot(node)
        elif roll < 0.46 and self.controller:
            node.stuck_at = None if node.stuck_at else dict(history.ends)
        elif roll < 0.28 and not self.controller:
            history.add_partition()
        elif roll < 0.46 and not self.controller:
            for batch in history.batches[chance.choice(list(history.batches))][-6:]:
                batch.records = 1

    def _replace_history(self):
        histories = self.cluster.histories
        restored = self.controller and self.chance.random() < 0.5
        leap = {"start": 10**6 * len(histories), "epoch": 10**4 * len(histories)} if restored else {}
        histories.append(
            History(len(histories), controller=self.controller, partitions=self.partitions, **leap)
        )

    def _restart_dead(self, likelihood):
        for node, process in enumerate(self.processes):
            if (process.dead or process.tasks[0].done()) and self.chance.random() < likelihood:
                if process.tasks[0].done() and not process.tasks[0].cancelled():
                    process.tasks[0].result()
                self.retired.append(process)
                self.processes[node] = Process(self, node)

    def _calm(self):
        weather = self.weather
        weather.refusal = weather.lost_reply = weather.late = weather.slow = 0
        weather.down = self.cluster.down = False
        self.crash_rate = self.pause_rate = self.spoil_rate = 0
        for node in self.cluster.history.nodes:
            node.stuck_at = None
        for process in self.processes:
            process.skew = 0.0  # a slow clock holds retention back
        self._produce()

    async def _converge(self):
        calm_since, pause = BOOT_TIME + monotonic(), 4
        while problem := await self._unsettled(calm_since):
            require(monotonic() < STORM_SECONDS + CALM_SECONDS, f"no convergence: {problem}")
            self._restart_dead(1)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 30)
        await self._read_back(self._reader(Weather()))
        self.seen["timelines"] += len(self.oracle.timelines) - 1
        self.seen["gaps"] += sum(len(stored.gaps) for stored in self.oracle.timelines.values())

    async def _unsettled(self, calm_since):
        history, numbers = self.cluster.history, {process.progress.timeline for process in self.processes}
        for process in self.processes:
            progress = process.progress
            if progress.last_synced < calm_since or not reached(progress.backlog.durable, history.ends):
                return f"daemon {process.node} is behind: {progress.problems}"
        if len(numbers) > 1 or self.weather.in_flight:
            return f"timelines {numbers} are being written, and {self.weather.in_flight} requests are late"
        found = await self._reader(Weather()).timelines(self.processes[0].source.log)
        timeline = next(timeline for timeline in found.readable if timeline.info.number in numbers)
        catalog = await timeline.scan()
        # A late PUT can land behind the floor. It stays for as long as a gap holds retention back.
        held = self.controller and catalog.gaps
        objects = [e for e in catalog.objects if not (held and e in objects_below(catalog, catalog.pruned))]
        covers = find_covers(objects)
        live = [entry for entry in objects if entry.key not in covers]
        if self.policy.allow_delete and (covers or any(entry.name.kind == "part" for entry in live)):
            return f"{len(covers)} covered objects are left, among {len(catalog.objects)}"
        size = BATCH.size * sum(len(batches) for batches in history.batches.values())
        allowed = 3 * size / self.policy.segment_bytes + math.log2(size) + 2 * len(catalog.gap_records)
        return f"{len(live)} objects hold {size} bytes" if len(live) > allowed else None

    def _reader(self, weather):
        runtime = Runtime(wall=lambda: BOOT_TIME + monotonic(), chance=self.chance, thread_above=math.inf)
        return Backup(Client(self.bucket, self.chance, weather), [ModelFormat()], None, runtime)

    async def _keep_reading(self):
        """Restores run while objects are merged and deleted under them."""
        while True:
            await asyncio.sleep(self.chance.uniform(3, 12))
            with suppress(StoreError):
                await self._read_back(self._reader(Weather(slow=self.weather.slow, page=self.weather.page)))

    async def _read_back(self, backup):
        for timeline in (await backup.timelines(self.processes[0].source.log)).readable:
            stored = self.oracle.timelines[timeline.info.number]
            claimed = dict(stored.claimed)
            catalog = await timeline.scan()
            require(not catalog.missing(claimed), f"a listing lacks {catalog.missing(claimed)}")
            read = set()
            try:
                async with aclosing(
                    read_runs(timeline, catalog, {}, claimed, skipping=catalog.excused)
                ) as runs:
                    async for run in runs:
                        batches = [(run.partition, start) for start, *_ in BATCH.iter_unpack(run.data)]
                        require(read.isdisjoint(batches), "a restore read a batch twice")
                        read.update(batches)
            except RangeUnavailable as error:
                require(error.span.start < stored.pruned(error.span.partition), f"a restore failed: {error}")
                continue
            for span in between({}, claimed):
                for batch in self.cluster.histories[stored.history].between(span.partition, 0, span.end):
                    there = (span.partition, batch.start) in read or stored.excuses(
                        span.partition, batch.start
                    )
                    require(there, f"a restore passed over offset {batch.start} of {span.partition}")
            self.seen["restores"] += 1


class _NotingWriter(Writer):
    def __init__(self, writer, keys):
        self.__dict__, self._inner = writer.__dict__.copy(), writer
        self._keys = keys

    async def upload(self, sealed, **options):
        self._keys.add(sealed.entry.key)
        return await super().upload(sealed, **options)


def simulate(seed, *, verbose=False):
    """Raises `Violation`. Returns counts of what happened."""

    async def run():
        world = World(seed)

        def consolidator(writer, *rest):
            return Consolidator(_NotingWriter(writer, world.oracle.merged_keys), *rest)

        with ExitStack() as patches:
            patches.enter_context(mock.patch("logkeel.archive.maintenance.passes.Consolidator", consolidator))
            if seed % 2:  # standbys merge as keenly as the writer, so that consolidators race
                patches.enter_context(mock.patch("logkeel.archive.maintenance.passes._STANDBY_SLOWDOWN", 1))
                patches.enter_context(
                    mock.patch("logkeel.archive.maintenance.consolidator._STANDBY_TIMEOUT", 0)
                )
                patches.enter_context(mock.patch("logkeel.archive.maintenance.consolidator._ENOUGH_PARTS", 1))
            await world.run()
        return world.seen

    def stamp(_, __, event):
        if not verbose:
            raise structlog.DropEvent
        return {"at": round(monotonic(), 3), **event}

    before = structlog.get_config()
    structlog.configure(processors=[stamp, structlog.dev.ConsoleRenderer(colors=False)])
    try:
        return run_virtual(run())
    except Violation as violation:
        raise Violation(f"seed {seed}: {violation}") from violation
    finally:
        structlog.configure(**before)
