"""Running Kafka is the oracle here: it reads what we write, and its snapshots judge our replay."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from kio.schema.unregister_broker.v0.request import UnregisterBrokerRequest

from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records import versions
from logkeel.metadata.records.codec import decode, encode
from logkeel.metadata.records.ids import UNASSIGNED_DIRECTORY
from logkeel.metadata.records.layouts import METADATA_LAYOUTS
from logkeel.metadata.state.snapshot import fold_snapshot
from tests.support.builders.metadata_logs import an_id, log_of, partition, replayed, snapshots_of, voter
from tests.support.builders.metadata_strategies import EVERY_VERSION, structs
from tests.support.kafka.admin import alter_config
from tests.support.kafka.admin_run import AdminRun, call
from tests.support.kafka.cluster import AUTHORIZER, Cluster
from tests.support.kafka.dist import NEWEST

OFTEN = {"metadata.log.max.record.bytes.between.snapshots": 300}
FAR_OFFSET, FAR_EPOCH = 1_000_000, 5000


def test_kafka_agrees_on_every_record_version_and_every_metadata_version(kafka_dist):
    current = [
        (x, v)
        for x, v in EVERY_VERSION
        if x in METADATA_LAYOUTS and x.struct.cls is not r.AccessControlRecord
    ]
    ours = []

    @settings(max_examples=15, phases=[Phase.generate])
    @given(st.tuples(*(structs(layout.struct, version) for layout, version in current)))
    def draw(records):
        for record, (_, version) in zip(records, current, strict=True):
            ours.append([type(record).__name__, encode(record, version).value.hex()])

    draw()
    dist = kafka_dist.with_sources(Path(__file__).with_name("KafkaCodec.java"))
    output = dist.run("KafkaCodec", stdin="".join(f"{value}\n" for _, value in ours)).stdout
    lines = [line.split() for line in output.splitlines()]
    assert [line[1:] for line in lines if line[0] == "record"] == ours

    levels = {int(x[1]): (x[2], int(x[3]), int(x[4])) for x in lines if x[0] == "level"}
    assert len(levels) > 20
    assert levels == {
        x: (versions.level_name(x), versions.broker_record_version(x), versions.partition_record_version(x))
        for x in levels
    }


def snapshot_everything(cluster, node):
    end = cluster.quorum().high_watermark

    def covered():
        cluster.change_metadata()
        return any(int(path.name[:20]) >= end for path in node.metadata_partition_dir.glob("*.checkpoint"))

    cluster.wait_for(covered, f"a snapshot past offset {end}")


@pytest.fixture(scope="module")
def used(any_kafka_dist, tmp_path_factory):
    """The metadata directory that a random run left behind. The newest Kafka has a dynamic quorum."""
    options = {"combined": 1, "brokers": 1, "dynamic": any_kafka_dist.version == NEWEST}
    root = tmp_path_factory.mktemp("used")
    with Cluster(any_kafka_dist, root, properties=AUTHORIZER | OFTEN, **options) as cluster:
        node = cluster.node(1)
        for name in ("cleared", "eligible"):
            cluster.create_topic(name, assignment=[[1, 101]], config={"min.insync.replicas": 2})
        AdminRun(cluster, seed=3).run(rounds=5)
        cluster.node(101).stop()
        alter_config(cluster, "topic", "cleared", "min.insync.replicas", "1")
        snapshot_everything(cluster, node)
        assert not call(cluster, UnregisterBrokerRequest(broker_id=101)).error_code
        snapshot_everything(cluster, node)
    data = b"".join(batch for _, batch in walk(log_of(node.metadata_log_dir), allow_torn_tail=True))
    return cluster, data, snapshots_of(node.metadata_log_dir)


def test_replay_equals_each_of_kafkas_snapshots_after_a_random_run(used):
    cluster, data, snapshots = used
    assert len(snapshots) > 10
    final = replayed(data).state
    for snapshot in snapshots:
        assert replayed(data, snapshot).state == final
        if snapshot.end_offset:
            state = replayed(data, before_offset=snapshot.end_offset).state
            assert [change.text for change in diff(state, snapshot.state)] == []
            assert state == snapshot.state

    seen = set()
    for header, batch in walk(data):
        for raw in read_records(batch):
            decoded = decode(raw, control=header.is_control)
            assert encode(*decoded) == (raw.key, raw.value)
            seen.add(type(decoded.record))
    assert seen >= {r.RemoveTopicRecord, r.RemoveAccessControlEntryRecord, r.RemoveUserScramCredentialRecord}
    assert seen >= {r.PartitionChangeRecord, r.UnregisterBrokerRecord, r.ProducerIdsRecord}
    if cluster.dist.version == NEWEST:
        assert seen >= {r.ClearElrRecord, r.VotersRecord}
        assert any(x.eligible_leader_replicas for s in snapshots for _, x in s.state.partitions())


def test_a_controller_boots_from_a_folded_state_and_snapshots_the_same(used, cluster_factory):
    old, data, _ = used
    options = {"dynamic": old.dynamic, "cluster_id": old.cluster_id, "properties": OFTEN}
    cluster = cluster_factory(old.dist, start=False, controllers=[7], **options)
    node = cluster.node(7)

    state = replayed(data).state
    state.controllers.clear()
    state.fence_brokers()
    state.set_next_producer_id(state.next_producer_id + 1_000_000)
    state.tokens["t"] = r.DelegationTokenRecord(
        token_id="t",
        owner="User:a",
        requester="User:b",
        renewers=("User:c",),
        issue_timestamp=1,
        max_timestamp=2**60,
        expiration_timestamp=2**59,
    )
    wide = state.add_topic("several-batches", an_id(4242))
    for number in range(7000):
        state.put_partition(partition(wide.id, number, leader=-1, directories=(UNASSIGNED_DIRECTORY,) * 2))
    if old.dynamic:
        endpoint = r.VoterEndpoint(name="CONTROLLER", host="127.0.0.1", port=node.ports["CONTROLLER"])
        state.set_voters([replace(voter(7), endpoints=(endpoint,))])

    node.metadata_partition_dir.mkdir(parents=True)
    (node.metadata_log_dir / "meta.properties").write_text(
        f"version=1\ncluster.id={old.cluster_id}\nnode.id=7\ndirectory.id={voter(7).voter_directory_id}\n"
    )
    far = node.metadata_partition_dir / f"{FAR_OFFSET:020}-{FAR_EPOCH:010}.checkpoint"
    far.write_bytes(fold_snapshot(state, epoch=FAR_EPOCH, timestamp=replayed(data).timestamp))
    assert cluster.start().quorum().epoch > FAR_EPOCH
    snapshot_everything(cluster, node)
    node.kill()

    ours, *_, kafkas = snapshots_of(node.metadata_log_dir)
    assert ours.state == state
    assert (
        replayed(log_of(node.metadata_log_dir), ours, before_offset=kafkas.end_offset).state == kafkas.state
    )
    assert {change.kind for change in diff(state, kafkas.state)} <= {"controller", "quota"}
