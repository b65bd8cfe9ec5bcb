"""Asking the KRaft quorum for its leader, epoch and high watermark.

Every answer is to a request sent during that call, so it is at least as fresh as the call's start. The
node that answered last is asked first, which makes the usual call one round trip. If it fails or is slow,
the other controllers and then the brokers join in, one by one, and the first answer wins: a frozen node
costs a fraction of a second, and not a timeout.
"""

import asyncio
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import structlog
from kio.schema.describe_quorum.v2 import request as quorum_request
from kio.schema.describe_quorum.v2.response import DescribeQuorumResponse, Node, ReplicaState
from kio.schema.errors import ErrorCode
from kio.schema.types import TopicName
from kio.static.primitive import i32

from logkeel.errors import ConfigError, SourceDenied, SourceError, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.access import Address, KafkaAccess, Role
from logkeel.kafka.brokers.topology import describe_cluster
from logkeel.kafka.errors import DESCRIBE_CLUSTER, combined_error
from logkeel.kafka.wire.connection import Connection
from logkeel.kafka.wire.dialer import Dialer
from logkeel.kafka.wire.reconnecting import ReconnectingConnection

_REQUEST = quorum_request.DescribeQuorumRequest(
    topics=(
        quorum_request.TopicData(
            topic_name=TopicName("__cluster_metadata"),
            partitions=(quorum_request.PartitionData(partition_index=i32(0)),),
        ),
    )
)
_STAGGER = 0.2  # far above a round trip, and far below an election
_FALLBACK_SPELL = 30.0  # how long a broker is asked first before the controllers get another chance
_MOST_BROKERS = 3  # all brokers forward to the same leader

_Failure = SourceError | UnsupportedVersion


@dataclass(frozen=True, slots=True, kw_only=True)
class Replica:
    id: int
    directory_id: uuid.UUID | None  # None in a static quorum, and before Kafka 3.9
    log_end_offset: int  # -1 until the leader has heard from it
    last_fetch_ms: int | None  # since the Unix epoch, by the leader's clock
    last_caught_up_ms: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class QuorumState:
    leader_id: int
    leader_epoch: int
    high_watermark: int  # exclusive, and never negative
    voters: tuple[Replica, ...] = ()
    observers: tuple[Replica, ...] = ()
    cluster_id: str | None = None  # known when a broker answered; a controller tells it only under ALTER


class NotLeader(SourceUnavailable):
    """The node is alive, and knows of no committed leadership that it could report."""


class _Route:
    def __init__(self, role: Role, link: ReconnectingConnection) -> None:
        self.role = role
        self.link = link
        self.introduced: tuple[Connection, str | None] | None = None  # the cluster id behind a connection


