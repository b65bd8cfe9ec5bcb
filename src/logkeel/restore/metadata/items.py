"""The things in a cluster that a request can set one by one, and their values in a state. No I/O.

The value None means that the thing is absent.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from logkeel.live.settings import HIDDEN, Acl, same_value
from logkeel.metadata.describe.changes import Kind, quoted
from logkeel.metadata.describe.masking import MASK, is_secret
from logkeel.metadata.describe.views import Json, Views, config_type_name, number
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import ZERO_ID, Uuid
from logkeel.metadata.records.versions import KRAFT_VERSION, METADATA_VERSION, level_name
from logkeel.metadata.state.cluster import ClusterState, ConfigResource, ConfigType, QuotaEntity, ScramKey

Value = Any
"""Its type follows from the item's."""

_VIEWS = Views(show_secrets=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Definition:
    id: Uuid
    partitions: int
    replication_factor: int
    config: Mapping[str, str] = field(repr=False)


class Item:
    __slots__ = ()
    kind: ClassVar[Kind]
    """As `history` calls it."""

    @property
    def topic(self) -> str | None:
        """The topic that it is a part of."""
        return None

    def value_in(self, state: ClusterState) -> Value:
        raise NotImplementedError

    def as_json(self, value: Value) -> object:
        """With secrets masked."""
        return value

    def spoken(self, value: Value) -> str:
        return "absent" if value is None else str(self.as_json(value))


@dataclass(frozen=True, slots=True)
class TopicItem(Item):
    name: str
    kind = "topic"

    def __str__(self) -> str:
        return f"topic {quoted(self.name)}"

    @property
    def topic(self) -> str:
        return self.name

    def value_in(self, state: ClusterState) -> Definition | None:
        if (topic := state.topic_named(self.name)) is None:
            return None
        return Definition(
            id=topic.id,
            partitions=len(topic.partitions),
            replication_factor=max((len(_target(each)) for each in topic.partitions.values()), default=0),
            config=state.config_values(ConfigType.TOPIC, self.name),
        )

    def as_json(self, value: Definition | None) -> Json | None:
        if value is None:
            return None
        return {
            "partitions": value.partitions,
            "replication_factor": value.replication_factor,
            "config": {k: topic_config(self.name, k).as_json(v) for k, v in sorted(value.config.items())},
        }

    def spoken(self, value: Definition | None) -> str:
        if (view := self.as_json(value)) is None:
            return "absent"
        shape = f"{view['partitions']} partition(s), replication factor {view['replication_factor']}"
        return ", ".join([shape, *(quoted(f"{key}={text}") for key, text in view["config"].items())])


@dataclass(frozen=True, slots=True)
class PartitionCount(Item):
    name: str
    kind = "partition"

    def __str__(self) -> str:
        return f"the partition count of topic {quoted(self.name)}"

    @property
    def topic(self) -> str:
        return self.name

    def value_in(self, state: ClusterState) -> int | None:
        topic = state.topic_named(self.name)
        return len(topic.partitions) if topic else None


@dataclass(frozen=True, slots=True)
class Replicas(Item):
    """Where a partition is, or where it is being moved to."""

    name: str
    partition: int
    kind = "partition"

    def __str__(self) -> str:
        return f"the replicas of {quoted(self.name)}-{self.partition}"

    @property
    def topic(self) -> str:
        return self.name

    def value_in(self, state: ClusterState) -> tuple[int, ...] | None:
        topic = state.topic_named(self.name)
        partition = topic.partitions.get(self.partition) if topic else None
        return _target(partition) if partition else None

    def as_json(self, value: tuple[int, ...] | None) -> list[int] | None:
        return None if value is None else list(value)


@dataclass(frozen=True, slots=True)
class Config(Item):
    resource: ConfigResource
    name: str
    kind = "config"

    def __str__(self) -> str:
        kind, name = config_type_name(self.resource.type), self.resource.name
        owner = f"{kind.replace('_', ' ')} {quoted(name)}" if name or kind != "broker" else "all brokers"
        return f"config {quoted(self.name)} of {owner}"

    @property
    def topic(self) -> str | None:
        return self.resource.name if self.resource.type == ConfigType.TOPIC else None

    def value_in(self, state: ClusterState) -> str | None:
        record = state.configs_of(*self.resource).get(self.name)
        return record.value if record else None

    def as_json(self, value: str | None) -> str | None:
        kind, name = self.resource
        record = r.ConfigRecord(resource_type=kind, resource_name=name, name=self.name, value=value)
        return MASK if value == HIDDEN or is_secret(record) else value

    def spoken(self, value: str | None) -> str:
        return "not set" if value is None else quoted(self.as_json(value) or "")


@dataclass(frozen=True, slots=True)
class AclItem(Item):
    """Known by what it says: Kafka gives an ACL a new id whenever it is set again."""

    acl: Acl
    kind = "acl"

    def __str__(self) -> str:
        view = self.view
        kind, name = view["resource_type"].lower().replace("_", " "), quoted(view["resource_name"])
        resource = f"{kind}s starting with {name}" if view["pattern_type"] == "PREFIXED" else f"{kind} {name}"
        who = f"{view['permission']} {quoted(view['principal'])}"
        return f"ACL {who} to {view['operation']} {resource} from host {quoted(view['host'])}"

    @property
    def view(self) -> Json:
        return _VIEWS.acl(r.AccessControlEntryRecord(id=ZERO_ID, **self.acl._asdict()))

    def value_in(self, state: ClusterState) -> bool | None:
        """It looks through every ACL. `Values` has an index."""
        return Values(state).acls.get(self.acl)

    def spoken(self, value: bool | None) -> str:
        return "present" if value else "absent"


@dataclass(frozen=True, slots=True)
class Quota(Item):
    entity: QuotaEntity
    name: str
    kind = "quota"

    def __str__(self) -> str:
        owner = " and ".join(
            f"the default {quoted(kind)}" if name is None else f"{quoted(kind)} {quoted(name)}"
            for kind, name in self.entity
        )
        return f"quota {quoted(self.name)} of {owner}"

    def value_in(self, state: ClusterState) -> float | None:
        record = state.quotas.get(self.entity, {}).get(self.name)
        return record.value if record else None

    def as_json(self, value: float | None) -> float | str | None:
        return None if value is None else int(value) if value.is_integer() else number(value)


@dataclass(frozen=True, slots=True)
class Credential(Item):
    key: ScramKey
    kind = "scram_credential"

    def __str__(self) -> str:
        mechanism = {1: "SCRAM-SHA-256", 2: "SCRAM-SHA-512"}.get(self.key.mechanism, "SCRAM")
        return f"the {mechanism} credential of user {quoted(self.key.user)}"

    def value_in(self, state: ClusterState) -> r.UserScramCredentialRecord | None:
        return state.scram_credentials.get(self.key)

    def as_json(self, value: r.UserScramCredentialRecord | None) -> str | None:
        return None if value is None else MASK


@dataclass(frozen=True, slots=True)
class Feature(Item):
    """Level 0 is a feature that is off."""

    name: str
    kind = "feature"

    def __str__(self) -> str:
        return f"feature {quoted(self.name)}"

    def value_in(self, state: ClusterState) -> int:
        return state.kraft_version if self.name == KRAFT_VERSION else state.feature_level(self.name)

    def spoken(self, value: int) -> str:
        return (level_name(value) if self.name == METADATA_VERSION else None) or str(value)


@dataclass(frozen=True, slots=True)
class Token(Item):
    """Its value is the time at which it expires."""

    id: str
    kind = "delegation_token"

    def __str__(self) -> str:
        return f"delegation token {quoted(self.id)}"

    def value_in(self, state: ClusterState) -> int | None:
        return state.tokens[self.id].expiration_timestamp if self.id in state.tokens else None


class Values:
    """A state that no longer changes, by item."""

    def __init__(self, state: ClusterState) -> None:
        self.state = state

    @cached_property
    def acls(self) -> dict[Acl, bool]:
        return dict.fromkeys(map(Acl.of, self.state.acls.values()), True)

    def __getitem__(self, item: Item) -> Value:
        return self.acls.get(item.acl) if isinstance(item, AclItem) else item.value_in(self.state)

    def __iter__(self) -> Iterator[Item]:
        state = self.state
        yield from map(Feature, (KRAFT_VERSION, *state.features))
        for topic in state.topics.values():
            yield TopicItem(topic.name)
            yield PartitionCount(topic.name)
            yield from (Replicas(topic.name, index) for index in topic.partitions)
        yield from (Config(resource, name) for resource, held in state.configs.items() for name in held)
        yield from map(AclItem, self.acls)
        yield from (Quota(entity, name) for entity, held in state.quotas.items() for name in held)
        yield from map(Credential, state.scram_credentials)
        yield from map(Token, state.tokens)


def topic_config(topic: str, name: str) -> Config:
    return Config(ConfigResource(ConfigType.TOPIC, topic), name)


def same(one: Value, other: Value) -> bool:
    """Topics are told apart by id. Brokers spell a config's value in their own way."""
    if isinstance(one, Definition) and isinstance(other, Definition):
        return one.id == other.id
    if isinstance(one, str) and isinstance(other, str):
        return same_value(one, other)
    return bool(one == other)


def differing(old: Values, new: Values) -> Iterator[Item]:
    """A topic that came or went stands for its partitions and configs."""
    for item in dict.fromkeys((*old, *new)):
        name = item.topic
        within = name is None or old.state.topic_ids.get(name) == new.state.topic_ids.get(name)
        if (within or isinstance(item, TopicItem)) and not same(old[item], new[item]):
            yield item


def _target(partition: r.PartitionRecord) -> tuple[int, ...]:
    """During a move, Kafka lists the target's replicas first, in the target's order."""
    return tuple(node for node in partition.replicas if node not in partition.removing_replicas)
