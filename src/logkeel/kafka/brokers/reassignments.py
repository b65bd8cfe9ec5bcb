"""The reassignments that are under way."""

from kio.schema.list_partition_reassignments.v0 import (
    ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse,
)

from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.errors import DESCRIBE_CLUSTER
from logkeel.kafka.wire.connection import Connection


async def ongoing_reassignments(
    connection: Connection,
) -> dict[Partition, tuple[tuple[int, ...], tuple[int, ...]]]:
    """The replicas that are being added, and those being removed. With ZooKeeper, ask the controller."""
    request = ListPartitionReassignmentsRequest(topics=None)
    reply = await connection.send(request, ListPartitionReassignmentsResponse)
    connection.check(reply.error_code, "list reassignments", needs=DESCRIBE_CLUSTER)
    return {
        Partition(topic.name, each.partition_index): (each.adding_replicas, each.removing_replicas)
        for topic in reply.topics
        for each in topic.partitions
    }
