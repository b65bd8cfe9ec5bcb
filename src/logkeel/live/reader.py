"""Asking running brokers for the cluster's state. It takes only Describe and DescribeConfigs.

Invariants:
- All comes from one broker, the freshest, but each broker's own configs.
- A request that is denied or not served becomes an entry of `Served.unseen`. Any other failure is raised.
- A known topic counts as deleted only once a broker has said so of that very topic.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from kio.schema.errors import ErrorCode

from logkeel.base.tasks import monotonic
from logkeel.errors import SourceError, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.reassignments import ongoing_reassignments
from logkeel.kafka.brokers.replica_logs import applied_metadata
from logkeel.kafka.brokers.topology import ClusterInfo, describe_cluster
from logkeel.kafka.errors import AclDenied, RequestFailed
from logkeel.kafka.wire.connection import Connection
from logkeel.live import settings
from logkeel.live.brokers import applied_by, endpoints_of, freshest, listens_at, reach_all
from logkeel.live.configs import read_configs
from logkeel.live.served import Reassignment, Served
from logkeel.live.topics import hosted_topics, never_listed, not_deleted
from logkeel.live.unseen import Cause, Subject, Unseen, denied, unseen
from logkeel.metadata.state.cluster import ClusterState, ConfigType

_T = TypeVar("_T")

_DISKS_INTERVAL = 300.0
"""Listing every replica is the dearest request, and only serves to name the topics that ACLs hide."""
_REASSIGNMENTS_SECONDS = 5.0


class StaleBrokers(SourceUnavailable):
    """Every broker that answers has applied less than the caller has seen before."""

    def __init__(self, applied: int, wanted: int, *, all_answered: bool) -> None:
        super().__init__(
            f"the brokers that answer have applied the metadata log up to offset {applied}, and it had "
            f"reached {wanted}; their state is out of date"
        )
        self.all_answered = all_answered


async def read_cluster(cluster: Cluster, known: ClusterState) -> Served:
    """`known` says what to ask about besides what the brokers list."""
    return await Reader(cluster).read(known)


class Reader:
    """For reading again and again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._hosted: frozenset[str] | None = None
        self._hosted_at = -math.inf

    async def read(self, known: ClusterState, *, not_before: int = 0) -> Served:
        """`not_before` is the `applied` of an earlier reading."""
        asked_at = int(time.time() * 1000)
        reached = await reach_all(self._cluster)
        source = freshest(reached)
        brokers = {node: each.connection for node, each in reached.items()}
        connection, applied = brokers[source], reached[source].applied
        if applied is not None and applied < not_before:
            listed = {node for each in reached.values() for node in each.info.brokers}
            raise StaleBrokers(applied, not_before, all_answered=listed <= reached.keys())
        info = await describe_cluster(connection, None)
        witnesses = (
            [] if applied is not None else [each for each in brokers.values() if each is not connection]
        )
        served = await read_brokers(brokers, source, info, known, witnesses)
        if self._hosted is None or monotonic() >= self._hosted_at + _DISKS_INTERVAL:
            self._hosted, self._hosted_at = await hosted_topics(brokers.values()), monotonic()
        if self._hosted:
            self._hosted = self._hosted.difference(info.topics, known.topic_ids)
        hidden = await never_listed(connection, self._hosted)
        return replace(
            served,
            endpoints={
                node: await endpoints_of(brokers.get(node), node, address)
                for node, address in info.brokers.items()
                if _needs_endpoints(known, node, info, reached=node in brokers)
            },
            applied=None if applied is None else await applied_by(connection),
            reassignments=await _reassignments(connection, info, known),
            asked_at=asked_at,
            unseen=(*served.unseen, *hidden, *_silent_brokers(brokers, info, known)),
        )


async def read_brokers(
    brokers: Mapping[int, Connection],
    source: int,
    info: ClusterInfo,
    known: ClusterState,
    witnesses: Sequence[Connection] = (),
) -> Served:
    """What brokers answer from memory, with no quorum. `info` is the listing of `source`.

    A topic or an ACL that is gone there, and that one of the `witnesses` still has, is not taken as deleted.
    """
    connection = brokers[source]
    gaps = await not_deleted(connection, witnesses, info, known)

    async def ask(subject: Subject, request: Callable[[Connection], Awaitable[_T]]) -> _T | None:
        try:
            return await request(connection)
        except AclDenied:
            gaps.append(denied(subject, connection.principal))
        except UnsupportedVersion:
            gaps.append(unseen(subject, Cause.UNSUPPORTED, "the brokers do not serve that request"))
        except RequestFailed as error:
            cause = Cause.UNANSWERED if error.code == ErrorCode.unknown_server_error else Cause.UNSUPPORTED
            gaps.append(unseen(subject, cause, f"the broker answers {error.code.name.upper()}"))
        return None

    clients = await ask(Subject.CLIENT_CONFIGS, settings.client_resources)
    configs = await read_configs(brokers, source, info, known, clients or [])
    acls = await ask(Subject.ACLS, settings.acls)
    if acls is not None and witnesses and (gone := settings.expected_acls(known).keys() - acls.keys()):
        for witness in witnesses:
            acls |= dict.fromkeys(gone.intersection(await settings.acls(witness) or ()), True)
    return Served(
        info=info,
        features=(await applied_metadata(connection)).features,
        configs=configs.values,
        config_resources=configs.resources,
        config_names=configs.names,
        acls=acls,
        quotas=await ask(Subject.QUOTAS, settings.quotas),
        users=await ask(Subject.USERS, settings.scram_users),
        unseen=(*gaps, *configs.unseen),
    )


def _needs_endpoints(known: ClusterState, node: int, info: ClusterInfo, *, reached: bool) -> bool:
    endpoints = known.brokers[node].endpoints if node in known.brokers else ()
    return not listens_at(endpoints, info.brokers[node]) and (reached or not endpoints)


def _silent_brokers(
    brokers: Mapping[int, Connection], info: ClusterInfo, known: ClusterState
) -> Iterator[Unseen]:
    if silent := {str(node) for node in info.brokers if node not in brokers}:
        why = "only a broker tells its own, and no answer comes from the address that it advertises"
        yield unseen(Subject.BROKER_CONFIGS, Cause.UNANSWERED, why, silent)
    configured = {each.name for each in known.configs if each.type == ConfigType.BROKER and each.name}
    if down := configured - {str(node) for node in (*info.brokers, *brokers)}:
        yield unseen(Subject.BROKER_CONFIGS, Cause.DOWN, "only a broker tells its own, and it is down", down)


async def _reassignments(
    connection: Connection, info: ClusterInfo, known: ClusterState
) -> dict[Partition, Reassignment] | None:
    """Only a controller tells, and without one the request hangs. So it goes last, and only if needed."""

    def may_be_moving(name: str) -> bool:
        topic = known.topic_named(name)
        return topic is None or any(
            (old := topic.partitions.get(each.index)) is None
            or old.replicas != each.replicas
            or old.adding_replicas
            or old.removing_replicas
            for each in info.topics[name].partitions
        )

    if not any(map(may_be_moving, info.topics)):
        return None
    try:
        async with asyncio.timeout(_REASSIGNMENTS_SECONDS):
            ongoing = await ongoing_reassignments(connection)
    except (SourceError, UnsupportedVersion, TimeoutError):
        return None
    return {partition: Reassignment(*each) for partition, each in ongoing.items()}
