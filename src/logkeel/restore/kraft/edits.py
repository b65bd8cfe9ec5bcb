"""Edits that make a state safe to give to brokers that may have seen more than it holds. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY
from logkeel.metadata.records.partitions import editable
from logkeel.metadata.state.cluster import NO_LEADER, REMOTE_STORAGE, ClusterState, ConfigType
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.codes import Edit
from logkeel.restore.kraft.evidence.model import PartitionId

_POLICY = "cleanup.policy"
LEADER_EPOCH_MARGIN = 1000
PRODUCER_ID_MARGIN = 1_000_000
"""A thousand blocks. A reissued id makes a broker acknowledge a write and drop it as a duplicate."""


def raise_producer_ids(state: ClusterState, later: Sequence[ClusterState]) -> None:
    """A block is handed out by a reply, so even a broker's whole log may lack the last one."""
    state.set_next_producer_id(max(each.next_producer_id for each in (state, *later)) + PRODUCER_ID_MARGIN)


def keep_placement(state: ClusterState, later: Sequence[ClusterState]) -> int:
    """Take replicas and ISRs from where they last were: rewinding metadata moves no data back.

    Returns how many partitions have other replicas than they had at the cut.
    """
    moved = 0
    for topic, partition in state.partitions() if later else ():
        newest = max([partition, *_namesakes(partition, later)], key=lambda each: each.partition_epoch)
        if newest is not partition:
            moved += set(newest.replicas) != set(partition.replicas)
            if state.metadata_version < versions.DIRECTORIES:
                newest = replace(newest, directories=())
            state.put_partition(replace(newest, topic_id=topic.id))
    return moved


def keep_tiering(state: ClusterState, latest: ClusterState) -> list[Entry]:
    """Topics that became tiered after the cut stay so.

    A broker that finds tiering off moves the log's start past the remote segments, and deletes them as soon
    as it is on again.
    """
    kept = []
    for name, topic_id in sorted(state.topic_ids.items()):
        if topic_id not in latest.topics or not latest.is_tiered(name) or state.is_tiered(name):
            continue
        values = {REMOTE_STORAGE: "true"}
        then, now = (each.config_values(ConfigType.TOPIC, name).get(_POLICY) for each in (state, latest))
        if then != now:  # Kafka tiers no compacted topic, and a compacted one's retention was never applied
            values |= {_POLICY: now or "delete", "retention.ms": "-1", "retention.bytes": "-1"}
        state.configure_topic(name, values)
        kept.append(entry(Edit.TIERING_KEPT, topic=name, configs=(f"{k}={v}" for k, v in values.items())))
    return kept


def keep_membership(state: ClusterState, latest: ClusterState) -> None:
    """Brokers and voters are machines, which a rewind does not bring back or take away."""
    if latest.voters:
        state.set_voters(latest.voters.voters, latest.voters.unknown_tags)
    fitting = latest.record_versions.broker <= state.record_versions.broker
    if fitting and latest.metadata_version == state.metadata_version:
        state.brokers = state.brokers | latest.brokers


def raise_epochs(state: ClusterState, later: Sequence[ClusterState], seen: Mapping[PartitionId, int]) -> None:
    """Past every epoch that is known, by a margin. `seen` are those in replicas' logs.

    A follower that has met a higher leader epoch stalls, and a broker ignores a lower partition epoch.
    """
    for topic, partition in state.partitions():
        epoch = max(seen.get((topic.id, partition.partition_id), -1), partition.leader_epoch)
        partition_epoch = partition.partition_epoch
        for each in _namesakes(partition, later) if later else ():
            epoch, partition_epoch = max(epoch, each.leader_epoch), max(partition_epoch, each.partition_epoch)
        raised = editable(partition)
        raised.leader_epoch = epoch + LEADER_EPOCH_MARGIN
        raised.partition_epoch = max(epoch, partition_epoch) + LEADER_EPOCH_MARGIN
        state.put_partition(raised.freeze())


def await_brokers(state: ClusterState) -> None:
    """For replicas that are all written alike: each partition is led by the first to return."""
    uses_elr = bool(state.feature_level(versions.ELR_VERSION))
    state.fence_brokers()
    for _, partition in state.partitions():
        state.put_partition(awaiting(partition, eligible_to_lead(partition, partition.replicas), uses_elr))


def awaiting(partition: r.PartitionRecord, eligible: tuple[int, ...], uses_elr: bool) -> r.PartitionRecord:
    """As Kafka itself leaves a partition whose brokers are all fenced.

    With ELR, a broker that stopped uncleanly loses its eligibility, and then only a last known leader can be
    elected.
    """
    waiting = editable(partition)
    waiting.leader = NO_LEADER
    waiting.isr = () if uses_elr else eligible
    waiting.eligible_leader_replicas = eligible if uses_elr else None
    waiting.last_known_elr = eligible[:1] if uses_elr else None
    return waiting.freeze()


def unassign_directories(state: ClusterState, brokers: Collection[int]) -> None:
    """A replica in a directory that its broker does not register cannot lead. This lets the broker say."""
    for _, partition in state.partitions() if brokers else ():
        state.put_partition(unassigned(state, partition, brokers))


def unassigned(
    state: ClusterState, partition: r.PartitionRecord, brokers: Collection[int]
) -> r.PartitionRecord:
    if state.metadata_version < versions.DIRECTORIES:
        return partition
    directories = tuple(
        UNASSIGNED_DIRECTORY if node in brokers else directory
        for node, directory in zip(partition.replicas, partition.directories, strict=True)
    )
    if directories == partition.directories:
        return partition
    edited = editable(partition)
    edited.directories = directories
    return edited.freeze()


def _namesakes(partition: r.PartitionRecord, later: Sequence[ClusterState]) -> list[r.PartitionRecord]:
    topics = (state.topics.get(partition.topic_id) for state in later)
    return [found for topic in topics if topic and (found := topic.partitions.get(partition.partition_id))]


def eligible_to_lead(partition: r.PartitionRecord, holders: Sequence[int]) -> tuple[int, ...]:
    """Who may lead by the metadata, the likeliest to be fullest first. Never empty."""
    in_sync = (partition.leader, *partition.isr, *(partition.eligible_leader_replicas or ()))
    for nodes in (in_sync, partition.last_known_elr or (), holders):
        if left := tuple(node for node in dict.fromkeys(nodes) if node in holders):
            return left
    return tuple(node for node in dict.fromkeys(in_sync) if node != NO_LEADER) or partition.replicas
