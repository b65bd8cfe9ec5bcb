"""Asking partitions' leaders where their logs and epochs end. Questions to one broker share a request."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from kio.schema.errors import ErrorCode
from kio.schema.list_offsets.v4.request import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic
from kio.schema.list_offsets.v4.response import ListOffsetsResponse
from kio.schema.offset_for_leader_epoch.v3.request import (
    OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition,
    OffsetForLeaderTopic,
)
from kio.schema.offset_for_leader_epoch.v3.response import OffsetForLeaderEpochResponse
from kio.schema.types import BrokerId, TopicName
from kio.static.primitive import i8, i32, i64

from logkeel.errors import LogkeelError, SourceUnavailable
from logkeel.kafka.brokers.batching import Batcher
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.topology import TopicInfo
from logkeel.kafka.errors import Acl, error_for
from logkeel.kafka.wire.connection import Connection

Item = TypeVar("Item")

_CONSUMER = BrokerId(-1)
_EARLIEST, _LATEST = -2, -1
_LANE = "offsets"


class Leader(NamedTuple):
    """A partition under one leader. Requests name the epoch, so a broker in any other refuses them."""

    topic: str
    partition: int
    topic_id: uuid.UUID | None
    broker: int
    epoch: int

    def __str__(self) -> str:
        return f"partition {self.partition} of topic {self.topic!r}"

    def refusal(self, code: ErrorCode, connection: Connection) -> LogkeelError:
        needs = Acl(operations=("Read",), resource="topic", name=self.topic)
        action = f"read {self} at {connection.address}"
        return error_for(code, action, principal=connection.principal, needs=needs)


def leader_of(topic: TopicInfo, partition: int) -> Leader:
    """Raises `SourceUnavailable` if it has none."""
    found = topic.partitions[partition] if partition < len(topic.partitions) else None
    if found is None or found.index != partition or found.leader is None:
        raise SourceUnavailable(f"partition {partition} of topic {topic.name!r} has no leader")
    return Leader(topic.name, partition, topic.id, found.leader, found.leader_epoch)


def by_topic(items: Iterable[Item], leader: Callable[[Item], Leader]) -> Iterator[tuple[Leader, list[Item]]]:
    """Neighbours of one topic together. A request may name a topic twice, and so keep its order."""
    for _, neighbours in groupby(items, key=lambda item: leader(item).topic):
        group = list(neighbours)
        yield leader(group[0]), group


@dataclass(frozen=True, slots=True, kw_only=True)
class EpochEnd:
    epoch: int
    """The highest that the leader's log knows, among those up to the one asked about."""
    end: int
    """Where the next epoch starts, or the log ends. It may be above the high watermark."""


class _Question(NamedTuple):
    leader: Leader
    about: int

    def __str__(self) -> str:
        return str(self.leader)


def _partition(question: _Question) -> tuple[str, int]:
    return question.leader.topic, question.leader.partition


class Leaders:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._offsets: dict[int, Batcher[_Question, int]] = {}
        self._epochs: dict[int, Batcher[_Question, EpochEnd | None]] = {}

    async def log_start(self, leader: Leader) -> int:
        return await self._offset(leader, _EARLIEST)

    async def high_watermark(self, leader: Leader) -> int:
        return await self._offset(leader, _LATEST)

    async def epoch_end(self, leader: Leader, epoch: int) -> EpochEnd | None:
        """None if the leader cannot tell."""
        if leader.broker not in self._epochs:
            self._epochs[leader.broker] = Batcher(
                partial(self._ask_epochs, leader.broker), subject=_partition
            )
        return await self._epochs[leader.broker].ask(_Question(leader, epoch))

    async def close(self) -> None:
        for offsets in self._offsets.values():
            await offsets.close()
        for epochs in self._epochs.values():
            await epochs.close()

    async def _offset(self, leader: Leader, which: int) -> int:
        if leader.broker not in self._offsets:
            send = partial(self._ask_offsets, leader.broker)
            self._offsets[leader.broker] = Batcher(send, subject=_partition)
        return await self._offsets[leader.broker].ask(_Question(leader, which))

    async def _ask_offsets(
        self, broker: int, questions: Sequence[_Question]
    ) -> Mapping[_Question, int | LogkeelError]:
        topics = tuple(
            ListOffsetsTopic(
                name=TopicName(first.topic),
                partitions=tuple(
                    ListOffsetsPartition(
                        partition_index=i32(leader.partition),
                        current_leader_epoch=i32(leader.epoch),
                        timestamp=i64(which),
                    )
                    for leader, which in group
                ),
            )
            for first, group in by_topic(sorted(questions, key=_partition), lambda each: each.leader)
        )
        request = ListOffsetsRequest(replica_id=_CONSUMER, isolation_level=i8(0), topics=topics)
        connection = await self._cluster.broker(broker, lane=_LANE)
        reply = await connection.send(request, ListOffsetsResponse, or_versions=(5, 6, 7))
        found = {(str(t.name), int(p.partition_index)): p for t in reply.topics for p in t.partitions}
        return {
            question: question.leader.refusal(each.error_code, connection) if each.error_code else each.offset
            for question in questions
            if (each := found.get(_partition(question))) and (each.error_code or each.offset >= 0)
        }

    async def _ask_epochs(
        self, broker: int, questions: Sequence[_Question]
    ) -> Mapping[_Question, EpochEnd | LogkeelError | None]:
        connection = await self._cluster.broker(broker, lane=_LANE)
        if not connection.serves(OffsetForLeaderEpochRequest.__api_key__):
            return dict.fromkeys(questions)
        topics = tuple(
            OffsetForLeaderTopic(
                topic=TopicName(first.topic),
                partitions=tuple(
                    OffsetForLeaderPartition(
                        partition=i32(leader.partition),
                        current_leader_epoch=i32(leader.epoch),
                        leader_epoch=i32(epoch),
                    )
                    for leader, epoch in group
                ),
            )
            for first, group in by_topic(sorted(questions, key=_partition), lambda each: each.leader)
        )
        request = OffsetForLeaderEpochRequest(replica_id=_CONSUMER, topics=topics)
        reply = await connection.send(request, OffsetForLeaderEpochResponse, or_versions=(4,))
        found = {(str(t.topic), int(p.partition)): p for t in reply.topics for p in t.partitions}
        answers: dict[_Question, EpochEnd | LogkeelError | None] = {}
        for question in questions:
            if (each := found.get(_partition(question))) is None:
                continue
            if each.error_code:
                answers[question] = question.leader.refusal(each.error_code, connection)
            elif min(each.leader_epoch, each.end_offset) < 0:
                answers[question] = None
            else:
                answers[question] = EpochEnd(epoch=each.leader_epoch, end=each.end_offset)
        return answers
