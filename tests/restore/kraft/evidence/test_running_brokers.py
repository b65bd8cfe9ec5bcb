"""The backup is stale, and running brokers tell the rest over the network."""

import pytest
from confluent_kafka import admin as a

from logkeel.restore.kraft.hold import UNCLEAN
from tests.support.builders.kraft_disks import tree
from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import alter_config, results
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.kafka.controller_logs import moment_between_changes
from tests.support.kafka.secured import documented_acls
from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import RELEASES, Load, codes, consume, produce
from tests.support.scenarios.tiered_cluster import back_up

VALUES = [b"%d" % number for number in range(20)]


@pytest.mark.parametrize("release", RELEASES)
def test_what_brokers_know_and_the_backup_lacks_is_kept_and_they_stay_up(
    release, request, cluster_factory, daemon_factory, tmp_path
):
    cluster = cluster_factory(
        request.getfixturevalue(release), controllers=1, brokers=2, properties=AUTHORIZER
    )
    store, plan, node, admin = tmp_path / "store", tmp_path / "plan", cluster.node(1), cluster.admin()
    daemon = daemon_factory(kraft_restore.sidecar(node, store))
    cluster.create_topic("orders", 1, 2, {"retention.ms": 111111111, "max.message.bytes": 222222})
    for name in ("remade", "deleted"):
        cluster.create_topic(name, 1, 2)
    results(admin.create_acls([kraft_restore.acl("revoked")]))
    moment = moment_between_changes(cluster)
    cluster.change_metadata("early")
    daemon.wait_synced()
    daemon.kill()

    for name in ("remade", "deleted"):
        cluster.delete_topic(name)
    for name in ("remade", "late"):
        produce(cluster, cluster.create_topic(name, 1, 2, {"retention.ms": -1, UNCLEAN: "true"}), VALUES)
    results(admin.create_partitions([a.NewPartitions("orders", 2)]))
    alter_config(cluster, "topic", "orders", "retention.ms", "999999999")
    reset = a.ConfigEntry("max.message.bytes", None, incremental_operation=a.AlterConfigOpType.DELETE)
    results(
        admin.incremental_alter_configs([a.ConfigResource("topic", "orders", incremental_configs=[reset])])
    )
    alter_config(cluster, "broker", "102", "log.cleaner.backoff.ms", "777")
    results(admin.delete_acls([kraft_restore.acl("revoked", a.AclBindingFilter)]))
    results(admin.create_acls([kraft_restore.acl("granted")]))
    login = a.ScramCredentialInfo(a.ScramMechanism.SCRAM_SHA_256, 4096)
    results(
        admin.alter_user_scram_credentials([a.UserScramCredentialUpsertion("newcomer", login, b"sesame")])
    )
    cluster.change_metadata("late")
    cluster.wait_applied()
    ids, pids = (
        [kraft_restore.topic_id(cluster, name) for name in ("remade", "late")],
        [b.pid for b in cluster.brokers],
    )

    with Load(cluster, "orders") as load:
        load.wait_for_more()
        node.wipe()
        before = tree(store)
        rewind = kraft_restore.restore(store, node, "--plan", plan, "--at", moment, "--json", status=1).json
        assert codes(rewind["refusals"]) == ["brokers_running"]
        assert not node.metadata_log_dir.exists() and not plan.exists() and tree(store) == before

        # One address is enough, under any name: that broker names the others.
        alias = cluster.brokers[0].address().replace("127.0.0.1", "localhost")
        made = kraft_restore.restore(
            store, node, "--plan", plan, "--json", "--bootstrap-servers", alias
        ).json["plan"]
        cluster.start()
        report = kraft_restore.check(store, plan, cluster).out
        load.wait_for_more()

    assert (made["held"], made["staying"], made["must_be_down"]) == (0, [101, 102], [])
    warnings = {each["code"]: each for each in made["warnings"]}
    assert warnings["users_not_learned"]["users"] == ["newcomer"]
    assert "not_learnable" in warnings and "deleted" not in admin.list_topics(timeout=60).topics
    assert {each["kind"] for each in made["learned"]} == {"topic", "partition", "config", "acl", "quota"}
    assert not load.errors and [broker.pid for broker in cluster.brokers] == pids
    assert sorted(consume(cluster, "orders", 2)) == sorted(load.acknowledged)
    assert consume(cluster, "late") == consume(cluster, "remade") == VALUES
    assert [kraft_restore.topic_id(cluster, name) for name in ("remade", "late")] == ids
    assert kraft_restore.topic_config(cluster, "orders", "retention.ms") == "999999999"
    assert kraft_restore.topic_config(cluster, "orders", "max.message.bytes") != "222222"
    assert kraft_restore.topic_config(cluster, "late", UNCLEAN) == "true"
    own = results(admin.describe_configs([a.ConfigResource("broker", "102")]))[0]
    assert own["log.cleaner.backoff.ms"].value == "777"
    assert kraft_restore.principals(cluster) == ["User:granted"] and "quotas      all 2 match" in report


