"""First starts that go otherwise than the runbook says."""

import pytest
from confluent_kafka import ElectionType, TopicPartition

from tests.support.kafka.wire import describe_topics
from tests.support.scenarios import tiered_cluster as t

pytestmark = pytest.mark.long


def rebuilt(cluster, tmp_path, replicas=1):
    """Returns the tiered labels and the remote files. The nodes are down, on their restored directories."""
    cluster.create_topic("orders", 1, replicas, t.TIERED)
    orders = t.write(cluster, "orders", "abc")
    del orders[t.wait_tiered(cluster, "orders")]
    t.back_up(cluster, tmp_path / "store")
    t.lose_every_disk(cluster)
    t.restore(tmp_path / "store", tmp_path / "to")
    t.mount(cluster, tmp_path / "to")
    return orders, t.objects(tmp_path / "bucket")


def test_one_broker_alone_serves_and_deletes_nothing_below_the_minimum_isr(
    cluster_factory, kafka_dist, tmp_path
):
    properties = t.local_storage(tmp_path / "bucket", replicas=2)
    properties["rlmm.config.remote.log.metadata.topic.min.isr"] = 2
    cluster = cluster_factory(
        kafka_dist.with_local_tiered_storage(), combined=1, brokers=1, properties=properties
    )
    orders, remote = rebuilt(cluster, tmp_path, replicas=2)
    first = cluster.nodes[0]
    first.start()
    cluster.wait_ready()

    def all_led():
        topics = describe_topics(first.address(), "orders", t.METADATA).topics
        leaderless = [
            TopicPartition(x.name, p.partition_index) for x in topics for p in x.partitions if p.leader_id < 0
        ]
        if leaderless:
            cluster.admin().elect_leaders(ElectionType.UNCLEAN, leaderless).exception()
        return not leaderless

    cluster.wait_for(all_led, "leaders")
    assert t.read(cluster, "orders") == orders
    cluster.start()
    t.let_cleanup_run(cluster, tmp_path / "bucket")
    t.check(tmp_path / "store", tmp_path / "to", cluster)
    assert remote <= t.objects(tmp_path / "bucket")


def test_without_the_seeded_epochs_kafka_deletes_and_the_check_says_so(cluster_factory, kafka_dist, tmp_path):
    properties = t.local_storage(tmp_path / "bucket")
    cluster = cluster_factory(kafka_dist.with_local_tiered_storage(), combined=1, properties=properties)
    _, remote = rebuilt(cluster, tmp_path)
    (tmp_path / "to" / "node-1" / "orders-0" / "leader-epoch-checkpoint").unlink()
    cluster.start()
    t.let_cleanup_run(cluster, tmp_path / "bucket")
    assert not remote <= t.objects(tmp_path / "bucket")
    report = t.check(tmp_path / "store", tmp_path / "to", cluster, status=1).out
    assert "Kafka has set out to delete 1 segment(s) of orders-0" in report


def test_a_brief_start_without_the_tiered_settings_deletes_nothing(cluster_factory, kafka_dist, tmp_path):
    properties = t.local_storage(tmp_path / "bucket")
    cluster = cluster_factory(kafka_dist.with_local_tiered_storage(), combined=1, properties=properties)
    orders, remote = rebuilt(cluster, tmp_path)
    node = cluster.nodes[0]
    node.properties["remote.log.storage.system.enable"] = False
    cluster.start()
    node.stop()
    node.properties.clear()
    cluster.start()
    t.let_cleanup_run(cluster, tmp_path / "bucket")
    assert t.read(cluster, "orders") == orders
    assert remote <= t.objects(tmp_path / "bucket")
