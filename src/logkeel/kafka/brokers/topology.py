"""Brokers, topics and leaders, as a Metadata request tells them. Asking never creates a topic."""

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kio.schema.errors import ErrorCode
from kio.schema.metadata.v12.request import MetadataRequest, MetadataRequestTopic
from kio.schema.metadata.v12.response import MetadataResponse, MetadataResponseBroker, MetadataResponseTopic
from kio.schema.types import TopicName

from logkeel.kafka.access import Address
from logkeel.kafka.brokers.replies import Reply, ask_and_walk
from logkeel.kafka.errors import Acl
from logkeel.kafka.wire.connection import Connection

# v10 brought topic ids and v7 leader epochs. Below v4, asking about a topic creates it.
_OTHER_VERSIONS = (11, 10, 13, 9, 8, 7, 6, 5, 4)
_ERROR_CODE_BYTES = 2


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
    reply = await connection.send(
        _request(topics), MetadataResponse, timeout=timeout, or_versions=_OTHER_VERSIONS
    )
    named = {str(topic.name): topic for topic in reply.topics if topic.name is not None}
    return _cluster(
        reply.cluster_id,
        reply.controller_id,
        reply.brokers,
        {name: _topic(name, t) for name, t in named.items() if t.error_code == ErrorCode.none},
        {name: t.error_code for name, t in named.items() if t.error_code != ErrorCode.none},
    )


class Topology:
    """For asking again and again: a topic whose bytes are those of the last reply is not decoded again."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, bytes, TopicInfo]] = {}
        """By name: the reply's version, the topic's bytes, and their meaning."""

    async def describe(self, connection: Connection, topics: Iterable[str] | None) -> ClusterInfo:
        """As `describe_cluster`."""
        info = await ask_and_walk(connection, _request(topics), _OTHER_VERSIONS, self._walk)
        for name in info.topic_errors if topics is not None else self._seen.keys() - info.topics.keys():
            self._seen.pop(name, None)
        return info

    def _walk(self, reply: Reply, version: int) -> ClusterInfo:
        _throttle = reply.int32()
        brokers = [reply.entity(MetadataResponseBroker, version) for _ in range(reply.count())]
        cluster_id, controller_id = reply.text(), reply.int32()
        topics, errors = {}, {}
        for _ in range(reply.count()):
            start = reply.place
            reply.place += _ERROR_CODE_BYTES
            name, reply.place = reply.text(), start
            if name and (seen := self._seen.get(name)) and seen[0] == version and reply.skip_if(seen[1]):
                topics[name] = seen[2]
                continue
            topic = reply.entity(MetadataResponseTopic, version)
            if name is not None and topic.error_code:
                errors[name] = topic.error_code
            elif name is not None:
                topics[name] = _topic(name, topic)
                self._seen[name] = version, reply.since(start), topics[name]
        return _cluster(cluster_id, controller_id, brokers, topics, errors)


def _request(topics: Iterable[str] | None) -> MetadataRequest:
    return MetadataRequest(
        topics=None
        if topics is None
        else tuple(MetadataRequestTopic(topic_id=None, name=TopicName(name)) for name in topics),
        allow_auto_topic_creation=False,
        include_topic_authorized_operations=False,
    )


def _cluster(
    cluster_id: str | None,
    controller_id: int,
    brokers: Sequence[MetadataResponseBroker],
    topics: Mapping[str, TopicInfo],
    topic_errors: Mapping[str, ErrorCode],
) -> ClusterInfo:
    return ClusterInfo(
        cluster_id=cluster_id,
        controller_id=controller_id,
        brokers={broker.node_id: Address(host=broker.host, port=broker.port) for broker in brokers},
        topics=topics,
        topic_errors=topic_errors,
        racks={broker.node_id: broker.rack for broker in brokers if broker.rack is not None},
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
