"""Reaching every broker, choosing the one to believe, and learning where each listens."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from logkeel.errors import SourceError, SourceUnavailable
from logkeel.kafka.access import Address
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.replica_logs import applied_metadata
from logkeel.kafka.brokers.topology import ClusterInfo, describe_cluster
from logkeel.kafka.errors import combined_error
from logkeel.kafka.wire.connection import Connection
from logkeel.live import settings
from logkeel.metadata.records import versions
from logkeel.metadata.records.definitions import BrokerEndpoint

_LANE = "live state"
_ANSWER_SECONDS = 15.0
_LISTENER = re.compile(r"([^,:\s]+)://\[?([^,\]\s]*)\]?:(\d+)")
_PROTOCOLS = {name: code for code, name in enumerate(("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"))}
_UNKNOWN_PROTOCOL = -1


@dataclass(frozen=True, slots=True, kw_only=True)
class Reached:
    connection: Connection
    info: ClusterInfo
    """Without topics."""
    applied: int | None


async def reach_all(cluster: Cluster) -> dict[int, Reached]:
    """Those that answer. The first to answer may be stale, and not list a broker that the others do."""
    first = await cluster.metadata(())
    reached: dict[int, Reached] = {}
    failures: dict[int, SourceError] = {}

    async def reach(node: int, address: Address) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                connection = await cluster.at(address, lane=_LANE)
                info = await describe_cluster(connection, ())
                if info.cluster_id != first.cluster_id or not info.brokers:
                    raise SourceUnavailable(f"{address} does not answer as a broker of this cluster")
                reached[node] = Reached(
                    connection=connection, info=info, applied=await applied_by(connection)
                )
        except SourceError as error:
            failures[node] = error
        except TimeoutError:
            failures[node] = SourceUnavailable(f"{address} did not answer in {_ANSWER_SECONDS:g} s")

    asked: set[tuple[int, Address]] = set()
    waiting = set(first.brokers.items())
    while waiting:
        await asyncio.gather(*(reach(*each) for each in waiting))
        asked |= waiting
        named = {each for view in reached.values() for each in view.info.brokers.items()}
        waiting = {(node, address) for node, address in named - asked if node not in reached}
    if not reached:
        raise combined_error(failures.values(), "no broker answered at the address that it advertises")
    return reached


async def applied_by(connection: Connection) -> int | None:
    """With ZooKeeper the same field counts something else."""
    applied = await applied_metadata(connection)
    names = (versions.METADATA_VERSION, versions.CONFLUENT_METADATA_VERSION)
    return applied.end if any(name in applied.features for name in names) else None


def freshest(reached: Mapping[int, Reached]) -> int:
    """The one that has applied most. Where none tells that, the controller that most of them name."""
    votes = Counter(each.info.controller_id for each in reached.values())
    return max(reached, key=lambda node: (reached[node].applied or 0, votes[node], -node))


async def endpoints_of(
    connection: Connection | None, node: int, address: Address
) -> tuple[BrokerEndpoint, ...]:
    """All its listeners if its settings tell them, and otherwise the one that this client came by."""
    names = (
        "advertised.listeners",
        "listeners",
        "listener.security.protocol.map",
        "controller.listener.names",
    )
    told = await settings.settings_in_force(connection, node, names) if connection else {}
    advertised, listeners, mapped, of_controller = ((told.get(name) or "").strip() for name in names)
    protocols = {
        name.strip(): kind.strip() for name, _, kind in (x.partition(":") for x in mapped.upper().split(","))
    }
    left_out = {name.strip() for name in of_controller.upper().split(",")}
    endpoints = tuple(
        BrokerEndpoint(
            name=name.upper(),
            host=host or address.host,
            port=int(port),
            security_protocol=_PROTOCOLS.get(protocols.get(name.upper(), name.upper()), _UNKNOWN_PROTOCOL),
        )
        for name, host, port in _LISTENER.findall(advertised or listeners)
        if name.upper() not in left_out and int(port) < 2**16
    )
    if listens_at(endpoints, address):
        return endpoints
    return (
        BrokerEndpoint(
            name="UNKNOWN", host=address.host, port=address.port, security_protocol=_UNKNOWN_PROTOCOL
        ),
    )


def listens_at(endpoints: tuple[BrokerEndpoint, ...], address: Address) -> bool:
    return any((each.host, each.port) == (address.host, address.port) for each in endpoints)
