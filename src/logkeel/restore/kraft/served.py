"""Configs, ACLs, users and quotas as the brokers serve them, and as a state says that they should."""

from collections.abc import Sequence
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
from kio.static.primitive import i8

from logkeel.kafka import errors
from logkeel.kafka.cluster import Cluster
from logkeel.kafka.connection import Connection
from logkeel.metadata.state import ClusterState, ConfigResource, ConfigType, QuotaEntity, ScramKey
from logkeel.metadata.views import config_type_name

HIDDEN = "a value that brokers do not tell"

ConfigKey = tuple[str, str, str]
QuotaKey = tuple[QuotaEntity, str]

_ANY = i8(1)
_TOPIC_SOURCE, _BROKER_SOURCE, _BROKER_DEFAULT_SOURCE = 1, 2, 3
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

    def describe(self) -> str:
        return f"{self.principal} on {self.resource_name}"


def describe_quota(key: QuotaKey) -> str:
    return " ".join([*(f"{kind}={'<default>' if name is None else name}" for kind, name in key[0]), key[1]])


def expected_configs(state: ClusterState) -> dict[ConfigKey, str]:
    return {
        _config_key(resource, name): value.strip()
        for resource in _config_resources(state)
        for name, value in state.config_values(*resource).items()
    }


async def configs(cluster: Cluster, state: ClusterState) -> dict[ConfigKey, str]:
    """Those of topics and brokers. Only a broker itself tells its own."""
    found: dict[ConfigKey, str] = {}
    resources = _config_resources(state)
    own = [each for each in resources if each.type == ConfigType.BROKER and each.name]
    shared = [each for each in resources if each.type != ConfigType.BROKER or not each.name]
    for start in range(0, len(shared), _RESOURCES_PER_REQUEST):
        some = shared[start : start + _RESOURCES_PER_REQUEST]
        found |= await _describe_configs(await cluster.any_broker(), some)
    for resource in own:
        found |= await _describe_configs(await cluster.broker(int(resource.name)), [resource])
    return found


def expected_acls(state: ClusterState) -> dict[Acl, bool]:
    return {Acl(*(getattr(acl, name) for name in Acl._fields)): True for acl in state.acls.values()}


async def acls(cluster: Cluster) -> dict[Acl, bool] | None:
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
    connection = await cluster.any_broker()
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


async def scram_users(cluster: Cluster) -> dict[ScramKey, int]:
    connection = await cluster.any_broker()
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


async def quotas(cluster: Cluster) -> dict[QuotaKey, float]:
    connection = await cluster.any_broker()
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


def _config_key(resource: ConfigResource, name: str) -> ConfigKey:
    return config_type_name(resource.type).lower(), resource.name or "<default>", name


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
        source, needs = (_BROKER_SOURCE if resource.name else _BROKER_DEFAULT_SOURCE), _DESCRIBE_CONFIGS
        if resource.type == ConfigType.TOPIC:
            source, needs = (
                _TOPIC_SOURCE,
                errors.Acl(operations=needs.operations, resource="topic", name=resource.name),
            )
        connection.check(result.error_code, "describe configs", needs=needs)
        for config in result.configs:
            # A synonym has the text that was set. The entry itself has it parsed and printed again.
            as_set = [(each.name, each.value) for each in config.synonyms if each.source == source]
            if not as_set and config.config_source == source:
                as_set = [(config.name, config.value)]
            found |= {
                _config_key(resource, name): HIDDEN if value is None else value.strip()
                for name, value in as_set
            }
    return found
