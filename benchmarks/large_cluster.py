"""Restoring the controllers of a large cluster, and booting Kafka from the result.

It is the worst case: without a snapshot the whole log is replayed, and every partition is edited.
"""

import itertools
import time

from confluent_kafka import Producer

from benchmarks.rig import measure, report
from logkeel.formats.kafka.kraft_files import PARTITION_FOLDER, segment_name
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import encode
from logkeel.metadata.records.ids import id_text
from tests.support.builders.metadata_logs import broker
from tests.support.cli import COMMAND, back_up_files
from tests.support.kafka.cluster import Cluster
from tests.support.scenarios import kraft_restore

CLUSTER_ID = id_text(b"benchmark-16byte")
VOTER, BROKERS, PARTITIONS_PER_TOPIC = 1000, 60, 20


def _as_log(groups):
    offset, batches = 0, []
    for group in groups:
        raw = [Record(offset + n, 0, *encode(*entry)) for n, entry in enumerate(group)]
        batches.append(build_batch(raw, leader_epoch=1))
        offset += len(raw)
    return b"".join(batches)


def _groups(partitions):
    yield [(r.FeatureLevelRecord(name="metadata.version", feature_level=30), 0)]
    for node in range(BROKERS):
        yield [(broker(node, fenced=False, log_dirs=(id_text((100 + node).to_bytes(16)),)), 3)]
    for topic in range(partitions // PARTITIONS_PER_TOPIC):
        topic_id = id_text((1000 + topic).to_bytes(16))
        group = [(r.TopicRecord(name=f"topic-{topic}", topic_id=topic_id), 0)]
        for number in range(PARTITIONS_PER_TOPIC):
            replicas = tuple((topic + number + step * (1 + topic % 19)) % BROKERS for step in range(3))
            partition = r.PartitionRecord(
                topic_id=topic_id,
                partition_id=number,
                replicas=replicas,
                isr=replicas,
                removing_replicas=(),
                adding_replicas=(),
                leader=replicas[0],
                leader_epoch=0,
                partition_epoch=0,
                directories=tuple(id_text((100 + node).to_bytes(16)) for node in replicas),
            )
            group.append((partition, 2))
        yield group


def _backed_up(rig, partitions):
    source, store = rig.new_folder(), rig.new_folder()
    (source / PARTITION_FOLDER).mkdir()
    (source / PARTITION_FOLDER / segment_name(0)).write_bytes(_as_log(_groups(partitions)))
    (source / "meta.properties").write_text(f"version=1\ncluster.id={CLUSTER_ID}\nnode.id={VOTER}\n")
    back_up_files(source, store)
    return store


def large_cluster(rig):
    for topics in map(rig.scaled, (1000, 10_000, 50_000)):
        partitions, restored = topics * PARTITIONS_PER_TOPIC, rig.new_folder()
        store = _backed_up(rig, partitions)
        options = ["--store", store, "--voter", VOTER, "--node-id", VOTER, "--to", restored]
        cost = measure(
            [*COMMAND, "restore", "kraft", "--yes", "--controllers-fenced", "--brokers-stopped", *options]
        )
        figure, met = (
            f"{cost.seconds:.1f} s, peak {cost.peak_mib:.0f} MiB",
            cost.seconds < 30 and cost.peak_mib < 1024,
        )
        report(f"restore of {partitions:,} partitions", figure, "30 s, 1 GiB", met)

    cluster = Cluster(rig.dist, rig.new_folder(), controllers=[VOTER], cluster_id=CLUSTER_ID)
    node = cluster.node(VOTER)
    node.heap = "4g"
    node.use_log_dirs(restored)
    began = time.monotonic()
    with cluster:
        cluster.change_metadata()
        seconds = time.monotonic() - began
    loaded = node.log_text().count("Replayed PartitionRecord for new partition")
    report("Kafka boots from it", f"{loaded:,} partitions in {seconds:.1f} s", "all", loaded == partitions)


def held_partitions(rig):
    """The preferred leader of half of them has lost its disk, so those are reordered twice."""
    topics, store, plan = rig.scaled(100), rig.new_folder(), rig.new_folder() / "plan.json"
    patient = {"broker.session.timeout.ms": 60_000, "controller.quorum.fetch.timeout.ms": 60_000}
    cluster = Cluster(rig.dist, rig.new_folder(), controllers=1, brokers=2, properties=patient)
    for node in cluster.nodes:
        node.heap = "2g"
    with cluster:
        began = time.monotonic()
        names = [cluster.create_topic(f"topic-{number}", 100, 2) for number in range(topics)]
        creating = time.monotonic() - began
        producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, "acks": "all", "log_level": 0})
        for name, number in itertools.product(names, range(100)):
            producer.produce(name, b"kept", partition=number)
        assert producer.flush(300) == 0
        cluster.close()
        controller, wiped = cluster.node(1), cluster.brokers[0]
        back_up_files(controller.metadata_log_dir, store)
        for node in (controller, wiped):
            node.wipe()
        wiped.format()
        kraft_restore.restore(store, controller, "--plan", plan)
        cluster.start()
        asked = ["--store", store, "--plan", plan, "--bootstrap-servers", cluster.bootstrap_servers]
        cost = measure([*COMMAND, "restore", "kraft", "--finish", "--yes", "--wait", "5m", *asked])
    figure = (
        f"{cost.seconds:.1f} s, {cost.seconds / creating:.2f} of the {creating:.0f} s that creating them took"
    )
    report(f"--finish of {topics * 100:,} held partitions, with its check", figure, "60 s", cost.seconds < 60)
