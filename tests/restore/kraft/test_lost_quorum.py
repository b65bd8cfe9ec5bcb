"""Real Kafka loses its controllers, and boots from what the restore writes."""

import shutil

import pytest
from confluent_kafka import admin as a

from tests.support.cli import back_up_files, logkeel
from tests.support.kafka.admin import alter_config, results
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.kafka.node import CONTROLLER
from tests.support.kafka.wire import describe_topics
from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import RELEASES, Load, Runbook, at, consume, produce, sidecar

SCRAM = {
    "sasl.enabled.mechanisms": "SCRAM-SHA-256",
    "listener.name.login.scram-sha-256.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
}


def furnish(cluster):
    cluster.create_topic("orders", 2, 2, {"min.insync.replicas": 2, "retention.ms": 123456789})
    results(cluster.admin().create_acls([kraft_restore.acl("alice")]))
    login = a.ScramCredentialInfo(a.ScramMechanism.SCRAM_SHA_256, 4096)
    results(
        cluster.admin().alter_user_scram_credentials(
            [a.UserScramCredentialUpsertion("alice", login, b"sesame")]
        )
    )
    alter_config(cluster, "broker", "101", "log.cleaner.backoff.ms", "777")
    cluster.change_metadata("billing")


@pytest.mark.parametrize("release", RELEASES)
def test_three_lost_controllers_return_under_running_brokers_and_lose_no_record(
    release, request, cluster_factory, daemon_factory, tmp_path
):
    shape = {"controllers": 3, "brokers": 2, "listeners": {"LOGIN": "SASL_PLAINTEXT"}}
    cluster = cluster_factory(request.getfixturevalue(release), properties=AUTHORIZER | SCRAM, **shape)
    store, (first, *others) = tmp_path / "store", cluster.controllers
    daemons = [daemon_factory(sidecar(node, store)) for node in cluster.controllers[:2]]
    furnish(cluster)
    orders, pids = kraft_restore.topic_id(cluster, "orders"), [broker.pid for broker in cluster.brokers]
    book = Runbook(
        "lost-quorum.md",
        STORE=store,
        PLAN=tmp_path / "plan",
        CONTROLLERS=cluster.bootstrap_controllers,
        BROKERS=cluster.bootstrap_servers,
    )

    with Load(cluster, "orders") as load:
        load.wait_for_more()
        daemons[0].wait_synced()
        for node in cluster.controllers:
            node.wipe()
        load.wait_for_more()
        book.next()
        assert "brokers may stay up" in book.next(**at(first)).out
        book.on_each(map(at, others))
        cluster.start()
        report = book.finish(cluster, *(f"--salvage={node.log_dirs[0]}" for node in cluster.brokers)).out
        load.wait_for_more()

    assert not load.errors
    assert [broker.pid for broker in cluster.brokers] == pids
    assert [line.split()[:2] for line in report.splitlines()[2:12]] == [
        ["ok", name]
        for name in [
            "quorum",
            "brokers",
            "topics",
            "partitions",
            "records",
            "configs",
            "acls",
            "users",
            "quotas",
            "strays",
        ]
    ]
    assert "quotas      all 1 match" in report
    assert kraft_restore.topic_id(cluster, "orders") == orders
    assert kraft_restore.topic_config(cluster, "orders", "retention.ms") == "123456789"
    assert kraft_restore.principals(cluster) == ["User:alice"]
    as_alice = {
        "bootstrap.servers": cluster.addresses("LOGIN"),
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": "alice",
        "sasl.password": "sesame",
    }
    assert sorted(consume(cluster, "orders", 2, **as_alice)) == sorted(load.acknowledged)
    produce(cluster, cluster.create_topic("after", 1, 2), [b"new"])
    for daemon in daemons:
        daemon.wait_synced()
        assert daemon.metric("timeline", log="kraft") == 2


def test_daemons_open_a_new_timeline_that_a_returning_old_controller_cannot_write_into(
    cluster_factory, daemon_factory, tmp_path
):
    cluster, store = cluster_factory(controllers=1), tmp_path / "store"
    node = cluster.node(1)
    daemon = daemon_factory(sidecar(node, store))
    cluster.change_metadata("before-the-loss")
    daemon.wait_synced()
    node.kill()
    old_disk = shutil.copytree(node.metadata_log_dir, tmp_path / "old-disk")
    node.wipe()

    kraft_restore.restore(store, node)
    cluster.start().change_metadata("after-the-restore")
    daemon.wait_synced()
    assert daemon.metric("timeline", log="kraft") == 2

    old = cluster_factory(controllers=1, cluster_id=cluster.cluster_id, start=False)
    old.node(1).use_log_dirs(old_disk)
    old.start().change_metadata("from-the-old-controller")
    old_daemon = daemon_factory(sidecar(old.node(1), store))
    old_daemon.wait_synced()
    assert old_daemon.metric("timeline", log="kraft") == 1
    shown = logkeel("show", "--store", store, "--timeline", 2, "--json").out
    assert "before-the-loss" in shown and "after-the-restore" in shown
    assert "from-the-old-controller" not in shown

    # A second restore, even from the first timeline, leaps past the first restore.
    restored_epoch = cluster.quorum().epoch
    node.wipe()
    assert "--timeline" in kraft_restore.restore(store, node, status=2).err
    assert not kraft_restore.restore(store, node, "--timeline", 2, "--json").facts("newer_timeline")
    assert cluster.start().quorum().epoch > restored_epoch + 1_000_000


