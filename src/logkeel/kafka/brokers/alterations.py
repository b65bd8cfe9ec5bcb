"""Changing many topics, configs, ACLs, quotas and users at once.

What the cluster refuses is returned with its reason, and does not hold up the rest. What passes, such as a
lost connection or a throttled controller, is tried again.
"""

import uuid
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

from kio.schema.alter_client_quotas.v1 import request as quotas
from kio.schema.alter_client_quotas.v1.response import AlterClientQuotasResponse
from kio.schema.alter_partition_reassignments.v0.response import AlterPartitionReassignmentsResponse
from kio.schema.alter_user_scram_credentials.v0 import request as users
from kio.schema.alter_user_scram_credentials.v0.response import AlterUserScramCredentialsResponse
from kio.schema.create_acls.v2.request import AclCreation, CreateAclsRequest
from kio.schema.create_acls.v2.response import CreateAclsResponse
from kio.schema.create_partitions.v1.request import CreatePartitionsRequest, CreatePartitionsTopic
from kio.schema.create_partitions.v1.response import CreatePartitionsResponse
from kio.schema.create_topics.v5.request import CreatableTopic, CreatableTopicConfig, CreateTopicsRequest
from kio.schema.create_topics.v5.response import CreateTopicsResponse
from kio.schema.delete_acls.v2.request import DeleteAclsFilter, DeleteAclsRequest
from kio.schema.delete_acls.v2.response import DeleteAclsResponse
from kio.schema.delete_topics.v4 import DeleteTopicsRequest as DeleteByNameRequest
from kio.schema.delete_topics.v4 import DeleteTopicsResponse as DeleteByNameResponse
from kio.schema.delete_topics.v6.request import DeleteTopicsRequest, DeleteTopicState
from kio.schema.delete_topics.v6.response import DeleteTopicsResponse
from kio.schema.errors import ErrorCode
from kio.schema.incremental_alter_configs.v0 import request as configs
from kio.schema.incremental_alter_configs.v0.response import IncrementalAlterConfigsResponse
from kio.schema.types import TopicName
from kio.schema.update_features.v1.request import FeatureUpdateKey, UpdateFeaturesRequest
from kio.schema.update_features.v1.response import UpdateFeaturesResponse
from kio.static.primitive import f64, i8, i16, i32

from logkeel.errors import LogkeelError, SourceError, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.partition_admin import reassignment_request
from logkeel.kafka.brokers.partitions import PER_REQUEST, Partition, in_requests
from logkeel.kafka.brokers.topic_admin import REPLY_TIMEOUT, SERVER_TIMEOUT, topic_acl
from logkeel.kafka.errors import Acl, error_for

_K = TypeVar("_K", bound=Hashable)

Resource = tuple[int, str]
"""Of a config: its type and its name."""
Binding = tuple[int, str, int, str, str, int, int]
"""An ACL: resource type, name and pattern type; principal, host, operation and permission."""
Entity = tuple[tuple[str, str | None], ...]

_TOPIC, _BROKER, _GROUP = 2, 4, 32
_SET, _DELETE = i8(0), i8(1)
_UPGRADE, _SAFE_DOWNGRADE = i8(1), i8(2)
_ALTER, _ALTER_CONFIGS = Acl(operations=("Alter",)), Acl(operations=("AlterConfigs",))
_PASSING = (ErrorCode.not_controller, ErrorCode.request_timed_out, ErrorCode.throttling_quota_exceeded)


@dataclass(frozen=True, slots=True, kw_only=True)
class NewTopic:
    partitions: int
    replication_factor: int
    config: Mapping[str, str]


class _Answer(NamedTuple):
    code: ErrorCode
    detail: str | None = None


