"""Real Kafka behind a launcher, whose controllers lose their disks in every way."""

import random
import time

import pytest
from confluent_kafka.admin import AclBindingFilter

from logkeel.base.times import iso_time
from tests.support.builders.kraft_disks import tree
from tests.support.cli import logkeel
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.kafka.controller_logs import moment_between_changes
from tests.support.kafka.wire import kafka_id
from tests.support.machine import wait_until
from tests.support.scenarios import kraft_restore as k
from tests.support.scenarios.recovery import findings, states

VALUES = [b"%d" % number for number in range(20)]
RELEASES = ["kafka_dist", "oldest_kafka_dist"]


def fill(cluster):
    ids = [node.id for node in cluster.brokers]
    cluster.create_topic("orders", assignment=[ids])
    k.produce(cluster, "orders", VALUES)


def back_up(daemon_factory, launcher):
    """Up to now, and no further."""
    daemon = daemon_factory(k.sidecar(launcher.cluster.leader(), launcher.store))
    daemon.wait_synced()
    daemon.kill()


def serves(cluster, values=VALUES):
    """All that it had, and a new record."""
    new = [kafka_id().encode()]
    k.produce(cluster, "orders", new)
    found = k.consume(cluster, "orders")
    return found[: len(values)] == values and found[-1:] == new


