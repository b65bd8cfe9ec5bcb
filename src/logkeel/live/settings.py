"""Configs, ACLs, users and quotas as the brokers serve them, and as a state says that they should."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from kio.schema.describe_acls.v3.request import DescribeAclsRequest
from kio.schema.describe_acls.v3.response import DescribeAclsResponse
from kio.schema.describe_client_quotas.v1.request import DescribeClientQuotasRequest
from kio.schema.describe_client_quotas.v1.response import DescribeClientQuotasResponse
from kio.schema.describe_configs.v4.request import DescribeConfigsRequest, DescribeConfigsResource
from kio.schema.describe_configs.v4.response import DescribeConfigsResponse
from kio.schema.describe_user_scram_credentials.v0.request import DescribeUserScramCredentialsRequest
from kio.schema.describe_user_scram_credentials.v0.response import DescribeUserScramCredentialsResponse
from kio.schema.errors import ErrorCode
from kio.schema.list_config_resources.v0 import ListConfigResourcesRequest as ListClientMetricsRequest
from kio.schema.list_config_resources.v0 import ListConfigResourcesResponse as ListClientMetricsResponse
from kio.schema.list_config_resources.v1 import ListConfigResourcesRequest, ListConfigResourcesResponse
from kio.static.primitive import i8

from logkeel.kafka import errors
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.dynamic_configs import DynamicConfigs, dynamic_configs
from logkeel.kafka.wire.connection import Connection
from logkeel.metadata.describe.views import config_type_name
from logkeel.metadata.records.definitions import AccessControlEntryRecord
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ConfigType, QuotaEntity, ScramKey

HIDDEN = "a value that brokers do not tell"

ConfigKey = tuple[ConfigResource, str]
QuotaKey = tuple[QuotaEntity, str]

_ANY = i8(1)
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_DESCRIBE = errors.Acl(operations=("Describe",))
_DESCRIBE_CONFIGS = errors.Acl(operations=("DescribeConfigs",))


class Acl(NamedTuple):
    resource_type: int
    resource_name: str
    pattern_type: int
    principal: str
    host: str
    operation: int
    permission_type: int

    @classmethod
    def of(cls, record: AccessControlEntryRecord) -> "Acl":
        return cls(*(getattr(record, name) for name in cls._fields))

    def describe(self) -> str:
        return f"{self.principal} on {self.resource_name}"


def describe_quota(key: QuotaKey) -> str:
    return " ".join([*(f"{kind}={'<default>' if name is None else name}" for kind, name in key[0]), key[1]])


def describe_config(key: ConfigKey) -> str:
    resource, name = key
    return f"{config_type_name(resource.type)} {resource.name or '<default>'} {name}"


def same_value(one: str, other: str) -> bool:
    """Brokers tell a topic's config as they parsed it: `0.50` as `0.5`, and `a, b` as `a,b`."""
    return one == other or _parsed(one) == _parsed(other)


def _parsed(value: str) -> object:
    text = value.strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if text.lower() in ("true", "false"):
        return text.lower()
    return list(dict.fromkeys(item.strip() for item in text.split(",")))


def expected_configs(state: ClusterState) -> dict[ConfigKey, str]:
    return {
        (resource, name): value.strip()
        for resource in _config_resources(state)
        for name, value in state.config_values(*resource).items()
    }


async def configs(cluster: Cluster, state: ClusterState) -> dict[ConfigKey, str]:
    """Those of topics and brokers. Only a broker itself tells its own."""
    resources = _config_resources(state)
    own = [each for each in resources if each.type == ConfigType.BROKER and each.name]
    shared = [each for each in resources if each.type != ConfigType.BROKER or not each.name]
    found = await configs_of(await cluster.any_broker(), shared)
    for resource in own:
        found |= await configs_of(await cluster.broker(int(resource.name)), [resource])
    return found


async def configs_of(connection: Connection, resources: Sequence[ConfigResource]) -> dict[ConfigKey, str]:
    """A topic that does not exist has none."""
    told = await dynamic_configs(connection, resources)
    for resource, code in told.errors.items():
        if code != ErrorCode.unknown_topic_or_partition:
            connection.check(code, "describe configs", needs=_needs(ConfigResource(*resource)))
    return flattened(told)


def flattened(told: DynamicConfigs) -> dict[ConfigKey, str]:
    return {
        (ConfigResource(*resource), name): HIDDEN if value is None else value.strip()
        for resource, values in told.values.items()
        for name, value in values.items()
    }


