"""Asking running brokers for evidence. They answer all of this from memory, with no quorum."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from logkeel.errors import Refused, SourceDenied, SourceUnavailable
from logkeel.kafka.access import KafkaAccess, Role
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.replica_logs import (
    ReplicaLog,
    hosted_partitions,
    measure_replicas,
)
from logkeel.kafka.brokers.topology import ClusterInfo, describe_cluster
from logkeel.kafka.wire.connection import Connection
from logkeel.kafka.wire.dialer import Dialer
from logkeel.live.reader import read_brokers
from logkeel.live.served import Served
from logkeel.metadata.records.ids import id_text
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.kraft.evidence.liveness import RunningBroker
from logkeel.restore.kraft.evidence.model import Evidence, Replica
from logkeel.restore.kraft.evidence.recovered_state import Recovered
from logkeel.restore.kraft.far_position import OFFSET_MARGIN


async def ask_brokers(
    access: KafkaAccess, running: Sequence[RunningBroker], recovered: Recovered
) -> list[Evidence]:
    if not running:
        return []
    dialer = Dialer(access, Role.BROKER)
    try:
        with ExitStack() as stack:
            connections = {
                each.id: stack.enter_context(closing(await dialer.connect(each.address))) for each in running
            }
            return await _ask(connections, running, recovered)
    except SourceDenied as error:
        raise Refused(
            f"brokers are running, and will not tell what they hold: {error}. Without a quorum no ACL can be "
            "added: use a login that has it, or stop the brokers and give their directories to --salvage"
        ) from None


async def _ask(
    connections: Mapping[int, Connection], running: Sequence[RunningBroker], recovered: Recovered
) -> list[Evidence]:
    nodes = list(connections)
    views = dict(
        zip(
            nodes, await asyncio.gather(*(describe_cluster(connections[n], None) for n in nodes)), strict=True
        )
    )
    logs: dict[int, dict[Partition, ReplicaLog]] = {node: {} for node in nodes}

    async def measure(node: int, *, leading: bool) -> None:
        epochs = {
            Partition(topic.name, each.index): each.leader_epoch
            for topic in views[node].topics.values()
            for each in topic.partitions
            if node in each.replicas and (each.leader == node) == leading
        }
        logs[node] |= await measure_replicas(connections[node], epochs)

    # Producers go on meanwhile. A leader that is measured last is never behind its own followers.
    for leading in (False, True):
        await asyncio.gather(*(measure(node, leading=leading) for node in nodes))
    evidence = [
        Evidence(
            node=each.id,
            running=True,
            applied=None if (foreign := _is_foreign(each, views[each.id], recovered)) else each.applied,
            of_other_history=foreign,
            replicas=_replicas(
                each.id, views[each.id], await hosted_partitions(connections[each.id]), logs[each.id]
            ),
        )
        for each in running
    ]
    newest = max(evidence, key=lambda each: each.applied or 0)
    if (newest.applied or 0) <= recovered.source.cut:
        return evidence
    ahead = {
        each.node: connections[each.node] for each in evidence if (each.applied or 0) > recovered.source.cut
    }
    state = await _served(ahead, newest.node, views[newest.node], recovered.state)
    return [replace(each, served=state) if each is newest else each for each in evidence]


def _is_foreign(broker: RunningBroker, view: ClusterInfo, recovered: Recovered) -> bool:
    if broker.applied >= recovered.source.cut + OFFSET_MARGIN:
        return True
    if any(broker.id in each.brokers for each in recovered.formatted):
        return True
    known = (recovered.latest or recovered.state).topics.keys()
    return bool(known) and not known & {id_text(topic.id.bytes) for topic in view.topics.values() if topic.id}


def _replicas(
    node: int, view: ClusterInfo, hosted: Collection[Partition], logs: Mapping[Partition, ReplicaLog]
) -> tuple[Replica, ...]:
    def replica(key: Partition) -> Replica:
        topic = view.topics.get(key.topic)
        known = topic.partitions[key.number] if topic and key.number < len(topic.partitions) else None
        return Replica(
            broker=node,
            topic=key.topic,
            partition=key.number,
            topic_id=id_text(topic.id.bytes) if topic and topic.id else None,
            log=logs.get(key),
            highest_epoch=known.leader_epoch if known else -1,
        )

    return tuple(map(replica, sorted({*hosted, *logs})))


async def _served(
    ahead: Mapping[int, Connection], newest: int, view: ClusterInfo, state: ClusterState
) -> Served:
    """A known topic that the answer lacks was deleted: no ACL hides it."""
    served = await read_brokers(ahead, newest, view, state)
    for each in served.unseen:
        raise (SourceDenied if each.denied else SourceUnavailable)(each.reason)
    return served
