"""Recorded metadata directories, and small logs made up for a test."""

from pathlib import Path

import pytest

from logkeel.formats.kafka.records import Record, build_batch
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import encode
from logkeel.metadata.records.ids import id_text
from logkeel.metadata.records.layouts import CONTROL_LAYOUTS, METADATA_LAYOUTS
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import load_snapshot
from tests.support.machine import RECORDED, public_data

RICH = RECORDED / "kraft-rich" / "log-dir"
OURS = [
    "kraft-rich/log-dir",
    "kraft-dynamic/log-dir",
    *(f"kraft-divergent/controller-{node}" for node in (1, 2, 3)),
]
PUBLIC = [
    *(f"kraft-3.3-three-voters/kafka{node}" for node in (1, 2, 3)),
    "kraft-3.6",
    "kraft-4.0",
    "kraft-4.1-snapshots-only",
]
every_directory = pytest.mark.parametrize("name", OURS + PUBLIC)

NEWEST = {layout.struct.cls: layout.newest_version for layout in METADATA_LAYOUTS + CONTROL_LAYOUTS}


def directory(name):
    return RECORDED / name if name in OURS else public_data(name)


def log_of(folder):
    """The segments of an export, or of the metadata log in a node's directory, joined."""
    own = Path(folder, "__cluster_metadata-0")
    segments = (own if own.is_dir() else Path(folder)).rglob("*.log")
    return b"".join(path.read_bytes() for path in sorted(segments))


def snapshots_of(log_dir):
    return [
        load_snapshot(path.read_bytes(), end_offset=int(path.name[:20]))
        for path in sorted(log_dir.glob("__cluster_metadata-0/*.checkpoint"))
    ]


def replayed(data, snapshot=None, **options):
    replay = Replay(snapshot, **options)
    replay.feed(data)
    return replay


def an_id(number):
    return id_text(number.to_bytes(16))


def batch_of(offset, *records):
    """Stamped with a thousand times its offset. Bytes stand for a record's value as they are."""
    pairs = [(None, x) if isinstance(x, bytes) else encode(x, NEWEST[type(x)]) for x in records]
    raw = [Record(offset + n, 1000 * offset, key, value) for n, (key, value) in enumerate(pairs)]
    return build_batch(raw, leader_epoch=1, control=raw[0].key is not None)


def log(*records, start=0):
    return b"".join(batch_of(start + n, record) for n, record in enumerate(records))


def partition(topic_id, number=0, **changes):
    usual = {"replicas": (1, 2), "isr": (1, 2), "leader": 1, "leader_epoch": 0, "partition_epoch": 0}
    return r.PartitionRecord(
        topic_id=topic_id, partition_id=number, removing_replicas=(), adding_replicas=(), **usual | changes
    )


def broker(node=1, **changes):
    endpoint = r.BrokerEndpoint(name="PLAINTEXT", host="127.0.0.1", port=9092, security_protocol=0)
    usual = {"broker_epoch": 5, "endpoints": (endpoint,), "features": (), "rack": None}
    return r.RegisterBrokerRecord(broker_id=node, incarnation_id=an_id(900 + node), **usual | changes)


def config(name, value, resource="orders", kind=2):
    return r.ConfigRecord(resource_type=kind, resource_name=resource, name=name, value=value)


def voter(node):
    return r.Voter(
        voter_id=node,
        voter_directory_id=an_id(800 + node),
        endpoints=(r.VoterEndpoint(name="CONTROLLER", host="127.0.0.1", port=9093),),
        kraft_version_feature=r.KRaftVersionFeature(min_supported_version=0, max_supported_version=1),
    )


ORDERS = an_id(101)
BASE = (
    r.FeatureLevelRecord(name="metadata.version", feature_level=30),
    broker(),
    r.TopicRecord(name="orders", topic_id=ORDERS),
    partition(ORDERS),
)
