"""Every dynamic config of a cluster, with a note for each resource that was not told."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kio.schema.errors import ErrorCode

from logkeel.base.tasks import fetch_all
from logkeel.errors import SourceUnavailable
from logkeel.kafka import errors
from logkeel.kafka.brokers.dynamic_configs import DynamicConfigs, dynamic_configs
from logkeel.kafka.brokers.topology import ClusterInfo, describe_cluster
from logkeel.kafka.wire.connection import Connection
from logkeel.live import settings
from logkeel.live.unseen import Cause, Subject, Unseen, denied, unseen
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ConfigType

_CLIENTS = (ConfigType.CLIENT_METRICS, ConfigType.GROUP)
_SUBJECTS: Mapping[int, Subject] = {
    ConfigType.TOPIC: Subject.TOPIC_CONFIGS,
    ConfigType.BROKER: Subject.BROKER_CONFIGS,
}
_ON_GROUPS = errors.Acl(operations=("DescribeConfigs",), resource="group", name="*")


@dataclass(frozen=True, slots=True, kw_only=True)
class Configs:
    values: Mapping[settings.ConfigKey, str]
    resources: frozenset[ConfigResource]
    names: frozenset[str]
    unseen: tuple[Unseen, ...]


async def read_configs(
    brokers: Mapping[int, Connection],
    source: int,
    info: ClusterInfo,
    known: ClusterState,
    clients: list[ConfigResource],
) -> Configs:
    """Each of `brokers` tells its own, and `source` the rest. `clients` are the others that it lists."""
    connection = brokers[source]
    shared = [
        ConfigResource(ConfigType.BROKER, ""),
        *(ConfigResource(ConfigType.TOPIC, name) for name in info.topics),
        *sorted({*clients, *(each for each in known.configs if each.type in _CLIENTS)}),
    ]
    told = await dynamic_configs(connection, shared)
    own = await fetch_all(
        brokers, lambda node: dynamic_configs(brokers[node], [(ConfigType.BROKER, str(node))])
    )
    for answer in own:
        told.values.update(answer.values)
        told.errors.update(answer.errors)
    await _forget_replaced_topics(connection, info, known, told)
    return Configs(
        values=settings.flattened(told),
        resources=frozenset(ConfigResource(*each) for each in told.values),
        names=frozenset(told.names),
        unseen=tuple(_refusals(connection, told)),
    )


async def _forget_replaced_topics(
    connection: Connection, info: ClusterInfo, known: ClusterState, told: DynamicConfigs
) -> None:
    """Configs go by name. Those of a topic's successor must not pass for the last that the topic had."""

    def in_doubt(name: str) -> bool:
        values = told.values.get((ConfigType.TOPIC, name))
        return name in known.topic_ids and values not in (None, known.config_values(ConfigType.TOPIC, name))

    if doubted := list(filter(in_doubt, info.topics)):
        now = (await describe_cluster(connection, doubted)).topics
        for name in doubted:
            if name not in now or now[name].id != info.topics[name].id:
                told.values.pop((ConfigType.TOPIC, name), None)


def _refusals(connection: Connection, told: DynamicConfigs) -> Iterator[Unseen]:
    names: dict[tuple[int, ErrorCode], list[str]] = defaultdict(list)
    for (kind, name), code in told.errors.items():
        if code != ErrorCode.unknown_topic_or_partition:
            names[kind, code].append(name)
    for (kind, code), refused in sorted(names.items()):
        subject = _SUBJECTS.get(kind, Subject.CLIENT_CONFIGS)
        error = errors.error_for(code, "describe configs", principal=connection.principal)
        if isinstance(error, errors.AclDenied):
            needs = _ON_GROUPS if kind == ConfigType.GROUP else None
            yield denied(subject, connection.principal, refused, needs)
        else:
            passing = isinstance(error, SourceUnavailable) or code == ErrorCode.unknown_server_error
            cause = Cause.UNANSWERED if passing else Cause.UNSUPPORTED
            yield unseen(subject, cause, f"the broker answers {code.name.upper()}", refused)
