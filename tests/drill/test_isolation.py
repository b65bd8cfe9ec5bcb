"""What the drill's Kafka is given."""

import pytest

from logkeel.drill.isolation import Ports, isolate
from logkeel.drill.server import server_properties
from logkeel.metadata.state.snapshot import fold_snapshot
from tests.support.builders.metadata_logs import ORDERS, an_id, config, log, replayed
from tests.support.scenarios.drill import production

PORTS = Ports(broker=1, controller=2, nowhere=3)
HOST = "production.invalid"


def state_of(*more, dynamic=True):
    return replayed(log(*production(9093, dynamic=dynamic, host=HOST), *more)).state


@pytest.mark.parametrize("dynamic", [True, False])
def test_no_host_of_the_backup_is_left_and_the_restored_state_is_not_touched(dynamic):
    state = state_of(dynamic=dynamic)
    isolated = isolate(state, PORTS, an_id(1))
    assert HOST.encode() in fold_snapshot(state, epoch=1, timestamp=0)
    assert HOST.encode() not in fold_snapshot(isolated.state, epoch=1, timestamp=0)
    assert state == state_of(dynamic=dynamic)
    assert (isolated.state.voters is not None) == dynamic
    assert server_properties(isolated, "x")["listeners"] == "BROKER://127.0.0.1:1,CONTROLLER://127.0.0.1:2"


def test_the_node_is_no_broker_of_the_backup_and_has_nobody_to_follow():
    isolated = isolate(state_of(config("listeners", "OPEN://:9092", "899", kind=4)), PORTS, an_id(1))
    assert isolated.node_id == 898
    assert all(broker.fenced for broker in isolated.state.brokers.values())
    assert isolated.state.topics[ORDERS].partitions[0].leader == -1
    assert isolated.state.config_values(2, "orders")["remote.storage.enable"] == "false"


def test_of_the_configs_for_all_brokers_only_plain_topic_defaults_stay_in_force():
    state = state_of(config("log.cleanup.policy", "${vault:policy}", "", kind=4))
    isolated = isolate(state, PORTS, an_id(1)).state
    in_force, parked = isolated.config_values(4, ""), isolated.config_values(4, "898")
    assert in_force == {"log.retention.ms": "123456789"}
    assert in_force | parked == state.config_values(4, "")
