"""Turning a restored state into one that a lone Kafka on loopback can load. No I/O.

Invariants:
- The isolated state names no address but 127.0.0.1, on ports that the drill holds.
- The drill's node has an id of its own. So it has no replica, follows no leader, opens no tiered storage, and
  takes no broker's dynamic configs.
- Every other broker is fenced, and nothing leads.
- Of the configs for all brokers, only defaults for topics stay in force. The others can load plugins that
  report to production, or shut out the drill's own connections. They are parked under another unused id,
  where Kafka loads them and applies them to nobody.
- No topic is tiered: a broker without a storage plugin takes `remote.storage.enable=true` for a fault.
- Nothing else is changed.
"""

import itertools
import re
from dataclasses import dataclass, replace

from logkeel.kafka.access import Address
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.ids import Uuid
from logkeel.metadata.state.cluster import NO_LEADER, REMOTE_STORAGE, ClusterState, ConfigResource, ConfigType

LOOPBACK = "127.0.0.1"
CONTROLLER_LISTENER = "CONTROLLER"

_FIRST_ID = 900
"""Before Kafka 4.0, ids above 1000 are reserved."""
_TOPIC_DEFAULT = re.compile(
    r"(log\.(?!cleaner\.)|compression\.)[a-z0-9.]+|min\.insync\.replicas|message\.max\.bytes"
    r"|unclean\.leader\.election\.enable"
)
_PLAIN_VALUE = re.compile(r"[\w\s,.-]*", re.ASCII)


@dataclass(frozen=True, slots=True, kw_only=True)
class Ports:
    broker: int
    controller: int
    nowhere: int
    """Nothing listens there."""

    @property
    def broker_address(self) -> Address:
        return Address(host=LOOPBACK, port=self.broker)

    @property
    def controller_address(self) -> Address:
        return Address(host=LOOPBACK, port=self.controller)


@dataclass(frozen=True, slots=True, kw_only=True)
class IsolatedState:
    state: ClusterState
    node_id: int
    directory_id: Uuid
    ports: Ports


def isolate(restored: ClusterState, ports: Ports, directory_id: Uuid) -> IsolatedState:
    state = restored.copy()
    node_id, parking_id = _unused_ids(state)
    state.controllers.clear()
    for broker in list(state.brokers.values()):
        endpoints = tuple(replace(each, host=LOOPBACK, port=ports.nowhere) for each in broker.endpoints)
        state.put_broker(replace(broker, endpoints=endpoints, fenced=True))
    for _, partition in state.partitions():
        if partition.leader != NO_LEADER:
            state.put_partition(replace(partition, leader=NO_LEADER))
    if state.voters:
        endpoint = r.VoterEndpoint(name=CONTROLLER_LISTENER, host=LOOPBACK, port=ports.controller)
        model = state.voters.voters[0]
        state.set_voters(
            [replace(model, voter_id=node_id, voter_directory_id=directory_id, endpoints=(endpoint,))]
        )
    for config in state.configs.pop(ConfigResource(ConfigType.BROKER, ""), {}).values():
        harmless = _TOPIC_DEFAULT.fullmatch(config.name) and _PLAIN_VALUE.fullmatch(config.value or "")
        state.put_config(config if harmless else replace(config, resource_name=str(parking_id)))
    for name in state.topic_ids:
        if tiered := state.configs_of(ConfigType.TOPIC, name).get(REMOTE_STORAGE):
            state.put_config(replace(tiered, value="false"))
    return IsolatedState(state=state, node_id=node_id, directory_id=directory_id, ports=ports)


def _unused_ids(state: ClusterState) -> tuple[int, int]:
    used = {*state.brokers, *(voter.voter_id for voter in (state.voters.voters if state.voters else ()))}
    used.update(node for _, partition in state.partitions() for node in partition.replicas)
    configured = {each.name for each in state.configs if each.type == ConfigType.BROKER}
    candidates = itertools.chain(range(_FIRST_ID, -1, -1), itertools.count(_FIRST_ID + 1))
    free = (node for node in candidates if node not in used and str(node) not in configured)
    return next(free), next(free)
