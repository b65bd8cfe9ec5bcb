"""Levels of metadata.version: their names, and the record versions that Kafka writes at each."""

METADATA_VERSION = "metadata.version"
KRAFT_VERSION = "kraft.version"
ELR_VERSION = "eligible.leader.replicas.version"

FEATURE_RECORDS = 4
CONTROLLED_SHUTDOWN = 7
ZK_MIGRATION = 8
DIRECTORIES = 17
WITHOUT_ZOOKEEPER = 22
ELIGIBLE_LEADER_REPLICAS = 23
CORDONED_DIRECTORIES = 30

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
    return sum(
        level >= step for step in (CONTROLLED_SHUTDOWN, ZK_MIGRATION, DIRECTORIES, CORDONED_DIRECTORIES)
    )


def partition_record_version(level: int) -> int:
    return sum(level >= step for step in (DIRECTORIES, ELIGIBLE_LEADER_REPLICAS))
