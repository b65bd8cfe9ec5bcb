"""One guest for all checks. `scripts/test-guest` runs them; their file names keep them out of other runs."""

import pytest

from tests.guest.machine import Guest
from tests.guest.scene import Scene
from tests.support.deploy.api_server import ApiServer
from tests.support.kafka.cluster import NEVER_FENCED
from tests.support.machine import free_port


@pytest.fixture(scope="session")
def kafka_ports():
    """The guest's ports are fixed at its boot, so every cluster takes the same."""
    return {"PLAINTEXT": free_port(), "CONTROLLER": free_port()}


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """Not started yet."""
    return ApiServer(tmp_path_factory.mktemp("kubernetes"))


@pytest.fixture(scope="session")
def guest(tmp_path_factory, minio, api, kafka_ports):
    with Guest(tmp_path_factory.mktemp("guest"), [minio.port, api.port, *kafka_ports.values()]) as booted:
        yield booted


@pytest.fixture
def scene(guest, cluster_factory, kafka_ports, minio, tmp_path):
    cluster = cluster_factory(combined=1, properties=NEVER_FENCED, start=False)
    cluster.nodes[0].ports = kafka_ports
    with Scene(guest, cluster.start(), minio, tmp_path) as made:
        yield made
