"""`--finish` on real Kafka, after a broker has lost its disk along with the controller."""

import asyncio
import shutil

import pytest

from logkeel.base.progress_bar import NoProgressBar
from logkeel.kafka.access import Endpoints, KafkaAccess, parse_address
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.restore.kraft.finish import release as finish
from logkeel.restore.kraft.finish.elections import Waivers
from logkeel.restore.kraft.hold import UNCLEAN
from tests.support.kafka.admin import delete_records
from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import RELEASES, consume, partition_of, produce
from tests.support.scenarios.tiered_cluster import back_up

VALUES = [b"%d" % number for number in range(100)]
STEPS = ("reorder_replicas", "elect_first_live", "alter_configs", "_delete_notes")


class Killed(Exception):
    pass


def finish_until_killed(cluster, monkeypatch, step):
    """It dies just after the first request of that step that changes something."""
    real = getattr(finish, step)

    async def dying(client, changes):
        await real(client, changes)
        if changes:
            raise Killed

    async def run():
        addresses = tuple(map(parse_address, cluster.bootstrap_servers.split(",")))
        access = KafkaAccess(brokers=Endpoints(addresses=addresses))
        async with Cluster(access) as client, QuorumClient(access) as quorum:
            await finish.Release(client, quorum, Waivers()).run(200, NoProgressBar(), print)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(finish, step, dying)
        asyncio.run(run())


def failures(result):
    return {each["name"]: each for each in result.json["checks"] if each["outcome"] == "failed"}


@pytest.mark.parametrize("release", RELEASES)
def test_records_outlive_a_wiped_leader_that_nobody_names_however_often_finish_is_killed(
    release, request, cluster_factory, tmp_path, monkeypatch
):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1, brokers=[2, 3])
    store, plan, killed, wiped = tmp_path / "store", tmp_path / "plan", cluster.node(2), cluster.node(3)
    cluster.create_topic("orders", assignment=[[3, 2]], config={"min.insync.replicas": 2, UNCLEAN: "true"})
    cluster.create_topic("expired", assignment=[[3, 2]])
    for topic in ("orders", "expired"):
        produce(cluster, topic, VALUES)
    delete_records(cluster, "expired", 100)
    kraft_restore.group_offset(cluster, commit=42)
    back_up(cluster, store, ())
    killed.kill()
    for node in (cluster.node(1), wiped):
        node.wipe()
    wiped.format()

    kraft_restore.restore(store, cluster.node(1), "--plan", plan)
    for node in (cluster.node(1), wiped):
        node.start()
    cluster.wait_ready()
    waiting = failures(kraft_restore.finish(cluster, "--json", wait="2s", status=1))
    assert (
        "broker 2" in waiting["held.absent"]["detail"]
        and "--without-broker 2" in waiting["held.absent"]["fix"]
    )
    cluster.start()
    assert (
        "--finish"
        in failures(kraft_restore.check(store, plan, cluster, "--json", wait="0s", status=1))["partitions"][
            "fix"
        ]
    )
    assert "broker 2: " in kraft_restore.finish(cluster, "--dry-run").out
    assert partition_of(killed, "orders").leader_id == -1

    for step in STEPS:
        finish_until_killed(cluster, monkeypatch, step)
    assert "No partition is held" in kraft_restore.finish(cluster, "--plan", plan).out
    wiped.kill()
    cluster.start()
    assert "quotas      all 0 match" in kraft_restore.check(store, plan, cluster).out

    assert consume(cluster, "orders") == VALUES
    cluster.wait_for_end("expired", 100)
    assert kraft_restore.group_offset(cluster) == 42
    assert partition_of(killed, "orders").replica_nodes == (3, 2)
    assert [kraft_restore.topic_config(cluster, topic, UNCLEAN) for topic in ("orders", "expired")] == [
        "true",
        "false",
    ]


@pytest.mark.long
def test_a_loss_takes_a_flag_and_the_check_stays_red_without_it(any_kafka_dist, cluster_factory, tmp_path):
    cluster = cluster_factory(any_kafka_dist, controllers=1, brokers=2)
    store, plan, (gone, wiped) = tmp_path / "store", tmp_path / "plan", cluster.brokers
    produce(cluster, cluster.create_topic("orders", 1, 2), VALUES)
    back_up(cluster, store, ("orders",))
    for node in cluster.nodes:
        node.wipe()
    kraft_restore.restore(store, cluster.node(1), "--plan", plan)
    wiped.format()
    for node in (cluster.node(1), wiped):
        node.start()
    cluster.wait_ready()

    without = ["--store", store, "--plan", plan, "--without-broker", gone.id, "--json"]
    assert (
        "--accept-loss=orders"
        in failures(kraft_restore.finish(cluster, *without, status=1))["held.short"]["fix"]
    )
    assert kraft_restore.finish(cluster, *without, "--accept-loss", "orders").json["ok"]
    produce(cluster, "orders", VALUES * 2)
    report = failures(kraft_restore.finish(cluster, *without, wait="0s", status=1))
    assert "orders-0 at 0 of 100" in report["records"]["detail"]


@pytest.mark.long
def test_records_outlive_two_nodes_that_each_lost_one_of_their_disks(
    any_kafka_dist, cluster_factory, tmp_path
):
    cluster = cluster_factory(any_kafka_dist, combined=3, log_dirs=2)
    store, plan = tmp_path / "store", tmp_path / "plan"
    topics = [cluster.create_topic(assignment=[[1, 2, 3]]) for _ in range(4)]
    for topic in topics:
        produce(cluster, topic, VALUES)
    back_up(cluster, store, ())
    cluster.close()
    *damaged, intact = cluster.nodes
    for node in damaged:
        shutil.rmtree(node.log_dirs[0])
    kraft_restore.set_log_aside(intact, tmp_path / "kept")

    for node in cluster.nodes:
        kraft_restore.restore(store, node, "--plan", plan)
    cluster.start()
    kraft_restore.finish(cluster, "--store", store, "--plan", plan)
    assert [consume(cluster, topic) for topic in topics] == [VALUES] * 4