async def client_resources(connection: Connection) -> list[ConfigResource]:
    """The groups (from Kafka 4.1) and metrics subscriptions (from 3.7) that have configs."""
    key = ListConfigResourcesRequest.__api_key__
    if connection.serves(key, 1):
        kinds = (i8(ConfigType.CLIENT_METRICS), i8(ConfigType.GROUP))
        reply = await connection.send(
            ListConfigResourcesRequest(resource_types=kinds), ListConfigResourcesResponse
        )
        connection.check(reply.error_code, "list config resources", needs=_DESCRIBE_CONFIGS)
        return [ConfigResource(each.resource_type, each.resource_name) for each in reply.config_resources]
    if not connection.serves(key):
        return []
    older = await connection.send(ListClientMetricsRequest(), ListClientMetricsResponse)
    connection.check(older.error_code, "list config resources", needs=_DESCRIBE_CONFIGS)
    return [ConfigResource(ConfigType.CLIENT_METRICS, each.resource_name) for each in older.config_resources]


async def own_id(connection: Connection, candidates: Iterable[int]) -> int | None:
    """Which of these a broker is. No reply names it, but it describes no other broker's configs."""
    return next(iter(await _settings(connection, candidates, ["node.id"])), None)


async def setting_of(connection: Connection, node: int, name: str) -> str | None:
    """As it is in force on that broker. None if the login may not know."""
    return (await settings_in_force(connection, node, [name])).get(name)


async def settings_in_force(connection: Connection, node: int, names: Sequence[str]) -> dict[str, str | None]:
    return (await _settings(connection, [node], names)).get(node, {})


async def _settings(
    connection: Connection, nodes: Iterable[int], names: Sequence[str]
) -> dict[int, dict[str, str | None]]:
    resources = tuple(
        DescribeConfigsResource(
            resource_type=i8(ConfigType.BROKER), resource_name=str(node), configuration_keys=tuple(names)
        )
        for node in nodes
    )
    reply = await connection.send(DescribeConfigsRequest(resources=resources), DescribeConfigsResponse)
    told = (each for each in reply.results if not each.error_code)
    return {int(each.resource_name): {config.name: config.value for config in each.configs} for each in told}


def expected_acls(state: ClusterState) -> dict[Acl, bool]:
    return dict.fromkeys(map(Acl.of, state.acls.values()), True)


async def acls(connection: Connection) -> dict[Acl, bool] | None:
    """None if the brokers have no authorizer."""
    request = DescribeAclsRequest(
        resource_type_filter=_ANY,
        resource_name_filter=None,
        pattern_type_filter=_ANY,
        principal_filter=None,
        host_filter=None,
        operation=_ANY,
        permission_type=_ANY,
    )
    reply = await connection.send(request, DescribeAclsResponse, or_versions=(2, 1))
    if reply.error_code == ErrorCode.security_disabled:
        return None
    connection.check(reply.error_code, "describe ACLs", needs=_DESCRIBE)
    return {
        Acl(
            on.resource_type,
            on.resource_name,
            on.pattern_type,
            a.principal,
            a.host,
            a.operation,
            a.permission_type,
        ): True
        for on in reply.resources
        for a in on.acls
    }


def expected_scram_users(state: ClusterState) -> dict[ScramKey, int]:
    return {key: credential.iterations for key, credential in state.scram_credentials.items()}


async def scram_users(connection: Connection) -> dict[ScramKey, int]:
    # Null means all users too, but Kafka then fails to build a denial, and never answers.
    request = DescribeUserScramCredentialsRequest(users=())
    reply = await connection.send(request, DescribeUserScramCredentialsResponse)
    connection.check(reply.error_code, "describe SCRAM users", needs=_DESCRIBE)
    return {
        ScramKey(result.user, each.mechanism): each.iterations
        for result in reply.results
        for each in result.credential_infos
    }


def expected_quotas(state: ClusterState) -> dict[QuotaKey, float]:
    return {
        (entity, key): quota.value for entity, held in state.quotas.items() for key, quota in held.items()
    }


async def quotas(connection: Connection) -> dict[QuotaKey, float]:
    request = DescribeClientQuotasRequest(components=(), strict=False)
    reply = await connection.send(request, DescribeClientQuotasResponse)
    connection.check(reply.error_code, "describe quotas", needs=_DESCRIBE_CONFIGS)
    return {
        (
            tuple(sorted({part.entity_type: part.entity_name for part in entry.entity}.items())),
            each.key,
        ): each.value
        for entry in reply.entries or ()
        for each in entry.values
    }


def _config_resources(state: ClusterState) -> list[ConfigResource]:
    brokers = (
        name
        for name in ("", *map(str, state.brokers))
        if not name or state.configs_of(ConfigType.BROKER, name)
    )
    return [
        *(ConfigResource(ConfigType.TOPIC, name) for name in state.topic_ids),
        *(ConfigResource(ConfigType.BROKER, name) for name in brokers),
    ]


def _needs(resource: ConfigResource) -> errors.Acl:
    operations = _DESCRIBE_CONFIGS.operations
    if resource.type == ConfigType.TOPIC:
        return errors.Acl(operations=operations, resource="topic", name=resource.name)
    if resource.type == ConfigType.GROUP:
        return errors.Acl(operations=operations, resource="group", name=resource.name)
    return _DESCRIBE_CONFIGS
