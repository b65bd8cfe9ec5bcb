"""The backup lacks a leader change, an ISR shrink, a new topic and a block of producer ids."""

import datetime
import shutil
from dataclasses import dataclass

import pytest
from kio.schema.init_producer_id.v4.request import InitProducerIdRequest

from tests.support.cli import Daemon
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.wire import Connection
from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import consume, partition_of, produce

EARLY, LATE = [b"early-%d" % n for n in range(5)], [b"late-%d" % n for n in range(5)]


@dataclass(frozen=True)
class Disaster:
    cluster: Cluster
    store: object
    saved: object
    leader_epoch: int
    producer_id: int
    late_topic_id: str


def new_producer_id(broker):
    request = InitProducerIdRequest(transactional_id=None, transaction_timeout=datetime.timedelta(minutes=1))

    def granted():
        with Connection(broker.address(), timeout=60) as connection:
            reply = connection.call(request)
        return not reply.error_code and [reply.producer_id]

    return broker.cluster.wait_for(granted, "a producer id")[0]


@pytest.fixture(scope="module", params=kraft_restore.RELEASES)
def prepared(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("lost-tail")
    with Cluster(request.getfixturevalue(request.param), root, controllers=1, brokers=2) as cluster:
        lagging, fullest = cluster.brokers
        with Daemon(root / "daemon", kraft_restore.sidecar(cluster.node(1), root / "store")) as daemon:
            cluster.create_topic("orders", assignment=[[lagging.id, fullest.id]])
            produce(cluster, "orders", EARLY)
            daemon.wait_synced()
        lagging.stop()
        cluster.wait_for(
            lambda: partition_of(fullest, "orders").isr_nodes == (fullest.id,), "the ISR to shrink"
        )
        produce(cluster, "orders", LATE, **{"enable.idempotence": True})
        cluster.create_topic("late", assignment=[[fullest.id]], config={"retention.ms": 987654321})
        produce(cluster, "late", LATE)
        disaster = Disaster(
            cluster=cluster,
            store=root / "store",
            saved=root / "saved",
            leader_epoch=partition_of(fullest, "orders").leader_epoch,
            producer_id=new_producer_id(fullest),
            late_topic_id=kraft_restore.topic_id(cluster, "late"),
        )
        cluster.wait_caught_up()
        cluster.close()
        for broker in cluster.brokers:
            shutil.copytree(broker.metadata_log_dir, disaster.saved / str(broker.id))
        yield disaster


@pytest.fixture
def disaster(prepared):
    """Every node is down, the controller's disk is empty, and the brokers' are as they were."""
    for node in prepared.cluster.nodes:
        node.wipe()
    for broker in prepared.cluster.brokers:
        shutil.copytree(prepared.saved / str(broker.id), broker.metadata_log_dir)
    yield prepared
    prepared.cluster.close()


def salvage(cluster):
    return [f"--salvage={broker.metadata_log_dir}" for broker in cluster.brokers]


def finish(disaster, plan, *options):
    return kraft_restore.finish(disaster.cluster, "--store", disaster.store, "--plan", plan, *options)


def start_the_lagging_broker_first(cluster):
    cluster.node(1).start()
    cluster.brokers[0].start()
    cluster.wait_ready()
    cluster.start()


def test_with_salvage_nothing_is_lost(disaster, tmp_path):
    cluster, plan = disaster.cluster, tmp_path / "plan"
    made = kraft_restore.restore(disaster.store, cluster.node(1), "--plan", plan, *salvage(cluster), "--json")
    source = made.json["plan"]["source"]
    assert f"; {source['cut'] - source['backup_cut']} offsets are salvaged" in made.err
    assert not made.facts("tail_unseen")
    start_the_lagging_broker_first(cluster)
    finish(disaster, plan, *salvage(cluster))

    assert consume(cluster, "orders") == EARLY + LATE
    assert consume(cluster, "late") == LATE
    assert kraft_restore.topic_config(cluster, "late", "retention.ms") == "987654321"
    assert partition_of(cluster.brokers[0], "orders").leader_epoch >= disaster.leader_epoch
    assert new_producer_id(cluster.brokers[0]) > disaster.producer_id


def test_with_no_evidence_nothing_is_erased_and_a_second_restore_serves_the_newer_topic(disaster, tmp_path):
    cluster, plan = disaster.cluster, tmp_path / "plan"
    made = kraft_restore.restore(disaster.store, cluster.node(1), "--plan", plan, "--json")
    assert made.facts("tail_unseen") == [{"brokers": [101, 102]}]
    start_the_lagging_broker_first(cluster)
    assert finish(disaster, plan, "--json").checks["strays"]["outcome"] == "warning"

    assert partition_of(cluster.brokers[0], "orders").leader_epoch > disaster.leader_epoch
    assert new_producer_id(cluster.brokers[1]) > disaster.producer_id
    produce(cluster, "orders", [b"after"], **{"enable.idempotence": True})
    assert consume(cluster, "orders") == [*EARLY, *LATE, b"after"]
    report = kraft_restore.check(disaster.store, plan, cluster, *salvage(cluster), status=1).out
    assert "late-0." in report and "-stray" in report

    cluster.close()
    cluster.node(1).wipe()
    again = kraft_restore.restore(
        disaster.store, cluster.node(1), "--plan", tmp_path / "again", *salvage(cluster)
    )
    assert kraft_restore.run_renames(again.out) == 1
    cluster.start()
    finish(disaster, tmp_path / "again", *salvage(cluster))
    assert [consume(cluster, topic) for topic in ("late", "orders")] == [LATE, [*EARLY, *LATE, b"after"]]


@pytest.mark.long
def test_partition_directories_alone_give_the_fullest_leader_and_an_adopted_topic(disaster, tmp_path):
    cluster, plan = disaster.cluster, tmp_path / "plan"
    for broker in cluster.brokers:
        shutil.rmtree(broker.metadata_partition_dir)
    made = kraft_restore.restore(disaster.store, cluster.node(1), "--plan", plan, *salvage(cluster), "--json")
    assert made.facts("adopted") == [{"topic": "late", "partitions": 1}]
    start_the_lagging_broker_first(cluster)
    finish(disaster, plan, *salvage(cluster))

    assert consume(cluster, "orders") == EARLY + LATE
    assert consume(cluster, "late") == LATE
    assert kraft_restore.topic_id(cluster, "late") == disaster.late_topic_id
