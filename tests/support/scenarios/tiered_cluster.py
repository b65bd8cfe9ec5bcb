"""A real cluster with tiered storage, and an operator's moves on it."""

import json
import os
import re
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka import admin as a
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import alter_config, group_offsets, results
from tests.support.kafka.topic_capture import producer
from tests.support.kafka.wire import describe_topics
from tests.support.scenarios.kraft_restore import QUIET

METADATA = "__remote_log_metadata"
TIERED = {"remote.storage.enable": "true", "local.retention.bytes": 1, "segment.bytes": 2**20}
BIG = 400_000
"""Two such values fill a segment of the smallest size that Kafka 4 allows."""

_AIVEN = "io.aiven:tiered-storage-for-apache-kafka"
_LOCAL = "org.apache.kafka.server.log.remote.storage.LocalTieredStorage"
_REMOTE = {
    "remote.log.storage.system.enable": True,
    "remote.log.metadata.manager.listener.name": "PLAINTEXT",
    "remote.log.manager.task.interval.ms": 200,
    "rlmm.config.remote.log.metadata.topic.num.partitions": 3,
    "rlmm.config.remote.log.metadata.topic.min.isr": 1,
    # Kafka 3.9 interrupts a slower read, which closes the segment's cached index for good.
    "remote.fetch.max.wait.ms": 25_000,
    "log.retention.check.interval.ms": 300,
}


def local_storage(bucket, replicas=1):
    """Server properties for LocalTieredStorage."""
    return _REMOTE | {
        "remote.log.storage.manager.class.name": _LOCAL,
        "rsm.config.dir": bucket,
        "rlmm.config.remote.log.metadata.topic.replication.factor": replicas,
    }


def with_aiven(dist):
    return dist.with_artifacts(f"{_AIVEN}-core:1.0.0", f"{_AIVEN}-storage-filesystem:1.0.0")


def aiven_storage(bucket, keys=None):
    """Server properties for Aiven's plugin. With a folder for `keys`, it compresses and encrypts."""
    bucket.mkdir(exist_ok=True)
    plugin = {
        "storage.backend.class": "io.aiven.kafka.tieredstorage.storage.filesystem.FileSystemStorage",
        "storage.root": bucket,
        "key.prefix": "prod/k-",
        "chunk.size": 100_000,
        "custom.metadata.fields.include": "REMOTE_SIZE,OBJECT_PREFIX,OBJECT_KEY",
    }
    if keys:
        key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (keys / "private.pem").write_bytes(key.private_bytes(pem, *plain))
        public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        (keys / "public.pem").write_bytes(public)
        plugin |= {
            "compression.enabled": True,
            "encryption.enabled": True,
            "encryption.key.pair.id": "one",
            "encryption.key.pairs": "one",
            "encryption.key.pairs.one.public.key.file": keys / "public.pem",
            "encryption.key.pairs.one.private.key.file": keys / "private.pem",
        }
    return (
        _REMOTE
        | {f"rsm.config.{name}": value for name, value in plugin.items()}
        | {
            "remote.log.storage.manager.class.name": "io.aiven.kafka.tieredstorage.RemoteStorageManager",
            "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
            "remote.log.metadata.custom.metadata.max.bytes": 256,
        }
    )


def capture(cluster, store, include=None, kraft=True):
    """A daemon's configuration. `include=()` captures no topic."""
    config = {
        "store": {"url": store},
        "kafka": {
            "bootstrap_servers": cluster.bootstrap_servers,
            "bootstrap_controllers": cluster.bootstrap_controllers,
        },
        "archive": {"gap_wait": 0},
    }
    if kraft:
        config["kraft"] = {"metadata_log_dir": cluster.controllers[0].metadata_log_dir}
    chosen = {"include": include, "state_topics": False} if include else {}
    config["topics"] = include != () and chosen | {"flush_interval": 0.1, "refresh_interval": 0.3}
    return config


def back_up(cluster, store, include=None, kraft=True):
    config = write_config(cluster.root / "logkeel.yaml", capture(cluster, store, include, kraft))
    logkeel("run", "--once", "--config", config)


def restore(store, to, *options, status=0):
    return logkeel(
        "restore",
        "cluster",
        "--store",
        store,
        "--to",
        to,
        "--yes",
        "--controllers-fenced",
        *options,
        status=status,
    )


def check(store, to, cluster, status=0):
    asked = ["--check", "--wait", "200s", "--bootstrap-servers", cluster.bootstrap_servers]
    return logkeel("restore", "cluster", "--store", store, "--to", to, *asked, status=status)


def lose_every_disk(cluster):
    for node in cluster.nodes:
        node.wipe()


def boot(cluster, to, plan=None):
    mount(cluster, to, plan)
    cluster.start()


def mount(cluster, to, plan=None):
    for planned in json.loads(Path(plan or to / "plan.json").read_text())["cluster"]["nodes"]:
        node = cluster.node(planned["id"])
        paths = [to / f"node-{node.id}" / directory["name"] for directory in planned["directories"]]
        if paths[0].name == "metadata":
            node.properties["metadata.log.dir"] = paths.pop(0)
        node.use_log_dirs(*paths)


