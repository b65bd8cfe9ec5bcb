"""The runbook on real Kafka: two brokers, LocalTieredStorage, and every disk deleted."""

import shlex

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka import admin as a

from tests.support.cli import logkeel
from tests.support.kafka.admin import commit_offsets, results
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.kafka.topic_capture import consume
from tests.support.scenarios import tiered_cluster as t
from tests.support.scenarios.kraft_restore import Runbook, acl, principals, topic_config, topic_id

COMMANDS = "_confluent-ksql-prod_command_topic"
SCRAM = {
    "sasl.enabled.mechanisms": "SCRAM-SHA-256",
    "listener.name.secure.scram-sha-256.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
}
CAPTURED = [t.METADATA, COMMANDS, "__consumer_offsets"]


def as_alice(cluster):
    return {
        "bootstrap.servers": cluster.addresses("SECURE"),
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": "alice",
        "sasl.password": "wonder",
    }


def fill(cluster):
    """Returns what a consumer gets of the tiered records, and where they end."""
    cluster.create_topic("orders", 2, 2, t.TIERED | {"retention.ms": 3_600_000})
    cluster.create_topic(COMMANDS, 1, 2, {"retention.ms": -1})
    cluster.create_topic("clicks", 3, 2, {"max.message.bytes": 12345})
    login = a.ScramCredentialInfo(a.ScramMechanism.SCRAM_SHA_256, 4096)
    results(
        cluster.admin().alter_user_scram_credentials(
            [a.UserScramCredentialUpsertion("alice", login, b"wonder")]
        )
    )
    results(cluster.admin().create_acls([acl("alice")]))

    orders = t.write(cluster, "orders", "abc")
    t.move_leader(cluster, "orders")
    client = t.transactional(cluster, "shop")
    client.begin_transaction()
    t.send(client, "orders", ["aborted"])
    t.send(client, COMMANDS, ["aborted"], size=10)
    client.abort_transaction(200)
    client.begin_transaction()
    orders |= t.send(client, "orders", "de")
    t.send(client, COMMANDS, ["create"], size=10)
    client.commit_transaction(200)
    t.move_leader(cluster, "orders")
    orders |= t.write(cluster, "orders", "fgh")
    end = t.wait_tiered(cluster, "orders")
    client.begin_transaction()
    t.send(client, "orders", "xyz", 1)
    client.abort_transaction(200)
    assert t.wait_tiered(cluster, "orders", 1) == 2  # the marker is only on the brokers' disks

    t.write(cluster, "clicks", "xy", size=10)
    commit_offsets(cluster, "billing", {"orders": 2, "clicks": 2})
    commit_offsets(cluster, "ahead", {"orders": max(orders) + 1})
    assert t.committed(cluster, "billing") == {"orders": 2, "clicks": 2}
    client.begin_transaction()
    t.send(client, COMMANDS, ["unfinished"], size=10)
    consumer = Consumer({"group.id": "billing"})
    client.send_offsets_to_transaction(
        [TopicPartition("orders", 0, 5)], consumer.consumer_group_metadata(), 200
    )
    consumer.close()
    return {offset: label for offset, label in orders.items() if offset < end}, end


