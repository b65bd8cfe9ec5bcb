"""A model of a cluster, and a source that reads it. Its batches have a format of their own."""

import asyncio
import struct
from bisect import bisect_right
from dataclasses import dataclass, field

from logkeel.archive.maintenance.retention import BehindSnapshot, ByAge, Folded, Folding
from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.ranges import Span, reached
from logkeel.archive.objects.runs import Batch, Run, run_of
from logkeel.archive.objects.timeline_file import Origin
from logkeel.archive.rules.prune_plan import SourceRetention
from logkeel.archive.source import Continues, Contradicts, Opening, Reading, SnapshotOffer
from logkeel.base.tasks import monotonic, wait_for
from logkeel.errors import SourceChanged, SourceUnavailable
from logkeel.sources.controller_history import Extent, judge_controller

BATCH = struct.Struct(">qqiqi")
BOOT_TIME = 1_800_000_000


class ModelFormat:
    name = "model"

    def split(self, data, *, check=False):
        view = memoryview(data)
        for place in range(0, len(data), BATCH.size):
            start, end, records, timestamp, _ = BATCH.unpack_from(view, place)
            yield Batch(start, end, records, timestamp, view[place : place + BATCH.size])

    def restore_start(self, data):
        return None


def now_ms():
    return int((BOOT_TIME + monotonic()) * 1000)


@dataclass
class ModelBatch:
    start: int
    end: int
    records: int
    timestamp: int
    history: int
    epoch: int
    noop: bool

    def framed(self):
        data = BATCH.pack(self.start, self.end, self.records, self.timestamp, self.history)
        return Batch(self.start, self.end, self.records, self.timestamp, memoryview(data)), self.epoch


@dataclass
class Node:
    """One replica's view of a history."""

    starts: dict
    snapshots: list = field(default_factory=list)
    stuck_at: dict | None = None


class History:
    def __init__(self, number, *, controller, partitions=1, start=0, epoch=1, nodes=3):
        self.number, self.controller, self.epoch = number, controller, epoch
        self.batches = {partition: [] for partition in range(partitions)}
        self.ends = dict.fromkeys(self.batches, start)
        self.nodes = [Node(dict(self.ends)) for _ in range(nodes if controller else 1)]
        self.dropped = dict(self.ends)
        """The furthest that any node has dropped. Only below here can a gap be honest."""
        self.news = asyncio.Event()
        self.identity = Identity(
            cluster_id="shared-id",
            topic_id=None if controller else f"id-{number}",
            batch_format=ModelFormat.name,
            controller=controller,
        )
        for node in self.nodes if start else ():
            node.snapshots.append(SnapshotOffer(ends={0: start}, epoch=epoch, timestamp=now_ms()))

    def append(self, partition=0, width=1, noop=False):
        start = self.ends[partition]
        batch = ModelBatch(start, start + width, width, now_ms(), self.number, self.epoch, noop)
        self.batches[partition].append(batch)
        self.ends[partition] = batch.end
        self.news.set()
        self.news = asyncio.Event()

    def add_partition(self):
        partition = len(self.batches)
        self.batches[partition], self.ends[partition], self.dropped[partition] = [], 0, 0
        self.nodes[0].starts[partition] = 0

    def visible(self, node):
        return {**self.ends, **(node.stuck_at or {})}

    def snapshot(self, node):
        end = self.visible(node)[0]
        if (last := self.between(0, end - 1, end)) and all(s.ends[0] < end for s in node.snapshots):
            node.snapshots.append(
                SnapshotOffer(ends={0: end}, epoch=last[0].epoch, timestamp=last[0].timestamp)
            )

    def drop_prefix(self, node, partition=0):
        if self.controller:
            self.snapshot(node)
            del node.snapshots[:-1]
        node.starts[partition] = self.visible(node)[partition]
        self.dropped[partition] = max(self.dropped[partition], node.starts[partition])

    def between(self, partition, start, end):
        batches = self.batches[partition]
        first = bisect_right(batches, start, key=lambda batch: batch.end)
        return batches[first : bisect_right(batches, end - 1, key=lambda batch: batch.start)]

    def snapshot_bytes(self, offset):
        return f"history {self.number} at {offset}".encode()


def retention_method(history, compacted):
    """The model has no poison and no transactions, so nothing but the archive's own rules holds it back."""

    async def approve(*_):
        return None

    async def settle(timeline, catalog, ends):
        return ends

    async def content():
        yield Run(partition=0, start=0, end=0, data=history.snapshot_bytes(0))

    async def fold(timeline, catalog, ends):
        return Folding(ends=ends, content=content())

    if history.controller:
        return BehindSnapshot(guard=approve)
    rules = {"settle": settle, "holding": lambda _: SourceRetention()}
    return Folded(fold=fold, **rules) if compacted else ByAge(**rules)


