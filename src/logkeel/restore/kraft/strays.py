"""Partitions that brokers hold and a state does not give them, and adopting them. No I/O.

A broker that starts sets such a directory aside, and one that is running deletes it. Adoption only adds:
a topic, a partition, or a broker to a partition's replicas.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from logkeel.errors import Refused, UsageError
from logkeel.inspection.listing import listed
from logkeel.metadata import records as r
from logkeel.metadata.ids import UNASSIGNED_DIRECTORY
from logkeel.metadata.state import ClusterState, ConfigType, Topic
from logkeel.restore.kraft.disks import Replica
from logkeel.restore.kraft.plan import Rename, Stray

_COMPACTED = ("__consumer_offsets", "__transaction_state", "_schemas")
_MOST_UNSEEN_PARTITIONS = 100_000


def find_strays(state: ClusterState, latest: ClusterState | None, replicas: Iterable[Replica]) -> list[Stray]:
    """From the disks that were given, and for all others from the metadata after the cut."""
    found: dict[tuple[str, int, str], tuple[set[int], list[str]]] = defaultdict(lambda: (set(), []))
    for replica in replicas:
        reason = _why_stray(state, replica.topic, replica.topic_id, replica.partition, replica.broker)
        if reason and not replica.set_aside:
            brokers, paths = found[replica.topic, replica.partition, reason]
            brokers.add(replica.broker)
            paths.append(str(replica.path))
    for topic, partition in latest.partitions() if latest else ():
        for broker in partition.replicas:
            if reason := _why_stray(state, topic.name, topic.id, partition.partition_id, broker):
                found[topic.name, partition.partition_id, reason][0].add(broker)
    return [
        Stray(
            topic=topic, partition=number, brokers=tuple(sorted(brokers)), reason=reason, paths=tuple(paths)
        )
        for (topic, number, reason), (brokers, paths) in sorted(found.items())
    ]


def find_renames(state: ClusterState, replicas: Sequence[Replica]) -> list[Rename]:
    """Directories that were set aside, where the state now wants them and nothing has taken their place."""
    taken = {(each.broker, each.topic, each.partition) for each in replicas if not each.set_aside}
    renames = []
    for each in replicas:
        place = each.broker, each.topic, each.partition
        if place not in taken and not _why_stray(
            state, each.topic, each.topic_id, each.partition, each.broker
        ):
            taken.add(place)
            to = each.path.with_name(f"{each.topic}-{each.partition}")
            renames.append(Rename(broker=each.broker, path=str(each.path), to=str(to)))
    return renames


def adopt(
    state: ClusterState, names: Collection[str], latest: ClusterState | None, replicas: Sequence[Replica]
) -> list[str]:
    """Returns a sentence for each topic. `guard_lost_tail` must follow, to choose leaders and epochs."""
    by_topic = defaultdict(list)
    for replica in replicas:
        if replica.topic_id:
            by_topic[replica.topic].append(replica)
    return [_adopt(state, name, latest, by_topic[name]) for name in sorted(names)]


def _adopt(state: ClusterState, name: str, latest: ClusterState | None, replicas: list[Replica]) -> str:
    known = latest.topic_named(name) if latest else None
    replicas = [each for each in replicas if not each.set_aside] or replicas
    ids = {each.topic_id for each in replicas if each.topic_id} | ({known.id} if known else set())
    if not ids:
        raise UsageError(
            f"--adopt {name}: no salvaged directory holds a partition of that topic with a "
            "partition.metadata file, and the backup does not have it after the cut"
        )
    if len(ids) > 1:
        raise Refused(
            f"--adopt {name}: it exists under several topic ids ({listed(sorted(ids))}); move the "
            "directories of the unwanted ones out of the log directories"
        )
    topic_id, text = ids.pop(), f"Topic {name} is adopted"
    if (namesake := state.topic_named(name)) and namesake.id != topic_id:
        state.remove_topic(namesake.id)
        text += f" in place of the earlier topic of that name ({namesake.id})"
    if topic_id not in state.topics:
        state.add_topic(name, topic_id)
        if latest and known:
            for config in latest.configs_of(ConfigType.TOPIC, name).values():
                state.put_config(config)
            text += ", with its latest configs"
        else:
            text += _keep_everything(state, name)
    topic = state.topic_with_id(topic_id)
    for number, partition in known.partitions.items() if known else ():
        if number not in topic.partitions:
            state.put_partition(partition)
    for replica in replicas:
        _add_replica(state, topic, replica.partition, replica.broker)
    if max(topic.partitions, default=0) > len(topic.partitions) + _MOST_UNSEEN_PARTITIONS:
        raise Refused(f"--adopt {name}: a directory claims to be its partition {max(topic.partitions)}")
    if unseen := [
        number for number in range(max(topic.partitions, default=0)) if number not in topic.partitions
    ]:
        for number in unseen:
            _add_replica(state, topic, number, replicas[0].broker)
        text += f". No disk holds its partitions {listed(unseen)}, which start empty"
    return f"{text}. It has {len(topic.partitions)} partition(s)."


def _keep_everything(state: ClusterState, name: str) -> str:
    """Its configs are lost, and the brokers' defaults could expire or compact its records at once."""
    policy = "compact" if name in _COMPACTED else "delete"
    values = {"cleanup.policy": policy, "retention.bytes": "-1", "retention.ms": "-1"}
    state.configure_topic(name, values)
    return f". Its configs are unknown, so it gets {', '.join(f'{k}={v}' for k, v in values.items())}"


def _add_replica(state: ClusterState, topic: Topic, number: int, broker: int) -> None:
    old = topic.partitions.get(number) or r.PartitionRecord(
        topic_id=topic.id, partition_id=number, replicas=(), isr=(), removing_replicas=(), adding_replicas=()
    )
    if broker not in old.replicas:
        state.put_partition(
            replace(
                old, replicas=(*old.replicas, broker), directories=(*old.directories, UNASSIGNED_DIRECTORY)
            )
        )


def _why_stray(state: ClusterState, name: str, topic_id: str | None, number: int, broker: int) -> str | None:
    if topic_id is None:
        return "its directory has no topic id"
    if (topic := state.topics.get(topic_id)) is None:
        return "the topic has another id" if name in state.topic_ids else "the topic is unknown"
    if number not in topic.partitions:
        return "the topic has fewer partitions"
    return None if broker in topic.partitions[number].replicas else "the broker is not among its replicas"
