"""An operator's moves on a real cluster, with confluent-kafka as the judge of every result."""

import asyncio
import json
import time
from datetime import UTC, datetime
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka import admin as a

from tests.support.builders.backups import run
from tests.support.kafka.admin import alter_config
from tests.support.kafka.topic_capture import PATIENCE, capture_config, catch_up, producer
from tests.support.kafka.wire import kafka_id
from tests.support.machine import wait_until

EAGER_COMPACTION = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}


class Seen(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list | None


class Scene:
    def __init__(self, kafka, store):
        self.kafka, self.store, self.servers = kafka, store, kafka.bootstrap_servers

    def back_up(self, *topics, **sections):
        assert asyncio.run(catch_up(capture_config(self.servers, self.store, topics) | sections)) == {}

    def run(self, name, *arguments, **options):
        if name == "restore":
            name, arguments = f"restore {arguments[0]}", arguments[1:]
        return run(name, *arguments, "--store", self.store, **options)

    def restore(self, *arguments, what="topic", **options):
        return self.run("restore", what, *arguments, "--bootstrap-servers", self.servers, "--yes", **options)

    def copy(self, topic, *arguments):
        """Restore under a new name, and return that."""
        name = new_name()
        self.restore(topic, "--as", name, *arguments)
        return name

    def producer(self, **config):
        return producer(self.servers, **config)

    def transactional(self, topic):
        client = self.producer(**{"transactional.id": new_name(), "transaction.timeout.ms": 600_000})
        client.init_transactions(PATIENCE)
        client.list_topics(topic, PATIENCE)
        return client

    def send(self, topic, *batches, partition=0, **config):
        """Each batch is a list of `produce` arguments, or of values."""
        client = self.producer(**{"linger.ms": 10_000} | config)
        client.list_topics(topic, PATIENCE)
        for batch in batches:
            send(client, topic, batch, partition)

    def partitions(self, topic):
        found = self.kafka.admin().list_topics(timeout=PATIENCE).topics.get(topic)
        return len(found.partitions) if found else 0

    def read(self, topic, isolation="read_committed"):
        count = self.partitions(topic)
        consumer = self.consumer(**{"enable.partition.eof": True, "isolation.level": isolation})
        try:
            consumer.assign([TopicPartition(topic, index, -2) for index in range(count)])
            records, ended = [], set()
            while len(ended) < count:
                m = consumer.poll(PATIENCE)
                if m.error():
                    assert m.error().code() == KafkaError._PARTITION_EOF, m.error()
                    ended.add(m.partition())
                else:
                    fields = (m.timestamp()[1], m.key(), m.value(), m.headers())
                    records.append(Seen(m.partition(), m.offset(), *fields))
            return sorted(records, key=lambda record: record[:2])
        finally:
            consumer.close()

    def values(self, topic):
        return [record.value for record in self.read(topic, "read_uncommitted")]

    def consumer(self, **config):
        quick = {"fetch.wait.max.ms": 10, "log_level": 0, "check.crcs": True, "enable.auto.commit": False}
        return Consumer({"bootstrap.servers": self.servers, "group.id": "unused"} | quick | config)

    def range(self, topic, partition=0):
        def offset(spec):
            (future,) = self.kafka.admin().list_offsets({TopicPartition(topic, partition): spec}).values()
            return future.result().offset

        return offset(a.OffsetSpec.earliest()), offset(a.OffsetSpec.latest())

    def config(self, topic):
        """The topic's own settings."""
        (future,) = self.kafka.admin().describe_configs([a.ConfigResource("topic", topic)]).values()
        own = a.ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {name: entry.value for name, entry in future.result().items() if entry.source == own}

    def configure(self, topic, settings):
        for name, value in settings.items():
            alter_config(self.kafka, "topic", topic, name, value)
        self.kafka.wait_applied()

    def log_bytes(self, topic, partition=0):
        folder = self.kafka.brokers[0].log_dirs[0] / f"{topic}-{partition}"
        try:
            return b"".join(path.read_bytes() for path in sorted(folder.glob("*.log")))
        except FileNotFoundError:  # the cleaner is swapping segments
            return self.log_bytes(topic, partition)

    def objects(self, topic):
        found = (self.store / "topics" / topic).rglob("*")
        return sorted((p for p in found if p.suffix in (".part", ".segment")), key=lambda path: path.name)


def send(client, topic, batch, partition=0):
    errors = []
    for record in batch:
        fields = record if isinstance(record, dict) else {"value": record}
        client.produce(topic, partition=partition, on_delivery=lambda e, _: errors.append(e), **fields)
    assert client.flush(PATIENCE) == 0
    assert errors == [None] * len(batch)


def new_name():
    return f"topic-{kafka_id()}"


def numbered(count, start=0):
    return [b"value-%d" % number for number in range(start, start + count)]


def without_offsets(records):
    return [record._replace(offset=None) for record in records]


def moment():
    """Now, for `--at`: later than all that has happened, and earlier than all that will."""
    _next_millisecond()
    text = datetime.now(UTC).isoformat(timespec="milliseconds")
    _next_millisecond()
    return text


def _next_millisecond():
    now = int(time.time() * 1000)
    wait_until(lambda: int(time.time() * 1000) > now, "the clock to advance", interval=0.001)


def command(entity, statement, query=None):
    """A key and a value as ksqlDB encodes them."""
    plan = {"@type": "ksqlPlanV1", "statementText": statement, "queryPlan": query and {"queryId": query}}
    value = {"statement": statement, "streamsProperties": {}, "plan": plan, "version": 18}
    return tuple(
        json.dumps(part, ensure_ascii=False, separators=(",", ":")).encode() for part in (entity, value)
    )