def test_three_voters_from_their_first_boot_through_a_lost_disk_and_a_lost_majority(
    kafka_dist, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(kafka_dist, start=False, controllers=3, brokers=1)
    launcher, (first, second, survivor) = launcher_factory(cluster), cluster.controllers
    launcher.launch(cluster.nodes)
    launcher.wait_started(cluster.nodes)
    cluster.wait_ready()
    fill(cluster)
    back_up(daemon_factory, launcher)
    before = tree(launcher.store)
    healthy = launcher.recover("--json").result()
    assert findings(healthy) == ["quorum_healthy"] and healthy.json["ok"] and tree(launcher.store) == before

    # Only the controllers' logs know this password, and no running broker tells it.
    k.results(cluster.admin().alter_user_scram_credentials([k.scram_user("late")]))
    cluster.wait_caught_up()
    second.pause()
    cluster.change_metadata()
    launcher.wipe([first])
    launcher.launch([first])
    launcher.steps[first.id].wait_for(lambda: launcher.steps[first.id].reason, "a reason to wait")
    assert launcher.steps[first.id].reason in ("majority_behind", "no_quorum")
    second.resume()
    launcher.wait_started([first])
    cluster.wait_ready()
    k.produce(cluster, "orders", [b"the broker is unfenced"])
    cluster.wait_caught_up()
    assert not (launcher.store / "recovery-plans").exists()

    pid = (broker := cluster.node(101)).pid
    launcher.wipe([first, second])
    launcher.launch([first, second])
    launcher.wait_for([first, second], "no_quorum")
    operators = [launcher.recover("--json", "--yes", page="lost-quorum.md") for _ in range(2)]
    for operator in operators:
        operator.says(f"Waiting for node {survivor.id}.")
    assert not (launcher.store / "recovery-plans").exists()
    launcher.launch([survivor], "--replace")
    # The slower one may find nothing left to do.
    results = [each for each in (operator.result() for operator in operators) if each.json["plan"]]
    assert len({each.json["plan"]["snapshot_sha256"] for each in results}) == 1
    assert len(list((launcher.store / "node-reports" / "written").iterdir())) == 1
    for result in results:
        assert "majority_lost" in findings(result) and set(states(result).values()) == {"serving"}
    assert broker.pid == pid
    assert "late" in cluster.admin().describe_user_scram_credentials().result()
    assert list(survivor.metadata_log_dir.glob("__cluster_metadata-0.*-stray/*.log"))
    assert serves(cluster)

    # The plan of that disaster is nothing to the next.
    launcher.wipe([first, second, survivor])
    launcher.launch([first])
    launcher.wait_for([first], "no_quorum")
    assert "logkeel recover" in launcher.steps[first.id].text
    assert not list(first.metadata_log_dir.glob("meta*"))


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_unattended_voters_recover_and_elect_twice(
    release, dynamic, request, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=3, brokers=2, dynamic=dynamic)
    launcher = launcher_factory(cluster)
    fill(cluster)
    for brokers_restart in (True, False):
        back_up(daemon_factory, launcher)
        launcher.wipe(cluster.controllers)
        if brokers_restart:
            launcher.launch(cluster.brokers[:1])
        launcher.launch(cluster.controllers, "--auto", "--bootstrap-servers", cluster.bootstrap_servers)
        if brokers_restart:
            launcher.wait_for(cluster.controllers[:1], "electing")
        launcher.wait_started(cluster.controllers)
        cluster.wait_ready()
        assert serves(cluster)
    launcher.wipe(cluster.brokers[:1])
    launcher.launch(cluster.brokers[:1])
    launcher.wait_started(cluster.brokers[:1])
    assert launcher.recover("--json").result().json["ok"]


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES)
def test_a_dynamic_quorum_from_its_first_boot_gets_advice_for_one_voter_and_does_without_another(
    release, request, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(request.getfixturevalue(release), start=False, combined=3, dynamic=True)
    launcher, (first, second, third) = launcher_factory(cluster), cluster.nodes
    voters = ",".join(f"{node.id}@{node.controller_address}:{kafka_id()}" for node in cluster.nodes)
    launcher.launch(cluster.nodes, format_args=("--initial-controllers", voters))
    launcher.wait_started(cluster.nodes)
    cluster.wait_ready()
    fill(cluster)
    back_up(daemon_factory, launcher)
    launcher.wipe([first])
    advised = cluster.wait_for(
        lambda: (
            (found := launcher.recover("--json", page="lost-disk.md").result(None)).json["ok"]
            and found.checks["quorum"]["outcome"] == "warning"
            and found
        ),
        "the advice",
    )
    assert "remove-controller" in advised.checks["quorum"]["fix"] and advised.json["plan"] is None

    launcher.wipe([second])
    launcher.launch([second])
    launcher.launch([third], "--replace")
    launcher.wait_for([third], "replacing")
    waiting = launcher.recover("--json", "--yes", "--wait", "3s").result(1)
    assert states(waiting) == {1: "must_report", 2: "waiting_empty", 3: "waiting_with_data"}
    done = launcher.recover("--json", "--yes", "--without-node", first.id).result()
    assert states(done) == {1: "left_out", 2: "serving", 3: "serving"} and serves(cluster)


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("captured", [True, False])
def test_a_formatted_quorum_gives_way_and_partitions_that_were_set_aside_return(
    release, captured, request, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1, brokers=2)
    launcher, (controller,), (joined, empty) = launcher_factory(cluster), cluster.controllers, cluster.brokers
    fill(cluster)
    back_up(daemon_factory, launcher)
    launcher.stop([joined])
    launcher.wipe([controller, empty])
    k.format_controllers(cluster)
    for _ in range(3):
        controller.kill()
        controller.start()
        cluster.quorum()
    joined.start()
    wait_until(
        lambda: list(joined.log_dirs[0].glob("orders-0.*-stray")), "the partition to be set aside", 200
    )
    if captured:
        back_up(daemon_factory, launcher)
    launcher.launch([empty])
    launcher.wait_for([empty], "quorum_formatted")

    operator = launcher.recover("--json", "--yes", page="formatted-quorum.md")
    operator.says(f"Waiting for node {controller.id}, {joined.id}.")
    launcher.launch([controller, joined], "--replace")
    result = operator.result()
    assert findings(result)[0] == "formatted" and ("timeline_chosen" in findings(result)) == captured
    assert result.json["plan"]["source"]["timeline"] == 1 and serves(cluster)


@pytest.mark.long
def test_what_only_restarted_brokers_know_is_not_given_up_unasked(
    kafka_dist, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(kafka_dist, controllers=1, brokers=1, properties=AUTHORIZER)
    launcher = launcher_factory(cluster)
    k.results(cluster.admin().create_acls([k.acl("revoked")]))
    back_up(daemon_factory, launcher)
    k.results(cluster.admin().delete_acls([k.acl("revoked", AclBindingFilter)]))
    fill(cluster)
    launcher.stop(cluster.brokers)
    launcher.wipe(cluster.controllers)
    launcher.launch(cluster.nodes, "--auto", "--bootstrap-servers", cluster.bootstrap_servers)
    launcher.steps[1].says("no broker runs")
    operator = launcher.recover("--json", "--yes").says("Waiting for node 101.")
    launcher.launch(cluster.brokers, "--replace")
    operator.result()
    assert k.principals(cluster) == [] and serves(cluster)


@pytest.mark.long
def test_a_rewind_stops_everything_and_is_not_asked_for_twice(
    kafka_dist, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(kafka_dist, controllers=1, brokers=2)
    launcher = launcher_factory(cluster)
    fill(cluster)
    at = moment_between_changes(cluster)
    k.results(cluster.admin().alter_user_scram_credentials([k.scram_user("intruder")]))
    back_up(daemon_factory, launcher)
    moment = {"page": "rewind.md", "MOMENT": iso_time(at)}
    before = tree(launcher.store)
    preview = launcher.recover("--json", "--dry-run", **moment).result()
    assert preview.facts("undone") and set(states(preview).values()) == {"must_stop"}
    assert tree(launcher.store) == before

    operator = launcher.recover("--json", **moment).says("Waiting for node 1, 101, 102.")
    launcher.launch(cluster.nodes, "--replace")
    operator.says("Carry out this plan?").answer("y\n" * 3)
    operator.result()
    assert not cluster.admin().describe_user_scram_credentials().result() and serves(cluster)
    assert findings(launcher.recover("--json", **moment).result()) == ["quorum_healthy"]


@pytest.mark.long
def test_a_range_of_records_is_dropped_and_later_ones_are_kept(
    kafka_dist, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(kafka_dist, combined=1)
    launcher = launcher_factory(cluster)
    fill(cluster)
    back_up(daemon_factory, launcher)
    first = cluster.quorum().high_watermark
    k.results(cluster.admin().alter_user_scram_credentials([k.scram_user("a"), k.scram_user("b")]))
    last = cluster.quorum().high_watermark - 1
    k.results(cluster.admin().alter_user_scram_credentials([k.scram_user("kept")]))
    operator = launcher.recover("--yes", page="poison-record.md", OFFSET=f"{first}-{last}")
    operator.says("Waiting for node 1.")
    launcher.launch(cluster.nodes, "--replace")
    operator.result()
    assert cluster.admin().describe_user_scram_credentials().result().keys() == {"kept"} and serves(cluster)


@pytest.mark.long
@pytest.mark.parametrize("dynamic", [False, True])
def test_other_voters_take_over(dynamic, kafka_dist, cluster_factory, daemon_factory, launcher_factory):
    cluster = cluster_factory(kafka_dist, controllers=1, brokers=1, dynamic=dynamic)
    launcher = launcher_factory(cluster)
    fill(cluster)
    back_up(daemon_factory, launcher)
    cluster.remove_node(cluster.node(1))
    new = [cluster.add_node(node, "controller") for node in (11, 12, 13)]
    launcher.launch(new)
    voters = {f"VOTER_{n}": f"{node.id}@{node.controller_address}" for n, node in enumerate(new, 1)}
    operator = launcher.recover("--yes", "--without-node", 1, page="new-hosts.md", **voters)
    operator.says("101 MUST BE RESTARTED")
    launcher.launch(cluster.brokers)
    operator.result()
    assert cluster.quorum().voters.keys() == {11, 12, 13} and serves(cluster)


@pytest.mark.long
def test_a_new_cluster_starts_only_on_purpose_and_is_then_the_one_that_is_recovered(
    kafka_dist, cluster_factory, daemon_factory, launcher_factory
):
    cluster = cluster_factory(kafka_dist, combined=1)
    launcher = launcher_factory(cluster)
    cluster.create_topic("old")
    back_up(daemon_factory, launcher)
    assert "lives" in launcher.recover("--start-empty", "--yes").result(1).err
    launcher.wipe(cluster.nodes)
    launcher.launch(cluster.nodes)
    launcher.wait_for(cluster.nodes, "no_quorum")
    launcher.recover("--start-empty", "--yes").result()
    launcher.wait_started(cluster.nodes)
    cluster.wait_ready()
    cluster.create_topic("new")
    back_up(daemon_factory, launcher)
    assert "formatted" not in logkeel("status", "--store", launcher.store).out

    launcher.wipe(cluster.nodes)
    launcher.launch(cluster.nodes)
    launcher.wait_for(cluster.nodes, "no_quorum")
    assert launcher.recover("--json", "--yes").result().topics.keys() == {"new"}


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_recover_and_prestart_are_killed_at_random(
    seed, kafka_dist, cluster_factory, daemon_factory, launcher_factory
):
    chance = random.Random(seed)
    cluster = cluster_factory(kafka_dist, controllers=3, brokers=2, dynamic=bool(seed % 2))
    launcher = launcher_factory(cluster)
    fill(cluster)
    back_up(daemon_factory, launcher)
    launcher.stop(cluster.brokers)
    launcher.wipe([*cluster.controllers, chance.choice(cluster.brokers)])
    launcher.launch(cluster.nodes, "--replace")
    for cue in ("What has happened", "Snapshot", "NODE", "is written", "serves"):
        operator = launcher.recover("--yes")
        operator.wait_for(lambda: cue in operator.text or operator.process.poll() is not None, cue)  # noqa: B023
        time.sleep(chance.random())
        operator.kill()
        waiting = [node for node in cluster.nodes if launcher.steps[node.id].process.poll() is None]
        launcher.launch([node for node in waiting if chance.random() < 0.6], "--replace")
    assert launcher.recover("--json", "--yes").result().json["ok"] and serves(cluster)
    assert (
        len(
            {
                path.name
                for node in cluster.controllers
                for path in node.metadata_partition_dir.glob("0*-0001*.checkpoint")
            }
        )
        == 1
    )
