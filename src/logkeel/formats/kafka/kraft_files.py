"""The files of a KRaft metadata directory: their names, and what capture needs to know of their content."""

import re
import struct
from dataclasses import dataclass

from logkeel.errors import MalformedData
from logkeel.formats.kafka.batch import HEADER, walk
from logkeel.formats.kafka.properties import parse_properties
from logkeel.formats.kafka.records import read_records

PARTITION_FOLDER = "__cluster_metadata-0"
META_PROPERTIES = "meta.properties"
BOOTSTRAP_CHECKPOINT = "bootstrap.checkpoint"

NOOP_RECORD = bytes.fromhex("1400000001080114000000")
"""All that follows the header in the batch that an idle leader appends twice a second."""
NOOP_BATCH_BYTES = HEADER.size + len(NOOP_RECORD)

_SEGMENT = re.compile(r"([0-9]{20})\.log")
_SNAPSHOT = re.compile(r"([0-9]{20})-([0-9]{10})\.checkpoint")
_SNAPSHOT_HEADER, _SNAPSHOT_FOOTER = b"\x00\x03", b"\x00\x04"
_HEADER_VALUE = struct.Struct(">hq")


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeIdentity:
    cluster_id: str
    node_id: int
    directory_id: str | None


def segment_name(base_offset: int) -> str:
    return f"{base_offset:020}.log"


def snapshot_name(end_offset: int, epoch: int) -> str:
    return f"{end_offset:020}-{epoch:010}.checkpoint"


def parse_segment_name(name: str) -> int | None:
    match = _SEGMENT.fullmatch(name)
    return int(match[1]) if match else None


def parse_snapshot_name(name: str) -> tuple[int, int] | None:
    """The end offset and the epoch."""
    match = _SNAPSHOT.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None


def parse_node_identity(meta_properties: bytes) -> NodeIdentity:
    written = parse_properties(meta_properties)
    values = {key: value.strip() for key, value in written.items()}
    if values.get("version", "0") == "0" and "broker.id" in values:
        raise MalformedData("it belongs to a broker that uses ZooKeeper, which has no controller log")
    if "cluster.id" not in values or not re.fullmatch(r"[0-9]{1,10}", values.get("node.id", "")):
        raise MalformedData("it lacks cluster.id or node.id")
    return NodeIdentity(
        cluster_id=written["cluster.id"],  # Kafka takes any text, even none, and compares it exactly
        node_id=int(values["node.id"]),
        directory_id=values.get("directory.id") or None,
    )


def snapshot_timestamp(start: bytes) -> int:
    """The time of the last record that a snapshot holds, in ms, from the file's first bytes."""
    for header, batch in walk(start, allow_torn_tail=True):
        value = _control_value(batch, _SNAPSHOT_HEADER) if header.is_control else None
        if value is not None and len(value) >= _HEADER_VALUE.size:
            return int(_HEADER_VALUE.unpack_from(value)[1])
        break
    raise MalformedData("it does not start with a snapshot header")


class SnapshotCheck:
    """Checks a snapshot that arrives in chunks: a header, batches with good CRCs, and a footer."""

    def __init__(self) -> None:
        self._rest = b""
        self._started = False
        self._ended = False

    def feed(self, chunk: bytes) -> None:
        data, used = self._rest + chunk, 0
        for header, batch in walk(data, allow_torn_tail=True):
            if not self._started:
                snapshot_timestamp(bytes(batch))
            self._started = True
            self._ended = header.is_control and _control_value(batch, _SNAPSHOT_FOOTER) is not None
            used += len(batch)
        self._rest = data[used:]

    def finish(self) -> None:
        if not self._started and not self._rest:
            raise MalformedData("it is empty")
        if self._rest or not self._ended:
            raise MalformedData("it does not end with a snapshot footer")


def _control_value(batch: memoryview, control_type: bytes) -> bytes | None:
    for record in read_records(batch):
        if record.key is not None and record.key[2:4] == control_type:
            return record.value or b""
    return None
