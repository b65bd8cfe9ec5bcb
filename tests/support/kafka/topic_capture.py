"""Capturing topics in the test's own process, and reading back both the backup and the cluster."""

import asyncio
import time
from contextlib import aclosing, asynccontextmanager

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.reader import read_context, read_runs
from logkeel.config.settings import Settings
from logkeel.daemon.service import open_supervisor
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.formats.topics.context import SUBJECT, decode_context
from logkeel.stores.directory.store import DirectoryStore

PATIENCE = 120


def capture_config(servers, store, include=None, **topics):
    """A configuration with short intervals. `servers` may be a whole `kafka:` section.

    With `include`, the state topics of a shared cluster are left out.
    """
    topics = ({"include": include, "state_topics": False} if include else {}) | topics
    return {
        "store": {"url": str(store)},
        "kafka": {"bootstrap_servers": servers} if isinstance(servers, str) else servers,
        "topics": {"flush_interval": 0.1, "refresh_interval": 0.3, **topics},
        "archive": {"gap_wait": 0},
    }


async def eventually(condition, what):
    """`condition` may be a coroutine function."""
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.05)


class Capture:
    def __init__(self, supervisor):
        self.supervisor = supervisor

    @property
    def topics(self):
        return {log.removeprefix("topics/") for log in self.supervisor.log_backups}

    def progress(self, topic):
        return self.supervisor.log_backups[f"topics/{topic}"].progress

    def metric(self, name, topic=None):
        labels = {"log": f"topics/{topic}"} if topic else {}
        return self.supervisor.registry.get_sample_value(f"logkeel_{name}", labels)

    async def synced(self, *topics):
        now = time.time()
        for topic in topics:
            await eventually(
                lambda topic=topic: topic in self.topics and self.progress(topic).last_synced > now,
                f"{topic} to be in sync",
            )


@asynccontextmanager
async def capturing(config):
    """The daemon, without its endpoints."""
    async with open_supervisor(Settings(**config)) as supervisor:
        yield Capture(supervisor)
        assert supervisor.healthy
        assert not any(log_backup.progress.errors["other"] for log_backup in supervisor.log_backups.values())


async def catch_up(config):
    """`run --once`. Returns the failures by log."""
    async with open_supervisor(Settings(**config), once=True) as supervisor:
        return await supervisor.finish()


async def timelines(store, topic):
    backup = Backup(DirectoryStore(store, create=False), FRAMINGS, Keyring([]))
    return (await backup.timelines(f"topics/{topic}")).readable


def records_in(run):
    batches = (batch for header, batch in walk(run.data) if not header.is_control)
    return [(run.partition, r.offset, r.key, r.value) for batch in batches for r in read_records(batch)]


async def stored_runs(timeline):
    catalog = await timeline.scan()
    assert not catalog.missing()
    async with aclosing(read_runs(timeline, catalog, {}, catalog.ends, skipping=catalog.excused)) as runs:
        return [run async for run in runs]


async def stored(store, topic, number=None):
    """(partition, offset, key, value) of every record in a timeline, by default the only one."""
    found = await timelines(store, topic)
    assert number or len(found) == 1, [timeline.info.reason for timeline in found]
    runs = await stored_runs(found[(number or 1) - 1])
    return sorted(record for run in runs for record in records_in(run))


async def stored_context(timeline, at=None):
    found = await read_context(timeline, await timeline.list(Kind.CONTEXT), SUBJECT, at=at)
    return found and decode_context(found.context.files)


def producer(servers, **config):
    return Producer({"bootstrap.servers": servers, "log_level": 0, "linger.ms": 5, **config})


def produce(servers, topic, records, partition=0, **config):
    """Each record is a value or (key, value). Returns what was acknowledged, as `stored` would list it."""
    client, reports = producer(servers, **config), []
    for record in records:
        key, value = record if isinstance(record, tuple) else (None, record)
        client.produce(topic, value, key, partition=partition, on_delivery=lambda *r: reports.append(r))
    assert client.flush(PATIENCE) == 0
    assert not [error for error, _ in reports if error]
    return sorted((m.partition(), m.offset(), m.key(), m.value()) for _, m in reports)


def consume(servers, topic, partitions=1):
    """What an independent client reads, aborted records included."""
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_uncommitted",
            "fetch.wait.max.ms": 10,
            "log_level": 0,
        }
    )
    try:
        consumer.assign([TopicPartition(topic, index, -2) for index in range(partitions)])
        records, ended = [], set()
        while len(ended) < partitions:
            message = consumer.poll(PATIENCE)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                ended.add(message.partition())
            else:
                records.append((message.partition(), message.offset(), message.key(), message.value()))
        return sorted(records)
    finally:
        consumer.close()
