"""Sound inputs to start from: what Kafka wrote in tests/data, and what our own writers make."""

import asyncio
import base64
import dataclasses
import json
import tempfile
from pathlib import Path

import zstandard

from logkeel.archive.objects import envelope
from logkeel.archive.objects.journal import JournalName
from logkeel.formats.kafka import partition_files
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.compression import Codec, compress
from logkeel.formats.kafka.records import Producer, Record, build_batch, build_marker, read_records
from logkeel.formats.redpanda.kvstore import KvStore, build_snapshot
from logkeel.formats.topics import context as topic_context
from logkeel.formats.topics.consumer_offsets import Commit, CommitKey, encode_commit, encode_key
from logkeel.kafka.wire import codec as wire
from logkeel.restore.cluster.plan import (
    ClusterPlan,
    ClusterRequest,
    ClusterRestore,
    Directory,
    Node,
    Returns,
    TopicPlan,
)
from logkeel.restore.cluster.plan_file import write_cluster_plan
from logkeel.restore.cluster.tiered import remote_records
from tests.fuzz.drivers import CUT, KEY, REPLY_SCHEMAS
from tests.support.builders import cluster_backups as tiered
from tests.support.builders import kraft_disks as kraft
from tests.support.builders.metadata_logs import RICH, log_of
from tests.support.certificates import Authority
from tests.support.machine import RECORDED
from tests.support.redpanda import files as redpanda

DYNAMIC = RECORDED / "kraft-dynamic" / "log-dir"
BACKUP = RECORDED / "format-1" / "plain"
ID = "AAAAAAAAAAAAAAAAAAAAZQ"


def texts(*lines):
    return lambda: [line.encode() for line in lines]


def recorded(pattern):
    return lambda: [path.read_bytes() for path in sorted(RECORDED.glob(pattern))]


def kafka_batches():
    records = [Record(3, 1000, b"key", b"value" * 30, ((b"h", None),)), Record(90, 9, None, None)]
    producer = Producer(id=7, epoch=1, base_sequence=0, transactional=True)
    marker = {"offset": 91, "timestamp": 5, "producer_id": 7, "producer_epoch": 1, "leader_epoch": 0}
    return [
        *(build_batch(records, codec=codec) for codec in Codec),
        build_batch(records, log_append_time=5, delete_horizon=6),
        build_batch(records, producer=producer) + build_marker(commit=False, **marker),
    ]


def compressed():
    return [bytes([codec - 1]) + compress(codec, b"abcabcabd" * 50) for codec in Codec if codec]


def metadata_logs():
    return [b"".join(batch for _, batch in list(walk(log_of(each)))[:12]) for each in (RICH, DYNAMIC)]


def _metadata_values(data):
    """Without the no-ops."""
    records = (record for _, batch in walk(data) for record in read_records(batch))
    values = ((record.key or b"\0")[-1:] + record.value for record in records)
    return [value for value in values if not value.startswith(b"\0\x01\x14")]


def metadata_records():
    return [
        *{value[:4]: value for each in (RICH, DYNAMIC) for value in _metadata_values(log_of(each))}.values()
    ]


def metadata_histories():
    rich, dynamic = (_metadata_values(log_of(each)) for each in (RICH, DYNAMIC))
    return [CUT.join(values) for values in (dynamic[:8], rich[:22], rich[:7] + metadata_records())]


def remote_log_records():
    segment = tiered.segment(0, 10, {0: 0, 1: 5})
    deletion = remote_records.PartitionDeleteRecord(
        owner=segment.record.segment.owner, broker_id=1, event_timestamp=1, state=0
    )
    return [remote_records.encode_remote(record) for record in (*tiered.uploaded(segment), deletion)]


def offset_commits():
    key = encode_key(CommitKey(group="g", topic="t", partition=3))
    commits = (Commit(offset=4, metadata="m", timestamp=1, version=n, tags=((0, KEY),)) for n in range(5))
    return [key + CUT + encode_commit(commit) for commit in commits]


def producer_snapshots():
    entry = partition_files.ProducerEntry(**dict.fromkeys(partition_files.ProducerEntry.__slots__, 1))
    return [partition_files.encode_producers([entry] * count) for count in (0, 2)]


def _filled(schema):
    """With one item in every list of structs."""
    values = {}
    for field in dataclasses.fields(schema):
        element, is_array, _ = wire._shape(field)
        if dataclasses.is_dataclass(element):
            values[field.name] = (_filled(element),) if is_array else _filled(element)
        else:
            values[field.name] = wire._default(field)
    return schema(**values)


def kafka_replies():
    return [bytes([number]) + wire.encode(_filled(schema)) for number, schema in enumerate(REPLY_SCHEMAS)]


def redpanda_logs():
    return [
        redpanda.configuration() + redpanda.bootstrap(offset=1),
        redpanda.create_topic("orders"),
        redpanda.delete_topic("orders"),
        redpanda.set_properties({"a": "b"}, ["c"]),
    ]


