"""One seeded run: daemons, a cluster and a bucket under faults, and then in calm until they converge."""

import asyncio
import math
import random
from collections import Counter
from contextlib import ExitStack, aclosing, suppress
from unittest import mock

import structlog

from logkeel.archive.backup import Backup
from logkeel.archive.maintenance.consolidator import Consolidator
from logkeel.archive.objects.ranges import between, reached
from logkeel.archive.reading.reader import RangeUnavailable, read_runs
from logkeel.archive.rules.catalog import Member
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.rules.merge_plan import find_covers
from logkeel.archive.rules.prune_plan import objects_below
from logkeel.archive.runtime import Runtime
from logkeel.archive.writing.writer import Writer
from logkeel.base.tasks import cancel_all, monotonic
from logkeel.errors import StoreError
from tests.simulation.bucket import Bucket, Client, Weather
from tests.simulation.cluster import BATCH, BOOT_TIME, Cluster, History, ModelFormat
from tests.simulation.oracle import BucketOracle, LogOracle, Violation, require
from tests.simulation.process import Process
from tests.simulation.virtual_time import run_virtual

STORM_SECONDS = 40
CALM_SECONDS = 1200
_MOST_TOPICS = 4


class Log:
    """The controller log or one topic: the truth, who backs it up, and what the bucket holds of it."""

    def __init__(self, world):
        chance = world.chance
        self.partitions = 1 if world.controller else chance.choice([1, 2, 5])
        history = History(0, controller=world.controller, partitions=self.partitions)
        self.cluster = Cluster(history, f"model-{len(world.logs)}")
        self.compacted = chance.random() < 0.5
        self.oracle = world.oracle.logs[self.cluster.log] = LogOracle(self.cluster, world.keep)
        self.oracle.clock_was_slow = any(log.oracle.clock_was_slow for log in world.logs)
        self.owners = world.choose_owners()


