"""The releases of Kafka between and before the two that the other tests run on."""

import pytest
from confluent_kafka import admin as a

from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import results
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.kafka.dist import fetch_jars
from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import Runbook, at, consume, produce, sidecar
from tests.support.scenarios.topic_restore import Scene

pytestmark = pytest.mark.long

LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=sesame;"


@pytest.fixture(scope="module", params=["3.7.2", "4.0.0", "4.2.0"])
def release(request):
    return fetch_jars(request.param)


@pytest.fixture
def started(release, cluster_factory):
    def start(**shape):
        cluster = cluster_factory(release, start=False, **shape)
        if release.release < (3, 9):  # it refuses to advertise a controller's listener
            for node in cluster.controllers:
                listeners = [f"{name}://{node.address(name)}" for name in node.ports if name != "CONTROLLER"]
                node.properties["advertised.listeners"] = ",".join(listeners) or None
        return cluster.start()

    return start


def test_a_lost_controller_boots_from_its_restore(started, daemon_factory, tmp_path):
    cluster, store = started(controllers=1, brokers=2, properties=AUTHORIZER), tmp_path / "s"
    (controller,) = cluster.controllers
    daemon = daemon_factory(sidecar(controller, store))
    cluster.create_topic("orders", 1, 2, {"retention.ms": 123456789})
    results(cluster.admin().create_acls([kraft_restore.acl("alice")]))
    produce(cluster, "orders", [b"before"])
    orders = kraft_restore.topic_id(cluster, "orders")
    daemon.wait_synced()
    assert daemon.terminate() == 0
    controller.wipe()

    addresses = {"CONTROLLERS": cluster.bootstrap_controllers, "BROKERS": cluster.bootstrap_servers}
    book = Runbook("lost-quorum.md", STORE=store, PLAN=tmp_path / "plan", **addresses)
    book.next()
    book.next(**at(controller))
    book.on_each([])
    cluster.start()
    book.finish(cluster)

    assert kraft_restore.topic_id(cluster, "orders") == orders
    assert kraft_restore.topic_config(cluster, "orders", "retention.ms") == "123456789"
    assert kraft_restore.principals(cluster) == ["User:alice"]
    produce(cluster, "orders", [b"after"])
    assert consume(cluster, "orders") == [b"before", b"after"]
    produce(cluster, cluster.create_topic("new", 1, 2), [b"new"])


def test_the_acl_named_for_markers_is_the_one_that_the_release_wants(release, started, tmp_path):
    properties = {"sasl.enabled.mechanisms": "PLAIN", "listener.name.login.plain.sasl.jaas.config": LOGIN}
    cluster = started(combined=1, listeners={"LOGIN": "SASL_PLAINTEXT"}, properties=AUTHORIZER | properties)
    scene, topic = Scene(cluster, tmp_path / "store"), cluster.create_topic()
    client = scene.transactional(topic)
    for value in b"one", b"two":
        client.begin_transaction()
        client.produce(topic, value)
        client.commit_transaction(200)
    cluster.wait_for_end(topic, 4)
    scene.back_up(topic)

    def allow(resource, name, operation):
        pattern, allowed = a.ResourcePatternType.LITERAL, a.AclPermissionType.ALLOW
        binding = a.AclBinding(resource, name, pattern, "User:alice", "*", operation, allowed)
        results(cluster.admin().create_acls([binding]))
        cluster.wait_applied()

    login = {"mechanism": "PLAIN", "username": "alice", "password": "sesame"}
    kafka = {"bootstrap_servers": cluster.addresses("LOGIN"), "security_protocol": "SASL_PLAINTEXT"}
    config = write_config(tmp_path / "config.yaml", {"kafka": kafka | {"sasl": login}})
    restore = ["restore", "topic", topic, "--as", "copy", "--preserve-offsets", "--yes"]
    restore += ["--store", scene.store, "--config", config]
    allow(a.ResourceType.TOPIC, "*", a.AclOperation.ALL)
    old = release.release < (3, 8)
    assert f"--operation {'ClusterAction' if old else 'Alter'} --cluster" in logkeel(*restore, status=1).err

    allow(a.ResourceType.BROKER, "kafka-cluster", a.AclOperation.ALTER)
    if old:
        logkeel(*restore, status=1)
        allow(a.ResourceType.BROKER, "kafka-cluster", a.AclOperation.CLUSTER_ACTION)
    logkeel(*restore)
    assert [(record.offset, record.value) for record in scene.read("copy")] == [(0, b"one"), (2, b"two")]
