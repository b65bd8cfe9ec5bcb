"""What a login may do, found out without doing it."""

from collections.abc import Sequence

from kio.schema.errors import ErrorCode
from kio.schema.heartbeat.v1 import HeartbeatRequest, HeartbeatResponse
from kio.schema.metadata.v12.request import MetadataRequest, MetadataRequestTopic
from kio.schema.metadata.v12.response import MetadataResponse
from kio.schema.types import GroupId, TopicName
from kio.static.primitive import i32

from logkeel.kafka.wire.connection import Connection

_OPERATION_BITS = {"Read": 3, "DescribeConfigs": 10}


async def topic_rights(connection: Connection, topics: Sequence[str]) -> dict[str, frozenset[str]]:
    """Which of Read and DescribeConfigs each topic allows. Left out if the server does not tell."""
    if not topics:
        return {}
    request = MetadataRequest(
        topics=tuple(MetadataRequestTopic(topic_id=None, name=TopicName(name)) for name in topics),
        allow_auto_topic_creation=False,
        include_topic_authorized_operations=True,
    )
    reply = await connection.send(request, MetadataResponse, or_versions=(11, 10, 13, 9, 8))
    return {
        str(topic.name): frozenset(
            operation
            for operation, bit in _OPERATION_BITS.items()
            if topic.topic_authorized_operations >> bit & 1
        )
        for topic in reply.topics
        if topic.error_code == ErrorCode.none and topic.topic_authorized_operations > 0
    }


async def may_join_group(connection: Connection, group: str) -> bool:
    """Any broker checks the ACL before it looks for the member. Finding a coordinator may make a topic."""
    request = HeartbeatRequest(group_id=GroupId(group), generation_id=i32(-1), member_id="no-such-member")
    reply = await connection.send(request, HeartbeatResponse, or_versions=(2, 3, 4))
    return reply.error_code != ErrorCode.group_authorization_failed
