"""The contact with a cluster that all its topics share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.base.tasks import cancel_all, monotonic
from logkeel.errors import MalformedData, SourceCorrupt, SourceDenied, SourceError, SourceUnavailable
from logkeel.formats.kafka.batch import read_header
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.descriptions import Descriptions
from logkeel.kafka.brokers.fetching import Fetched, Fetcher, OutOfRange, Pace
from logkeel.kafka.brokers.leaders import Leader, Leaders, leader_of
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.metadata.records.ids import id_text
from logkeel.sources.topics.batches import Scanned, scan
from logkeel.sources.topics.continuity import (
    Discontinuity,
    ReadPosition,
    Tip,
    check_batch_time,
    check_epoch_end,
    check_leader_epoch,
    check_log_end,
)

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_ABOVE = 256 * 1024
_TOMBSTONE_SETTING = "delete.retention.ms"


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    """In seconds."""

    refresh: float = 10.0
    """Between looks for new topics and partitions. Slower work runs at multiples of it."""
    settle: float = 10.0
    """How long a doubt must last. Above the time in which Kafka fences a broker that is cut off."""


class TopicClient:
    def __init__(self, access: KafkaAccess, timing: Timing) -> None:
        self.timing = timing
        self.cluster = Cluster(access)
        self.describe = Descriptions(self.cluster)
        self.leaders = Leaders(self.cluster)
        self.fetcher = Fetcher(self.cluster)
        self.transactional: set[str] = set()
        """The topics in which a transaction has been seen."""
        self.followed: set[object] = set()
        """The sessions that are reading."""

    async def close(self) -> None:
        await self.fetcher.close()
        await self.leaders.close()
        await self.describe.close()
        await self.cluster.close()

    def next_round(self, refreshes: int = 1) -> float:
        """When periodic work is next due. It is the same moment for every topic, so they share requests."""
        period = self.timing.refresh * refreshes
        return (monotonic() // period + 1) * period

    async def log_starts(self, topic: TopicInfo) -> dict[int, int]:
        """Of the partitions whose leaders answer."""

        async def log_start(partition: int) -> int:
            return await self.leaders.log_start(leader_of(topic, partition))

        return await answered(range(len(topic.partitions)), log_start)

    async def tombstone_setting(self, name: str) -> str | None:
        """None if the login may not read it."""
        try:
            return (await self.describe.config(name, _TOMBSTONE_SETTING)).values.get(_TOMBSTONE_SETTING)
        except SourceDenied:
            return None

    async def discontinuity(self, leader: Leader, place: ReadPosition) -> Discontinuity | None:
        """What speaks against this leader's log holding all that was read before."""
        discontinuity = await self._check_log(leader, place)
        if discontinuity is None and leader.topic_id is None and place.tip:
            return await self._check_last_batch(leader, place.tip)
        return discontinuity

    async def _check_last_batch(self, leader: Leader, tip: Tip) -> Discontinuity | None:
        try:
            fetched = await self._fetch_alone(leader, tip.end - 1, 1)
            return check_batch_time(leader.partition, tip, read_header(fetched.data))
        except (OutOfRange, MalformedData):
            return None  # retention or compaction has taken the batch

    async def _check_log(self, leader: Leader, place: ReadPosition) -> Discontinuity | None:
        partition, tip = leader.partition, place.tip
        if tip and tip.epoch >= 0:
            if discontinuity := check_leader_epoch(partition, tip, leader.epoch):
                return discontinuity
            if found := await self.leaders.epoch_end(leader, tip.epoch):
                discontinuity = check_epoch_end(partition, tip, found, leader.epoch)
                if discontinuity and not (
                    found.end >= tip.end and await self._compacted(leader, tip.end - 1)
                ):
                    return discontinuity
                if found.end >= place.offset:
                    return None
        if not place.offset:
            return None
        current = await self.leaders.epoch_end(leader, leader.epoch) if leader.epoch >= 0 else None
        log_end = current.end if current else await self.leaders.high_watermark(leader)
        return check_log_end(partition, place.offset, log_end)

    async def read_span(self, leader: Leader, span: Span, limit: int) -> Run:
        """Batches from the span's start, or else the log's. Empty at the span's end if all are dropped."""
        nothing = Run(partition=span.partition, start=span.end, end=span.end)
        start = span.start
        try:
            fetched = await self._fetch_alone(leader, start, limit)
        except OutOfRange:
            start = await self.leaders.log_start(leader)
            if start <= span.start:
                raise
            if start >= span.end:
                return nothing
            fetched = await self._fetch_alone(leader, start, limit)
        scanned = await scan_fetched(fetched, Span(partition=span.partition, start=start, end=span.end))
        if scanned.run.width:
            return scanned.run
        if scanned.fault:
            raise corrupt(leader, start, scanned.fault)
        # A batch across the span's end is stored whole. One that starts past it shows a compacted span.
        after = scan(fetched.data, Span(partition=span.partition, start=start, end=2**63), limit=0).run
        if after.epochs and after.epochs[0][1] < span.end:
            return after
        if after.epochs:
            return Run(partition=span.partition, start=start, end=span.end)
        raise SourceUnavailable(f"the leader of {leader} sends no batch for offset {start}")

    async def _compacted(self, leader: Leader, offset: int) -> bool:
        """A replica that copied a compacted log never learns of an epoch whose batches were all removed."""
        span = Span(partition=leader.partition, start=offset, end=offset + 1)
        return not (await self.read_span(leader, span, 1)).data

    async def _fetch_alone(self, leader: Leader, offset: int, limit: int) -> Fetched:
        fetched = await self.fetcher.fetch(leader, offset, lambda: max(limit, 1), Pace.ALONE)
        if fetched is None:
            raise SourceUnavailable(f"a quota holds back the reading of {leader}")
        return fetched


def topic_id(topic: TopicInfo) -> str | None:
    return id_text(topic.id.bytes) if topic.id else None


def corrupt(leader: Leader, offset: int, fault: str) -> SourceCorrupt:
    return SourceCorrupt(
        f"{leader} is corrupt on broker {leader.broker} at offset {offset}: {fault}. Capture of this "
        "partition goes on once a sound replica leads it, or the batch is deleted"
    )


async def scan_fetched(fetched: Fetched, span: Span) -> Scanned:
    if len(fetched.data) > _THREAD_ABOVE:
        return await asyncio.to_thread(scan, fetched.data, span)
    return scan(fetched.data, span)


async def answered(items: Iterable[Item], ask: Callable[[Item], Awaitable[Result]]) -> dict[Item, Result]:
    """Ask about all at once, so that the questions share requests. Those that fail are left out."""
    results: dict[Item, Result] = {}

    async def attempt(item: Item) -> None:
        try:
            results[item] = await ask(item)
        except SourceError:
            return

    tasks = {item: asyncio.create_task(attempt(item)) for item in items}
    try:
        await asyncio.gather(*tasks.values())
    finally:
        await cancel_all(tasks.values())
    return {item: results[item] for item in tasks if item in results}
