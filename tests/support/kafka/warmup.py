"""Kafka releases that start quickly, from an archive of parsed and verified classes (AppCDS).

The archive is made once for each release and JVM, from the classes that a short rehearsal loads.
"""

import dataclasses
import re
import tempfile
from pathlib import Path

from confluent_kafka import Consumer, Producer

from tests.support.kafka.cluster import AUTHORIZER, PATIENCE, Cluster
from tests.support.kafka.dist import fetch_jars
from tests.support.machine import cache_entry


def kafka_distribution(version):
    dist = fetch_jars(version)
    with cache_entry(f"kafka-{version}-cds-{dist.fingerprint}") as folder:
        archive = folder.resolve() / "classes.jsa"
        if not archive.exists():
            folder.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
                _make_archive(dist, Path(scratch)).rename(archive)
    return dataclasses.replace(dist, jvm_flags=(f"-XX:SharedArchiveFile={archive}",))


def _make_archive(dist, scratch):
    _rehearse(dataclasses.replace(dist, jvm_flags=(f"-XX:DumpLoadedClassList={scratch}/%p.loaded",)), scratch)
    # Ids are private to each list, and only classes of custom loaders, which name a source, refer to them.
    # A killed JVM may leave half a line at the end.
    lines = (line for path in sorted(scratch.glob("*.loaded")) for line in path.read_text().split("\n")[:-1])
    classes = dict.fromkeys(re.sub(r" id: \d+$", "", line) for line in lines if " source: " not in line)
    listing, archive = scratch / "classes.txt", scratch / "classes.jsa"
    listing.write_text("".join(f"{name}\n" for name in classes))
    flags = ("-Xshare:dump", f"-XX:SharedClassListFile={listing}", f"-XX:SharedArchiveFile={archive}")
    dist.run("kafka.Kafka", jvm_flags=flags)
    return archive


def _rehearse(dist, root):
    properties = AUTHORIZER | {"metadata.log.max.record.bytes.between.snapshots": 1024}
    with Cluster(dist, root, combined=2, dynamic=True, properties=properties) as cluster:
        cluster.change_metadata()
        topic = cluster.create_topic(replication_factor=2, config={"cleanup.policy": "compact"})
        client = {"bootstrap.servers": cluster.bootstrap_servers, "log_level": 0}
        producer = Producer(client | {"transactional.id": "rehearsal"})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce(topic, key=b"key", value=b"value")
        producer.commit_transaction(PATIENCE)
        consumer = Consumer(client | {"group.id": "rehearsal", "auto.offset.reset": "earliest"})
        try:
            consumer.subscribe([topic])
            cluster.wait_for(lambda: consumer.poll(0.1), "the rehearsal's record")
        finally:
            consumer.close()
    dist.dump_log(cluster.nodes[0].metadata_partition_dir.glob("*.log"))