def directory_ids(cluster):
    files = [path / "meta.properties" for node in cluster.brokers for path in node.log_dirs]
    return {frozenset(re.findall(r"(?:node|directory)\.id=.*", file.read_text())) for file in files}


def objects(bucket):
    """`rglob` would fail where the plugin has just removed an empty folder."""
    return {Path(folder, name) for folder, _, names in os.walk(bucket) for name in names}


def send(client, topic, labels, partition=0, size=BIG):
    """One batch for each label. Returns the labels by offset."""
    sent = {}

    def delivered(error, message):
        assert error is None, error
        sent[message.offset()] = message.key().decode()

    for label in labels:
        client.produce(topic, label.encode().ljust(size, b"."), label, partition, on_delivery=delivered)
        assert client.flush(200) == 0
    return sent


def write(cluster, topic, labels, partition=0, size=BIG):
    client = producer(cluster.bootstrap_servers, **QUIET, **{"enable.idempotence": True})
    return send(client, topic, labels, partition, size)


def transactional(cluster, name):
    settings = {"transactional.id": name, "transaction.timeout.ms": 600_000}
    client = producer(cluster.bootstrap_servers, **QUIET, **settings)
    client.init_transactions(200)
    return client


def read(cluster, topic, partition=0, start=-2, **config):
    """The labels by offset, as a read_committed consumer gets them."""
    settings = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": "unused", **QUIET}
    settings |= {"enable.partition.eof": True, "enable.auto.commit": False, "auto.offset.reset": "error"}
    consumer, found = (
        Consumer(settings | {"fetch.wait.max.ms": 100, "fetch.error.backoff.ms": 100} | config),
        {},
    )

    def at_the_end():
        while (message := consumer.poll(0.2)) is not None:
            if not message.error():
                assert message.value().rstrip(b".") == message.key()
                found[message.offset()] = message.key().decode()
            elif message.error().code() == KafkaError._PARTITION_EOF:
                return True
            else:
                assert message.error().code() != KafkaError._AUTO_OFFSET_RESET, message.error()
        return False

    try:
        consumer.assign([TopicPartition(topic, partition, start)])
        cluster.wait_for(at_the_end, f"the end of {topic}")
    finally:
        consumer.close()
    return found


def local_start(cluster, topic, partition=0):
    """Brokers delete a local segment only once its upload is on record, so all below this is tiered."""
    folders = (path / f"{topic}-{partition}" for node in cluster.brokers for path in node.log_dirs)
    return max(min((int(file.stem) for file in folder.glob("*.log")), default=0) for folder in folders)


def wait_tiered(cluster, topic, partition=0):
    """Until only the active segment is local. Returns its first offset."""
    folders = [path / f"{topic}-{partition}" for node in cluster.brokers for path in node.log_dirs]
    end = max(int(file.stem) for folder in folders for file in folder.glob("*.log"))
    cluster.wait_for(
        lambda: local_start(cluster, topic, partition) >= end, f"{topic} to be tiered up to {end}"
    )
    return end


def move_leader(cluster, topic):
    """Restarts the leader of partition 0."""

    def first(broker):
        reply = describe_topics(broker.address(), topic)
        return reply and next(
            (each for each in reply.topics[0].partitions if each.partition_index == 0), None
        )

    def in_sync():
        found = first(cluster.brokers[0])
        return found and len(found.isr_nodes) == len(found.replica_nodes) and found

    leader = cluster.node(cluster.wait_for(in_sync, "a full ISR").leader_id)
    leader.stop()
    (other,) = (node for node in cluster.brokers if node is not leader)
    cluster.wait_for(
        lambda: (seen := first(other)) and seen.leader_id == other.id, "the other broker to lead"
    )
    cluster.start()
    cluster.wait_for(in_sync, "a full ISR")


def committed(cluster, group):
    return {each.topic: each.offset for each in group_offsets(cluster, group)}


def let_cleanup_run(cluster, bucket, rounds=2):
    """Kafka logs nothing for a cleanup that finds nothing. So a witness topic is made to expire, repeatedly.

    Every partition's cleanup has the same interval, and so has run at least as often as the witness's.
    """
    assignment = [[node.id] for node in cluster.brokers]
    witness = cluster.create_topic(assignment=assignment, config=TIERED)

    def expired(number, end):
        wanted = {TopicPartition(witness, number): a.OffsetSpec.earliest()}
        moved = results(cluster.admin().list_offsets(wanted))[0].offset >= end
        return moved and not [path for path in objects(bucket) if witness in str(path)]

    alter_config(cluster, "topic", witness, "retention.ms", "1")
    for _ in range(rounds):
        ends = [max(write(cluster, witness, "abc", number)) for number in range(len(assignment))]
        for number, end in enumerate(ends):
            cluster.wait_for(lambda n=number, e=end: expired(n, e - 1), "the witness to expire")