@pytest.mark.parametrize("release", ["kafka_dist", pytest.param("oldest_kafka_dist", marks=pytest.mark.long)])
def test_the_runbook_brings_back_a_tiered_cluster(
    release, request, cluster_factory, daemon_factory, tmp_path
):
    store, bucket, to = tmp_path / "store", tmp_path / "bucket", tmp_path / "restored"
    cluster = cluster_factory(
        request.getfixturevalue(release).with_local_tiered_storage(),
        controllers=1,
        brokers=2,
        log_dirs=2,
        listeners={"SECURE": "SASL_PLAINTEXT"},
        properties=AUTHORIZER | SCRAM | t.local_storage(bucket, replicas=2),
    )
    orders, end = fill(cluster)
    commands, ids = consume(cluster.bootstrap_servers, COMMANDS), topic_id(cluster, "orders")
    identities = t.directory_ids(cluster)
    t.back_up(cluster, store)
    t.lose_every_disk(cluster)
    remote = t.objects(bucket)

    runbook = Runbook("whole-cluster.md", STORE=store, DIR=to, PLAN=tmp_path / "plan.json")
    runbook.next()
    assert "nothing was changed" in runbook.next().out
    assert not to.exists()
    plan = runbook.next(
        NODE_ID=1, CONTROLLERS=cluster.bootstrap_controllers, BROKERS=cluster.bootstrap_servers
    ).out
    runbook.on_each({"NODE_ID": node.id} for node in cluster.brokers)
    rows = {line.split()[0]: line for line in plan.splitlines() if line.startswith("  ")}
    assert f"up to an offset  0: 0-{end - 1}, 1: 0-1;" in rows["orders"]
    assert "all of it" in rows[COMMANDS]
    assert "definition only" in rows["clicks"]
    assert "may return aborted records" not in plan
    epochs = next(to.glob("node-101/*/orders-0/leader-epoch-checkpoint")).read_text().splitlines()
    assert int(epochs[1]) >= 3

    t.boot(cluster, to, tmp_path / "plan.json")
    checked = runbook.finish(cluster).out
    assert "each has a leader and a full ISR" in checked
    assert identities == t.directory_ids(cluster)

    assert topic_id(cluster, "orders") == ids
    assert t.read(cluster, "orders") == orders
    assert t.read(cluster, "orders", 1) == {}
    assert t.read(cluster, "orders", **as_alice(cluster)) == orders
    assert principals(cluster) == ["User:alice"]
    assert consume(cluster.bootstrap_servers, COMMANDS) == commands
    assert list(t.read(cluster, COMMANDS).values()) == ["create"]
    assert consume(cluster.bootstrap_servers, "clicks", 3) == []
    assert topic_config(cluster, "clicks", "max.message.bytes") == "12345"
    assert t.committed(cluster, "billing") == {"orders": 2, "clicks": 0}
    assert t.committed(cluster, "ahead") == {"orders": end}
    assert min(t.read(cluster, "orders", start=-1000, **{"group.id": "billing"})) == 2

    daemon = daemon_factory(t.capture(cluster, store, CAPTURED))
    assert list(t.write(cluster, COMMANDS, ["drop"], size=10).values()) == ["drop"]
    assert list(t.read(cluster, COMMANDS).values()) == ["create", "drop"]
    written = t.write(cluster, "orders", "ijk")
    assert min(written) == end
    second_end = t.wait_tiered(cluster, "orders")
    t.move_leader(cluster, "orders")
    t.let_cleanup_run(cluster, bucket)
    assert t.read(cluster, "orders") == orders | written
    assert remote <= t.objects(bucket)

    (command,) = (shlex.split(line) for line in checked.splitlines() if "kafka-configs.sh" in line)
    assert topic_config(cluster, "orders", "retention.ms") == "-1"
    package = "org.apache.kafka.tools" if cluster.dist.release >= (4, 4) else "kafka.admin"
    cluster.dist.run(f"{package}.ConfigCommand", *command[1:])
    cluster.wait_for(
        lambda: topic_config(cluster, "orders", "retention.ms") == "3600000", "retention to return"
    )

    for log in ("kraft", *(f"topics/{name}" for name in CAPTURED)):
        daemon.wait_synced(log)
    assert daemon.metric("timeline", log="kraft") == 2
    assert daemon.metric("timeline", log=f"topics/{t.METADATA}") == 2
    daemon.terminate()
    again = t.restore(store, tmp_path / "again", "--timeline", 2, "--dry-run", "--json").topics["orders"]
    assert (again["returns"], again["detail"].split(";")[0]) == (
        "up-to-offset",
        f"0: 0-{second_end - 1}, 1: 0-1",
    )
    stale = logkeel(
        "restore",
        "cluster",
        "--store",
        store,
        "--plan",
        tmp_path / "plan.json",
        "--to",
        tmp_path / "again",
        "--json",
        status=1,
    )
    assert stale.facts("plan_spent") == [{"timeline": 2}]
