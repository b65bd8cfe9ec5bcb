"""The log of a partition as its leader has it: its range, its batches, and moving its start."""

import datetime
from dataclasses import dataclass

from kio.schema.delete_records.v1.request import (
    DeleteRecordsPartition,
    DeleteRecordsRequest,
    DeleteRecordsTopic,
)
from kio.schema.delete_records.v1.response import DeleteRecordsResponse
from kio.schema.fetch.v11.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.fetch.v11.response import FetchResponse
from kio.schema.list_offsets.v2.request import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic
from kio.schema.list_offsets.v2.response import ListOffsetsResponse
from kio.schema.types import BrokerId, TopicName
from kio.static.primitive import i8, i32, i32Timedelta, i64

from logkeel.errors import SourceUnavailable
from logkeel.formats.kafka.batch import BatchHeader, walk
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.topic_admin import REPLY_TIMEOUT, SERVER_TIMEOUT, topic_acl
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.kafka.wire.connection import Connection

_EARLIEST, _LATEST = -2, -1
_CONNECTIONS = 4
"""Per broker and lane. A broker works on one request of a connection at a time."""
_FETCH_WAIT = i32Timedelta.parse(datetime.timedelta(milliseconds=500))


@dataclass(frozen=True, slots=True, kw_only=True)
class LogRange:
    start: int
    end: int


async def log_ranges(cluster: Cluster, topic: TopicInfo) -> dict[int, LogRange]:
    """Every partition's. Raises `SourceUnavailable` if one has no leader, or another than `topic` says."""
    led: dict[int, list[int]] = {}
    for partition in topic.partitions:
        if partition.leader is None:
            raise SourceUnavailable(f"partition {partition.index} of topic {topic.name} has no leader")
        led.setdefault(partition.leader, []).append(partition.index)
    ranges: dict[int, LogRange] = {}
    for leader, partitions in led.items():
        starts = await _list_offsets(await cluster.broker(leader), topic.name, partitions, _EARLIEST)
        ends = await _list_offsets(await cluster.broker(leader), topic.name, partitions, _LATEST)
        ranges |= {index: LogRange(start=starts[index], end=ends[index]) for index in partitions}
    return dict(sorted(ranges.items()))


async def _list_offsets(connection: Connection, topic: str, partitions: list[int], at: int) -> dict[int, int]:
    asked = tuple(ListOffsetsPartition(partition_index=i32(index), timestamp=i64(at)) for index in partitions)
    request = ListOffsetsRequest(
        replica_id=BrokerId(-1),
        isolation_level=i8(0),
        topics=(ListOffsetsTopic(name=TopicName(topic), partitions=asked),),
    )
    reply = await connection.send(request, ListOffsetsResponse, or_versions=(3, 4, 5, 6, 7))
    offsets: dict[int, int] = {}
    for found in (found for each in reply.topics for found in each.partitions):
        action = f"list the offsets of partition {found.partition_index} of topic {topic}"
        connection.check(found.error_code, action, needs=topic_acl("Describe", topic))
        offsets[found.partition_index] = found.offset
    if offsets.keys() != set(partitions):
        raise SourceUnavailable(f"{connection.address} left out a partition of topic {topic}")
    return offsets


class PartitionLog:
    """Follows the leader, and waits out what passes."""

    def __init__(self, cluster: Cluster, topic: str, index: int, *, lane: str = "") -> None:
        """Logs of different lanes share no connection."""
        self.topic = topic
        self.index = index
        self._cluster = cluster
        self._lane = lane, index % _CONNECTIONS
        self._leader: Connection | None = None

    def __str__(self) -> str:
        return f"partition {self.index} of topic {self.topic}"

    async def leader(self) -> Connection:
        if self._leader is None or not self._leader.usable:
            self._leader = await self._cluster.leader(self.topic, self.index, lane=self._lane)
        return self._leader

    def forget_leader(self) -> None:
        self._leader = None

    async def end(self) -> int:
        async def attempt() -> int:
            self.forget_leader()
            return (await _list_offsets(await self.leader(), self.topic, [self.index], _LATEST))[self.index]

        return await retrying(attempt)

    async def fetch(self, offset: int, size: int) -> list[tuple[BatchHeader, memoryview]]:
        """At least one checked batch, from the one that holds `offset`, which must lie below the end."""
        wanted = FetchPartition(
            partition=i32(self.index), fetch_offset=i64(offset), partition_max_bytes=i32(size)
        )
        topics = (FetchTopic(topic=TopicName(self.topic), partitions=(wanted,)),)
        request = FetchRequest(
            max_wait=_FETCH_WAIT, min_bytes=i32(1), topics=topics, forgotten_topics_data=()
        )

        async def attempt() -> list[tuple[BatchHeader, memoryview]]:
            connection = await self.leader()
            self.forget_leader()
            reply = await connection.send(request, FetchResponse, or_versions=(12, 10))
            connection.check(reply.error_code, f"read {self}")
            for found in (found for each in reply.responses for found in each.partitions):
                connection.check(found.error_code, f"read {self}", needs=topic_acl("Read", self.topic))
                if batches := list(walk(found.records or b"", allow_torn_tail=True)):
                    self._leader = connection
                    return batches
            raise SourceUnavailable(f"{self} gives nothing at offset {offset}")

        return await retrying(attempt)

    async def delete_below(self, offset: int) -> None:
        wanted = DeleteRecordsPartition(partition_index=i32(self.index), offset=i64(offset))
        topics = (DeleteRecordsTopic(name=TopicName(self.topic), partitions=(wanted,)),)
        request = DeleteRecordsRequest(topics=topics, timeout=SERVER_TIMEOUT)

        async def attempt() -> None:
            self.forget_leader()
            connection = await self.leader()
            reply = await connection.send(
                request, DeleteRecordsResponse, timeout=REPLY_TIMEOUT, or_versions=(2,)
            )
            for found in (found for each in reply.topics for found in each.partitions):
                needs = topic_acl("Delete", self.topic)
                connection.check(found.error_code, f"move the start of {self}", needs=needs)

        await retrying(attempt)
