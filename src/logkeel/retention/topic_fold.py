"""Folding the old part of a compacted topic into a snapshot, much as Kafka's cleaner would.

Invariants:
- A fold ends where no transaction is open, so that every record below it has a known outcome.
- It keeps the last committed value of every key, at its offset, with its timestamp and headers. A deleted
  key leaves its tombstone for as long as Kafka would, and then nothing. Records without a key all stay.
- Only the keys written since the previous snapshot are held in memory, and a fold ends early at `most_keys`
  of them. It goes further only to get past transactions that overlap for longer.
"""

import hashlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from functools import partial

from logkeel.archive.maintenance.retention import Folding
from logkeel.archive.objects.ranges import Offsets, Span, between, ends_of, furthest, reached
from logkeel.archive.objects.runs import BatchFormat, Run, run_of
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.prune_plan import objects_below
from logkeel.formats.kafka.batch import LOG_APPEND_TIME, read_header, walk
from logkeel.formats.kafka.records import Record, build_batch, codec_of, read_records
from logkeel.replay.points import Cut
from logkeel.replay.repeated_records import find_repeats
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import Committed, CommittedReader, plan_topic_read

MOST_KEYS = 200_000
"""About 25 MiB of them."""
_RUN_BYTES = 4 * 2**20
_DIGEST_BYTES = 16
_DECODING_COST = 64

_Survives = Callable[[int, Record], bool]


async def settle(timeline: Timeline, catalog: Catalog, ends: Offsets) -> Offsets:
    """The highest offsets, from the floor up to `ends`, at which no transaction is open."""
    settled = furthest(dict.fromkeys(ends, 0), catalog.floor)
    cursor = dict(settled)
    producers: dict[int, set[int]] = defaultdict(set)

    def follow(run: Run) -> None:
        partition, still_open = run.partition, producers[run.partition]
        if run.start > cursor[partition]:
            still_open.clear()  # their markers may be in the gap, and readers count them as aborted
        cursor[partition] = run.end
        for header, _ in walk(run.data, check_crc=False):
            if header.end_offset > ends[partition]:
                return
            if header.is_transactional and header.record_count:
                if not still_open:
                    settled[partition] = max(settled[partition], header.base_offset)
                (still_open.discard if header.is_control else still_open.add)(header.producer_id)
            if not still_open:
                settled[partition] = max(settled[partition], header.end_offset)
        if not still_open:
            settled[partition] = max(settled[partition], min(run.end, ends[partition]))

    async with aclosing(read_runs(timeline, catalog, dict(cursor), ends, skipping=catalog.excused)) as runs:
        async for run in runs:
            await timeline.runtime.compute(len(run.data), partial(follow, run))
    return furthest(settled, ends_of(between(cursor, ends)))  # what follows the last run is a gap


async def fold(
    timeline: Timeline, catalog: Catalog, ends: Offsets, *, tombstone_life: int, most_keys: int = MOST_KEYS
) -> Folding:
    """`ends` must be settled. `tombstone_life` is in ms."""

    async def reader_to(cut: Offsets) -> CommittedReader:
        selection = Selection(timeline=timeline, catalog=catalog, cut=Cut(ends=cut))
        # A snapshot keeps no producer ids, so later readers could not tell what a restore has replaced.
        return CommittedReader(selection, repeats=await find_repeats(selection, judged_at=catalog.ends))

    # A step that left one of these ahead in some partition could not become the floor.
    passed = furthest(*(e.snapshot_ends for e in catalog.snapshots if reached(ends, e.snapshot_ends)))
    while True:
        reader = await reader_to(ends)
        latest = await _LatestOffsets.of(reader, most_keys)
        if not latest.full:
            break
        step = await settle(timeline, catalog, latest.reach)
        del latest
        if reached(step, passed) and not reached(catalog.floor, step):
            reader = await reader_to(step)
            latest = await _LatestOffsets.of(reader, None)
            break
        most_keys *= 2
    folded = objects_below(catalog, reader.selection.ends)
    moment = max((entry.header.captured_at for entry in folded if entry.header), default=0)
    survives = partial(latest.survives, tombstones_after=moment - tombstone_life)
    return Folding(ends=reader.selection.ends, content=_survivors(reader, survives))


