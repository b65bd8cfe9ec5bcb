"""A client over a cluster's brokers: bootstrap, routing, reconnects and retries.

Ask for a connection before every request and do not keep it: that is when one that has closed or whose
login has expired is replaced.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from enum import IntEnum
from typing import Self, TypeVar

from kio.schema.errors import ErrorCode
from kio.schema.find_coordinator.v1 import FindCoordinatorRequest, FindCoordinatorResponse
from kio.static.primitive import i8

from logkeel.base.backoff import Backoff
from logkeel.errors import SourceDenied, SourceError, SourceUnavailable
from logkeel.kafka.access import Address, KafkaAccess, Role
from logkeel.kafka.brokers.topology import ClusterInfo, TopicInfo, Topology
from logkeel.kafka.errors import Acl, combined_error, error_for
from logkeel.kafka.wire.connection import Connection
from logkeel.kafka.wire.dialer import Dialer
from logkeel.kafka.wire.reconnecting import ReconnectingConnection

T = TypeVar("T")

_STAGGER = 0.5  # how long a silent broker is waited for before the next is asked too
_METADATA_LANE = object()


class CoordinatorKind(IntEnum):
    GROUP = 0
    TRANSACTION = 1


class Cluster:
    def __init__(self, access: KafkaAccess) -> None:
        self._dialer = Dialer(access, Role.BROKER)
        self._links: dict[tuple[Address, Hashable], ReconnectingConnection] = {}
        self._brokers: dict[int, Address] = {}
        self._topology = Topology()
        self._answered_last: Address | None = None
        self._closed = False
        self.principal = "User:ANONYMOUS"  # known once any broker has answered

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._closed = True
        while self._links:
            self._links.popitem()[1].close()

    async def metadata(self, topics: Iterable[str] | None = None) -> ClusterInfo:
        """Fresh from a broker, which may lag behind the controller. None asks about all topics."""
        names = None if topics is None else tuple(topics)
        info = await self._ask_any(lambda connection: self._describe(connection, names))
        self._brokers = dict(info.brokers)
        known = {*self._dialer.addresses, *self._brokers.values()}
        for key, link in list(self._links.items()):
            if link.address not in known and link.is_idle:
                self._links.pop(key).close()
        return info

    async def topic(self, name: str) -> TopicInfo | None:
        """None if the topic does not exist."""
        info = await self.metadata([name])
        code = info.topic_errors.get(name, ErrorCode.unknown_topic_or_partition)
        if name in info.topics or code == ErrorCode.unknown_topic_or_partition:
            return info.topics.get(name)
        needs = Acl(operations=("Describe",), resource="topic", name=name)
        raise error_for(code, f"describe topic {name!r}", principal=self.principal, needs=needs)

    async def broker(self, node_id: int, *, lane: Hashable = None) -> Connection:
        """A connection to one broker. Each `lane` has its own, so give a long poll a lane to itself."""
        if node_id not in self._brokers:
            await self.metadata(())
        if node_id not in self._brokers:
            raise SourceUnavailable(f"broker {node_id} is not among the cluster's live brokers")
        try:
            return await self._link(self._brokers[node_id], lane).connection()
        except SourceUnavailable:
            self._brokers.pop(node_id, None)  # it may come back at another address
            raise

    async def at(self, address: Address, *, lane: Hashable = None) -> Connection:
        """A connection to an address that a broker has named."""
        return await self._link(address, lane).connection()

    async def any_broker(self) -> Connection:
        """A connection to a broker that has just answered."""
        await self.metadata(())
        return await self._link(self._answered_last or self._dialer.addresses[0], None).connection()

    async def controller(self) -> Connection:
        """The broker for CreateTopics and the like. Kafka's all forward these; Redpanda's may not."""
        info = await self.metadata(())
        return await (self.broker(info.controller_id) if info.controller_id >= 0 else self.any_broker())

    async def leader(self, topic: str, partition: int, *, lane: Hashable = None) -> Connection:
        """Looks the leader up each time. For many requests, keep `PartitionInfo.leader` and use `broker`."""
        info = await self.topic(topic)
        leaders = {each.index: each.leader for each in info.partitions} if info else {}
        if partition not in leaders:
            raise SourceUnavailable(f"the cluster has no partition {partition} of topic {topic!r}")
        if (leader := leaders[partition]) is None:
            raise SourceUnavailable(f"partition {partition} of topic {topic!r} has no leader")
        return await self.broker(leader, lane=lane)

    async def coordinator(
        self, key: str, kind: CoordinatorKind = CoordinatorKind.GROUP, *, lane: Hashable = None
    ) -> Connection:
        """Looks up the coordinator of a group or transactional id.

        Kafka creates its internal topic at the first such request that it gets from anyone.
        """
        request = FindCoordinatorRequest(key=key, key_type=i8(kind))
        is_group = kind is CoordinatorKind.GROUP
        needs = Acl(operations=("Describe",), resource="group" if is_group else "transactional-id", name=key)
        connection = await self.any_broker()
        reply = await connection.send(request, FindCoordinatorResponse, or_versions=(2, 3))
        connection.check(reply.error_code, f"find the coordinator of {key!r}", needs=needs)
        self._brokers[reply.node_id] = Address(host=reply.host, port=reply.port)
        return await self.broker(reply.node_id, lane=lane)

    def _link(self, address: Address, lane: Hashable) -> ReconnectingConnection:
        if self._closed:
            raise SourceUnavailable("the Kafka client is closed")
        if (address, lane) not in self._links:
            self._links[address, lane] = ReconnectingConnection(self._dialer, address)
        return self._links[address, lane]

    async def _ask_any(self, ask: Callable[[Connection], Awaitable[T]]) -> T:
        """The first answer from the broker that answered last, the bootstrap list, or the known brokers."""
        known = [*self._dialer.addresses, *self._brokers.values()]
        waiting = sorted(dict.fromkeys(known), key=lambda address: address != self._answered_last)
        running: dict[asyncio.Task[T], Address] = {}
        failures: list[SourceError] = []
        try:
            while waiting or running:
                if waiting:
                    address = waiting.pop(0)
                    running[asyncio.create_task(self._ask(address, ask))] = address
                done, _ = await asyncio.wait(
                    running, timeout=_STAGGER if waiting else None, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    address = running.pop(task)
                    try:
                        answer = task.result()
                    except (SourceUnavailable, SourceDenied) as error:
                        failures.append(error)
                    else:
                        self._answered_last = address
                        return answer
        finally:
            for task in running:
                task.cancel()
            if running:
                await asyncio.gather(*running, return_exceptions=True)
        raise combined_error(failures, "no broker answered")

    async def _ask(self, address: Address, ask: Callable[[Connection], Awaitable[T]]) -> T:
        link = self._link(address, _METADATA_LANE)
        answer = await link.ask(ask)
        self.principal = link.principal
        return answer

    async def _describe(self, connection: Connection, topics: tuple[str, ...] | None) -> ClusterInfo:
        info = await self._topology.describe(connection, topics)
        if not info.brokers:  # it has not caught up, and would call every topic unknown
            raise SourceUnavailable(f"{connection.address} knows no live broker yet")
        return info


async def retrying(attempt: Callable[[], Awaitable[T]], *, give_up_after: float = 60.0) -> T:
    """Repeat `attempt` while it raises SourceUnavailable, for up to `give_up_after` seconds.

    A request whose reply was lost may have been carried out, so it must be safe to repeat.
    """
    backoff, give_up_at = Backoff(first=0.025, limit=2), time.monotonic() + give_up_after
    while True:
        try:
            return await attempt()
        except SourceUnavailable:
            delay = backoff.next_delay()
            if time.monotonic() + delay > give_up_at:
                raise
        await asyncio.sleep(delay)
