"""Levels of metadata.version: their names, and the record versions that Kafka writes at each."""

from dataclasses import dataclass, replace

from logkeel.metadata.records import definitions as r

METADATA_VERSION = "metadata.version"
CONFLUENT_METADATA_VERSION = "confluent.metadata.version"
"""Confluent Server finalizes this in its place. The levels are its own, and nothing is read into them."""
KRAFT_VERSION = "kraft.version"
ELR_VERSION = "eligible.leader.replicas.version"

CONTROLLED_SHUTDOWN = 7
ZK_MIGRATION = 8
DIRECTORIES = 17
WITHOUT_ZOOKEEPER = 22
ELIGIBLE_LEADER_REPLICAS = 23
CORDONED_DIRECTORIES = 30

_BROKER_STEPS = (CONTROLLED_SHUTDOWN, ZK_MIGRATION, DIRECTORIES, CORDONED_DIRECTORIES)
_PARTITION_STEPS = (DIRECTORIES, ELIGIBLE_LEADER_REPLICAS)
"""The level at which each version after 0 begins."""
_BROKER_VERSION_OF_CHANGE = (0, 1, 3, 4)
"""By the version of a change: the first version of a registration that has room for it."""

_NAMES = (
    *("3.0-IV1", "3.1-IV0", "3.2-IV0", "3.3-IV0", "3.3-IV1", "3.3-IV2", "3.3-IV3", "3.4-IV0"),
    *("3.5-IV0", "3.5-IV1", "3.5-IV2", "3.6-IV0", "3.6-IV1", "3.6-IV2"),
    *("3.7-IV0", "3.7-IV1", "3.7-IV2", "3.7-IV3", "3.7-IV4", "3.8-IV0", "3.9-IV0"),
    *("4.0-IV0", "4.0-IV1", "4.0-IV2", "4.0-IV3", "4.1-IV0", "4.1-IV1", "4.2-IV0", "4.2-IV1"),
    *("4.3-IV0", "4.4-IV0", "4.4-IV1", "4.4-IV2"),
)


def level_name(level: int) -> str | None:
    return _NAMES[level - 1] if 1 <= level <= len(_NAMES) else None


def broker_record_version(level: int) -> int:
    return sum(level >= step for step in _BROKER_STEPS)


def partition_record_version(level: int) -> int:
    return sum(level >= step for step in _PARTITION_STEPS)


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordVersions:
    """How a server writes the records that differ between releases."""

    broker: int = 0
    partition: int = 0
    zk_migration: bool = False
    """It knows the record of the ZooKeeper migration's state."""

    @staticmethod
    def at_level(level: int) -> "RecordVersions":
        return RecordVersions(
            broker=broker_record_version(level),
            partition=partition_record_version(level),
            zk_migration=ZK_MIGRATION <= level < WITHOUT_ZOOKEEPER,
        )

    @property
    def lowest_level(self) -> int:
        """The first metadata.version at which Apache Kafka writes both."""
        return max((1, *_BROKER_STEPS[: self.broker], *_PARTITION_STEPS[: self.partition]))

    def after_reading(self, record: r.AnyRecord, version: int) -> "RecordVersions":
        """A server reads whatever it has once written, so versions only rise."""
        if isinstance(record, (r.PartitionRecord, r.PartitionChangeRecord)):
            return replace(self, partition=version) if version > self.partition else self
        match record:
            case r.RegisterBrokerRecord() if version > self.broker:
                return replace(self, broker=version)
            case r.BrokerRegistrationChangeRecord():
                return replace(self, broker=max(self.broker, _BROKER_VERSION_OF_CHANGE[version]))
            case r.ZkMigrationStateRecord():
                return replace(self, zk_migration=True)
            case _:
                return self
