"""A model of brokers and transactional workers. It writes real batches, and remembers what each one meant."""

import asyncio
import struct
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from logkeel.archive.backup import Backup
from logkeel.archive.objects.runs import Mark
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka import varints
from logkeel.formats.kafka.records import Producer, Record, build_batch, build_marker
from logkeel.formats.topics import consumer_offsets
from logkeel.formats.topics.transaction_state import TOPIC as STATE
from logkeel.formats.topics.transaction_state import Status
from logkeel.sources.topics.cut_evidence import Evidence, EvidenceFolder, TopicWatermarks, Watermarks
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.cluster_backups import topic
from tests.support.builders.metadata_logs import ORDERS, an_id

OFFSETS = (consumer_offsets.TOPIC, 0)
START = 1_700_000_000_000


def state_value(producer, epoch, status, partitions=(), *, version=1, time=0):
    """As a coordinator writes it for a transaction of this version."""
    by_topic = defaultdict(list)
    for name, number in sorted(partitions):
        by_topic[name].append(number)
    flexible = version == 2

    def length(size, layout):
        return varints.unsigned(size + 1) if flexible else struct.pack(layout, size)

    parts = [
        struct.pack(">hqhib", int(flexible), producer, epoch, 60_000, status),
        length(len(by_topic), ">i"),
    ]
    for name, numbers in by_topic.items():
        parts += (length(len(name), ">h"), name.encode(), length(len(numbers), ">i"))
        parts += (struct.pack(f">{len(numbers)}i", *numbers), b"\0" * flexible)
    return b"".join([*parts, struct.pack(">qq", time, time), b"\x01\x02\x02\x00\x02" * flexible])


def commit_pair(group, partition, offset):
    key = consumer_offsets.CommitKey(group=group, topic=partition[0], partition=partition[1])
    commit = consumer_offsets.Commit(offset=offset, timestamp=1)
    return consumer_offsets.encode_key(key), consumer_offsets.encode_commit(commit)


@dataclass
class Share:
    first: int
    last: int
    marker: int | None = None


@dataclass(eq=False)
class Transaction:
    producer: int
    previous: "Transaction | None"
    """Its producer's last committed one."""
    shares: dict = field(default_factory=dict)
    read: tuple | None = None
    """A partition, and the offset that it commits."""
    committed: bool = False
    prepared: tuple | None = None
    """Where its coordinator logged the outcome."""
    completed_at: int | None = None


class Brokers:
    """Every batch has one record, so an offset is an index into `logs`. Each log may have its own clock."""

    def __init__(self, skews=None):
        self.now = START
        self.skews = skews or defaultdict(int)
        self.logs = defaultdict(list)
        self.times = defaultdict(list)
        self.transactions = []
        self._open = defaultdict(dict)

    def end_at(self, partition, time):
        return sum(each <= time for each in self.times[partition])

    def stable_end(self, partition):
        return min(self._open[partition].values(), default=len(self.logs[partition]))

    def append(self, partition, key=None, value=b"v", producer=None):
        record = Record(len(self.logs[partition]), self.now + self.skews[partition], key, value)
        if producer:
            self._open[partition].setdefault(producer.id, record.offset)
        return self._add(partition, build_batch([record], leader_epoch=0, producer=producer or Producer()))

    def mark(self, partition, producer, epoch, *, commit, coordinator):
        self._open[partition].pop(producer, None)
        marker = build_marker(
            commit=commit,
            offset=len(self.logs[partition]),
            timestamp=self.now + self.skews[partition],
            producer_id=producer,
            producer_epoch=epoch,
            leader_epoch=0,
            coordinator_epoch=coordinator,
        )
        return self._add(partition, marker)

    def _add(self, partition, batch):
        self.logs[partition].append(batch)
        self.times[partition].append(self.now)
        return len(self.logs[partition]) - 1


