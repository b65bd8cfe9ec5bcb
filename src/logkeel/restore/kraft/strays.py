"""Partitions that brokers hold and a state does not give them, and adopting them. No I/O.

A broker that starts sets such a directory aside, and one that is running deletes it. Adoption only adds:
a topic, a partition, or a broker to a partition's replicas.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from logkeel.base.listing import listed
from logkeel.errors import Refused, UsageError
from logkeel.kafka.brokers.replica_logs import EMPTY
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY
from logkeel.metadata.state.cluster import ClusterState, ConfigType, Topic
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.codes import Edit
from logkeel.restore.kraft.evidence.model import Replica
from logkeel.restore.kraft.plan import Rename, Stray, StrayReason

_COMPACTED = ("__consumer_offsets", "__transaction_state", "_schemas")
_MOST_UNSEEN_PARTITIONS = 100_000


def find_strays(state: ClusterState, latest: ClusterState | None, replicas: Iterable[Replica]) -> list[Stray]:
    """From the evidence, and for all others from the metadata after the cut."""
    found: dict[tuple[str, int, StrayReason], tuple[set[int], list[str]]] = defaultdict(lambda: (set(), []))
    for replica in replicas:
        reason = _why_stray(state, replica.topic, replica.topic_id, replica.partition, replica.broker)
        if reason and not replica.set_aside:
            brokers, paths = found[replica.topic, replica.partition, reason]
            brokers.add(replica.broker)
            paths += [str(replica.path)] if replica.path else []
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


def put_back(state: ClusterState, replicas: Sequence[Replica]) -> tuple[list[Rename], list[Replica]]:
    """The renames that return what was set aside and is wanted, and the replicas that are then in place.

    A directory that has taken the place gives way if it is empty, or is a stray itself.
    """

    def wanted(each: Replica) -> bool:
        return not _why_stray(state, each.topic, each.topic_id, each.partition, each.broker)

    places: dict[tuple[int, str, int], Replica] = {}
    for each in (each for each in replicas if not each.set_aside):
        place = each.broker, each.topic, each.partition
        # A broker that was asked may have been salvaged too. Its own answer is the later one.
        places[place] = replace(places[place], path=each.path) if place in places else each
    renames = []
    for each in sorted(filter(wanted, replicas), key=lambda each: each.log.end if each.log else EMPTY)[::-1]:
        if not (each.set_aside and each.path and each.topic_id and each.log and each.log.end != EMPTY):
            continue
        # Kafka shortens a long name when it sets a directory aside.
        place = each.broker, state.topics[each.topic_id].name, each.partition
        if there := places.get(place):
            if not there.path or (wanted(there) and there.log and there.log.end != EMPTY):
                continue
            aside = there.path.with_name(f"{there.topic[:200]}-{there.partition}.displaced-stray")
            renames.append(Rename(broker=each.broker, path=str(there.path), to=str(aside)))
        places[place] = each
        to = each.path.with_name(f"{place[1]}-{each.partition}")
        last = each.last_segment
        indexes = tuple(str(last.with_suffix(kind)) for kind in (".index", ".timeindex")) if last else ()
        renames.append(Rename(broker=each.broker, path=str(each.path), to=str(to), stale_indexes=indexes))
    return sorted(renames, key=lambda rename: rename.broker), list(places.values())


def stray_topics(state: ClusterState, latest: ClusterState | None, replicas: Sequence[Replica]) -> set[str]:
    """What --adopt-all takes: every stray's topic, and what was set aside and has no namesake."""
    set_aside = {each.topic for each in replicas if each.set_aside and each.topic_id} - state.topic_ids.keys()
    return set_aside | {stray.topic for stray in find_strays(state, latest, replicas)}


def newer_topics(state: ClusterState, replicas: Sequence[Replica], unaccounted: Collection[int]) -> set[str]:
    """Those that directories show to have been created, grown or moved after the state's end.

    Only `unaccounted` brokers can tell: on any other, a stray is what is left of something that the state has
    deleted. A name that two topics have had is left to the operator.
    """
    ids, names = defaultdict(set), set()
    for each in (each for each in replicas if each.topic_id):
        ids[each.topic].add(each.topic_id)
        reason = _why_stray(state, each.topic, each.topic_id, each.partition, each.broker)
        moved_here = reason is StrayReason.NOT_A_REPLICA and not each.set_aside
        new = moved_here or reason in (StrayReason.UNKNOWN_TOPIC, StrayReason.UNKNOWN_PARTITION)
        if new and each.path and each.broker in unaccounted:
            names.add(each.topic)
    return {name for name in names if len(ids[name]) == 1}


def adopt(
    state: ClusterState, names: Collection[str], latest: ClusterState | None, replicas: Sequence[Replica]
) -> list[Entry]:
    """Leaders and epochs are still to be settled."""
    by_topic = defaultdict(list)
    for replica in replicas:
        if replica.topic_id:
            by_topic[replica.topic].append(replica)
    return [edit for name in sorted(names) for edit in _adopt(state, name, latest, by_topic[name])]


def _adopt(
    state: ClusterState, name: str, latest: ClusterState | None, replicas: list[Replica]
) -> list[Entry]:
    known = latest.topic_named(name) if latest else None
    # Those in place tell which topic is meant. Another broker may have set its share of that one aside.
    meant = {each.topic_id for each in replicas if not each.set_aside}
    replicas = [each for each in replicas if each.topic_id in meant] or replicas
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
    topic_id, made = ids.pop(), []
    if (namesake := state.topic_named(name)) and namesake.id != topic_id:
        state.remove_topic(namesake.id)
        made.append(entry(Edit.ADOPTED_OVER_NAMESAKE, topic=name, replaced_id=namesake.id))
    if topic_id not in state.topics:
        state.add_topic(name, topic_id)
        if latest and known:
            for config in latest.configs_of(ConfigType.TOPIC, name).values():
                state.put_config(config)
        else:
            made.append(_keep_everything(state, name))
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
        made.append(entry(Edit.ADOPTED_IN_PART, topic=name, numbers=unseen))
    return [entry(Edit.ADOPTED, topic=name, partitions=len(topic.partitions)), *made]


def _keep_everything(state: ClusterState, name: str) -> Entry:
    """Its configs are lost, and the brokers' defaults could expire or compact its records at once."""
    policy = "compact" if name in _COMPACTED else "delete"
    values = {"cleanup.policy": policy, "retention.bytes": "-1", "retention.ms": "-1"}
    state.configure_topic(name, values)
    return entry(Edit.ADOPTED_WITHOUT_CONFIGS, topic=name, configs=(f"{k}={v}" for k, v in values.items()))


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


def _why_stray(
    state: ClusterState, name: str, topic_id: str | None, number: int, broker: int
) -> StrayReason | None:
    if topic_id is None:
        return StrayReason.NO_TOPIC_ID
    if (topic := state.topics.get(topic_id)) is None:
        return StrayReason.OTHER_TOPIC_ID if name in state.topic_ids else StrayReason.UNKNOWN_TOPIC
    if number not in topic.partitions:
        return StrayReason.UNKNOWN_PARTITION
    return None if broker in topic.partitions[number].replicas else StrayReason.NOT_A_REPLICA
