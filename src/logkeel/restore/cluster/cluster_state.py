"""Edits that make the controllers' state agree with the topics' logs, which may be newer than it. No I/O."""

from logkeel.errors import Refused
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.cluster import REMOTE_STORAGE, ClusterState, ConfigType, Topic

_RETENTION = ("retention.ms", "retention.bytes")


def make_tiered(state: ClusterState, name: str) -> None:
    """Kafka tiers no compacted topic, whatever the brokers' default policy is."""
    state.configure_topic(name, {REMOTE_STORAGE: "true", "cleanup.policy": "delete"})


def suspend_retention(state: ClusterState, name: str) -> dict[str, str | None]:
    """Returns the settings as they were. The brokers' defaults are in their files, and so unknown."""
    before = state.config_values(ConfigType.TOPIC, name)
    state.configure_topic(name, dict.fromkeys(_RETENTION, "-1"))
    return {key: before.get(key) for key in _RETENTION if before.get(key) != "-1"}


def grow(state: ClusterState, topic: Topic, count: int, replication_factor: int = 3) -> bool:
    """Adds partitions until there are `count`. Those that exist decide the replication factor."""
    if count <= len(topic.partitions):
        return False
    brokers = sorted(node for node, broker in state.brokers.items() if not broker.fenced)
    brokers = brokers or sorted(state.brokers)
    if not brokers:
        raise Refused(f"the controller log's backup knows no broker that could hold topic {topic.name}")
    factor = min((len(each.replicas) for each in topic.partitions.values()), default=replication_factor)
    for number in range(len(topic.partitions), count):
        replicas = tuple(brokers[(number + step) % len(brokers)] for step in range(min(factor, len(brokers))))
        state.put_partition(
            r.PartitionRecord(
                partition_id=number,
                topic_id=topic.id,
                replicas=replicas,
                isr=replicas,
                removing_replicas=(),
                adding_replicas=(),
                leader=replicas[0],
                leader_epoch=0,
                partition_epoch=0,
            )
        )
    return True
