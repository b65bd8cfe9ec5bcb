"""Brokers, topics and leaders, as a Metadata request tells them. Asking never creates a topic."""

import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from kio.schema.errors import ErrorCode
from kio.schema.metadata.v12.request import MetadataRequest, MetadataRequestTopic
from kio.schema.metadata.v12.response import MetadataResponse, MetadataResponseTopic
from kio.schema.types import TopicName

from logkeel.kafka.access import Address
from logkeel.kafka.errors import Acl
from logkeel.kafka.wire.connection import Connection

# v10 brought topic ids and v7 leader epochs. Below v4, asking about a topic creates it.
_OTHER_VERSIONS = (11, 10, 13, 9, 8, 7, 6, 5, 4)


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionInfo:
    index: int
    leader: int | None
    leader_epoch: int  # -1 if the server does not tell
    replicas: tuple[int, ...]
    in_sync: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicInfo:
    name: str
    id: uuid.UUID | None  # None if the server has no topic ids
    is_internal: bool
    partitions: tuple[PartitionInfo, ...]  # in order of index


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterInfo:
    cluster_id: str | None
    controller_id: int  # a broker that takes admin requests; -1 if there is none
    brokers: Mapping[int, Address]
    topics: Mapping[str, TopicInfo]
    topic_errors: Mapping[str, ErrorCode]  # why a topic is not in `topics`: unknown, denied, ...
    racks: Mapping[int, str] = field(default_factory=dict)

    @property
    def holders(self) -> set[int]:
        """The brokers that have a replica, live or not."""
        return {node for topic in self.topics.values() for each in topic.partitions for node in each.replicas}


async def describe_cluster(
    connection: Connection, topics: Iterable[str] | None, *, timeout: float | None = None
) -> ClusterInfo:
    """`topics` None means all that the principal may describe."""
    request = MetadataRequest(
        topics=None
        if topics is None
        else tuple(MetadataRequestTopic(topic_id=None, name=TopicName(name)) for name in topics),
        allow_auto_topic_creation=False,
        include_topic_authorized_operations=False,
    )
    reply = await connection.send(request, MetadataResponse, timeout=timeout, or_versions=_OTHER_VERSIONS)
    named = {str(topic.name): topic for topic in reply.topics if topic.name is not None}
    return ClusterInfo(
        cluster_id=reply.cluster_id,
        controller_id=reply.controller_id,
        brokers={broker.node_id: Address(host=broker.host, port=broker.port) for broker in reply.brokers},
        topics={name: _topic(name, t) for name, t in named.items() if t.error_code == ErrorCode.none},
        topic_errors={name: t.error_code for name, t in named.items() if t.error_code != ErrorCode.none},
        racks={broker.node_id: broker.rack for broker in reply.brokers if broker.rack is not None},
    )


async def require_deleted(
    connection: Connection, topic_ids: Iterable[uuid.UUID], *, but: ClusterInfo
) -> None:
    """Raises if one of these topics is missing from a listing only because an ACL hides it."""
    missing = set(topic_ids) - {topic.id for topic in but.topics.values()}
    for code in (await errors_by_id(connection, missing)).values():
        if code == ErrorCode.topic_authorization_failed:
            needs = Acl(operations=("Describe",), resource="topic", name="*")
            connection.check(code, "describe every topic", needs=needs)


async def errors_by_id(
    connection: Connection, topic_ids: Collection[uuid.UUID]
) -> dict[uuid.UUID, ErrorCode]:
    """NONE for a topic that exists. Empty if the server cannot be asked by id."""
    if not (topic_ids and any(connection.serves(MetadataRequest.__api_key__, each) for each in (12, 13))):
        return {}
    request = MetadataRequest(
        topics=tuple(MetadataRequestTopic(topic_id=each, name=None) for each in topic_ids),
        allow_auto_topic_creation=False,
        include_topic_authorized_operations=False,
    )
    reply = await connection.send(request, MetadataResponse, or_versions=(13,))
    return {topic.topic_id: topic.error_code for topic in reply.topics if topic.topic_id}


def _topic(name: str, topic: MetadataResponseTopic) -> TopicInfo:
    partitions = (
        PartitionInfo(
            index=partition.partition_index,
            leader=partition.leader_id if partition.leader_id >= 0 else None,
            leader_epoch=partition.leader_epoch,
            replicas=partition.replica_nodes,
            in_sync=partition.isr_nodes,
        )
        for partition in sorted(topic.partitions, key=lambda partition: partition.partition_index)
    )
    return TopicInfo(
        name=name, id=topic.topic_id, is_internal=topic.is_internal, partitions=tuple(partitions)
    )
