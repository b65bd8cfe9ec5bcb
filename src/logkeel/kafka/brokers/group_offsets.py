"""Consumer groups from outside: which are live, and reading and committing their offsets."""

from collections.abc import Mapping
from dataclasses import dataclass

from kio.schema.errors import ErrorCode
from kio.schema.list_groups.v4 import ListGroupsRequest, ListGroupsResponse
from kio.schema.offset_commit.v7.request import (
    OffsetCommitRequest,
    OffsetCommitRequestPartition,
    OffsetCommitRequestTopic,
)
from kio.schema.offset_commit.v7.response import OffsetCommitResponse
from kio.schema.offset_fetch.v5 import OffsetFetchRequest, OffsetFetchResponse
from kio.schema.types import GroupId, TopicName
from kio.static.primitive import i32, i64

from logkeel.errors import Refused
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.errors import Acl

TopicPartition = tuple[str, int]

_IDLE_STATES = ("Empty", "Dead")
_HAS_MEMBERS = (ErrorCode.unknown_member_id, ErrorCode.illegal_generation, ErrorCode.rebalance_in_progress)


class GroupLive(Refused):
    """The coordinator takes commits from the group's members alone."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupOffset:
    offset: int
    metadata: str


async def group_liveness(cluster: Cluster) -> dict[str, bool]:
    """Whether each group has members. Unlike DescribeGroups, the listing covers every group protocol."""
    groups: dict[str, bool] = {}
    for broker in (await cluster.metadata(())).brokers:
        connection = await cluster.broker(broker)
        reply = await connection.send(
            ListGroupsRequest(states_filter=()), ListGroupsResponse, or_versions=(5,)
        )
        connection.check(reply.error_code, "list the groups")
        groups |= {group.group_id: group.group_state not in _IDLE_STATES for group in reply.groups}
    return groups


async def fetch_offsets(cluster: Cluster, group: str) -> dict[TopicPartition, GroupOffset]:
    connection = await cluster.coordinator(group)
    request = OffsetFetchRequest(group_id=GroupId(group), topics=None)
    reply = await connection.send(request, OffsetFetchResponse, or_versions=(6, 7))
    needs = Acl(operations=("Describe",), resource="group", name=group)
    connection.check(reply.error_code, f"read the offsets of group {group!r}", needs=needs)
    return {
        (topic.name, found.partition_index): GroupOffset(
            offset=found.committed_offset, metadata=found.metadata or ""
        )
        for topic in reply.topics
        for found in topic.partitions
        if found.error_code == ErrorCode.none and found.committed_offset >= 0
    }


async def commit_offsets(cluster: Cluster, group: str, offsets: Mapping[TopicPartition, GroupOffset]) -> None:
    """Commit as no member, which creates a missing group. Raises `GroupLive` if it has members."""
    by_topic: dict[str, list[OffsetCommitRequestPartition]] = {}
    for (name, partition), committed in offsets.items():
        by_topic.setdefault(name, []).append(
            OffsetCommitRequestPartition(
                partition_index=i32(partition),
                committed_offset=i64(committed.offset),
                # A rebuilt log has other epochs, and an old one would make consumers suspect a truncation.
                committed_leader_epoch=i32(-1),
                committed_metadata=committed.metadata,
            )
        )
    request = OffsetCommitRequest(
        group_id=GroupId(group),
        generation_id_or_member_epoch=i32(-1),
        member_id="",
        group_instance_id=None,
        topics=tuple(
            OffsetCommitRequestTopic(name=TopicName(name), partitions=tuple(partitions))
            for name, partitions in by_topic.items()
        ),
    )
    connection = await cluster.coordinator(group)
    reply = await connection.send(request, OffsetCommitResponse, or_versions=(8, 9))
    for topic in reply.topics:
        for result in topic.partitions:
            if result.error_code in _HAS_MEMBERS:
                raise GroupLive(f"group {group!r} has live members")
            needs = Acl(operations=("Read",), resource="group", name=group)
            if result.error_code == ErrorCode.topic_authorization_failed:
                needs = Acl(operations=("Read",), resource="topic", name=topic.name)
            action = f"commit for group {group!r} on partition {result.partition_index} of topic {topic.name}"
            connection.check(result.error_code, action, needs=needs)
