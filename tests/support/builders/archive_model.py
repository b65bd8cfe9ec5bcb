"""The real archive on the simulation's model, for scenarios that are told one step at a time."""

import asyncio
import functools
import math
import random
from contextlib import aclosing
from dataclasses import replace

from logkeel.archive.backup import Backup
from logkeel.archive.log_backup import LogBackup
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.runtime import Runtime
from logkeel.archive.writing.memory_budget import MemoryBudget
from logkeel.archive.writing.progress import Progress
from logkeel.base.tasks import monotonic
from tests.simulation.bucket import Bucket, Client
from tests.simulation.cluster import BATCH, BOOT_TIME, Cluster, History, ModelFormat, ModelSource
from tests.simulation.virtual_time import run_virtual


def virtual(test):
    """Run an async test on virtual time."""

    @functools.wraps(test)
    def run(*arguments, **keywords):
        run_virtual(test(*arguments, **keywords))

    return run


class Scene:
    def __init__(self, *, controller=True, partitions=1, **policy):
        self.cluster = Cluster(History(0, controller=controller, partitions=partitions))
        self.bucket = Bucket()
        self.policy = replace(FlushPolicy(), **policy)
        self.chance = random.Random(0)
        self.log = ModelSource(self.cluster).log

    @property
    def history(self):
        return self.cluster.history

    def backup(self, keyring=None):
        runtime = Runtime(wall=lambda: BOOT_TIME + monotonic(), chance=self.chance, thread_above=math.inf)
        return Backup(Client(self.bucket, self.chance), [ModelFormat()], keyring, runtime)

    def daemon(self, node=0, keyring=None, budget=None):
        return Running(self, node, keyring, budget or MemoryBudget())

    async def produce(self, count, every=0.0, **batch):
        for _ in range(count):
            self.history.append(**batch)
            await asyncio.sleep(every)

    def keys(self, suffix):
        return [key for key in self.bucket.keys("") if key.endswith(suffix)]

    def flip(self, key, place=-50):
        data = bytearray(self.bucket.objects[key])
        data[place] ^= 1
        self.bucket.objects[key] = bytes(data)

    async def timeline(self, number=1, keyring=None):
        return (await self.backup(keyring).timelines(self.log)).readable[number - 1]

    async def stored(self, number=1, keyring=None):
        """The start of each batch that a restore reads, by partition and in order."""
        timeline = await self.timeline(number, keyring)
        catalog, starts = await timeline.scan(), {}
        async with aclosing(read_runs(timeline, catalog, {}, catalog.ends, skipping=catalog.excused)) as runs:
            async for run in runs:
                starts.setdefault(run.partition, []).extend(
                    start for start, *_ in BATCH.iter_unpack(run.data)
                )
        return starts


class Running:
    def __init__(self, scene, node, keyring, budget):
        backup = scene.backup(keyring)
        self.client, self.progress, self._stop = backup.store, Progress(log=scene.log), asyncio.Event()
        self.log_backup = LogBackup(
            backup, ModelSource(scene.cluster, node), self.progress, scene.policy, budget
        )
        self.task = asyncio.create_task(self.log_backup.follow(self._stop))

    @property
    def durable(self):
        return sum(self.progress.backlog.durable.values())

    @property
    def staleness(self):
        return BOOT_TIME + monotonic() - self.progress.last_synced

    async def stop(self):
        self._stop.set()
        await self.task
