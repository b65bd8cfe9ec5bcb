"""Made-up backups of a small cluster, and what a restore writes for them."""

import asyncio
import json

from logkeel.archive.backup import Backup
from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Mark, run_of
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.batch import read_header, walk
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.formats.kafka.records import Producer, Record, build_batch, build_marker, read_records
from logkeel.formats.topics.context import SUBJECT, TieredTopic, TopicContext, encode_context
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.snapshot import load_snapshot
from logkeel.restore.cluster.tiered import remote_records as remote
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC, SegmentState
from logkeel.restore.cluster.tiered.remote_segments import Segment
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders import metadata_logs
from tests.support.builders.backups import Stored, StoredKraft, run
from tests.support.builders.kraft_disks import founding
from tests.support.builders.metadata_logs import ORDERS, an_id

METADATA_ID = an_id(110)
EARLY, LATE = 10, 10**9
"""Times in ms: before and after the controller log's end."""


def topic(name, topic_id, **configs):
    settings = (metadata_logs.config(key.replace("_", "."), value, name) for key, value in configs.items())
    return (r.TopicRecord(name=name, topic_id=topic_id), metadata_logs.partition(topic_id), *settings)


TIERED_ORDERS = (metadata_logs.config("remote.storage.enable", "true"), *topic(METADATA_TOPIC, METADATA_ID))


def segment(start, end, epochs=None, *, name="orders", topic_id=ORDERS, partition=0, at=EARLY, copy=0):
    owner = remote.TieredPartition(name=name, topic_id=topic_id, partition=partition)
    record = remote.SegmentRecord(
        segment=remote.SegmentId(owner=owner, id=an_id((copy << 80) + (start << 40) + end)),
        start_offset=start,
        last_offset=end - 1,
        broker_id=1,
        max_timestamp=at,
        event_timestamp=at,
        epochs=tuple(remote.EpochStart(epoch=e, offset=o) for e, o in (epochs or {0: start}).items()),
        size=1000,
    )
    return Segment(record=record, state=SegmentState.COPY_FINISHED)


def update(of, state, at=EARLY):
    return remote.UpdateRecord(segment=of.record.segment, broker_id=1, event_timestamp=at, state=state)


def uploaded(*segments):
    return [each for of in segments for each in (of.record, update(of, SegmentState.COPY_FINISHED))]


def batch(offset, value=b"v", key=None, epoch=0, producer=None):
    writer = Producer(id=producer, epoch=0, base_sequence=0, transactional=True) if producer else Producer()
    return build_batch([Record(offset, 0, key, value)], leader_epoch=epoch, producer=writer)


def marker(offset, producer, commit=True):
    fields = {"timestamp": 0, "producer_epoch": 0, "leader_epoch": 0}
    return build_marker(commit=commit, offset=offset, producer_id=producer, **fields)


class StoredPartition(Stored):
    """A topic's timeline, with batches in partition 0."""

    def __init__(self, store, name, topic_id, number=1, opened_at=1, **context):
        identity = Identity(
            cluster_id="made-up", topic_id=topic_id, batch_format=KafkaFraming.name, controller=False
        )
        log = f"topics/{name}"
        info = TimelineInfo(log=log, number=number, identity=identity, opened_at=opened_at, reason="made up")
        asyncio.run(Backup(DirectoryStore(store, create=True), FRAMINGS).create_timeline(info))
        super().__init__(store, log, identity, number, {})
        usual = {"name": name, "topic_id": topic_id, "partitions": 1, "replication_factor": 2}
        files = encode_context(TopicContext(**usual | context))
        self._write(self.writer.write_context(Context(subject=SUBJECT, position=0, files=files), None))

    def part(self, *batches, start=None, end=None, marks=None):
        split = list(KafkaFraming().split(b"".join(batches)))
        span = Span(partition=0, start=split[0].start if start is None else start, end=end or split[-1].end)
        epochs = ((each, read_header(each.data).leader_epoch) for each in split)
        return self._upload(Kind.PART, [run_of(span, epochs, marks or (Mark(span.end, EARLY, True),))])

    def ends(self):
        self.timeline.store = DirectoryStore(self.store, create=False)
        return dict(asyncio.run(self.timeline.scan()).ends)


class Scene:
    """Controller 11, and brokers 1 and 2, which hold `orders`."""

    def __init__(self, folder):
        self.folder, self.store, self.to = folder, folder / "store", folder / "to"

    def controller_log(self, *records, base=None, number=1, opened_at=1):
        records = (*(base or founding()), *records)
        identity = Identity(cluster_id="made-up", batch_format=KafkaFraming.name, controller=True)
        info = TimelineInfo(
            log="kraft",
            number=number,
            identity=identity,
            opened_at=opened_at,
            reason="made up",
            starts={0: 0},
        )
        asyncio.run(Backup(DirectoryStore(self.store, create=True), FRAMINGS).create_timeline(info))
        StoredKraft(self.store, metadata_logs.log(*records), number).part(0, len(records))
        return self

    def topic(self, name="orders", topic_id=ORDERS, **options):
        return StoredPartition(self.store, name, topic_id, **options)

    def remote_metadata(self, *records, log_start=0):
        watched = {"orders": TieredTopic(topic_id=ORDERS, log_starts={0: log_start})}
        stored = self.topic(METADATA_TOPIC, METADATA_ID, tiered=watched)
        if records:
            values = (each if isinstance(each, bytes) else remote.encode_remote(each) for each in records)
            stored.part(*(batch(offset, value) for offset, value in enumerate(values)))
        return stored

    def restore(self, *options, status=0, to=None):
        where = ["--store", self.store, "--to", to or self.to]
        return run("restore cluster", *where, "--yes", "--controllers-fenced", *options, status=status)

    def refused(self, *options, status=1):
        error = self.restore(*options, status=status).err
        assert not self.to.exists()
        return error

    @property
    def plan(self):
        return json.loads((self.to / "plan.json").read_text())

    @property
    def state(self):
        (snapshot,) = self.to.glob("node-11/**/*.checkpoint")
        return load_snapshot(snapshot.read_bytes(), end_offset=self.plan["far"]["offset"]).state

    def replica(self, name="orders-0", node=1):
        (folder,) = self.to.glob(f"node-{node}/**/{name}")
        return folder

    def segments(self, name="orders-0"):
        return sorted(int(path.stem) for path in self.replica(name).glob("*.log"))

    def batches(self, name="orders-0"):
        return list(walk(b"".join(path.read_bytes() for path in sorted(self.replica(name).glob("*.log")))))

    def records(self, name="orders-0"):
        return [
            each
            for header, data in self.batches(name)
            if not header.is_control
            for each in read_records(data)
        ]

    def announced(self):
        records = (remote.decode_remote(each.value) for each in self.records(f"{METADATA_TOPIC}-0"))
        return [(s.start_offset, s.last_offset + 1) for s in records if isinstance(s, remote.SegmentRecord)]

    def log_start(self, name="orders"):
        rows = (self.to / "node-1" / "log-start-offset-checkpoint").read_text().splitlines()
        return next(int(row.split()[2]) for row in rows if row.startswith(f"{name} 0 "))