class Cluster:
    """One log of a cluster."""

    def __init__(self, history, topic="model"):
        self.log = "kraft" if history.controller else f"topics/{topic}"
        self.histories = [history]
        self.down = self.deleted = False

    @property
    def history(self):
        return self.histories[-1]


async def _undisturbed():
    await asyncio.sleep(0.001)


class ModelSource:
    def __init__(self, cluster, node=0, step=_undisturbed):
        """`await step()` comes before and after every call: that is where a process pauses or dies."""
        self.log = cluster.log
        self.cluster, self.node, self.step = cluster, node, step
        self.session = None

    async def connect(self):
        if self.cluster.deleted:
            raise SourceUnavailable("there is no such topic")
        self.session = ModelSession(self)
        if self.cluster.history.controller:
            await self.session.extent()
        return self.session


class ModelSession:
    def __init__(self, source):
        self._cluster, self._step = source.cluster, source.step
        self.history = source.cluster.history
        self.identity = self.history.identity
        self._node = self.history.nodes[source.node % len(self.history.nodes)]

    async def _enter(self):
        await self._step()
        if self._cluster.history is not self.history or self._cluster.deleted:
            raise SourceChanged("the log was replaced")
        if self._cluster.down:
            raise SourceUnavailable("no leader")

    async def extent(self):
        await self._enter()
        history, node = self.history, self._node
        start, end = node.starts[0], history.visible(node)[0]
        if not end:
            raise SourceUnavailable("nothing is committed")
        held = history.between(0, start, end)
        tip = Origin(end=end, epoch=held[-1].epoch if held else node.snapshots[-1].epoch)
        if held:
            tip = Origin(end=end, epoch=tip.epoch, timestamp=held[-1].timestamp)
        return Extent(
            start=start,
            first_epoch=held[0].epoch if held else tip.epoch,
            tip=tip,
            leader_end=history.ends[0],
            leader_epoch=history.epoch,
        )

    async def judge(self, timeline, catalog):
        if self.history.controller:
            return await judge_controller(self, timeline, catalog)
        await self._enter()
        if reached(self.history.ends, catalog.ends):
            return Continues(cursor=catalog.ends)
        return Contradicts(reason="the log is shorter than its backup")

    async def opening(self):
        if self.history.controller:
            extent = await self.extent()
            return Opening(starts={0: extent.start}, origin=extent.tip)
        await self._enter()
        return Opening(starts=dict(self._node.starts))

    async def read(self, cursor, room):
        if reached(cursor, self.history.visible(self._node)):
            await wait_for(self.history.news, 1.0)
        await self._enter()
        asked_at, committed, left = BOOT_TIME + monotonic(), dict(self.history.ends), room()
        runs, changes, more = [], 0, False
        for partition, end in self.history.visible(self._node).items():
            if left > 0 and end > cursor.get(partition, 0):
                run = self._run(Span(partition=partition, start=cursor.get(partition, 0), end=end), left)
                held = self.history.between(partition, run.start, run.end)
                changes += sum(batch.end - batch.start for batch in held if not batch.noop)
                left, more = left - len(run.data), more or run.end < end
                runs.append(run)
        await self._step()
        return Reading(committed=committed, asked_at=asked_at, runs=runs, changes=changes, more=more)

    async def reread(self, span, limit):
        await self._enter()
        return self._run(span, limit)

    def _run(self, span, limit):
        start = min(max(span.start, self._node.starts[span.partition]), span.end)
        batches = self.history.between(span.partition, start, span.end)[: max(1, limit // BATCH.size)]
        batches = batches if start < span.end else []
        return run_of(Span(partition=span.partition, start=start, end=start), (b.framed() for b in batches))

    async def snapshots(self):
        await self._enter()
        return list(self._node.snapshots)

    async def read_snapshot(self, offer):
        await self._enter()
        if offer not in self._node.snapshots and not offer.baseline:
            raise SourceUnavailable("the snapshot was deleted")
        offset = offer.ends[0]
        yield Run(partition=0, start=offset, end=offset, data=self.history.snapshot_bytes(offset))

    async def contexts(self):
        return [Context(subject="model", position=0, files={"history": str(self.history.number).encode()})]

    async def close(self):
        pass
