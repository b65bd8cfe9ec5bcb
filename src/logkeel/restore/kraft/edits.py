"""Edits that make a state safe to give to brokers that may have seen more than it holds. No I/O.

Invariants after `guard_lost_tail`:
- Every leader epoch and partition epoch is above any that is known to have been issued, by a margin.
- No broker is unfenced and no partition has a leader, so every leader is elected anew.
- A replica that a disk shows to be behind another, or absent, is never eligible to lead.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from logkeel.metadata import records as r
from logkeel.metadata import versions
from logkeel.metadata.ids import UNASSIGNED_DIRECTORY, Uuid
from logkeel.metadata.state import NO_LEADER, REMOTE_STORAGE, ClusterState, ConfigType
from logkeel.restore.kraft.disks import ReplicaEnd

_POLICY = "cleanup.policy"
LEADER_EPOCH_MARGIN = 1000
PRODUCER_ID_MARGIN = 1_000_000
"""A thousand blocks. A reissued id makes a broker acknowledge a write and drop it as a duplicate."""

ReplicaEnds = Mapping[tuple[Uuid, int], Mapping[int, ReplicaEnd]]
"""By topic id and partition, then by broker."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Guarded:
    chosen_from_disks: int
    unproven: tuple[str, ...]
    """Partitions whose eligible replicas may lack acknowledged records."""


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


def keep_tiering(state: ClusterState, latest: ClusterState) -> list[str]:
    """Topics that became tiered after the cut stay so. Returns a sentence for each.

    A broker that finds tiering off moves the log's start past the remote segments, and deletes them as soon
    as it is on again.
    """
    sentences = []
    for name, topic_id in sorted(state.topic_ids.items()):
        if topic_id not in latest.topics or not latest.is_tiered(name) or state.is_tiered(name):
            continue
        values = {REMOTE_STORAGE: "true"}
        then, now = (each.config_values(ConfigType.TOPIC, name).get(_POLICY) for each in (state, latest))
        if then != now:  # Kafka tiers no compacted topic, and a compacted one's retention was never applied
            values |= {_POLICY: now or "delete", "retention.ms": "-1", "retention.bytes": "-1"}
        state.configure_topic(name, values)
        sentences.append(
            f"Topic {name} became tiered after the cut, and its older records may be only in the bucket. "
            f"So it gets {', '.join(f'{key}={value}' for key, value in values.items())}."
        )
    return sentences


def keep_membership(state: ClusterState, latest: ClusterState) -> None:
    """Brokers and voters are machines, which a rewind does not bring back or take away."""
    if latest.voters:
        state.set_voters(latest.voters.voters, latest.voters.unknown_tags)
    fitting = latest.record_versions.broker <= state.record_versions.broker
    if fitting and latest.metadata_version == state.metadata_version:
        state.brokers = state.brokers | latest.brokers


def guard_lost_tail(
    state: ClusterState,
    later: Sequence[ClusterState],
    ends: ReplicaEnds,
    *,
    isr_known: bool,
    empty_brokers: Collection[int] = (),
    absent: Mapping[tuple[Uuid, int], Collection[int]] | None = None,
) -> Guarded:
    """`isr_known`: no change to an ISR can be missing, so disks need not decide.

    `absent` names, by topic id and partition, further brokers that would start it empty.
    """
    uses_elr = bool(state.feature_level(versions.ELR_VERSION))
    chosen, unproven = 0, []
    state.fence_brokers()
    for topic, partition in state.partitions():
        key = topic.id, partition.partition_id
        on_disk, lacking = ends.get(key, {}), (absent or {}).get(key, ())
        holders = [node for node in partition.replicas if node not in empty_brokers and node not in lacking]
        eligible = eligible_to_lead(partition, holders)
        if len(holders) > 1 and not isr_known:
            seen = {node: on_disk[node] for node in holders if node in on_disk}
            eligible = _narrowed(eligible, seen, every_disk=len(seen) == len(holders))
            chosen += len(seen) == len(holders)
            if len(seen) < len(holders):
                unproven.append(f"{topic.name}-{partition.partition_id}")
        known = [partition, *_namesakes(partition, later)]
        epochs = [*(each.leader_epoch for each in known), *(end.highest_epoch for end in on_disk.values())]
        # With ELR this is how Kafka itself leaves a partition whose brokers are all fenced. A broker that
        # stopped uncleanly loses its eligibility, and then only a last known leader can be elected.
        state.put_partition(
            replace(
                partition,
                leader=NO_LEADER,
                isr=() if uses_elr else eligible,
                eligible_leader_replicas=eligible if uses_elr else None,
                last_known_elr=eligible[:1] if uses_elr else None,
                leader_epoch=max(epochs) + LEADER_EPOCH_MARGIN,
                partition_epoch=max(*epochs, *(e.partition_epoch for e in known)) + LEADER_EPOCH_MARGIN,
            )
        )
    return Guarded(chosen_from_disks=chosen, unproven=tuple(unproven))


def unassign_directories(state: ClusterState, brokers: Collection[int]) -> None:
    """A replica in a directory that its broker does not register cannot lead. This lets the broker say."""
    if not brokers or state.metadata_version < versions.DIRECTORIES:
        return
    for _, partition in state.partitions():
        directories = tuple(
            UNASSIGNED_DIRECTORY if node in brokers else directory
            for node, directory in zip(partition.replicas, partition.directories, strict=True)
        )
        if directories != partition.directories:
            state.put_partition(replace(partition, directories=directories))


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


def _narrowed(
    eligible: tuple[int, ...], seen: Mapping[int, ReplicaEnd], *, every_disk: bool
) -> tuple[int, ...]:
    """The fullest replica stands in for all that were seen. Those that were not keep their place."""
    if not seen:
        return eligible
    preferred = [node for node in dict.fromkeys((*eligible, *seen)) if node in seen]
    best = max(preferred, key=lambda node: (seen[node].last_batch_epoch, seen[node].offset))
    if every_disk:
        return (best,)
    return tuple(dict.fromkeys(best if node in seen else node for node in eligible))