async def create_topics(
    cluster: Cluster, topics: Mapping[str, NewTopic], *, validate_only: bool = False
) -> dict[str, LogkeelError]:
    async def send(names: Sequence[str]) -> Mapping[str, _Answer]:
        wanted = tuple(
            CreatableTopic(
                name=TopicName(name),
                num_partitions=i32(topics[name].partitions),
                replication_factor=i16(topics[name].replication_factor),
                assignments=(),
                configs=tuple(CreatableTopicConfig(name=k, value=v) for k, v in topics[name].config.items()),
            )
            for name in names
        )
        request = CreateTopicsRequest(topics=wanted, timeout=SERVER_TIMEOUT, validate_only=validate_only)
        reply = await (await cluster.controller()).send(
            request, CreateTopicsResponse, timeout=REPLY_TIMEOUT, or_versions=(6, 7, 4)
        )
        return {each.name: _Answer(each.error_code, each.error_message) for each in reply.topics}

    records = {name: 1 + topic.partitions + len(topic.config) for name, topic in topics.items()}
    return await _alter(cluster, records, send, "create topics", lambda name: topic_acl("Create", name))


async def delete_topics(cluster: Cluster, ids: Mapping[str, uuid.UUID | None]) -> dict[str, LogkeelError]:
    """By id where the server has ids, so that a later topic of the same name is safe."""

    async def send(names: Sequence[str]) -> Mapping[str, _Answer]:
        connection = await cluster.controller()
        if all(ids[name] for name in names) and connection.serves(DeleteTopicsRequest.__api_key__, 6):
            topics = tuple(DeleteTopicState(name=None, topic_id=ids[name]) for name in names)
            request = DeleteTopicsRequest(topics=topics, timeout=SERVER_TIMEOUT)
            reply = await connection.send(request, DeleteTopicsResponse, timeout=REPLY_TIMEOUT)
            found = {each.topic_id: _Answer(each.error_code, each.error_message) for each in reply.responses}
            return {name: found[ids[name]] for name in names if ids[name] in found}
        by_name = DeleteByNameRequest(topic_names=tuple(map(TopicName, names)), timeout=SERVER_TIMEOUT)
        older = await connection.send(by_name, DeleteByNameResponse, timeout=REPLY_TIMEOUT, or_versions=(3,))
        return {each.name: _Answer(each.error_code) for each in older.responses}

    gone = (ErrorCode.unknown_topic_id, ErrorCode.unknown_topic_or_partition)
    return await _alter(
        cluster, dict.fromkeys(ids, 1), send, "delete topics", lambda name: topic_acl("Delete", name), gone
    )


async def grow_topics(cluster: Cluster, counts: Mapping[str, int]) -> dict[str, LogkeelError]:
    async def send(names: Sequence[str]) -> Mapping[str, _Answer]:
        topics = tuple(
            CreatePartitionsTopic(name=TopicName(name), count=i32(counts[name]), assignments=None)
            for name in names
        )
        request = CreatePartitionsRequest(topics=topics, timeout=SERVER_TIMEOUT, validate_only=False)
        reply = await (await cluster.controller()).send(
            request, CreatePartitionsResponse, timeout=REPLY_TIMEOUT, or_versions=(2, 3)
        )
        return {each.name: _Answer(each.error_code, each.error_message) for each in reply.results}

    return await _alter(cluster, counts, send, "add partitions", lambda name: topic_acl("Alter", name))


async def reassign(
    cluster: Cluster, targets: Mapping[Partition, Sequence[int]]
) -> dict[Partition, LogkeelError]:
    """It replaces a reassignment that is under way. No replica is dropped before the target is in sync."""

    async def send(partitions: Sequence[Partition]) -> Mapping[Partition, _Answer]:
        (topics,) = in_requests({partition: targets[partition] for partition in partitions})
        reply = await (await cluster.controller()).send(
            reassignment_request(topics), AlterPartitionReassignmentsResponse, timeout=REPLY_TIMEOUT
        )
        if reply.error_code:
            return dict.fromkeys(partitions, _Answer(reply.error_code, reply.error_message))
        return {
            Partition(topic.name, each.partition_index): _Answer(each.error_code, each.error_message)
            for topic in reply.responses
            for each in topic.partitions
        }

    return await _alter(cluster, dict.fromkeys(targets, 1), send, "reassign partitions", lambda _: _ALTER)


