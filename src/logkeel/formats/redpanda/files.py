"""The names of Redpanda's files, and the frame around its snapshots."""

import re
import struct
from dataclasses import dataclass

from crc32c import crc32c

from logkeel.errors import LimitExceeded, MalformedData, UnsupportedVersion
from logkeel.formats.redpanda.fields import Fields

CONTROLLER_FOLDER = "redpanda/controller/0_0"
KVSTORE_FOLDER = "redpanda/kvstore/0_0"
"""The controller runs on shard 0. Other shards' kvstores describe data partitions only."""
SNAPSHOT = "snapshot"
CONFIG_CACHE = "config_cache.yaml"
NODE_CONFIG = "redpanda.yaml"

SNAPSHOT_HEAD_BYTES = 2**20
"""Enough for everything that `read_snapshot_head` looks at."""

_SEGMENT = re.compile(r"(0|[1-9][0-9]{0,17})-(0|[1-9][0-9]{0,9})-v1\.log")
_OTHER_SEGMENT = re.compile(r"[0-9]+-[0-9]+-(?!v1\.)(v[0-9]+)\.log")
_FRAME = struct.Struct("<IIbi")
_FRAME_VERSION = 1
_ENVELOPE = struct.Struct("<BBII")
_MAX_METADATA_BYTES = SNAPSHOT_HEAD_BYTES - 1024


def segment_name(base_offset: int, term: int) -> str:
    return f"{base_offset}-{term}-v1.log"


def parse_segment_name(name: str) -> tuple[int, int] | None:
    """The base offset and the term."""
    match = _SEGMENT.fullmatch(name)
    return (int(match[1]), int(match[2])) if match else None


def unknown_segment_version(name: str) -> str | None:
    """Such as "v2", if the name is that of a segment which logkeel cannot read."""
    match = _OTHER_SEGMENT.fullmatch(name)
    return match[1] if match else None


def read_frame(data: bytes) -> tuple[bytes, int]:
    """The checked metadata that any snapshot starts with, and the position after it."""
    if len(data) < _FRAME.size:
        raise MalformedData("it ends inside its header")
    header_crc, metadata_crc, version, size = _FRAME.unpack_from(data)
    if header_crc != crc32c(data[4 : _FRAME.size]):
        raise MalformedData("its header fails its CRC")
    if version != _FRAME_VERSION:
        raise UnsupportedVersion(f"a Redpanda snapshot has version {version}; upgrade logkeel")
    if size > _MAX_METADATA_BYTES:
        raise LimitExceeded(f"its metadata has {size} bytes; the limit is {_MAX_METADATA_BYTES}")
    metadata = data[_FRAME.size : _FRAME.size + size]
    if len(metadata) != size or metadata_crc != crc32c(metadata):
        raise MalformedData("its metadata fails its CRC")
    return metadata, _FRAME.size + size


def build_frame(metadata: bytes) -> bytes:
    checked = _FRAME.pack(0, crc32c(metadata), _FRAME_VERSION, len(metadata))[4:]
    return struct.pack("<I", crc32c(checked)) + checked + metadata


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotHead:
    """What a controller snapshot says before its payload."""

    end_offset: int
    """Exclusive, unlike the index in the file."""
    term: int
    payload_start: int
    payload_size: int
    payload_crc: int


def read_snapshot_head(data: bytes) -> SnapshotHead:
    """From the start of the file. This checks two of its three CRCs; `PayloadCheck` does the third."""
    metadata, position = read_frame(data)
    fields = Fields(metadata)
    last_included, term = fields.integer(8), fields.integer(8)
    if last_included < 0 or term < 0:
        raise MalformedData("it names an impossible offset or term")
    if len(data) < position + _ENVELOPE.size:
        raise MalformedData("it ends before its payload")
    version, oldest_reader, size, crc = _ENVELOPE.unpack_from(data, position)
    if oldest_reader > version:  # no CRC covers these two bytes
        raise MalformedData("its payload names impossible versions")
    return SnapshotHead(
        end_offset=last_included + 1,
        term=term,
        payload_start=position + _ENVELOPE.size,
        payload_size=size,
        payload_crc=crc,
    )


class PayloadCheck:
    """Takes a controller snapshot in pieces, from its first byte on."""

    def __init__(self, head: SnapshotHead) -> None:
        self._head = head
        self._seen = self._crc = 0

    def feed(self, piece: bytes) -> None:
        self._crc = crc32c(memoryview(piece)[max(0, self._head.payload_start - self._seen) :], self._crc)
        self._seen += len(piece)

    def finish(self) -> None:
        expected = self._head.payload_start + self._head.payload_size
        if self._seen != expected:
            raise MalformedData(f"it has {self._seen} bytes, and should have {expected}")
        if self._crc != self._head.payload_crc:
            raise MalformedData("its payload fails its CRC")


def snapshot_cluster_uuid(data: bytes) -> str | None:
    """From the start of a controller snapshot: the payload's first section holds nothing else."""
    bootstrap = Fields(data[read_snapshot_head(data).payload_start :]).envelope()
    return bootstrap.uuid() if bootstrap.present() else None
