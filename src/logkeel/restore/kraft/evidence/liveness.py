"""What runs at the addresses that were given, and at those that running brokers name.

A far snapshot wins any election, and a running broker deletes the partitions that it lacks. So a restore must
know what runs. Only a listener that cannot be dialled counts as down: one that takes a connection and stays
silent may be frozen, and wake.
"""

import asyncio
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from logkeel.errors import Refused, SourceDenied, SourceError, SourceUnavailable
from logkeel.kafka.access import Address, KafkaAccess, Role
from logkeel.kafka.brokers.replica_logs import applied_metadata
from logkeel.kafka.brokers.topology import describe_cluster
from logkeel.kafka.controllers.quorum import QuorumClient, QuorumState
from logkeel.kafka.wire.dialer import Dialer
from logkeel.live import settings as live_settings

ELECTION_SECONDS = 6.0
"""How long nodes that answer are given to name a leader: a failover takes up to 3.5 s."""
_ACCEPT_SECONDS = 2.0


@dataclass(frozen=True, slots=True, kw_only=True)
class RunningBroker:
    id: int
    address: Address
    cluster_id: str | None
    applied: int
    """It has applied the metadata log up to this offset."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Liveness:
    asked: bool = True
    quorum: QuorumState | None = None
    formatted_since: int | None = None
    """The timeline that this quorum should continue, and does not."""
    running_controllers: tuple[Address, ...] = ()
    down_controllers: int = 0
    running_brokers: tuple[RunningBroker, ...] = ()
    """Looked for only where no quorum lives."""
    down_brokers: frozenset[int] = frozenset()
    down_addresses: int = 0
    """Of brokers too, but no running one names them, so their ids are unknown."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Answer:
    cluster_id: str | None
    applied: int
    named: Mapping[int, Address]


async def probe(access: KafkaAccess, *, give_up_after: float | None = ELECTION_SECONDS) -> Liveness:
    """With `give_up_after` None, no leader is looked for."""
    if not (access.controllers or access.brokers):
        return Liveness(asked=False)
    try:
        controllers, brokers = await asyncio.gather(_probe_controllers(access), _probe_brokers(access))
        running, down = controllers
        quorum = None
        if give_up_after is not None and (running or brokers.running_brokers):
            quorum = await _await_leader(access, give_up_after)
    except SourceDenied as error:
        raise Refused(
            f"a node is running, and will not say whether its quorum is alive: {error}. Mend that, or leave "
            "out the addresses once you are sure that every node is stopped"
        ) from None
    if quorum:
        return Liveness(quorum=quorum, running_controllers=running)
    return replace(brokers, running_controllers=running, down_controllers=down)


async def _probe_controllers(access: KafkaAccess) -> tuple[tuple[Address, ...], int]:
    if not access.controllers:
        return (), 0
    dialer = Dialer(access, Role.CONTROLLER)

    async def runs(address: Address) -> bool | None:
        try:
            (await dialer.connect(address)).close()
        except SourceUnavailable:
            return None if await _accepts(address) else False
        return True

    addresses = list(dict.fromkeys(dialer.addresses))
    found = await asyncio.gather(*map(runs, addresses))
    return tuple(address for address, up in zip(addresses, found, strict=True) if up), found.count(False)


async def _probe_brokers(access: KafkaAccess) -> Liveness:
    if not access.brokers:
        return Liveness()
    dialer = Dialer(access, Role.BROKER)
    answers: dict[Address, _Answer] = {}
    down: set[Address] = set()

    async def ask(address: Address) -> None:
        try:
            with closing(await dialer.connect(address)) as connection:
                applied, info = await applied_metadata(connection), await describe_cluster(connection, ())
            answers[address] = _Answer(cluster_id=info.cluster_id, applied=applied.end, named=info.brokers)
        except SourceUnavailable:
            if not await _accepts(address):
                down.add(address)

    await asyncio.gather(*map(ask, set(dialer.addresses)))
    named: dict[int, Address] = {}
    for answer in sorted(answers.values(), key=lambda answer: answer.applied):
        named |= answer.named
    await asyncio.gather(*map(ask, set(named.values()) - set(dialer.addresses)))
    running = {node: address for node, address in named.items() if address in answers}
    # A given address may be an alias, or belong to a broker that was fenced and so is named by none.
    for address in answers.keys() - running.values():
        if (node := await _identify(dialer, address, but=running)) is not None:
            running[node] = address
    return Liveness(
        running_brokers=tuple(
            RunningBroker(id=node, address=at, cluster_id=answers[at].cluster_id, applied=answers[at].applied)
            for node, at in sorted(running.items())
        ),
        down_brokers=frozenset(node for node, at in named.items() if at in down and node not in running),
        down_addresses=len(down - set(named.values())),
    )


async def _identify(dialer: Dialer, address: Address, *, but: Iterable[int]) -> int | None:
    with closing(await dialer.connect(address)) as connection:
        info = await describe_cluster(connection, None)
        candidates = {*info.holders, *info.brokers} - set(but)
        return await live_settings.own_id(connection, sorted(candidates)) if candidates else None


async def _accepts(address: Address) -> bool:
    try:
        async with asyncio.timeout(_ACCEPT_SECONDS):
            _, writer = await asyncio.open_connection(address.host, address.port)
    except (OSError, UnicodeError):
        return False
    writer.close()
    return True


async def _await_leader(access: KafkaAccess, give_up_after: float) -> QuorumState | None:
    deadline = time.monotonic() + give_up_after
    async with QuorumClient(access) as client:
        while True:
            try:
                return await client.describe()
            except SourceDenied:
                raise
            except SourceError:
                if time.monotonic() >= deadline:
                    return None
            await asyncio.sleep(0.25)