class _LatestOffsets:
    """The last offset of each key that was written since the previous snapshot."""

    def __init__(self, start: Offsets, most_keys: int | None, *, from_baseline: bool) -> None:
        self.reach = dict(start)
        self.full = False
        self._start = start
        self._room = most_keys
        self._from_baseline = from_baseline
        self._offsets: dict[int, dict[bytes, int]] = defaultdict(dict)

    @staticmethod
    async def of(reader: CommittedReader, most_keys: int | None) -> "_LatestOffsets":
        selection = reader.selection
        read_plan = plan_topic_read(selection.catalog, selection.ends)
        note = read_plan.base.header.snapshot if read_plan.base and read_plan.base.header else None
        start = furthest(dict.fromkeys(selection.ends, 0), read_plan.start)
        latest = _LatestOffsets(start, most_keys, from_baseline=bool(note and note.baseline))
        async with aclosing(reader.read()) as spans:
            async for committed in spans:
                await selection.timeline.runtime.compute(_cost(committed), partial(latest._learn, committed))
                if latest.full:
                    break
        return latest

    def survives(self, partition: int, record: Record, *, tombstones_after: int) -> bool:
        if record.key is None:
            return True
        if record.value is None and record.timestamp <= tombstones_after:
            return False
        return record.offset >= self._offsets[partition].get(_key_or_digest(record.key), 0)

    def _learn(self, committed: Committed) -> None:
        offsets, start = self._offsets[committed.partition], self._start[committed.partition]
        for header, batch in committed.batches:
            known = len(offsets)
            for record in read_records(batch):
                # A snapshot that was read from the cluster may hold a value and then its tombstone.
                if record.key is not None and (
                    record.offset >= start or (self._from_baseline and record.value is None)
                ):
                    offsets[_key_or_digest(record.key)] = record.offset
            if header.end_offset > start:
                self.reach[committed.partition] = header.end_offset
                if self._room is not None:
                    self._room -= len(offsets) - known
                    if self._room <= 0:
                        self.full = True
                        return


def _key_or_digest(key: bytes) -> bytes:
    return key if len(key) < _DIGEST_BYTES else hashlib.blake2b(key, digest_size=_DIGEST_BYTES).digest()


def _cost(committed: Committed) -> int:
    return _DECODING_COST * sum(len(batch) for _, batch in committed.batches)


async def _survivors(reader: CommittedReader, survives: _Survives) -> AsyncGenerator[Run, None]:
    timeline = reader.selection.timeline
    held: dict[int, bytearray] = defaultdict(bytearray)

    async def flush() -> list[Run]:
        size = sum(map(len, held.values()))
        runs = await timeline.runtime.compute(size, lambda: list(_runs(held, timeline.batch_format)))
        held.clear()
        return runs

    async with aclosing(reader.read()) as spans:
        async for committed in spans:
            kept = await timeline.runtime.compute(_cost(committed), partial(_cleaned, committed, survives))
            held[committed.partition] += kept
            if sum(map(len, held.values())) >= _RUN_BYTES:
                for run in await flush():
                    yield run
    for run in await flush():
        yield run


def _cleaned(committed: Committed, survives: _Survives) -> bytes:
    """Batches are never joined, so none outgrows what the topic accepts."""
    batches: list[bytes | memoryview] = []
    for header, batch in committed.batches:
        records = [record for record in read_records(batch) if survives(committed.partition, record)]
        if len(records) == header.record_count and header.producer_id < 0:
            batches.append(batch)
        elif records:
            append_time = header.max_timestamp if header.attributes & LOG_APPEND_TIME else None
            batches.append(
                build_batch(
                    records,
                    leader_epoch=header.leader_epoch,
                    codec=codec_of(header),
                    log_append_time=append_time,
                )
            )
    return b"".join(batches)


def _runs(held: dict[int, bytearray], batch_format: BatchFormat) -> Iterator[Run]:
    for partition, data in sorted(held.items()):
        if data:
            start = read_header(bytes(data[:128])).base_offset
            batches = (
                (batch, read_header(batch.data).leader_epoch) for batch in batch_format.split(bytes(data))
            )
            yield run_of(Span(partition=partition, start=start, end=start), batches)
