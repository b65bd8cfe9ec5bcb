"""Real Kafka is rewound past a bad change, and repaired after a poison record."""

import re

import pytest
from confluent_kafka import admin as a

from logkeel.base.times import format_time
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import encode
from tests.support.builders.metadata_logs import an_id
from tests.support.cli import back_up_files
from tests.support.kafka.admin import alter_config, results
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.kafka.controller_logs import moment_between_changes
from tests.support.machine import wait_until
from tests.support.scenarios import kraft_restore
from tests.support.scenarios.kraft_restore import Runbook, at, consume, produce


@pytest.mark.parametrize("release", kraft_restore.RELEASES)
def test_a_combined_node_is_rewound_to_before_a_bad_change(
    release, request, cluster_factory, daemon_factory, tmp_path
):
    cluster = cluster_factory(request.getfixturevalue(release), combined=1, properties=AUTHORIZER)
    store, node = tmp_path / "store", cluster.node(1)
    daemon = daemon_factory(kraft_restore.sidecar(node, store))
    for name in ("orders", "doomed"):
        produce(cluster, cluster.create_topic(name, config={"retention.ms": 123456789}), [b"old"])
    results(cluster.admin().create_acls([kraft_restore.acl("alice")]))
    doomed, directory_id = kraft_restore.topic_id(cluster, "doomed"), node.directory_id
    moment = format_time(moment_between_changes(cluster))

    results(cluster.admin().delete_acls([kraft_restore.acl("alice", a.AclBindingFilter)]))
    alter_config(cluster, "topic", "orders", "retention.ms", "999999999")
    cluster.delete_topic("doomed")
    produce(cluster, cluster.create_topic("newer"), [b"new"])
    daemon.wait_synced()

    book = Runbook(
        "rewind.md",
        STORE=store,
        PLAN=tmp_path / "plan",
        CONTROLLERS=node.controller_address,
        BROKERS=node.address(),
        MOMENT=moment,
    )
    assert "topic doomed deleted" in book.next().out
    preview = book.next(**at(node)).out
    assert moment in preview and "newer-0 on broker 1" in preview
    assert "The records of a deleted topic do not return" in preview
    node.stop()
    kraft_restore.set_log_aside(node, tmp_path / "kept")
    assert "stop brokers first" in book.next("--adopt", "newer").out
    book.on_each([])
    cluster.start()
    book.finish(cluster, "--to", node.metadata_log_dir)

    assert node.directory_id == directory_id
    assert kraft_restore.principals(cluster) == ["User:alice"]
    assert kraft_restore.topic_config(cluster, "orders", "retention.ms") == "123456789"
    assert kraft_restore.topic_id(cluster, "doomed") == doomed
    assert [consume(cluster, name) for name in ("orders", "doomed", "newer")] == [[b"old"], [], [b"new"]]

    alter_config(cluster, "topic", "orders", "retention.ms", "5555555")
    results(cluster.admin().delete_acls([kraft_restore.acl("alice", a.AclBindingFilter)]))
    cluster.wait_for(lambda: not kraft_restore.principals(cluster), "the ACL to go")
    report = kraft_restore.check(store, tmp_path / "plan", cluster, wait="0s", status=1).out
    assert "different: topic orders retention.ms" in report and "missing: User:alice on orders" in report


@pytest.mark.parametrize(
    ("dynamic", "disk"),
    [
        (True, "formatted"),
        pytest.param(False, "wiped", marks=pytest.mark.long),
        *(pytest.param(d, "partitions", marks=pytest.mark.long) for d in (0, 1)),
    ],
)
def test_a_single_combined_node_boots_with_no_options(dynamic, disk, cluster_factory, tmp_path):
    cluster, store = cluster_factory(combined=1, dynamic=dynamic), tmp_path / "store"
    node = cluster.node(1)
    produce(cluster, cluster.create_topic("orders"), [b"old"])
    node.kill()
    back_up_files(node.metadata_log_dir, store)
    kraft_restore.set_log_aside(node, tmp_path / "kept")
    if disk != "partitions":
        node.wipe()
    if disk == "formatted":
        node.format("--standalone")

    kraft_restore.restore(store, node)
    cluster.start()
    produce(cluster, "orders", [b"new"])
    assert consume(cluster, "orders") == ([b"old", b"new"] if disk == "partitions" else [b"new"])


def append_poison(node):
    """A change to a partition of a topic that does not exist, as if the last leader had written it."""
    segment = sorted(node.metadata_partition_dir.glob("*.log"))[-1]
    *_, (last, _) = walk(segment.read_bytes())
    key, value = encode(r.PartitionChangeRecord(partition_id=0, topic_id=an_id(666), leader=101), 0)
    record = Record(last.end_offset, last.max_timestamp + 1, key, value)
    with segment.open("ab") as file:
        file.write(build_batch([record], leader_epoch=last.leader_epoch))
    return last.end_offset


@pytest.mark.parametrize(
    ("release", "voters"),
    [
        ("kafka_dist", 1),
        pytest.param("kafka_dist", 3, marks=pytest.mark.long),
        pytest.param("oldest_kafka_dist", 3, marks=pytest.mark.long),
    ],
)
def test_a_poison_record_is_found_and_dropped(release, voters, request, cluster_factory, tmp_path):
    cluster = cluster_factory(request.getfixturevalue(release), controllers=voters, brokers=1)
    store, broker, leader = tmp_path / "store", cluster.node(101), cluster.leader()
    produce(cluster, cluster.create_topic("orders"), [b"kept"])
    cluster.close()
    offset = append_poison(leader)
    for follower in (node for node in cluster.controllers if node is not leader):
        for segment in leader.metadata_partition_dir.glob("*.log"):
            (follower.metadata_partition_dir / segment.name).write_bytes(segment.read_bytes())
    for _ in range(2):
        for node in cluster.controllers:
            node.start()
        wait_until(
            lambda: 2 * sum(node.crashed for node in cluster.controllers) >= voters, "a lost quorum", 200
        )
        assert all(
            "fatal fault" in node.log_text(this_run=True) for node in cluster.controllers if node.crashed
        )
        cluster.close()
    back_up_files(leader.metadata_log_dir, store)

    kept = {
        node.id: kraft_restore.set_log_aside(node, tmp_path / f"kept-{node.id}")
        for node in cluster.controllers
    }
    book = Runbook(
        "poison-record.md",
        STORE=store,
        PLAN=tmp_path / "plan",
        KEPT_DIR=kept[leader.id],
        BROKERS=cluster.bootstrap_servers,
        CONTROLLERS=cluster.bootstrap_controllers,
    )
    assert re.search(rf"\b{offset}\b.*PartitionChangeRecord.*cannot be replayed", book.next(status=None).out)
    assert f"--drop-offset {offset}" in kraft_restore.restore(store, leader, status=1).err
    assert "Dropped: the PartitionChangeRecord" in book.next(OFFSET=offset, **at(leader)).out
    book.on_each(at(node) for node in cluster.controllers if node is not leader)
    cluster.start()
    book.finish(cluster)

    assert consume(cluster, "orders") == [b"kept"]
    cluster.create_topic("after")
    assert "fault" not in broker.log_text(this_run=True).replace("efault", "")
