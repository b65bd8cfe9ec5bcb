"""Learning a cluster's id, which neither the metadata log nor a fetch of it reveals."""

from kio.schema.describe_cluster.v1 import DescribeClusterRequest, DescribeClusterResponse
from kio.schema.errors import ErrorCode
from kio.static.primitive import i8

from logkeel.errors import UnsupportedVersion
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.controllers.metadata_log import ANSWER_SECONDS
from logkeel.kafka.wire.connection import Connection

_CONTROLLERS = i8(2)
_WITHHELD = (ErrorCode.cluster_authorization_failed, ErrorCode.unsupported_version)


async def id_from_brokers(access: KafkaAccess) -> str | None:
    """Any login may ask."""
    async with Cluster(access) as cluster:
        return (await cluster.metadata(())).cluster_id


async def id_from_controller(connection: Connection) -> str | None:
    """None if it is withheld: this takes Alter on the cluster, and a metadata version of 3.7 or later."""
    request = DescribeClusterRequest(include_cluster_authorized_operations=False, endpoint_type=_CONTROLLERS)
    try:
        reply = await connection.send(
            request, DescribeClusterResponse, timeout=ANSWER_SECONDS, or_versions=(2,)
        )
    except UnsupportedVersion:
        return None
    if reply.error_code in _WITHHELD:
        return None
    connection.check(reply.error_code, "ask for the cluster's id", detail=reply.error_message)
    return reply.cluster_id
