"""Choosing leaders, for many partitions at once. Every call here may be repeated."""

from collections.abc import Iterable, Mapping, Sequence

from kio.schema.alter_partition_reassignments.v0.request import (
    AlterPartitionReassignmentsRequest,
    ReassignablePartition,
    ReassignableTopic,
)
from kio.schema.alter_partition_reassignments.v0.response import AlterPartitionReassignmentsResponse
from kio.schema.elect_leaders.v2.request import ElectLeadersRequest, TopicPartitions
from kio.schema.elect_leaders.v2.response import ElectLeadersResponse
from kio.schema.errors import ErrorCode
from kio.schema.types import BrokerId, TopicName
from kio.static.primitive import i8, i32

from logkeel.kafka.brokers.partitions import Partition, in_requests
from logkeel.kafka.brokers.topic_admin import REPLY_TIMEOUT, SERVER_TIMEOUT
from logkeel.kafka.errors import Acl
from logkeel.kafka.wire.connection import Connection

_ALTER_CLUSTER = Acl(operations=("Alter",))
_UNCLEAN = i8(1)


def reassignment_request(
    topics: Mapping[str, Mapping[int, Sequence[int]]],
) -> AlterPartitionReassignmentsRequest:
    wanted = tuple(
        ReassignableTopic(
            name=TopicName(name),
            partitions=tuple(
                ReassignablePartition(partition_index=i32(number), replicas=tuple(map(BrokerId, order)))
                for number, order in some.items()
            ),
        )
        for name, some in topics.items()
    )
    return AlterPartitionReassignmentsRequest(timeout=SERVER_TIMEOUT, topics=wanted)


async def reorder_replicas(connection: Connection, orders: Mapping[Partition, Sequence[int]]) -> None:
    """The same replicas in another order take effect at once, and move no data."""
    for topics in in_requests(orders):
        request = reassignment_request(topics)
        reply = await connection.send(request, AlterPartitionReassignmentsResponse, timeout=REPLY_TIMEOUT)
        action = "reorder the replicas"
        connection.check(reply.error_code, action, needs=_ALTER_CLUSTER, detail=reply.error_message)
        for topic in reply.responses:
            for each in topic.partitions:
                name = Partition(topic.name, each.partition_index)
                connection.check(each.error_code, f"{action} of {name}", detail=each.error_message)


async def elect_first_live(connection: Connection, partitions: Iterable[Partition]) -> None:
    """An unclean election: the first unfenced replica leads, whatever it holds. A leader stays."""
    for topics in in_requests(dict.fromkeys(partitions)):
        wanted = tuple(
            TopicPartitions(topic=TopicName(name), partitions=tuple(map(i32, some)))
            for name, some in topics.items()
        )
        request = ElectLeadersRequest(election_type=_UNCLEAN, topic_partitions=wanted, timeout=SERVER_TIMEOUT)
        reply = await connection.send(request, ElectLeadersResponse, timeout=REPLY_TIMEOUT)
        connection.check(reply.error_code, "elect leaders", needs=_ALTER_CLUSTER)
        for topic in reply.replica_election_results:
            for each in topic.partition_result:
                if each.error_code != ErrorCode.election_not_needed:
                    action = f"elect a leader for {Partition(topic.topic, each.partition_id)}"
                    connection.check(each.error_code, action, needs=_ALTER_CLUSTER, detail=each.error_message)
