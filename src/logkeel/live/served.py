"""What running brokers tell of a cluster, and what they did not tell. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.topology import ClusterInfo
from logkeel.live.settings import Acl, ConfigKey, QuotaKey
from logkeel.live.unseen import Cause, Subject, Unseen
from logkeel.metadata.records.definitions import BrokerEndpoint
from logkeel.metadata.state.cluster import ConfigResource, ScramKey

__all__ = ["Cause", "Reassignment", "Served", "Subject", "Unseen"]


class Reassignment(NamedTuple):
    adding: tuple[int, ...]
    removing: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Served:
    """None stands for what was not told, and never for an empty list."""

    info: ClusterInfo
    features: Mapping[str, int]
    """Empty where the server has none, as with ZooKeeper."""
    configs: Mapping[ConfigKey, str]
    """The dynamic ones. A secret's value is `HIDDEN`."""
    config_resources: frozenset[ConfigResource]
    """Those whose configs were told."""
    config_names: Collection[str] = ()
    """The configs that the broker knows. It does not tell of others that are set on a topic."""
    acls: Collection[Acl] | None
    """None too if the broker has no authorizer."""
    quotas: Mapping[QuotaKey, float] | None
    users: Mapping[ScramKey, int] | None
    """The iterations of each credential."""
    reassignments: Mapping[Partition, Reassignment] | None = None
    endpoints: Mapping[int, tuple[BrokerEndpoint, ...]] = field(default_factory=dict)
    """Of the brokers that are new, or at another address."""
    applied: int | None = None
    """No metadata from this offset on has had an effect on the answers. Only KRaft's brokers tell."""
    asked_at: int = 0
    """In ms."""
    unseen: tuple[Unseen, ...] = ()

    @property
    def hidden_topics(self) -> frozenset[str]:
        """They are not in `info`, and nothing proves that they were deleted."""
        named = (name for each in self.unseen if each.subject is Subject.TOPICS for name in each.names)
        return frozenset([*named, *self.info.topic_errors])
