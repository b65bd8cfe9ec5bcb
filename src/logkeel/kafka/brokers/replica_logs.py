"""What one broker tells of its own replicas. It answers without a quorum, and whether or not it leads them.

A partition that the broker cannot answer for is left out of each result.
"""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kio.schema.api_versions.v3 import ApiVersionsRequest, ApiVersionsResponse
from kio.schema.describe_log_dirs.v2 import DescribeLogDirsRequest, DescribeLogDirsResponse
from kio.schema.errors import ErrorCode
from kio.schema.fetch.v12.request import FetchPartition, FetchRequest, FetchTopic
from kio.schema.fetch.v12.response import FetchResponse
from kio.schema.list_offsets.v4.request import ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic
from kio.schema.list_offsets.v4.response import ListOffsetsResponse
from kio.schema.types import BrokerId, TopicName
from kio.static.primitive import i8, i32, i32Timedelta, i64

from logkeel.kafka.brokers.partitions import Partition, in_requests
from logkeel.kafka.brokers.topic_admin import topic_acl
from logkeel.kafka.errors import DESCRIBE_CLUSTER
from logkeel.kafka.wire.connection import Connection

ANY_EPOCH = -1

_CONSUMER, _ANY_REPLICA = -1, -2
_EARLIEST, _LATEST = -2, -1
_PAST_THE_END = 2**62
_NO_WAIT = i32Timedelta.parse(datetime.timedelta(0))


class LogEnd(NamedTuple):
    """Of two replicas, the one with the greater value holds every committed record of the other."""

    epoch: int
    """Of its last batch. -1 if it never had one."""
    offset: int


