"""Backups whose logs end at different moments, on real Kafka with LocalTieredStorage."""

import shutil

from confluent_kafka import admin as a

from tests.support.kafka.admin import alter_config, delete_records, results
from tests.support.scenarios import tiered_cluster as t

CAPTURED = [t.METADATA, "audit"]


def below(end, labels):
    return {offset: label for offset, label in labels.items() if offset < end}


def mixed(root, name, *, kraft, topics):
    shutil.copytree(root / kraft / "kraft", root / name / "kraft")
    shutil.copytree(root / topics / "topics", root / name / "topics")
    return root / name


def test_either_log_may_be_the_older_and_no_remote_file_is_deleted(cluster_factory, kafka_dist, tmp_path):
    bucket = tmp_path / "bucket"
    dist = kafka_dist.with_local_tiered_storage()
    cluster = cluster_factory(dist, combined=1, properties=t.local_storage(bucket))
    for name in ("orders", "audit"):
        cluster.create_topic(name, config=t.TIERED)
    cluster.create_topic("converted", config=t.TIERED | {"remote.storage.enable": "false"})
    orders, audit = t.write(cluster, "orders", "abcde"), t.write(cluster, "audit", "abc")
    assert (t.wait_tiered(cluster, "orders"), t.wait_tiered(cluster, "audit")) == (4, 2)
    delete_records(cluster, "orders", 3)
    cluster.wait_for(lambda: not list(bucket.glob(f"**/orders-0-*/{0:020}-*")), "the first segment to go")
    t.back_up(cluster, tmp_path / "early", CAPTURED)

    cluster.nodes[0].stop()
    cluster.start()
    results(cluster.admin().create_partitions([a.NewPartitions("orders", 2)]))
    cluster.create_topic("newer", config=t.TIERED)
    alter_config(cluster, "topic", "converted", "remote.storage.enable", "true")
    orders |= t.write(cluster, "orders", "fgh")
    others = {
        place: t.write(cluster, place[0], "abc", place[1])
        for place in [("orders", 1), ("newer", 0), ("converted", 0)]
    }
    client = t.transactional(cluster, "auditor")
    client.begin_transaction()
    t.send(client, "audit", "xyz")
    client.abort_transaction(200)
    audit |= t.write(cluster, "audit", ["local"], size=10)
    assert (t.wait_tiered(cluster, "orders"), t.wait_tiered(cluster, "audit")) == (6, 4)
    assert [t.wait_tiered(cluster, *place) for place in others] == [2, 2, 2]
    t.back_up(cluster, tmp_path / "late", CAPTURED)
    t.lose_every_disk(cluster)
    remote = t.objects(bucket)
    orders = {offset: label for offset, label in orders.items() if offset >= 3}

    store, to = mixed(tmp_path, "old-controller", kraft="early", topics="late"), tmp_path / "first"
    assert "--adopt newer" in t.restore(store, to, status=1).err
    assert not to.exists()
    t.restore(store, to, "--adopt", "newer")
    t.boot(cluster, to)
    t.let_cleanup_run(cluster, bucket)
    assert t.read(cluster, "orders") == below(6, orders)
    assert t.read(cluster, "audit") == audit
    for place, labels in others.items():
        assert t.read(cluster, *place) == below(2, labels)
    assert remote <= t.objects(bucket)
    t.lose_every_disk(cluster)

    store, to = mixed(tmp_path, "old-metadata", kraft="late", topics="early"), tmp_path / "second"
    assert "--leave-out=converted --leave-out=newer" in t.restore(store, to, status=1).err
    assert (
        "stays in the bucket unused" in t.restore(store, to, "--leave-out=converted", "--leave-out=newer").out
    )
    t.boot(cluster, to)
    t.let_cleanup_run(cluster, bucket)
    assert t.read(cluster, "orders") == below(4, orders)
    assert t.read(cluster, "orders", 1) == {}
    assert t.read(cluster, "audit") == below(3, audit)
    assert remote <= t.objects(bucket)

    delete_records(cluster, "orders", 4)
    assert "the log start has moved past the plan's" in t.check(store, to, cluster, status=1).out
