"""The state of a cluster: for each thing in it, the record that a snapshot would hold.

The records are frozen. The state that holds them is not, because replay changes it once per record; whoever
needs the old one takes a `copy()`, which shares the records.

Invariants, kept by the methods here (so add things through them; deleting from a dict directly is fine,
except from `topics`):

- Two states that mean the same to Kafka are equal: lists whose order Kafka forgets are sorted, a partition
  has one directory per replica, an empty ELR is None, and no inner dict of configs or quotas is empty.
- `topic_ids` indexes exactly the topics in `topics`.
"""

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from logkeel.errors import LogkeelError
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import MIGRATING_DIRECTORY, Uuid, repeated
from logkeel.metadata.records.partitions import editable
from logkeel.metadata.records.schema import UnknownTags
from logkeel.metadata.records.versions import (
    CONFLUENT_METADATA_VERSION,
    ELIGIBLE_LEADER_REPLICAS,
    ELR_VERSION,
    METADATA_VERSION,
    RecordVersions,
    partition_record_version,
)

NO_LEADER = -1
REMOTE_STORAGE = "remote.storage.enable"


class InvalidChange(LogkeelError):
    """A record or an edit does not fit the state. The state is as it was."""


class ConfigType(enum.IntEnum):
    TOPIC = 2
    BROKER = 4
    BROKER_LOGGER = 8
    CLIENT_METRICS = 16
    GROUP = 32


class ConfigResource(NamedTuple):
    type: int
    name: str
    """The broker named "" holds the defaults of all brokers."""


class ScramKey(NamedTuple):
    user: str
    mechanism: int