class Worker:
    """A transactional producer and its coordinator. `steps` yields wherever another may get in between."""

    def __init__(self, brokers, number, version=1, home=0):
        self.brokers, self.id, self.version, self.home = brokers, number, version, (STATE, home)
        self.epoch = self.coordinator = 0
        self._sequences = defaultdict(int)
        self._last = None
        self._log(Status.EMPTY)

    def run(self, *outputs, pause=1, **options):
        """One whole transaction."""
        for _ in self.steps(outputs, **options):
            self.brokers.now += pause
        return self.brokers.transactions[-1]

    def restart(self):
        self.epoch += 1
        self._sequences.clear()
        self._log(Status.EMPTY)

    def steps(self, outputs, source=None, commit=True, unused=(), repeat=(), failover=False, shuffle=None):
        """`unused` partitions are named and get no data. Those in `repeat` get their marker twice."""
        brokers, transaction = self.brokers, Transaction(self.id, self._last)
        brokers.transactions.append(transaction)
        writes = [(partition, None, b"%d" % len(brokers.transactions)) for partition in outputs]
        if source:
            transaction.read = source, brokers.stable_end(source)
            writes.append((OFFSETS, *commit_pair(f"group-{self.id}", *transaction.read)))
        named = list(dict.fromkeys([*(write[0] for write in writes), *unused]))
        self._log(Status.ONGOING, named)
        for partition, key, value in writes:
            yield
            sequence = self._sequences[partition]
            self._sequences[partition] += 1
            producer = Producer(id=self.id, epoch=self.epoch, base_sequence=sequence, transactional=True)
            offset = brokers.append(partition, key, value, producer)
            transaction.shares.setdefault(partition, Share(offset, offset)).last = offset + 1
        yield
        if self.version == 2:
            self.epoch += 1
            self._sequences.clear()
        transaction.committed = commit
        status = Status.PREPARE_COMMIT if commit else Status.PREPARE_ABORT
        transaction.prepared = self.home, self._log(status, named)
        self._last = transaction if commit else self._last
        if shuffle:
            shuffle(named)
        for partition in named:
            yield
            offset = brokers.mark(partition, self.id, self.epoch, commit=commit, coordinator=self.coordinator)
            if partition in transaction.shares:
                transaction.shares[partition].marker = offset
        self.coordinator += failover
        for partition in named if failover else repeat:
            yield
            brokers.mark(partition, self.id, self.epoch, commit=commit, coordinator=self.coordinator)
        yield
        self._log(Status.COMPLETE_COMMIT if commit else Status.COMPLETE_ABORT)
        transaction.completed_at = brokers.now
        yield

    def _log(self, status, partitions=()):
        value = state_value(
            self.id, self.epoch, status, partitions, version=self.version, time=self.brokers.now
        )
        return self.brokers.append(self.home, b"\0\0\0\x06worker", value)


def back_up(scene, brokers, *, until=None, left_out=(), records=(), contexts=None):
    """Stores partition 0 of each topic as a daemon that keeps up does, to the time that `until` gives it.

    Returns the stored topics by name. `records` are further ones for the controller log.
    """
    ids = {name: an_id(200 + number) for number, (name, _) in enumerate(sorted(brokers.logs))} | {
        "orders": ORDERS
    }
    defined = (each for name, own in ids.items() if name != "orders" for each in topic(name, own))
    scene.controller_log(*defined, *records)
    stored = {}
    for name in (name for name, _ in brokers.logs if name not in left_out):
        stored[name] = own = scene.topic(name, ids[name], opened_at=START)
        end = brokers.end_at((name, 0), (until or {}).get(name, brokers.now))
        captures = groupby(enumerate(brokers.times[name, 0][:end]), key=lambda each: each[1] // 1000)
        for offsets, times in (zip(*batches, strict=True) for _, batches in captures):
            own.now = times[-1] / 1000
            marks = tuple(Mark(offset + 1, time, True) for offset, time in zip(offsets, times, strict=True))
            own.part(*brokers.logs[name, 0][offsets[0] : offsets[-1] + 1], marks=marks)
    return stored


def store_evidence(stored, evidence):
    backup = Backup(DirectoryStore(stored.store, create=False), FRAMINGS)
    asyncio.run(EvidenceFolder(backup, stored.timeline).write(evidence, allow_delete=True))


def watermarks(brokers, stored, *times):
    """What the daemon of the offsets topic stores, if it asks at these times."""
    topics = {}
    for name in stored.keys() - {OFFSETS[0]}:
        seen = Watermarks()
        for time in times:
            seen = seen.seen(brokers.end_at((name, 0), time), time)
        own_id = stored[name].timeline.info.identity.topic_id
        topics[name] = TopicWatermarks(topic_id=own_id, partitions={0: seen})
    store_evidence(stored[OFFSETS[0]], Evidence(watermarks=topics))