def redpanda_snapshots():
    data = redpanda.controller_snapshot(15, 3)
    end = 13 + int.from_bytes(data[9:13], "little")
    return [data[13:end] + CUT + data[end:]]


def _kvstore_entries():
    offsets = (redpanda.LAST_APPLIED, redpanda.HIGHEST_KNOWN, redpanda.LOG_START, b"\x03cluster_members")
    features = {b"\x03\x0d\0\0\0feature_table": redpanda.envelope(redpanda.int64(3))}
    return redpanda.identity_entries(4) | dict.fromkeys(offsets, redpanda.int64(9)) | features


def kvstore_logs():
    entries = _kvstore_entries()
    return [redpanda.kvstore_batch(entries, 0) + redpanda.kvstore_batch({redpanda.VOTE: None}, len(entries))]


def kvstore_snapshots():
    data = build_snapshot(KvStore(entries=_kvstore_entries(), next_offset=10, timestamp=1))
    return [data[13:21] + CUT + data[21:]]


def aiven_segments():
    chunk = zstandard.compress(b"abcd")
    sizes = (2).to_bytes(4) + len(chunk).to_bytes(4) + b"\x01\x00" + len(chunk).to_bytes(4)
    usual = {"version": "1", "segmentIndexes": {"producerSnapshot": {"position": 2, "size": 3}}}
    original = {"originalChunkSize": 4, "originalFileSize": 8}
    return [
        CUT.join(
            [json.dumps(usual | {"chunkIndex": original | index, "compression": packed}).encode(), *rest]
        )
        for index, packed, *rest in (
            ({"type": "variable", "transformedChunks": "CHUNKS"}, True, sizes, chunk * 2),
            ({"type": "fixed", "transformedChunkSize": 4}, False, b"", b"\x01\x01\x05\x05old/"),
        )
    ]


def _objects():
    """One of each kind, as its header's JSON and its body."""
    paths = {path.suffix: path for path in sorted(BACKUP.glob("topics/*/*/*/*"))}
    for data in (path.read_bytes() for path in paths.values()):
        size = envelope.header_size(data)
        yield data[8 : size - 32], data[size:-40]


def journal_indexes():
    path = min(RECORDED.glob("format-2/plain/topic-journals/whole/*"))
    _, *lines = zstandard.decompress(path.read_bytes()[8:]).split(b"\n")
    title = {"version": 2, "key": str(JournalName.of_round("0" * 16, 0))}
    return [b"\n".join([json.dumps(title).encode(), *lines])]


def object_frames():
    return [CUT.join(parts) for parts in _objects()]


def object_fields():
    seeds = []
    for text, body in _objects():
        end = 8 + int.from_bytes(body[4:8], "little")
        marks = body[8:end] and zstandard.decompress(body[8:end])
        seeds.append(CUT.join([text, marks, zstandard.decompress(body[end:])]))
    return seeds


def timeline_files():
    return [path.read_bytes().rpartition(b",\n")[0] for path in sorted(BACKUP.rglob("timeline.json"))]


def context_files():
    tiers = {"t": topic_context.TieredTopic(topic_id=ID, log_starts={0: 4})}
    context = topic_context.TopicContext(
        name="a", topic_id=ID, partitions=2, replication_factor=1, overrides={"a": "b"}, tiered=tiers
    )
    return [*topic_context.encode_context(context).values()]


def names():
    kinds = {path.suffix: f"{path.parent.name}/{path.name}" for path in sorted(BACKUP.glob("**/0*_*"))}
    files = ("000001", f"{0:020}.log", f"{4:020}-{1:010}.checkpoint", "11-3-v1.log", f"0/{0:020}-{ID}.log")
    return texts(
        "kraft", "topics/a.b%2F", "backup__confluent-ksql-a_command_topic_1", *files, *kinds.values()
    )()


def truststores():
    with tempfile.TemporaryDirectory() as folder:
        Authority(Path(folder))
        pem = next(data for path in Path(folder).rglob("*.pem") if b"CERT" in (data := path.read_bytes()))
    return [pem, base64.b64decode(pem.split(b"-----")[2])]


def plans():
    async def plan(folder):
        restore = (await kraft.draft(await kraft.stored(folder, kraft.founding(11, 12)))).finish()
        node = Node(id=1, is_controller=True, is_broker=True, directories=(Directory(name="a", id=ID),))
        topic = TopicPlan(name="a", id=ID, returns=Returns.UP_TO, detail="", cut={0: 5})
        cluster = ClusterPlan(request=ClusterRequest(), nodes=(node,), topics=(topic,), size=1)
        controllers = dataclasses.replace(restore, key=KEY)
        write_cluster_plan(folder / "plan", ClusterRestore(controllers=controllers, plan=cluster, logs={}))
        return (folder / "plan").read_bytes()

    with tempfile.TemporaryDirectory() as folder:
        return [asyncio.run(plan(Path(folder)))]