class World:
    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self.seen = Counter()
        """What happened, so that a test can tell that the seeds reach it."""
        self.controller = chance.random() < 0.4
        self.nodes, self.grouped = chance.randint(1, 3), not self.controller and chance.random() < 0.6
        self.old_nodes = int(self.nodes > 1 and chance.random() < 0.15)
        """So many write each topic's parts on their own, as the releases of format 1 do."""
        self.purges, self.rots = chance.random() < 0.5, chance.random() < 0.25
        self.bucket = Bucket()
        self.keep = chance.choice([None, None, 3, 12])
        self.oracle = BucketOracle(self.bucket)
        self.logs = []
        for _ in range(1 if self.controller else chance.choice([1, 2, 2, 3])):
            self.logs.append(Log(self))
        self.policy = FlushPolicy(
            flush_interval=chance.choice([0.25, 1]),
            noop_interval=6,
            gap_wait=chance.choice([0, 3]),
            segment_bytes=BATCH.size * chance.choice([8, 40, 1000]),
            consolidate_interval=chance.choice([1, 3] if self.controller else [2, 4]),
            grace=chance.choice([0, 0, 4]),
            allow_delete=chance.random() < 0.9,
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
            page=chance.choice([2, 5, 1000] if self.controller else [3, 8, 1000]),
        )
        self.crash_rate, self.pause_rate, self.spoil_rate = sometimes(0.002), sometimes(0.001), sometimes(0.2)
        self.oracle.spoil = lambda: chance.random() < self.spoil_rate
        self.processes = [Process(self, node) for node in range(self.nodes)]
        self.retired = []

    def choose_owners(self):
        return {self.chance.randrange(self.nodes)} if self.grouped else set(range(self.nodes))

    def check(self):
        if self.oracle.failure:
            raise self.oracle.failure
        for process in self.processes:
            for follower in process.followers.values():
                follower.check_claims()

    async def run(self):
        loop = asyncio.get_running_loop()
        loop.after_each_step = self.check
        reader = asyncio.create_task(self._keep_reading())
        try:
            while monotonic() < STORM_SECONDS * (1 if self.controller else 0.6):
                await asyncio.sleep(self.chance.expovariate(2))
                for log in self.logs:
                    if self.controller or self.chance.random() < 0.6:
                        self._produce(log)
                self._disturb(self.chance.choice(self.logs))
                self._restart_dead(0.3)
            self._calm()
            await cancel_all([] if reader.done() else [reader])
            if not reader.cancelled():
                reader.result()
            await self._converge()
        finally:
            loop.after_each_step = lambda: None
            await cancel_all([reader, *(task for p in self.processes + self.retired for task in p.tasks)])

    def _produce(self, log):
        chance, history = self.chance, log.cluster.history
        for _ in range(0 if log.cluster.deleted else chance.choice([1, 1, 1, 2, 12])):
            noop = self.controller and chance.random() < 0.4
            history.append(chance.choice(list(history.batches)), 1 if noop else chance.randint(1, 3), noop)

    def _disturb(self, log):
        chance, history = self.chance, log.cluster.history
        node, process, roll = chance.choice(history.nodes), chance.choice(self.processes), chance.random()
        # A history that has left no trace in the store, and no longer has its start, cannot be recognised.
        known = any(stored.history == history.number for stored in log.oracle.timelines.values())
        if roll < 0.03:
            history.epoch += 1
        elif roll < 0.05:
            self.weather.down = not self.weather.down
        elif roll < 0.06:
            log.cluster.down = not log.cluster.down
        elif roll < 0.2:
            self.weather.down = log.cluster.down = False
        elif roll < 0.22:
            process.skew = chance.choice([-86400, -30, 30, 86400])
            for each in self.logs:
                each.oracle.clock_was_slow |= process.skew < 0
        elif roll < 0.23:
            process.stopping = True
        elif roll < 0.26 and known:
            history.drop_prefix(node, chance.choice(list(history.batches)))
        elif roll < 0.27:
            self._replace_history(log)
        elif not self.controller:
            self._disturb_topic(log, roll)
        elif roll < 0.4:
            history.snapshot(node)
        elif roll < 0.46:
            node.stuck_at = None if node.stuck_at else dict(history.ends)

    def _disturb_topic(self, log, roll):
        history = log.cluster.history
        if roll < 0.28:
            history.add_partition()
        elif roll < 0.46:
            for batch in history.batches[self.chance.choice(list(history.batches))][-6:]:
                batch.records = 1
        elif roll < 0.5 and self.grouped:
            self.seen["rebalances"] += 1
            for each in self.logs:
                each.owners = self.choose_owners()
        elif 0.5 <= roll < 0.51 and len(self.logs) < _MOST_TOPICS:
            self.logs.append(Log(self))
        elif 0.51 <= roll < 0.52:
            self.seen["deleted topics"] += 1
            log.cluster.deleted = True
        elif 0.52 <= roll < 0.58 and self.rots:
            self.seen["rot"] += self.oracle.rot(self.chance)
        elif roll > 0.9 and log.cluster.deleted:
            self._replace_history(log)

    def _replace_history(self, log):
        histories, log.cluster.deleted = log.cluster.histories, False
        restored = self.controller and self.chance.random() < 0.5
        leap = {"start": 10**6 * len(histories), "epoch": 10**4 * len(histories)} if restored else {}
        histories.append(
            History(len(histories), controller=self.controller, partitions=log.partitions, **leap)
        )

    def _restart_dead(self, likelihood):
        for node, process in enumerate(self.processes):
            process.check_complaints()
            process.take_share()
            if process.ended:
                process.kill()
                if self.chance.random() < likelihood:
                    self.retired.append(process)
                    self.processes[node] = Process(self, node)

    def _calm(self):
        weather = self.weather
        weather.refusal = weather.lost_reply = weather.late = weather.slow = 0
        weather.down, weather.page = False, 1000
        self.crash_rate = self.pause_rate = self.spoil_rate = 0
        for process in self.processes:
            process.skew = 0.0  # a slow clock holds retention back
        for log in self.logs:
            log.cluster.down = False
            for node in log.cluster.history.nodes:
                node.stuck_at = None
            self._produce(log)

    async def _converge(self):
        calm_since, pause = BOOT_TIME + monotonic(), 4
        while problem := await self._unsettled(calm_since):
            require(monotonic() < STORM_SECONDS + CALM_SECONDS, f"no convergence: {problem}")
            self._restart_dead(1)
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, 30)
        self._restart_dead(1)
        self.seen += self.oracle.seen
        for log in self.logs:
            await self._read_back(self._reader(Weather()), log)
            self.seen["timelines"] += max(len(log.oracle.timelines) - 1, 0)
            self.seen["gaps"] += sum(len(stored.gaps) for stored in log.oracle.timelines.values())

    async def _unsettled(self, calm_since):
        if self.weather.in_flight:
            return f"{self.weather.in_flight} requests are late"
        if left := self.oracle.journals_left(allow_delete=self.policy.allow_delete):
            return f"{left} is left"
        for log in self.logs:
            if not log.cluster.deleted and (problem := await self._unsettled_log(log, calm_since)):
                return f"{log.cluster.log}: {problem}"
        return None

    async def _unsettled_log(self, log, calm_since):
        history, numbers = log.cluster.history, set()
        for node in log.owners:
            if not (follower := self.processes[node].followers.get(log)):
                return f"daemon {node} has not taken it up"
            progress = follower.progress
            if progress.last_synced < calm_since or not reached(progress.backlog.durable, history.ends):
                return f"daemon {node} is behind: {progress.problems}"
            numbers.add(progress.timeline)
        if len(numbers) > 1:
            return f"timelines {numbers} are being written"
        found = await self._reader(Weather()).timelines(log.cluster.log)
        timeline = next(timeline for timeline in found.readable if timeline.info.number in numbers)
        catalog = await timeline.scan()
        if holes := catalog.missing(history.ends):
            return f"{holes} is not repaired"
        # A late PUT can land behind the floor. It stays for as long as a gap holds retention back.
        held = self.controller and catalog.gaps
        objects = [e for e in catalog.objects if not (held and e in objects_below(catalog, catalog.pruned))]
        objects = [entry for entry in objects if not self.oracle.is_damaged(entry.key)]
        covers = find_covers(objects)
        live = [entry for entry in objects if entry.key not in covers]
        if self.policy.allow_delete and (covers or any(entry.name.kind == "part" for entry in live)):
            return f"{len(covers)} covered objects are left, among {len(catalog.objects)}"
        live = [entry for entry in live if not isinstance(entry, Member)]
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
            reader = self._reader(Weather(slow=self.weather.slow, page=self.weather.page))
            with suppress(StoreError):
                await self._read_back(reader, self.chance.choice(self.logs))

    async def _read_back(self, backup, log):
        for timeline in (await backup.timelines(log.cluster.log)).readable:
            stored = log.oracle.timelines[timeline.info.number]
            claimed = dict(stored.claimed)
            catalog = await timeline.scan()
            holes = [hole for hole in catalog.missing(claimed) if not stored.has_rotted(hole)]
            require(not holes, f"a listing lacks {holes}")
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
                given_up = error.span.start < stored.pruned(error.span.partition)
                require(given_up or stored.has_rotted(error.span), f"a restore failed: {error}")
                continue
            for span in between({}, claimed):
                for batch in log.cluster.histories[stored.history].between(span.partition, 0, span.end):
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
        merged = world.oracle.merged_keys

        def consolidator(writer, *rest):
            return Consolidator(_NotingWriter(writer, merged), *rest)

        with ExitStack() as patches:
            patches.enter_context(mock.patch("logkeel.archive.maintenance.passes.Consolidator", consolidator))
            for target, value in (
                ("maintenance.journal_merge.Writer", lambda each: _NotingWriter(Writer(each), merged)),
                ("rules.journal_plan.ROUNDS_PER_MERGE", 2 + seed % 3),
                ("rules.journal_plan._MOST_FULL", 4),
                ("maintenance.journal_passes._DRAIN_AFTER", 3),
                ("maintenance.journal_passes._DRAIN_AFTER_IF_KEPT", 6),
                ("maintenance.consolidator._WRITER_TIMEOUT", 4),
                ("reading.journals.PAGE", 1000 if seed % 5 else 8),
            ):
                patches.enter_context(mock.patch(f"logkeel.archive.{target}", value))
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