@pytest.mark.parametrize("release", RELEASES)
def test_a_dynamic_quorum_comes_up_on_new_ports_node_ids_and_directory_ids(
    release, request, cluster_factory, tmp_path
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1, brokers=1, dynamic=True)
    store, old, broker = tmp_path / "store", cluster.node(1), cluster.node(101)
    produce(cluster, cluster.create_topic("orders"), [b"kept"])
    old_address = old.controller_address
    broker.stop()
    cluster.remove_node(old)
    back_up_files(old.metadata_log_dir, store)

    new = [cluster.add_node(node_id, CONTROLLER) for node_id in (11, 12, 13)]
    voters = {f"VOTER_{n}": f"{node.id}@{node.controller_address}" for n, node in enumerate(new, 1)}
    book = Runbook(
        "new-hosts.md",
        STORE=store,
        PLAN=tmp_path / "plan",
        CONTROLLERS=old_address,
        BROKERS=broker.address(),
        **voters,
    )
    assert "controller.quorum.bootstrap.servers" in book.next(**at(new[0])).out
    book.on_each(map(at, new[1:]))
    cluster.start()
    book.finish(cluster)

    directories = {node_id: voter.directory_id for node_id, voter in cluster.quorum().voters.items()}
    assert directories == {node.id: node.directory_id for node in new}
    assert old.directory_id not in directories.values()
    assert consume(cluster, "orders") == [b"kept"]
    cluster.leader().kill()
    cluster.create_topic("after-a-failover")


@pytest.mark.long
def test_three_combined_nodes_return_although_one_has_lost_its_partitions_too(
    any_kafka_dist, cluster_factory, tmp_path
):
    cluster, store = cluster_factory(any_kafka_dist, combined=3, dynamic=True), tmp_path / "store"
    cluster.create_topic("orders", assignment=[[1, 2, 3]])
    produce(cluster, "orders", [b"kept"])
    cluster.wait_caught_up()
    for node in cluster.nodes:
        node.kill()
    back_up_files(cluster.node(2).metadata_log_dir, store)
    cluster.node(1).wipe()
    kept = {node.id: node.directory_id for node in cluster.nodes[1:]}
    for node in cluster.nodes[1:]:
        shutil.rmtree(node.metadata_partition_dir)

    for node in cluster.nodes:
        kraft_restore.restore(store, node, "--plan", tmp_path / "plan")
    cluster.start()
    kraft_restore.finish(cluster, "--store", store, "--plan", tmp_path / "plan")

    assert {node.id: node.directory_id for node in cluster.nodes[1:]} == kept
    assert consume(cluster, "orders") == [b"kept"]


@pytest.mark.long
def test_a_voter_that_is_restored_late_joins_under_running_brokers(
    any_kafka_dist, cluster_factory, daemon_factory, tmp_path
):
    cluster, store = cluster_factory(any_kafka_dist, controllers=3, brokers=2), tmp_path / "store"
    daemon = daemon_factory(sidecar(cluster.node(1), store))
    cluster.create_topic("orders", 2, 2, {"min.insync.replicas": 2})
    options = ["--plan", tmp_path / "plan"]
    with Load(cluster, "orders") as load:
        load.wait_for_more()
        daemon.wait_synced()
        for node in cluster.controllers:
            node.wipe()
        for node in cluster.controllers[:2]:
            plan = kraft_restore.restore(store, node, *options, "--json").json["plan"]
            assert plan["brokers"] and (plan["stops_all"], plan["must_be_down"]) == (False, [])
        for node in cluster.controllers[:2]:
            node.start()
        cluster.wait_ready()
        early = kraft_restore.check(store, tmp_path / "plan", cluster, "--json", wait="0s", status=1)
        assert early.checks["quorum"]["outcome"] == "failed" and "voter 3" in early.checks["quorum"]["detail"]
        kraft_restore.restore(store, cluster.node(3), *options)
        cluster.start()
        kraft_restore.check(store, tmp_path / "plan", cluster)
        load.wait_for_more()
    assert set(load.acknowledged) <= set(consume(cluster, "orders", 2))
    assert not describe_topics(cluster.node(101).address(), "orders").topics[0].error_code

    cluster.wait_caught_up()
    lost = cluster.followers()[0]
    lost.wipe()
    assert kraft_restore.restore(store, lost, *options, "--json", status=1).facts("quorum_alive")