class QuorumClient:
    """`timeout` is the deadline of one request. Without a majority, a broker would hang for a minute."""

    def __init__(self, access: KafkaAccess, *, timeout: float = 3.0) -> None:
        given = ((Role.CONTROLLER, access.controllers), (Role.BROKER, access.brokers))
        self._dialers = {role: Dialer(access, role) for role, endpoints in given if endpoints}
        if not self._dialers:
            raise ConfigError(
                "the quorum must be asked what is committed: set kafka.bootstrap_controllers or "
                "kafka.bootstrap_servers"
            )
        self._timeout = timeout
        self._routes: dict[tuple[Role, Address], _Route] = {}
        for role in self._dialers:
            self._update_routes(role, ())
        self._favourite: _Route | None = None
        self._favoured_since = 0.0
        self._warned: str | None = None
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def describe(self) -> QuorumState:
        """Raises SourceUnavailable while no leader answers, and SourceDenied with the fix."""
        async with self._lock:
            failures: dict[_Route, _Failure] = {}
            route, state = await self._race(self._candidates(), failures)
            if route is not self._favourite:
                self._favourite, self._favoured_since = route, time.monotonic()
            for error in failures.values():
                if isinstance(error, SourceDenied) and str(error) != self._warned:
                    self._warned = str(error)
                    structlog.get_logger().warning("asking the quorum by another route", reason=str(error))
                    break
            return state

    async def close(self) -> None:
        for route in self._routes.values():
            route.link.close()

    def _candidates(self) -> list[_Route]:
        favourite = self._favourite
        routes = sorted(self._routes.values(), key=lambda r: (r.role is Role.BROKER, r is not favourite))
        if favourite in routes and favourite.role is Role.BROKER:
            if time.monotonic() - self._favoured_since < _FALLBACK_SPELL:
                routes.sort(key=lambda route: route is not favourite)
            else:
                self._favoured_since = time.monotonic()
        return routes

    async def _race(
        self, waiting: list[_Route], failures: dict[_Route, _Failure]
    ) -> tuple[_Route, QuorumState]:
        running: dict[asyncio.Task[QuorumState], _Route] = {}
        try:
            # A follower is asked again while others hang: it may win the election that the hang causes.
            while waiting or any(route not in failures for route in running.values()):
                if waiting:
                    route = waiting.pop(0)
                    running[asyncio.create_task(self._ask(route))] = route
                done, _ = await asyncio.wait(
                    running, timeout=_STAGGER if waiting else None, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    route = running.pop(task)
                    try:
                        return route, task.result()
                    except (SourceError, UnsupportedVersion) as error:
                        failures[route] = error
                        if isinstance(error, NotLeader):
                            running[asyncio.create_task(self._ask(route, after=_STAGGER))] = route
        finally:
            for task in running:
                task.cancel()
            if running:
                await asyncio.gather(*running, return_exceptions=True)
        problem = "no leader of the metadata quorum answered"
        if Role.BROKER not in self._dialers and all(isinstance(e, NotLeader) for e in failures.values()):
            problem += " (does kafka.bootstrap_controllers list every controller?)"
        raise combined_error(failures.values(), problem)

    async def _ask(self, route: _Route, after: float = 0) -> QuorumState:
        if after:
            await asyncio.sleep(after)
        return await route.link.ask(lambda connection: self._query(route, connection))

    async def _query(self, route: _Route, connection: Connection) -> QuorumState:
        if not connection.serves(_REQUEST.__api_key__):
            raise UnsupportedVersion(
                f"{connection.address} does not serve DescribeQuorum: it is not part of a KRaft cluster, or "
                "its provider hides the quorum"
            )
        if route.role is Role.BROKER and (not route.introduced or route.introduced[0] is not connection):
            cluster = await describe_cluster(connection, (), timeout=self._timeout)
            route.introduced = connection, cluster.cluster_id
            self._update_routes(Role.BROKER, list(cluster.brokers.values())[:_MOST_BROKERS], keep=route)
        cluster_id = route.introduced[1] if route.introduced else None
        state, nodes = await describe_quorum(connection, timeout=self._timeout, cluster_id=cluster_id)
        if nodes and Role.CONTROLLER in self._dialers:
            given = self._dialers[Role.CONTROLLER].addresses
            self._update_routes(Role.CONTROLLER, sibling_listeners(given, nodes), keep=route)
        return state

    def _update_routes(self, role: Role, named: Iterable[Address], keep: _Route | None = None) -> None:
        """Route to the given addresses and to those that the cluster names now."""
        dialer = self._dialers[role]
        wanted = dict.fromkeys([*dialer.addresses, *named])
        for (kind, address), route in list(self._routes.items()):
            if kind is role and address not in wanted and route is not keep:
                self._routes.pop((kind, address)).link.close()
        for address in wanted:
            if (role, address) not in self._routes:
                self._routes[role, address] = _Route(role, ReconnectingConnection(dialer, address))


async def describe_quorum(
    connection: Connection, *, timeout: float, cluster_id: str | None = None
) -> tuple[QuorumState, tuple[Node, ...]]:
    """One node's answer, and the voters' listeners."""
    reply = await connection.send(_REQUEST, DescribeQuorumResponse, timeout=timeout, or_versions=(1, 0))
    return _read_state(connection, reply, cluster_id), reply.nodes


def sibling_listeners(given: Iterable[Address], nodes: Iterable[Node]) -> list[Address]:
    """Every voter's address on the listener that the given addresses belong to.

    Another listener may have other security, so it is never used. A sidecar is often given `localhost`,
    and then the port tells which listener is meant.
    """
    given = set(given)
    named = [
        (each.name, Address(host=each.host, port=each.port)) for node in nodes for each in node.listeners
    ]
    ports = {address.port for address in given}
    names = {name for name, address in named if address in given}
    names = names or {name for name, address in named if address.port in ports}
    return [address for name, address in named if name in names and address.host not in ("", "0.0.0.0", "::")]


def _read_state(connection: Connection, reply: DescribeQuorumResponse, cluster_id: str | None) -> QuorumState:
    action = "describe the metadata quorum"
    partitions = [partition for topic in reply.topics for partition in topic.partitions]
    outcomes = [(partition.error_code, partition.error_message) for partition in partitions]
    for code, detail in [(reply.error_code, reply.error_message), *outcomes]:
        if code == ErrorCode.not_leader_or_follower:
            raise NotLeader(f"{connection.address} is not the leader")
        connection.check(code, action, needs=DESCRIBE_CLUSTER, detail=detail)
    if len(partitions) != 1 or partitions[0].leader_id < 0:
        raise NotLeader(f"{connection.address} knows no leader")
    log = partitions[0]
    if log.high_watermark < 0:
        raise NotLeader(f"leader {log.leader_id} has not yet committed anything in epoch {log.leader_epoch}")
    return QuorumState(
        leader_id=log.leader_id,
        leader_epoch=log.leader_epoch,
        high_watermark=log.high_watermark,
        voters=tuple(map(_replica, log.current_voters)),
        observers=tuple(map(_replica, log.observers)),
        cluster_id=cluster_id,
    )


def _replica(state: ReplicaState) -> Replica:
    return Replica(
        id=state.replica_id,
        directory_id=state.replica_directory_id,
        log_end_offset=state.log_end_offset,
        last_fetch_ms=state.last_fetch_timestamp if state.last_fetch_timestamp >= 0 else None,
        last_caught_up_ms=state.last_caught_up_timestamp if state.last_caught_up_timestamp >= 0 else None,
    )