async def set_configs(
    cluster: Cluster, changes: Mapping[Resource, Mapping[str, str | None]]
) -> dict[Resource, LogkeelError]:
    """A resource takes all of its changes or none. None removes a setting."""

    async def send(resources: Sequence[Resource]) -> Mapping[Resource, _Answer]:
        wanted = tuple(
            configs.AlterConfigsResource(
                resource_type=i8(kind),
                resource_name=name,
                configs=tuple(
                    configs.AlterableConfig(name=k, config_operation=_DELETE if v is None else _SET, value=v)
                    for k, v in changes[kind, name].items()
                ),
            )
            for kind, name in resources
        )
        node = _own_broker(resources[0])
        connection = await (cluster.controller() if node is None else cluster.broker(node))
        request = configs.IncrementalAlterConfigsRequest(resources=wanted, validate_only=False)
        reply = await connection.send(request, IncrementalAlterConfigsResponse, or_versions=(1,))
        return {
            (each.resource_type, each.resource_name): _Answer(each.error_code, each.error_message)
            for each in reply.responses
        }

    def needs(resource: Resource) -> Acl:
        if resource[0] == _GROUP:
            return Acl(operations=("AlterConfigs",), resource="group", name=resource[1])
        return topic_acl("AlterConfigs", resource[1]) if resource[0] == _TOPIC else _ALTER_CONFIGS

    by_broker: dict[int | None, dict[Resource, int]] = {}
    for resource, values in changes.items():
        by_broker.setdefault(_own_broker(resource), {})[resource] = len(values)
    refused: dict[Resource, LogkeelError] = {}
    for records in by_broker.values():
        refused |= await _alter(cluster, records, send, "change configs", needs)
    return refused


def _own_broker(resource: Resource) -> int | None:
    """A broker checks its own settings, and no other broker takes them."""
    return int(resource[1]) if resource[0] == _BROKER and resource[1] else None


async def create_acls(cluster: Cluster, acls: Iterable[Binding]) -> dict[Binding, LogkeelError]:
    async def send(some: Sequence[Binding]) -> Mapping[Binding, _Answer]:
        creations = tuple(
            AclCreation(
                resource_type=i8(kind),
                resource_name=name,
                resource_pattern_type=i8(pattern),
                principal=principal,
                host=host,
                operation=i8(operation),
                permission_type=i8(permission),
            )
            for kind, name, pattern, principal, host, operation, permission in some
        )
        reply = await (await cluster.controller()).send(
            CreateAclsRequest(creations=creations), CreateAclsResponse, or_versions=(3, 1)
        )
        answers = (_Answer(each.error_code, each.error_message) for each in reply.results)
        return dict(zip(some, answers, strict=False))

    return await _alter(cluster, dict.fromkeys(acls, 1), send, "create ACLs", lambda _: _ALTER)


async def delete_acls(cluster: Cluster, acls: Iterable[Binding]) -> dict[Binding, LogkeelError]:
    """Every field of each filter is filled in, so that `*` matches only itself."""

    async def send(some: Sequence[Binding]) -> Mapping[Binding, _Answer]:
        filters = tuple(
            DeleteAclsFilter(
                resource_type_filter=i8(kind),
                resource_name_filter=name,
                pattern_type_filter=i8(pattern),
                principal_filter=principal,
                host_filter=host,
                operation=i8(operation),
                permission_type=i8(permission),
            )
            for kind, name, pattern, principal, host, operation, permission in some
        )
        reply = await (await cluster.controller()).send(
            DeleteAclsRequest(filters=filters), DeleteAclsResponse, or_versions=(3, 1)
        )
        answers = (_Answer(each.error_code, each.error_message) for each in reply.filter_results)
        return dict(zip(some, answers, strict=False))

    return await _alter(cluster, dict.fromkeys(acls, 1), send, "delete ACLs", lambda _: _ALTER)


