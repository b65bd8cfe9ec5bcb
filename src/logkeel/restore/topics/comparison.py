"""Comparing what a topic holds with what is to be restored, record by record.

Invariant: a topic passes only if a restore wrote all that it holds, and each partition's records are
exactly the first ones of the origin. So going on from there leaves no duplicate and no hole. A compacted
topic may lack tombstones, and records whose key was written again.
"""

import hashlib
from collections import deque
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace

from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import Refused
from logkeel.formats.kafka.batch import BatchHeader
from logkeel.formats.kafka.restore_signature import DATA_EPOCH, FILLER_EPOCH, is_restored
from logkeel.formats.kafka.splicing import RawRecord, key_in, raw_records
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partition_log import LogRange, PartitionLog
from logkeel.replay.topic_records import Committed
from logkeel.restore.topics.origin import Origin

_FETCH_BYTES = 2**20
_BUFFERED_PARTITIONS = 16
SEQUENCES = 2**31


class RecordsDiffer(Refused):
    """The message says how, and leaves the advice to the caller."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionProgress:
    """How far a restore has come in one partition."""

    start: int = 0
    end: int = 0
    records: int = 0
    done: int = 0
    """The origin's records below this offset are in the topic."""
    producer_id: int | None = None
    epoch: int = DATA_EPOCH
    sequence: int = 0
    """Going on as the same producer makes the leader refuse a late request of the interrupted run."""
    has_filler: bool = False


class _Held:
    """The records of one partition of the topic, in order."""

    def __init__(self, log: PartitionLog, held: LogRange, *, compacted: bool) -> None:
        self.log = log
        self.reached = PartitionProgress(start=held.start, end=held.end)
        self.exhausted = False
        self.unreplaced: dict[bytes, int] = {}
        """By their key's digest: the offsets of absent records that no later one has replaced so far."""
        self._compacted = compacted
        self._cursor = held.start
        self._batches: deque[tuple[BatchHeader, memoryview]] = deque()
        self._records: deque[RawRecord] = deque()

    async def peek(self) -> RawRecord | None:
        while not self._records and self._cursor < self.reached.end:
            if not self._batches:
                self._batches.extend(await self.log.fetch(self._cursor, _FETCH_BYTES))
            header, batch = self._batches.popleft()
            if is_restored(header):
                self._records.extend(
                    record for record in raw_records(header, batch) if record[0] >= self._cursor
                )
                sequence = (header.base_sequence + header.last_offset_delta + 1) % SEQUENCES
                self.reached = replace(
                    self.reached,
                    producer_id=header.producer_id,
                    epoch=header.producer_epoch,
                    sequence=sequence,
                )
            elif header.producer_epoch != FILLER_EPOCH:
                raise RecordsDiffer(
                    f"{self.log} holds records that no restore wrote, at offset {header.base_offset}"
                )
            elif not header.is_control:
                self.reached = replace(self.reached, has_filler=True)
            self._cursor = header.end_offset
        return self._records[0] if self._records else None

    async def match(self, span: Committed, *, offsets: bool, timestamps: bool) -> None:
        count, done, records = 0, self.reached.done, self._records
        for offset, timestamp, content in (
            record for found in span.batches for record in raw_records(*found)
        ):
            if not records:
                await self.peek()
            if self._compacted:
                place = offset if offsets else self.reached.start + self.reached.records + count
                absent = place < (records[0][0] if records else self.reached.end)
                if absent or (records and self.unreplaced):
                    self._follow_key(content, place, absent=absent)
                if absent:
                    count, done = count + 1, offset + 1
                    continue
            if not records:
                if offsets and offset < self.reached.end:
                    raise RecordsDiffer(
                        f"{self.log} is already past offset {offset}, and has no record there"
                    )
                self.exhausted = True
                break
            held = records.popleft()
            if held[2] != content or (timestamps and held[1] != timestamp) or (offsets and held[0] != offset):
                raise RecordsDiffer(
                    f"{self.log} holds another record at offset {held[0]} than this restore writes"
                )
            count, done = count + 1, offset + 1
        self.reached = replace(self.reached, records=self.reached.records + count, done=done)

    def _follow_key(self, content: bytes, offset: int, *, absent: bool) -> None:
        key, is_tombstone = key_in(content)
        if key is not None:  # the cleaner drops records without one
            digest = hashlib.blake2b(key, digest_size=16).digest()
            if absent and not is_tombstone:
                self.unreplaced[digest] = offset
            else:
                self.unreplaced.pop(digest, None)

    def free_buffers(self) -> None:
        if self._records:
            self._cursor = self._records[0][0]
        self._records.clear()
        self._batches.clear()


async def compare(
    cluster: Cluster,
    topic: str,
    ranges: Mapping[int, LogRange],
    origin: Origin,
    *,
    offsets: bool,
    compacted: bool,
    bar: ProgressBar,
) -> dict[int, PartitionProgress]:
    """Raises `RecordsDiffer`. With `offsets`, records must also be at their original offsets."""
    partitions = {
        index: _Held(PartitionLog(cluster, topic, index), held, compacted=compacted)
        for index, held in ranges.items()
    }
    crowded = len(partitions) > _BUFFERED_PARTITIONS
    waiting = {index for index, held in ranges.items() if held.end}
    for index in waiting:  # somebody else's topic shows at once, without a download
        await partitions[index].peek()
        partitions[index].free_buffers()
    if waiting:
        bar.begin(f"Comparing topic {topic}", sum(held.end - held.start for held in ranges.values()))
        async with aclosing(origin.read()) as spans:
            async for span in spans:
                if span.partition not in waiting:
                    continue
                partition = partitions[span.partition]
                await partition.match(span, offsets=offsets, timestamps=not origin.is_file)
                bar.advance(span.width)
                if crowded:
                    partition.free_buffers()
                if partition.exhausted:
                    waiting.remove(span.partition)
                    if not waiting:
                        break
    for index, partition in partitions.items():
        if extra := await partition.peek():
            raise RecordsDiffer(
                f"{partition.log} holds more records than this restore writes, from offset {extra[0]}"
            )
        if partition.unreplaced:
            raise RecordsDiffer(
                f"{partition.log} has no record at offset {min(partition.unreplaced.values())}"
            )
        if offsets and partition.reached.end > origin.ends.get(index, 0):
            raise RecordsDiffer(f"{partition.log} is already past offset {origin.ends.get(index, 0)}")
        if partition.reached.has_filler and not offsets:
            raise RecordsDiffer(f"{partition.log} holds the filler of a restore with --preserve-offsets")
    return {index: partition.reached for index, partition in partitions.items()}
