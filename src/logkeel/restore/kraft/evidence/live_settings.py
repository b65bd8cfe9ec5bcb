"""Configs, ACLs, users and quotas as the brokers serve them, and as a state says that they should."""

from collections.abc import Iterable, Sequence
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
from logkeel.kafka.wire.connection import Connection
from logkeel.metadata.describe.views import config_type_name
from logkeel.metadata.records.definitions import AccessControlEntryRecord
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ConfigType, QuotaEntity, ScramKey

HIDDEN = "a value that brokers do not tell"

ConfigKey = tuple[ConfigResource, str]
QuotaKey = tuple[QuotaEntity, str]

_ANY = i8(1)
_SET_ON = {ConfigType.TOPIC: 1, ConfigType.BROKER: 2, ConfigType.CLIENT_METRICS: 7, ConfigType.GROUP: 8}
"""The source that Kafka gives a config which is set on a resource itself."""
_SET_ON_ALL_BROKERS = 3
_RESOURCES_PER_REQUEST = 500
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
    found: dict[ConfigKey, str] = {}
    for start in range(0, len(resources), _RESOURCES_PER_REQUEST):
        found |= await _describe_configs(connection, resources[start : start + _RESOURCES_PER_REQUEST])
    return found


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
    return next(iter(await _settings(connection, candidates, "node.id")), None)


async def setting_of(connection: Connection, node: int, name: str) -> str | None:
    """As it is in force on that broker. None if the login may not know."""
    return (await _settings(connection, [node], name)).get(node)


async def _settings(connection: Connection, nodes: Iterable[int], name: str) -> dict[int, str | None]:
    resources = tuple(
        DescribeConfigsResource(
            resource_type=i8(ConfigType.BROKER), resource_name=str(node), configuration_keys=(name,)
        )
        for node in nodes
    )
    reply = await connection.send(DescribeConfigsRequest(resources=resources), DescribeConfigsResponse)
    told = (each for each in reply.results if not each.error_code)
    return {int(each.resource_name): next((config.value for config in each.configs), None) for each in told}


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
    request = DescribeUserScramCredentialsRequest(users=None)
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


async def _describe_configs(
    connection: Connection, resources: Sequence[ConfigResource]
) -> dict[ConfigKey, str]:
    request = DescribeConfigsRequest(
        resources=tuple(
            DescribeConfigsResource(
                resource_type=i8(each.type), resource_name=each.name, configuration_keys=None
            )
            for each in resources
        ),
        include_synonyms=True,
    )
    reply = await connection.send(request, DescribeConfigsResponse)
    found: dict[ConfigKey, str] = {}
    for result in reply.results:
        if result.error_code == ErrorCode.unknown_topic_or_partition:
            continue
        resource = ConfigResource(result.resource_type, result.resource_name)
        source, needs = _SET_ON[ConfigType(resource.type)], _DESCRIBE_CONFIGS
        if resource.type == ConfigType.BROKER and not resource.name:
            source = _SET_ON_ALL_BROKERS
        elif resource.type == ConfigType.TOPIC:
            needs = errors.Acl(operations=needs.operations, resource="topic", name=resource.name)
        elif resource.type == ConfigType.GROUP:
            needs = errors.Acl(operations=needs.operations, resource="group", name=resource.name)
        connection.check(result.error_code, "describe configs", needs=needs)
        for config in result.configs:
            # A synonym has the text that was set. The entry itself has it parsed and printed again.
            as_set = [(each.name, each.value) for each in config.synonyms if each.source == source]
            if not as_set and config.config_source == source:
                as_set = [(config.name, config.value)]
            found |= {(resource, name): HIDDEN if value is None else value.strip() for name, value in as_set}
    return found