EMPTY = LogEnd(-1, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaLog:
    start: int
    end: LogEnd


@dataclass(frozen=True, slots=True, kw_only=True)
class AppliedMetadata:
    end: int
    """The broker has applied the metadata log up to, and not including, this offset."""
    features: Mapping[str, int]


async def applied_metadata(connection: Connection) -> AppliedMetadata:
    request = ApiVersionsRequest(client_software_name="logkeel", client_software_version="1")
    reply = await connection.send(request, ApiVersionsResponse)
    connection.check(reply.error_code, "ask for the feature levels")
    levels = {each.name: int(each.max_version_level) for each in reply.finalized_features}
    return AppliedMetadata(end=reply.finalized_features_epoch + 1, features=levels)


async def hosted_partitions(connection: Connection) -> set[Partition]:
    """No ACL on a topic hides it here, as it does in Metadata."""
    request = DescribeLogDirsRequest(topics=None)
    reply = await connection.send(request, DescribeLogDirsResponse, or_versions=(3, 4))
    if not reply.results:  # that is how this version denies
        connection.check(ErrorCode.cluster_authorization_failed, "list its logs", needs=DESCRIBE_CLUSTER)
    topics = (topic for directory in reply.results for topic in directory.topics)
    return {Partition(topic.name, each.partition_index) for topic in topics for each in topic.partitions}


async def log_ends(connection: Connection, epochs: Mapping[Partition, int]) -> dict[Partition, int]:
    """`epochs` are the leader epochs that the broker must have reached, or ANY_EPOCH."""
    return await _list_offsets(connection, epochs, _ANY_REPLICA, _LATEST)


async def log_starts(connection: Connection, partitions: Iterable[Partition]) -> dict[Partition, int]:
    return await _list_offsets(connection, dict.fromkeys(partitions, ANY_EPOCH), _ANY_REPLICA, _EARLIEST)


async def high_watermarks(connection: Connection, partitions: Iterable[Partition]) -> dict[Partition, int]:
    """Only a leader tells."""
    return await _list_offsets(connection, dict.fromkeys(partitions, ANY_EPOCH), _CONSUMER, _LATEST)


async def epoch_ends(
    connection: Connection, epochs: Mapping[Partition, int]
) -> dict[Partition, LogEnd | None]:
    """The last epoch of each replica at or below the given one, and where that ends.

    None if the given one is above all that the replica has. If it is below all, the answer is that very
    epoch and the log's start. Followers refuse OffsetForLeaderEpoch, but tell this to a fetch that diverges.
    """
    found: dict[Partition, LogEnd | None] = {}
    for topics in in_requests(epochs):
        wanted = tuple(
            FetchTopic(
                topic=TopicName(name),
                partitions=tuple(
                    FetchPartition(
                        partition=i32(number),
                        fetch_offset=i64(_PAST_THE_END),
                        last_fetched_epoch=i32(epoch),
                        partition_max_bytes=i32(1),
                    )
                    for number, epoch in some.items()
                ),
            )
            for name, some in topics.items()
        )
        request = FetchRequest(max_wait=_NO_WAIT, min_bytes=i32(0), topics=wanted, forgotten_topics_data=())
        reply = await connection.send(request, FetchResponse)
        connection.check(reply.error_code, "compare replicas")
        for topic in reply.responses:
            for each in topic.partitions:
                _require_allowed(connection, each.error_code, "Read", topic.topic)
                key, end = Partition(topic.topic, each.partition_index), each.diverging_epoch
                if each.error_code == ErrorCode.offset_out_of_range:
                    found[key] = None
                elif each.error_code == ErrorCode.none and end.end_offset >= 0:
                    found[key] = LogEnd(end.epoch, end.end_offset)
    return found


async def measure_replicas(
    connection: Connection, leader_epochs: Mapping[Partition, int], *, likely_below: int = 0
) -> dict[Partition, ReplicaLog]:
    """Bisects for each last batch's epoch, all partitions at once.

    The broker must have reached `leader_epochs`, so it no longer acts on an older leader. The first guess is
    `likely_below` under them.
    """
    ends = await log_ends(connection, leader_epochs)
    starts = await log_starts(connection, (key for key, end in ends.items() if end))
    logs = {key: ReplicaLog(start=0, end=EMPTY) for key, end in ends.items() if not end}
    bounds = {key: (0, max(leader_epochs[key], 0)) for key in starts}
    guesses = {key: max(high - likely_below, 0) for key, (_, high) in bounds.items()}
    while guesses:
        answers, asked, guesses = await epoch_ends(connection, guesses), guesses, {}
        for key, answer in answers.items():
            (low, high), guess = bounds[key], asked[key]
            if answer is None:
                high = guess - 1
            elif starts[key] == ends[key]:  # retention has emptied it, and only the last epoch is on record
                low = guess
            elif answer.offset >= ends[key]:  # a leader notes an epoch before it has written anything in it
                high = answer.epoch
            else:
                low = guess + 1
            bounds[key] = low, high
            if low >= high:
                logs[key] = ReplicaLog(start=starts[key], end=LogEnd(high, ends[key]))
            else:
                guesses[key] = (low + high + (starts[key] == ends[key])) // 2
    return logs


async def _list_offsets(
    connection: Connection, epochs: Mapping[Partition, int], replica: int, at: int
) -> dict[Partition, int]:
    found = {}
    for topics in in_requests(epochs):
        wanted = tuple(
            ListOffsetsTopic(
                name=TopicName(name),
                partitions=tuple(
                    ListOffsetsPartition(
                        partition_index=i32(number), current_leader_epoch=i32(epoch), timestamp=i64(at)
                    )
                    for number, epoch in some.items()
                ),
            )
            for name, some in topics.items()
        )
        request = ListOffsetsRequest(replica_id=BrokerId(replica), isolation_level=i8(0), topics=wanted)
        reply = await connection.send(request, ListOffsetsResponse, or_versions=(5, 6, 7))
        for topic in reply.topics:
            for each in topic.partitions:
                _require_allowed(connection, each.error_code, "Describe", topic.name)
                if each.error_code == ErrorCode.none and each.offset >= 0:
                    found[Partition(topic.name, each.partition_index)] = int(each.offset)
    return found


def _require_allowed(connection: Connection, code: ErrorCode, operation: str, topic: str) -> None:
    if code == ErrorCode.topic_authorization_failed:
        connection.check(code, f"measure the replicas of topic {topic}", needs=topic_acl(operation, topic))