async def set_quotas(
    cluster: Cluster, changes: Mapping[Entity, Mapping[str, float | None]]
) -> dict[Entity, LogkeelError]:
    """An entity takes all of its changes or none. None removes a quota."""

    async def send(entities: Sequence[Entity]) -> Mapping[Entity, _Answer]:
        entries = tuple(
            quotas.EntryData(
                entity=tuple(quotas.EntityData(entity_type=kind, entity_name=name) for kind, name in entity),
                ops=tuple(
                    quotas.OpData(key=key, value=cast(f64, value or 0.0), remove=value is None)
                    for key, value in changes[entity].items()
                ),
            )
            for entity in entities
        )
        request = quotas.AlterClientQuotasRequest(entries=entries, validate_only=False)
        reply = await (await cluster.controller()).send(request, AlterClientQuotasResponse, or_versions=(0,))
        return {
            tuple(sorted({part.entity_type: part.entity_name for part in each.entity}.items())): _Answer(
                each.error_code, each.error_message
            )
            for each in reply.entries
        }

    records = {entity: len(values) for entity, values in changes.items()}
    return await _alter(cluster, records, send, "change quotas", lambda _: _ALTER_CONFIGS)


async def delete_credentials(
    cluster: Cluster, mechanism: int, names: Iterable[str]
) -> dict[str, LogkeelError]:
    """A request may name a user only once, so each SCRAM mechanism has its own."""

    async def send(some: Sequence[str]) -> Mapping[str, _Answer]:
        deletions = tuple(users.ScramCredentialDeletion(name=name, mechanism=i8(mechanism)) for name in some)
        request = users.AlterUserScramCredentialsRequest(deletions=deletions, upsertions=())
        reply = await (await cluster.controller()).send(request, AlterUserScramCredentialsResponse)
        return {each.user: _Answer(each.error_code, each.error_message) for each in reply.results}

    gone = (ErrorCode.resource_not_found,)
    return await _alter(cluster, dict.fromkeys(names, 1), send, "remove users", lambda _: _ALTER, gone)


async def set_feature(
    cluster: Cluster, name: str, level: int, *, down: bool, validate_only: bool = False
) -> LogkeelError | None:
    """Never a downgrade that Kafka calls unsafe."""

    async def send(_: Sequence[str]) -> Mapping[str, _Answer]:
        update = FeatureUpdateKey(
            feature=name, max_version_level=i16(level), upgrade_type=_SAFE_DOWNGRADE if down else _UPGRADE
        )
        request = UpdateFeaturesRequest(
            timeout=SERVER_TIMEOUT, feature_updates=(update,), validate_only=validate_only
        )
        reply = await (await cluster.controller()).send(
            request, UpdateFeaturesResponse, timeout=REPLY_TIMEOUT, or_versions=(2,)
        )
        result = reply if reply.error_code or not reply.results else reply.results[0]
        return {name: _Answer(result.error_code, result.error_message)}

    return (await _alter(cluster, {name: 1}, send, "change features", lambda _: _ALTER)).get(name)


async def _alter(
    cluster: Cluster,
    records: Mapping[_K, int],
    send: Callable[[Sequence[_K]], Awaitable[Mapping[_K, _Answer]]],
    action: str,
    needs: Callable[[_K], Acl],
    harmless: Sequence[ErrorCode] = (),
) -> dict[_K, LogkeelError]:
    """`records` says how many each change makes in the controller's log."""
    refused: dict[_K, LogkeelError] = {}
    waiting: list[_K] = []

    async def attempt() -> None:
        answers, passing = await send(waiting), None
        asked, waiting[:] = list(waiting), []
        for key in asked:
            code, detail = answers.get(key, _Answer(ErrorCode.unknown_server_error, "the reply left it out"))
            if code and code not in harmless:
                error = error_for(code, action, principal=cluster.principal, needs=needs(key), detail=detail)
                if code in _PASSING:
                    waiting.append(key)
                    passing = error
                else:
                    refused[key] = error
        if passing:
            raise SourceUnavailable(str(passing))

    batches = _batches(records)
    for batch in batches:
        waiting[:] = batch
        try:
            await retrying(attempt)
        except (SourceError, UnsupportedVersion) as error:
            refused |= dict.fromkeys([*waiting, *(key for later in batches for key in later)], error)
    return refused


def _batches(records: Mapping[_K, int]) -> Iterator[list[_K]]:
    batch: list[_K] = []
    size = 0
    for key, count in records.items():
        if batch and size + count > PER_REQUEST:
            yield batch
            batch, size = [], 0
        batch.append(key)
        size += count
    if batch:
        yield batch
