"""The running cluster that is to be changed, as far as its brokers show it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from kio.schema.describe_configs.v1.request import DescribeConfigsRequest, DescribeConfigsResource
from kio.schema.describe_configs.v1.response import DescribeConfigsResponse
from kio.static.primitive import i8

from logkeel.base.tasks import fetch_all
from logkeel.errors import SourceError
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.live.merge import merged
from logkeel.live.reader import read_cluster
from logkeel.live.served import Served
from logkeel.live.settings import HIDDEN
from logkeel.live.unseen import Subject
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ConfigType
from logkeel.restore.metadata.items import AclItem, Config, Credential, Item, Quota, Values
from logkeel.restore.metadata.record_loss import BROKER_NAMES, BrokerSettings

_OF_CONFIGS: Mapping[int, Subject] = {
    ConfigType.TOPIC: Subject.TOPIC_CONFIGS,
    ConfigType.BROKER: Subject.BROKER_CONFIGS,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    values: Values
    served: Served
    principal: str
    defaults: Mapping[int, BrokerSettings] = field(default_factory=dict)
    """What each broker keeps where a topic does not say."""

    def settings_for(self, resource: ConfigResource) -> Sequence[BrokerSettings]:
        own = resource.name if resource.type == ConfigType.BROKER else ""
        return [settings for node, settings in self.defaults.items() if own in ("", str(node))]

    def is_secret(self, item: Item) -> bool:
        return isinstance(item, Config) and self.served.configs.get((item.resource, item.name)) == HIDDEN

    def why_unseen(self, item: Item) -> str | None:
        """None if the item's value is the cluster's own word."""
        served = self.served
        if item.topic is not None and item.topic not in served.info.topics:
            return self._reason(Subject.TOPICS, item.topic) if item.topic in served.hidden_topics else None
        match item:
            case Config(resource=resource) if resource not in served.config_resources:
                return self._reason(_OF_CONFIGS.get(resource.type, Subject.CLIENT_CONFIGS), resource.name)
            case AclItem() if served.acls is None:
                return self._reason(Subject.ACLS, otherwise="the brokers have no authorizer")
            case Quota() if served.quotas is None:
                return self._reason(Subject.QUOTAS)
            case Credential() if served.users is None:
                return self._reason(Subject.USERS)
        return None

    def _reason(self, subject: Subject, name: str = "", otherwise: str = "no broker tells it") -> str:
        about = (each for each in self.served.unseen if each.subject is subject)
        return next((each.reason for each in about if name in each.names or not each.names), otherwise)


async def read_target(cluster: Cluster, known: ClusterState, items: Iterable[Item] = ()) -> Target:
    """`known` stands in for what brokers do not tell. The configs among `items` are asked for by name."""
    asked = known.copy()
    for item in items:
        if isinstance(item, Config) and item.topic is None:
            asked.configs.setdefault(item.resource, {})
    served = await retrying(partial(read_cluster, cluster, asked))
    nodes = list(served.info.brokers)
    defaults = await fetch_all(nodes, partial(_defaults_of, cluster))
    return Target(
        values=Values(merged(known, served)),
        served=served,
        principal=cluster.principal,
        defaults=dict(zip(nodes, defaults, strict=True)),
    )


async def _defaults_of(cluster: Cluster, node: int) -> BrokerSettings:
    """Empty if the broker does not tell. A change whose effect depends on them then needs consent."""
    resource = DescribeConfigsResource(
        resource_type=i8(ConfigType.BROKER), resource_name=str(node), configuration_keys=BROKER_NAMES
    )
    request = DescribeConfigsRequest(resources=(resource,), include_synonyms=True)
    try:
        connection = await cluster.broker(node)
        reply = await connection.send(request, DescribeConfigsResponse, or_versions=(2, 3, 4))
    except SourceError:
        return {}
    found: dict[tuple[str, int], str | None] = {}
    for config in (config for result in reply.results for config in result.configs):
        found[config.name, config.config_source] = config.value
        found |= {(each.name, each.source): each.value for each in config.synonyms}
    return {key: value for key, value in found.items() if value is not None}