QuotaEntity = tuple[tuple[str, str | None], ...]
"""(type, name) pairs, sorted by type. The name None is the default of its type."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Topic:
    name: str
    id: Uuid
    partitions: dict[int, r.PartitionRecord] = field(default_factory=dict)
    unknown_tags: UnknownTags = field(default=(), repr=False)


@dataclass(slots=True, kw_only=True, repr=False)
class ClusterState:
    features: dict[str, r.FeatureLevelRecord] = field(default_factory=dict)
    kraft_version: int = 0
    voters: r.VotersRecord | None = None
    """None for a static quorum, whose voters are in the controllers' configuration."""
    brokers: dict[int, r.RegisterBrokerRecord] = field(default_factory=dict)
    controllers: dict[int, r.RegisterControllerRecord] = field(default_factory=dict)
    topics: dict[Uuid, Topic] = field(default_factory=dict)
    topic_ids: dict[str, Uuid] = field(default_factory=dict)
    configs: dict[ConfigResource, dict[str, r.ConfigRecord]] = field(default_factory=dict)
    acls: dict[Uuid, r.AccessControlEntryRecord] = field(default_factory=dict)
    scram_credentials: dict[ScramKey, r.UserScramCredentialRecord] = field(default_factory=dict)
    quotas: dict[QuotaEntity, dict[str, r.ClientQuotaRecord]] = field(default_factory=dict)
    tokens: dict[str, r.DelegationTokenRecord] = field(default_factory=dict)
    producer_ids: r.ProducerIdsRecord | None = None
    zk_migration: r.ZkMigrationStateRecord = field(
        default_factory=lambda: r.ZkMigrationStateRecord(zk_migration_state=0)
    )
    versions_read: RecordVersions = field(default_factory=RecordVersions, compare=False)
    """The highest among the records that it was built from."""

    def copy(self) -> Self:
        return replace(
            self,
            features=dict(self.features),
            brokers=dict(self.brokers),
            controllers=dict(self.controllers),
            topics={t.id: replace(t, partitions=dict(t.partitions)) for t in self.topics.values()},
            topic_ids=dict(self.topic_ids),
            configs={resource: dict(values) for resource, values in self.configs.items()},
            acls=dict(self.acls),
            scram_credentials=dict(self.scram_credentials),
            quotas={entity: dict(values) for entity, values in self.quotas.items()},
            tokens=dict(self.tokens),
        )

    @property
    def metadata_version(self) -> int:
        """The level; 0 until the log has set one.

        For Confluent Server it is the lowest level of Apache Kafka that its records vouch for.
        """
        if CONFLUENT_METADATA_VERSION in self.features:
            return self.record_versions.lowest_level
        return self.feature_level(METADATA_VERSION)

    @property
    def record_versions(self) -> RecordVersions:
        """For a snapshot: what Apache Kafka writes at its level, and for any other server what was read."""
        if METADATA_VERSION in self.features and CONFLUENT_METADATA_VERSION not in self.features:
            return RecordVersions.at_level(self.feature_level(METADATA_VERSION))
        read = self.versions_read
        if ELR_VERSION in self.features:  # it may have been turned on since the last change to a partition
            with_elr = partition_record_version(ELIGIBLE_LEADER_REPLICAS)
            return replace(read, partition=max(read.partition, with_elr))
        return read

    @property
    def next_producer_id(self) -> int:
        return self.producer_ids.next_producer_id if self.producer_ids else 0

    def feature_level(self, name: str) -> int:
        return self.features[name].feature_level if name in self.features else 0

    def topic_named(self, name: str) -> Topic | None:
        return self.topics[self.topic_ids[name]] if name in self.topic_ids else None

    def partitions(self) -> Iterator[tuple[Topic, r.PartitionRecord]]:
        """Every partition. `put_partition` may replace them while this runs."""
        for topic in self.topics.values():
            for partition in topic.partitions.values():
                yield topic, partition

    def replica_lists(self) -> set[tuple[int, ...]]:
        return {each.replicas for topic in self.topics.values() for each in topic.partitions.values()}

    def configs_of(self, kind: int, name: str) -> Mapping[str, r.ConfigRecord]:
        return self.configs.get(ConfigResource(kind, name), {})

    def config_values(self, kind: int, name: str) -> dict[str, str]:
        """The dynamic configs of one resource, secrets included."""
        held = self.configs_of(kind, name)
        return {key: record.value for key, record in held.items() if record.value is not None}

    def is_tiered(self, name: str) -> bool:
        """Kafka reads a boolean in any case, and with blanks around it."""
        return self.config_values(ConfigType.TOPIC, name).get(REMOTE_STORAGE, "").strip().lower() == "true"

    def configure_topic(self, name: str, values: Mapping[str, str]) -> None:
        for key, value in values.items():
            self.put_config(
                r.ConfigRecord(resource_type=ConfigType.TOPIC, resource_name=name, name=key, value=value)
            )

    def add_topic(self, name: str, topic_id: Uuid, unknown_tags: UnknownTags = ()) -> Topic:
        """An empty topic; `put_partition` fills it."""
        if name in self.topic_ids:
            raise InvalidChange(f"topic {name!r} exists already, with id {self.topic_ids[name]}")
        if topic_id in self.topics:
            raise InvalidChange(f"topic {self.topics[topic_id].name!r} has the id {topic_id} already")
        topic = self.topics[topic_id] = Topic(name=name, id=topic_id, unknown_tags=unknown_tags)
        self.topic_ids[name] = topic_id
        return topic

    def topic_with_id(self, topic_id: Uuid) -> Topic:
        if (topic := self.topics.get(topic_id)) is None:
            raise InvalidChange(f"no topic has the id {topic_id}")
        return topic

    def remove_topic(self, topic_id: Uuid) -> None:
        """Its configs go with it, as in Kafka."""
        name = self.topic_with_id(topic_id).name
        del self.topics[topic_id], self.topic_ids[name]
        self.configs.pop(ConfigResource(ConfigType.TOPIC, name), None)

    def put_partition(self, partition: r.PartitionRecord) -> None:
        """Add a partition, or replace the one with its topic id and number."""
        topic = self.topic_with_id(partition.topic_id)
        if partition.leader_recovery_state not in (0, 1):
            raise InvalidChange(f"the leader recovery state {partition.leader_recovery_state} does not exist")
        replicas, directories = partition.replicas, partition.directories
        if len(directories) != len(replicas):
            if any(directory != MIGRATING_DIRECTORY for directory in directories):
                raise InvalidChange(
                    f"partition {partition.partition_id} of topic {topic.name!r} would have "
                    f"{len(replicas)} replicas and {len(directories)} directories"
                )
            placed = editable(partition)
            placed.directories = repeated(MIGRATING_DIRECTORY, len(replicas))
            partition = placed.freeze()
        if partition.eligible_leader_replicas == () or partition.last_known_elr == ():
            partition = replace(
                partition,
                eligible_leader_replicas=partition.eligible_leader_replicas or None,
                last_known_elr=partition.last_known_elr or None,
            )
        topic.partitions[partition.partition_id] = partition

    def put_broker(self, broker: r.RegisterBrokerRecord) -> None:
        if not all(endpoint.name for endpoint in broker.endpoints):
            raise InvalidChange(f"a listener of broker {broker.broker_id} has no name")
        self.brokers[broker.broker_id] = replace(
            broker,
            endpoints=tuple(sorted(broker.endpoints, key=lambda endpoint: endpoint.name)),
            features=tuple(sorted(broker.features, key=lambda feature: feature.name)),
            log_dirs=tuple(sorted(broker.log_dirs)),
        )

    def fence_brokers(self) -> None:
        self.brokers = {node: replace(broker, fenced=True) for node, broker in self.brokers.items()}

    def put_controller(self, controller: r.RegisterControllerRecord) -> None:
        self.controllers[controller.controller_id] = replace(
            controller,
            endpoints=tuple(sorted(controller.endpoints, key=lambda endpoint: endpoint.name)),
            features=tuple(sorted(controller.features, key=lambda feature: feature.name)),
        )

    def set_voters(self, voters: Iterable[r.Voter], unknown_tags: UnknownTags = ()) -> None:
        """Voters exist only in a dynamic quorum, so this makes the quorum one."""
        ordered = tuple(
            replace(voter, endpoints=tuple(sorted(voter.endpoints, key=lambda endpoint: endpoint.name)))
            for voter in sorted(voters, key=lambda voter: voter.voter_id)
        )
        if not ordered or len({voter.voter_id for voter in ordered}) < len(ordered):
            raise InvalidChange("a quorum needs at least one voter, and each node id only once")
        self.voters = r.VotersRecord(version=0, voters=ordered, unknown_tags=unknown_tags)
        self.kraft_version = max(self.kraft_version, 1)

    def set_next_producer_id(self, next_id: int, unknown_tags: UnknownTags = ()) -> None:
        if self.producer_ids and next_id <= self.next_producer_id:
            raise InvalidChange(f"the next producer id {next_id} is not above {self.next_producer_id}")
        self.producer_ids = r.ProducerIdsRecord(
            broker_id=-1, broker_epoch=-1, next_producer_id=next_id, unknown_tags=unknown_tags
        )

    def put_config(self, config: r.ConfigRecord) -> None:
        """A value of None removes the config."""
        resource = ConfigResource(config.resource_type, config.resource_name)
        values = self.configs.setdefault(resource, {})
        if config.value is None:
            values.pop(config.name, None)
        else:
            values[config.name] = config
        if not values:
            del self.configs[resource]

    def put_quota(self, quota: r.ClientQuotaRecord) -> None:
        entity = quota_entity(quota)
        values = self.quotas.setdefault(entity, {})
        if quota.remove:
            values.pop(quota.key, None)
        else:
            parts = tuple(sorted(quota.entity, key=lambda part: part.entity_type))
            values[quota.key] = replace(quota, entity=parts)
        if not values:
            del self.quotas[entity]


def quota_entity(quota: r.ClientQuotaRecord) -> QuotaEntity:
    return tuple(sorted({part.entity_type: part.entity_name for part in quota.entity}.items()))


def quota_order(entity: QuotaEntity) -> list[tuple[str, bool, str]]:
    """A sort key, since None and text do not compare."""
    return [(kind, name is not None, name or "") for kind, name in entity]
