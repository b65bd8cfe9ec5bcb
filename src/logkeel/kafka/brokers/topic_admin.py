"""Creating a topic and changing its settings. Every call here may be repeated."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass

from kio.schema.create_partitions.v1.request import CreatePartitionsRequest, CreatePartitionsTopic
from kio.schema.create_partitions.v1.response import CreatePartitionsResponse
from kio.schema.create_topics.v5.request import CreatableTopic, CreatableTopicConfig, CreateTopicsRequest
from kio.schema.create_topics.v5.response import CreateTopicsResponse
from kio.schema.describe_configs.v1.request import DescribeConfigsRequest, DescribeConfigsResource
from kio.schema.describe_configs.v1.response import DescribeConfigsResponse
from kio.schema.errors import ErrorCode
from kio.schema.incremental_alter_configs.v0.request import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)
from kio.schema.incremental_alter_configs.v0.response import IncrementalAlterConfigsResponse
from kio.schema.types import TopicName
from kio.static.primitive import i8, i16, i32, i32Timedelta

from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partitions import PER_REQUEST
from logkeel.kafka.errors import Acl
from logkeel.kafka.wire.connection import Connection

SERVER_TIMEOUT = i32Timedelta.parse(datetime.timedelta(seconds=30))
REPLY_TIMEOUT = 40.0
"""Longer than the server is given, so that its own answer comes first."""

_TOPIC = i8(2)
_SET_ON_TOPIC = 1
_SET, _DELETE = i8(0), i8(1)


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicConfig:
    overrides: Mapping[str, str]
    """Set on the topic itself."""
    defaults: Mapping[str, str]
    """The cluster's values of the other keys."""


def topic_acl(operation: str, topic: str) -> Acl:
    return Acl(operations=(operation,), resource="topic", name=topic)


async def create_topic(
    cluster: Cluster,
    name: str,
    *,
    partitions: int,
    replication_factor: int | None,
    config: Mapping[str, str],
    validate_only: bool = False,
) -> Mapping[str, str]:
    """Returns the cluster's defaults, if it tells them. A topic that exists is an error."""
    topic = CreatableTopic(
        name=TopicName(name),
        num_partitions=i32(partitions),
        replication_factor=i16(replication_factor or -1),
        assignments=(),
        configs=tuple(CreatableTopicConfig(name=key, value=value) for key, value in config.items()),
    )
    request = CreateTopicsRequest(topics=(topic,), timeout=SERVER_TIMEOUT, validate_only=validate_only)
    connection = await cluster.controller()
    reply = await connection.send(request, CreateTopicsResponse, timeout=REPLY_TIMEOUT, or_versions=(6, 7, 4))
    for result in reply.topics:
        needs = topic_acl("Create", name)
        connection.check(result.error_code, f"create topic {name}", needs=needs, detail=result.error_message)
    entries = (entry for result in reply.topics for entry in result.configs or ())
    return {e.name: e.value for e in entries if e.value is not None and e.name not in config}


async def grow_topic(cluster: Cluster, name: str, partitions: int) -> None:
    topic = CreatePartitionsTopic(name=TopicName(name), count=i32(partitions), assignments=None)
    request = CreatePartitionsRequest(topics=(topic,), timeout=SERVER_TIMEOUT, validate_only=False)
    connection = await cluster.controller()
    reply = await connection.send(
        request, CreatePartitionsResponse, timeout=REPLY_TIMEOUT, or_versions=(2, 3)
    )
    for result in reply.results:
        if result.error_code != ErrorCode.invalid_partitions:  # it has that many already
            action, needs = f"add partitions to topic {name}", topic_acl("Alter", name)
            connection.check(result.error_code, action, needs=needs, detail=result.error_message)


async def describe_config(connection: Connection, name: str) -> TopicConfig:
    """As that broker knows it, which may lag behind a change."""
    resource = DescribeConfigsResource(resource_type=_TOPIC, resource_name=name, configuration_keys=None)
    request = DescribeConfigsRequest(resources=(resource,))
    reply = await connection.send(request, DescribeConfigsResponse, or_versions=(2, 3, 4))
    overrides: dict[str, str] = {}
    defaults: dict[str, str] = {}
    for result in reply.results:
        action, needs = f"read the config of topic {name}", topic_acl("DescribeConfigs", name)
        connection.check(result.error_code, action, needs=needs, detail=result.error_message)
        for entry in result.configs:
            if entry.value is not None:
                (overrides if entry.config_source == _SET_ON_TOPIC else defaults)[entry.name] = entry.value
    return TopicConfig(overrides=overrides, defaults=defaults)


async def alter_config(
    cluster: Cluster, name: str, changes: Mapping[str, str | None], *, validate_only: bool = False
) -> None:
    """All changes take effect together. None removes a setting."""
    await alter_configs(cluster, {name: changes}, validate_only=validate_only)


async def alter_configs(
    cluster: Cluster, changes: Mapping[str, Mapping[str, str | None]], *, validate_only: bool = False
) -> None:
    """The same for many topics."""
    resources = [
        AlterConfigsResource(
            resource_type=_TOPIC,
            resource_name=name,
            configs=tuple(
                AlterableConfig(name=key, config_operation=_DELETE if value is None else _SET, value=value)
                for key, value in values.items()
            ),
        )
        for name, values in changes.items()
    ]
    for start in range(0, len(resources), PER_REQUEST):
        some = tuple(resources[start : start + PER_REQUEST])
        request = IncrementalAlterConfigsRequest(resources=some, validate_only=validate_only)
        connection = await cluster.controller()
        reply = await connection.send(request, IncrementalAlterConfigsResponse, or_versions=(1,))
        for result in reply.responses:
            name = result.resource_name
            action, needs = f"change the config of topic {name}", topic_acl("AlterConfigs", name)
            connection.check(result.error_code, action, needs=needs, detail=result.error_message)
