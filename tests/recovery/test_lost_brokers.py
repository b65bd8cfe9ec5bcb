"""Real Kafka behind a launcher, where brokers lose their disks with the controllers."""

import pytest

from tests.support.kafka.admin import commit_offsets
from tests.support.scenarios import kraft_restore as k
from tests.support.scenarios import tiered_cluster as t
from tests.support.scenarios.recovery import findings

VALUES = [b"%d" % number for number in range(10)]
LATER = [b"after the backup"]


def fill(cluster, launcher):
    """`saved` and `unsaved` are on the first broker alone."""
    first, second = (node.id for node in cluster.brokers)
    for topic, replicas in (("both", [first, second]), ("saved", [first]), ("unsaved", [first])):
        cluster.create_topic(topic, assignment=[replicas])
        k.produce(cluster, topic, VALUES)
    commit_offsets(cluster, "billing", {"saved": 4})
    t.back_up(cluster, launcher.store, ["both", "saved", "__consumer_offsets"])
    for topic in ("both", "saved"):
        k.produce(cluster, topic, LATER)
    commit_offsets(cluster, "billing", {"saved": len(VALUES) + 1})


def check_refill(cluster, result):
    assert result.facts("refilled")[0]["partitions"] == ["saved-0"]
    assert result.facts("partitions_lost") == [{"partitions": ["unsaved-0"]}]
    assert k.consume(cluster, "both") == VALUES + LATER and k.consume(cluster, "unsaved") == []
    t.write(cluster, "saved", ["new"], size=3)
    assert k.consume(cluster, "saved") == [*VALUES, b"new"]
    # The group had read past the backup's end, and must not skip what is written there now.
    assert list(t.read(cluster, "saved", start=-1000, **{"group.id": "billing"}).values()) == ["new"]


@pytest.mark.parametrize("release", k.RELEASES)
def test_one_broker_and_then_every_disk(release, request, cluster_factory, launcher_factory):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=1, brokers=2, log_dirs=2)
    launcher, (first, _) = launcher_factory(cluster), cluster.brokers
    fill(cluster, launcher)
    launcher.wipe([*cluster.controllers, first])
    launcher.launch([*cluster.controllers, first])
    launcher.wait_for([*cluster.controllers, first], "no_quorum")
    result = launcher.recover("--json", "--yes").result()
    assert findings(result)[:2] == ["majority_lost", "brokers_lost"]
    check_refill(cluster, result)

    t.back_up(cluster, launcher.store, ["both", "saved"])
    launcher.wipe(cluster.nodes)
    launcher.launch(cluster.nodes[:2])
    operator = launcher.recover("--json", "--yes", page="whole-cluster.md").says("Waiting for node 102.")
    launcher.launch(cluster.nodes[2:])
    result = operator.result()
    assert "every_disk_lost" in findings(result) and result.json["plan"]["source"]["timeline"] == 2
    assert k.consume(cluster, "both") == VALUES + LATER and k.consume(cluster, "saved") == [*VALUES, b"new"]


@pytest.mark.long
def test_a_broker_that_was_silent_turns_out_to_be_empty(kafka_dist, cluster_factory, launcher_factory):
    cluster = cluster_factory(kafka_dist, controllers=1, brokers=2)
    launcher, (first, second) = launcher_factory(cluster), cluster.brokers
    fill(cluster, launcher)
    launcher.wipe([*cluster.controllers, first])
    launcher.launch([*cluster.controllers, second])
    launcher.wait_for(cluster.controllers, "no_quorum")
    operator = launcher.recover("--yes", "--without-reports").says(f"Start Kafka on node {first.id},")
    cluster.quorum()
    operator.kill()
    launcher.launch([first])
    launcher.wait_for([first], "recovery_unfinished")
    result = launcher.recover("--json").result()
    assert findings(result)[0] == "resumed"
    check_refill(cluster, result)


@pytest.mark.long
def test_all_brokers_turn_out_to_be_empty(kafka_dist, cluster_factory, launcher_factory):
    cluster = cluster_factory(kafka_dist, controllers=1, brokers=2)
    launcher = launcher_factory(cluster)
    fill(cluster, launcher)
    launcher.wipe(cluster.nodes)
    launcher.launch(cluster.controllers)
    launcher.wait_for(cluster.controllers, "no_quorum")
    operator = launcher.recover("--json", "--yes", "--without-reports").says("Start Kafka on node 101, 102")
    cluster.quorum()
    launcher.launch(cluster.brokers)
    operator.says("Waiting for node 1.")
    launcher.launch(cluster.controllers, "--replace")
    assert "every_disk_lost" in findings(operator.result())
    assert k.consume(cluster, "both") == VALUES and t.committed(cluster, "billing") == {"saved": 4}


@pytest.mark.long
def test_three_combined_nodes_rebuild_themselves(kafka_dist, cluster_factory, launcher_factory, tmp_path):
    own = {1: {"metadata.log.dir": tmp_path / "metadata-1"}}
    cluster = cluster_factory(kafka_dist, combined=3, dynamic=True, log_dirs=2, node_properties=own)
    launcher = launcher_factory(cluster)
    cluster.create_topic("saved", 1, 3)
    k.produce(cluster, "saved", VALUES)
    t.back_up(cluster, launcher.store, ["saved"])
    launcher.wipe(cluster.nodes)
    launcher.launch(cluster.nodes, "--auto")
    launcher.wait_started(cluster.nodes)
    cluster.wait_ready()
    assert k.consume(cluster, "saved") == VALUES
    assert launcher.recover("--json").result().json["ok"]


@pytest.mark.long
def test_a_tiered_cluster_returns_and_no_remote_segment_is_deleted(
    kafka_dist, cluster_factory, launcher_factory, tmp_path
):
    bucket, dist = tmp_path / "bucket", kafka_dist.with_local_tiered_storage()
    cluster = cluster_factory(dist, combined=1, properties=t.local_storage(bucket))
    launcher = launcher_factory(cluster)
    cluster.create_topic("orders", config=t.TIERED)
    written = t.write(cluster, "orders", "abcd")
    end = t.wait_tiered(cluster, "orders")
    t.back_up(cluster, launcher.store)
    launcher.wipe(cluster.nodes)
    remote = t.objects(bucket)
    launcher.launch(cluster.nodes, "--auto")
    launcher.steps[1].says("tiered topics need a person")
    assert "deny deletes" in launcher.recover("--yes").result().out
    assert t.read(cluster, "orders") == {offset: label for offset, label in written.items() if offset < end}
    t.let_cleanup_run(cluster, bucket)
    assert remote <= t.objects(bucket)
