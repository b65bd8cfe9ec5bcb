"""Writing a topic's partitions, several at a time."""

import asyncio
from collections import deque
from dataclasses import dataclass, replace
from functools import partial

from logkeel.base.tasks import cancel_all
from logkeel.formats.kafka.batch import read_header
from logkeel.formats.kafka.compression import Codec
from logkeel.formats.kafka.restore_signature import (
    DATA_EPOCH,
    FILLER_EPOCH,
    LAST_EPOCH,
    SOLE_EPOCH,
    is_restored,
)
from logkeel.formats.kafka.splicing import RECORD_OVERHEAD, ProduceBatch, content_of, pack
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partition_log import PartitionLog
from logkeel.kafka.brokers.producing import OutgoingBatch, produce, skip_offsets
from logkeel.restore.topics.comparison import SEQUENCES, PartitionProgress
from logkeel.restore.topics.plan import TopicPlan
from logkeel.restore.topics.read_back import EarlyReadBack, ReadBack

_QUEUED_BYTES = 16 * 2**20
_FILLER_KEPT = 10_000_000
"""How many filler records may pile up on the brokers' disks before they are deleted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProducerIds:
    """Each has a sequence of its own."""

    data: int
    filler: int
    markers: int


class InFlightBatches:
    """The batches of all partitions that are on their way. It bounds their size, and raises any failure."""

    def __init__(self) -> None:
        self.head_start = EarlyReadBack()
        self._queues: dict[int, deque[OutgoingBatch]] = {}
        self._senders: dict[int, asyncio.Task[None]] = {}
        self._failed: list[asyncio.Task[None]] = []
        self._bytes = 0
        self._moved = asyncio.Event()

    async def put(self, log: PartitionLog, outgoing: OutgoingBatch, read_back: ReadBack) -> None:
        queue = self._queues.setdefault(log.index, deque())
        queue.append(outgoing)
        self._bytes += len(outgoing.batch)
        if len(queue) == 1 and (log.index not in self._senders or self._senders[log.index].done()):
            sending = produce(log, queue, partial(self._acknowledged, read_back))
            sender = self._senders[log.index] = asyncio.create_task(sending)
            sender.add_done_callback(self._ended)
        await asyncio.sleep(0)
        while self._failed or self._bytes > _QUEUED_BYTES:
            await self._wait()

    async def drain(self, index: int) -> None:
        while self._failed or self._queues.get(index):
            await self._wait()

    async def close(self) -> None:
        await cancel_all(self._senders.values())

    async def _wait(self) -> None:
        for sender in self._failed:
            sender.result()
        self._moved.clear()
        await self._moved.wait()

    def _acknowledged(self, read_back: ReadBack, outgoing: OutgoingBatch) -> None:
        if is_restored(header := read_header(outgoing.batch)):
            read_back.note_arrival(outgoing.offset, header.crc, header.size)
            self.head_start.offer(read_back)
        self._bytes -= len(outgoing.batch)
        self._moved.set()

    def _ended(self, sender: asyncio.Task[None]) -> None:
        if not sender.cancelled() and sender.exception():
            self._failed.append(sender)
            self._moved.set()


class PartitionWriter:
    def __init__(
        self,
        cluster: Cluster,
        plan: TopicPlan,
        index: int,
        outbox: InFlightBatches,
        ids: ProducerIds,
        *,
        room: int,
        now: int,
    ) -> None:
        self.log = PartitionLog(cluster, plan.name, index)
        self.read_back = ReadBack(PartitionLog(cluster, plan.name, index, lane="read back"))
        self.reached: PartitionProgress = plan.progress[index]
        self.end = self.reached.end
        """Where the partition ends once all that was handed over has arrived."""
        self.records = 0
        self._plan, self._outbox, self._ids, self._room, self._now = plan, outbox, ids, room, now
        self._producer_id = ids.data if self.reached.producer_id is None else self.reached.producer_id
        self._epoch, self._sequence, self._filler_sequence = self.reached.epoch, self.reached.sequence, 0
        self._waiting: tuple[int, ProduceBatch] | None = None

    async def advance_log_start(self) -> None:
        """Move the log's start to the first record, where the plan says so."""
        first = self._plan.filling.deleted.get(self.log.index, 0) if self._plan.filling else 0
        start = self.reached.start
        while start < first:
            start = min(first, max(self.end, start + _FILLER_KEPT))
            await self._write_filler(start, None)
            await self.log.delete_below(start)

    async def write(self, original_offset: int, outgoing_batch: ProduceBatch) -> None:
        """In a partition that was emptied, each batch waits for the next, so that the last can be marked."""
        ready: tuple[int, ProduceBatch] | None = original_offset, outgoing_batch
        if self.reached.start:
            # A view would keep the whole object that it came from in memory.
            ready, self._waiting = (
                self._waiting,
                (original_offset, replace(outgoing_batch, body=bytes(outgoing_batch.body))),
            )
        if ready:
            await self._send(*ready)

    async def finish(self, end: int) -> None:
        """`end` is where the original partition ended."""
        if self._waiting:
            if self._epoch == DATA_EPOCH:
                await self._outbox.drain(
                    self.log.index
                )  # the new epoch would fence a batch that is sent again
                is_first = not (self.records or self.reached.records)
                self._epoch, self._sequence = SOLE_EPOCH if is_first else LAST_EPOCH, 0
            await self._send(*self._waiting)
        await self._fill_to(end)

    async def _send(self, original_offset: int, outgoing_batch: ProduceBatch) -> None:
        await self._fill_to(original_offset)
        batch = outgoing_batch.seal(self._producer_id, self._epoch, self._sequence)
        outgoing = OutgoingBatch(batch=batch, offset=self.end, first=not self.records)
        self._sequence = (self._sequence + outgoing_batch.count) % SEQUENCES
        self.end += outgoing_batch.count
        self.records += outgoing_batch.count
        await self._outbox.put(self.log, outgoing, self.read_back)

    async def _fill_to(self, offset: int) -> None:
        """Does nothing unless offsets are preserved."""
        if self._plan.filling is None or offset <= self.end:
            return
        await self._outbox.drain(self.log.index)
        if self._plan.filling.markers:
            await skip_offsets(self.log, (self._ids.markers, FILLER_EPOCH), self.end, offset)
            self.end = offset
        else:
            await self._write_filler(offset, self._plan.profile.filler_key)

    async def _write_filler(self, end: int, key: bytes | None) -> None:
        record = (0, self._now, content_of(key, None))
        most = max(1, self._room // (len(record[2]) + RECORD_OVERHEAD))
        outgoing_batch = None
        while count := max(0, min(end - self.end, most)):
            if outgoing_batch is None or outgoing_batch.count != count:
                outgoing_batch = pack([record] * count, Codec.NONE)
            batch = outgoing_batch.seal(self._ids.filler, FILLER_EPOCH, self._filler_sequence)
            outgoing = OutgoingBatch(batch=batch, offset=self.end, first=not self._filler_sequence)
            self._filler_sequence = (self._filler_sequence + count) % SEQUENCES
            self.end += count
            await self._outbox.put(self.log, outgoing, self.read_back)
        await self._outbox.drain(self.log.index)
