"""Who leads each restored partition, and which are held. No I/O.

A replica that is elected makes the others drop what it lacks. The metadata cannot tell which is the fullest:
an ISR may have shrunk after the backup's end, and any broker may have lost its disk.

Invariants:
- A partition with several replicas gets a leader only if every replica was seen, and its own leader's is the
  fullest. Its ISR then has only replicas that are level with that one, or are seen to follow it.
- Every other is held. So is a sole replica that may have been set aside, or is tiered and was not seen.
- Only brokers that were asked, and stay up, are unfenced.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.replica_logs import EMPTY, LogEnd
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.partitions import editable
from logkeel.metadata.state.cluster import ClusterState, ConfigType
from logkeel.restore.kraft import edits, hold
from logkeel.restore.kraft.evidence.model import PartitionId, Replica
from logkeel.restore.kraft.hold import Held, KnownEnd

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Brokers:
    running: Collection[int] = ()
    staying: Collection[int] = ()
    """Those of `running` that go on without a restart."""
    empty: Collection[int] = ()
    """By the operator's word."""
    doubted: Collection[int] = ()
    """They may have set their partitions aside."""


@dataclass(slots=True, kw_only=True)
class Leaders:
    kept: int = 0
    """Of the partitions with several replicas."""
    held: int = 0
    first_held: list[Partition] = field(default_factory=list)
    ended_reassignments: list[Partition] = field(default_factory=list)
    reached: dict[str, dict[int, KnownEnd]] = field(default_factory=lambda: defaultdict(dict))
    with_records: set[str] = field(default_factory=set)


class _Seen(NamedTuple):
    """What the evidence shows of one partition's replicas."""

    ends: Mapping[int, LogEnd]
    reached: KnownEnd
    doubted: tuple[int, ...] = ()
    logs: bool = False
    records: bool = False
    set_aside: bool = False


_NOTHING_SEEN = _Seen(ends={}, reached=KnownEnd())


def settle_leaders(
    state: ClusterState, replicas: Sequence[Replica], backed_up: Mapping[PartitionId, int], brokers: Brokers
) -> Leaders:
    """`replicas` are those that will be in place. `backed_up` is where the topics' own backups end."""
    found: dict[tuple[str | None, int], dict[int, Replica]] = defaultdict(dict)
    for replica in replicas:
        found[replica.topic_id, replica.partition].setdefault(replica.broker, replica)
    uses_elr = bool(state.feature_level(versions.ELR_VERSION))
    has_directories = state.metadata_version >= versions.DIRECTORIES
    outcome, held = Leaders(), []
    for topic in state.topics.values():
        tiered = state.is_tiered(topic.name)
        unclean = state.config_values(ConfigType.TOPIC, topic.name).get(hold.UNCLEAN)
        for number, partition in topic.partitions.items():
            key = topic.id, number
            seen = _seen(partition, found.get(key, {}), backed_up.get(key, 0), brokers)
            if seen.reached.offset:
                outcome.reached[topic.name][number] = seen.reached
            if seen.records:
                outcome.with_records.add(topic.name)
            if eligible := _eligible(partition, seen, tiered, brokers):
                outcome.kept += len(partition.replicas) > 1
                up = tuple(node for node in eligible if node in brokers.staying)
                if not seen.logs:  # its broker may have a new disk, and could then never lead it
                    partition = edits.unassigned(state, partition, eligible)
                state.put_partition(
                    _led(partition, up) if up else edits.awaiting(partition, eligible, uses_elr)
                )
                continue
            outcome.held += 1
            if outcome.held <= _MOST_NAMED:
                outcome.first_held.append(Partition(topic.name, number))
            if partition.adding_replicas or partition.removing_replicas:
                outcome.ended_reassignments.append(Partition(topic.name, number))
            held.append(Held(*key, partition.replicas, unclean, seen.reached, tiered, seen.doubted))
            state.put_partition(hold.without_leader(partition, has_directories=has_directories))
            if len(held) == hold.PER_NOTE:  # a million would take 100 MiB
                hold.hold(state, held)
                held.clear()
    hold.hold(state, held)
    state.brokers = {
        node: replace(broker, fenced=node not in brokers.staying) for node, broker in state.brokers.items()
    }
    return outcome


def _seen(
    partition: r.PartitionRecord, found: Mapping[int, Replica], backed_up: int, brokers: Brokers
) -> _Seen:
    if not (found or backed_up or brokers.empty or brokers.doubted):
        return _NOTHING_SEEN
    own = [each for node, each in found.items() if node in partition.replicas]
    logs = {each.broker: each.log for each in own if each.log and each.broker not in brokers.empty}
    ends = {node: log.end for node, log in logs.items()}
    ends |= {node: EMPTY for node in partition.replicas if node in brokers.empty}
    return _Seen(
        ends=ends,
        reached=KnownEnd(max(ends.values(), default=EMPTY), backed_up),
        doubted=tuple(node for node in partition.replicas if node in brokers.doubted),
        logs=bool(logs),
        records=any(log.start < log.end.offset for log in logs.values()),
        set_aside=any(each.set_aside for each in own),
    )


def _eligible(
    partition: r.PartitionRecord, seen: _Seen, tiered: bool, brokers: Brokers
) -> tuple[int, ...] | None:
    """Who may lead. None holds the partition."""
    if seen.doubted or seen.set_aside or (tiered and not seen.logs):
        return None
    if len(partition.replicas) == 1:
        return partition.replicas
    return _proven(partition, seen.ends, brokers) if seen.ends else None


def _proven(
    partition: r.PartitionRecord, ends: Mapping[int, LogEnd], brokers: Brokers
) -> tuple[int, ...] | None:
    """The leader and those in sync with it, if the evidence shows that no replica holds more."""
    if any(n not in ends or (n in brokers.running and n not in brokers.staying) for n in partition.replicas):
        return None
    holders = [node for node in partition.replicas if node not in brokers.empty]
    leader, *others = edits.eligible_to_lead(partition, holders)
    if ends[leader] < max(ends.values()):
        return None

    def follows(node: int) -> bool:
        fetching = leader == partition.leader and {leader, node} <= set(brokers.staying)
        return ends[node] == ends[leader] or (fetching and node in partition.isr and ends[node] != EMPTY)

    return (leader, *filter(follows, others))


def _led(partition: r.PartitionRecord, isr: tuple[int, ...]) -> r.PartitionRecord:
    """Kafka elects when a broker is unfenced, which one that stays up already is."""
    led = editable(partition)
    led.leader, led.isr = isr[0], isr
    led.eligible_leader_replicas = led.last_known_elr = None
    return led.freeze()
