"""Raw batches from partitions' leaders. Partitions of one broker and one pace share a Fetch.

A long poll holds up whatever comes after it, and costs time for each partition that it names. So each pace
has a connection of its own: hundreds of quiet partitions slow neither a busy one nor a catch-up.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import Any, NamedTuple, cast

from kio.schema.errors import ErrorCode
from kio.schema.fetch.v11 import request as by_name
from kio.schema.fetch.v11.response import FetchResponse as ReplyByName
from kio.schema.fetch.v13 import request as by_id
from kio.schema.fetch.v13.response import FetchResponse as ReplyById
from kio.schema.types import TopicName
from kio.static.primitive import i32, i32Timedelta, i64

from logkeel.errors import LogkeelError, SourceCorrupt, SourceUnavailable
from logkeel.kafka.brokers.batching import Batcher
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.leaders import Leader, by_topic
from logkeel.kafka.wire import codec
from logkeel.kafka.wire.codec import EncodedRequest

_REPLY_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class _FetchOptions:
    wait: float = 0.0
    """How long the broker holds a request while it has nothing to send."""
    spacing: float = 0.0
    partitions: int = 100_000
    partition_bytes: int = _REPLY_BYTES


class Pace(Enum):
    ALONE = _FetchOptions(partitions=1)
    """For a look at some older offset."""
    BEHIND = _FetchOptions(partitions=128)
    BUSY = _FetchOptions(wait=0.1, spacing=0.05)
    QUIET = _FetchOptions(wait=0.5, spacing=0.05, partition_bytes=32 * 1024)


class OutOfRange(SourceUnavailable):
    """The offset is below the log's start, or above its end."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Fetched:
    data: bytes | memoryview
    """The first batch may begin before the offset, and the last may be cut off."""
    high_watermark: int
    log_start: int
    asked_at: float
    crowded: bool
    """Other partitions' batches may have left no room for this one's."""


class _PartitionRead(NamedTuple):
    leader: Leader
    offset: int
    room: Callable[[], int]


class _FetchEntry(NamedTuple):
    leader: Leader
    offset: int
    limit: int


class Fetcher:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lanes: dict[tuple[int, Pace], _Lane] = {}

    async def fetch(self, leader: Leader, offset: int, room: Callable[[], int], pace: Pace) -> Fetched | None:
        """About `room()` bytes, as of when the request is built. None if that is 0, or under a quota."""
        if (lane := self._lanes.get((leader.broker, pace))) is None:
            lane = self._lanes[leader.broker, pace] = _Lane(self._cluster, leader.broker, pace)
        return await lane.batcher.ask(_PartitionRead(leader, offset, room))

    async def close(self) -> None:
        for lane in self._lanes.values():
            await lane.batcher.close()


class _Lane:
    def __init__(self, cluster: Cluster, broker: int, pace: Pace) -> None:
        self._cluster = cluster
        self._broker = broker
        self._pace = pace
        self._options: _FetchOptions = pace.value
        self._encoded: tuple[bool, Sequence[_FetchEntry], EncodedRequest] | None = None
        self.batcher: Batcher[_PartitionRead, Fetched | None] = Batcher(
            self._send,
            spacing=self._options.spacing,
            most=self._options.partitions,
            subject=lambda read: read.leader[:2],
        )

    async def _send(
        self, reads: Sequence[_PartitionRead]
    ) -> Mapping[_PartitionRead, Fetched | LogkeelError | None]:
        connection = await self._cluster.broker(self._broker, lane=self._pace)
        # Only the first partition with batches is sure to get any, so those behind keep their turns.
        if self._options.wait:
            reads = sorted(reads, key=lambda read: read.leader[:2])
        rooms = {room: min(room(), self._options.partition_bytes) for room in {read.room for read in reads}}
        entries = [
            _FetchEntry(leader, offset, rooms[room]) for leader, offset, room in reads if rooms[room] > 0
        ]
        answers: dict[_PartitionRead, Fetched | LogkeelError | None] = dict.fromkeys(reads)
        if not entries:
            return answers
        # By id, a broker refuses to serve a topic that was created again under the same name.
        ids = connection.serves(by_id.FetchRequest.__api_key__, 13) and all(w.leader.topic_id for w in reads)
        if self._encoded is None or self._encoded[:2] != (ids, entries):
            self._encoded = ids, entries, self._encode(entries, ids=ids)
        asked_at = time.time()
        reply: Any = await connection.send(self._encoded[2], ReplyById if ids else ReplyByName)
        connection.check(reply.error_code, "fetch")
        found = {
            (topic.topic_id if ids else topic.topic, each.partition_index): each
            for topic in reply.responses
            for each in topic.partitions
        }
        crowded = any(each.records for each in found.values())
        for read in reads:
            leader = read.leader
            if (each := found.get((leader.topic_id if ids else leader.topic, leader.partition))) is None:
                continue
            if each.error_code == ErrorCode.offset_out_of_range:
                answers[read] = OutOfRange(f"{leader} has no offset {read.offset}")
            elif each.error_code == ErrorCode.corrupt_message:
                answers[read] = SourceCorrupt(
                    f"broker {self._broker} finds {leader} corrupt at {read.offset}"
                )
            elif each.error_code:
                answers[read] = leader.refusal(each.error_code, connection)
            else:
                answers[read] = Fetched(
                    data=each.records or b"",
                    high_watermark=each.high_watermark,
                    log_start=each.log_start_offset,
                    asked_at=asked_at,
                    crowded=crowded,
                )
        if not found:
            await asyncio.sleep(max(reply.throttle_time.total_seconds(), 0.05))
        return answers

    def _encode(self, entries: Sequence[_FetchEntry], *, ids: bool) -> EncodedRequest:
        schema: Any = by_id if ids else by_name
        topics = tuple(
            schema.FetchTopic(
                **({"topic_id": first.topic_id} if ids else {"topic": TopicName(first.topic)}),
                partitions=tuple(
                    schema.FetchPartition(
                        partition=i32(leader.partition),
                        current_leader_epoch=i32(leader.epoch),
                        fetch_offset=i64(offset),
                        partition_max_bytes=i32(limit),
                    )
                    for leader, offset, limit in group
                ),
            )
            for first, group in by_topic(entries, lambda entry: entry.leader)
        )
        rooms = {entry.leader.topic: entry.limit for entry in entries}
        request = schema.FetchRequest(
            max_wait=cast(i32Timedelta, timedelta(seconds=self._options.wait)),
            min_bytes=i32(1),
            max_bytes=i32(min(sum(rooms.values()), _REPLY_BYTES)),
            topics=topics,
            forgotten_topics_data=(),
        )
        return codec.encode_request(request)