def test_a_broker_that_restarted_after_the_backups_end_is_named_and_nothing_is_green_before(
    cluster_factory, tmp_path
):
    cluster = cluster_factory(controllers=1, brokers=2, properties={"broker.session.timeout.ms": 12_000})
    store, plan, restarted = tmp_path / "store", tmp_path / "plan", cluster.node(102)
    produce(cluster, cluster.create_topic("solo", assignment=[[restarted.id]]), VALUES)
    back_up(cluster, store, ())
    restarted.stop()
    cluster.start()
    cluster.node(1).wipe()
    kraft_restore.restore(store, cluster.node(1), "--plan", plan)
    cluster.start(wait=False).quorum()

    checks = kraft_restore.finish(
        cluster, "--store", store, "--plan", plan, "--json", wait="10s", status=1
    ).json["checks"]
    assert "broker 102 runs, and is fenced" in [each["detail"] for each in checks]
    restarted.kill()
    cluster.start()
    assert consume(cluster, "solo") == VALUES


@pytest.mark.long
def test_the_documented_acls_suffice_and_a_login_that_cannot_see_a_topic_is_refused(
    any_kafka_dist, cluster_factory, tmp_path
):
    users = 'user_controller-restore="a" user_blinkered="a"'
    jaas = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
    plain = {"sasl.enabled.mechanisms": "PLAIN", "listener.name.login.plain.sasl.jaas.config": jaas}
    shape = {"controllers": 1, "brokers": 2, "listeners": {"LOGIN": "SASL_PLAINTEXT"}}
    cluster = cluster_factory(any_kafka_dist, properties=AUTHORIZER | plain, **shape)
    store, plan, node, (killed, running) = (
        tmp_path / "store",
        tmp_path / "plan",
        cluster.node(1),
        cluster.brokers,
    )
    granted = [acl[1:] for acl in documented_acls() if acl[0] == "controller-restore"]
    bindings = [
        a.AclBinding(
            kind,
            name,
            a.ResourcePatternType.LITERAL,
            f"User:{user}",
            "*",
            operation,
            a.AclPermissionType.ALLOW,
        )
        for user, topic in (("controller-restore", "*"), ("blinkered", "orders"))
        for kind, every, operation in granted
        for name in [topic if kind is a.ResourceType.TOPIC else every]
    ]
    results(cluster.admin().create_acls(bindings))
    cluster.create_topic("orders", 1, 2)
    back_up(cluster, store, ())
    produce(cluster, cluster.create_topic("late", assignment=[[killed.id, running.id]]), VALUES)
    killed.kill()
    node.wipe()

    def run_as(user, *options, status=0):
        login = {"mechanism": "PLAIN", "username": user, "password": "a"}
        kafka = {
            "bootstrap_servers": cluster.addresses("LOGIN"),
            "security_protocol": "SASL_PLAINTEXT",
            "sasl": login,
        }
        config = write_config(tmp_path / "config.yaml", {"store": {"url": store}, "kafka": kafka})
        return logkeel(
            "restore", "kraft", "--config", config, "--plan", plan, "--yes", *options, status=status
        )

    where = ["--node-id", node.id, "--to", node.metadata_log_dir]
    assert "late-0" in run_as("blinkered", *where, status=1).out and not plan.exists()
    run_as("controller-restore", *where)
    cluster.start()
    assert "not authorized" in run_as("blinkered", "--finish", status=1).err
    run_as("controller-restore", "--finish", "--wait", "200s")
    assert consume(cluster, "late") == VALUES
