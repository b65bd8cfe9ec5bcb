"""The records of `__share_group_state`, and those that move a share group back to a partition's end. No I/O.

A group's state on a partition is a snapshot and the updates after it: a start offset, and the ranges beyond
it that were delivered. Any of these past the end would make the group skip the next records there.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.metadata.records.flexible import struct_reader, struct_writer
from logkeel.metadata.records.ids import Uuid, id_text
from logkeel.metadata.records.schema import Field, Struct, UnknownTags

SHARE_STATE = "__share_group_state"
"""Kafka creates it for the first share group."""

_SNAPSHOT_KEY, _UPDATE_KEY = b"\x00\x00", b"\x00\x01"
_VERSION = b"\x00\x00"
_UNKNOWN = -1


@dataclass(frozen=True, slots=True, kw_only=True)
class Delivered:
    first_offset: int
    last_offset: int
    state: int
    count: int
    unknown_tags: UnknownTags = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ShareRecord:
    """A snapshot, or an update, which lacks the fields that have a default."""

    snapshot_epoch: int
    leader_epoch: int
    start: int
    ranges: tuple[Delivered, ...]
    state_epoch: int = 0
    created_at: int = 0
    written_at: int = 0
    completed: int = _UNKNOWN
    """How many offsets beyond the start are done with. The partition's leader counts them again."""
    unknown_tags: UnknownTags = ()


_DELIVERED = Struct(
    Delivered,
    (
        Field("first_offset", "int64"),
        Field("last_offset", "int64"),
        Field("state", "int8"),
        Field("count", "int16"),
    ),
)
_SNAPSHOT = Struct(
    ShareRecord,
    (
        Field("snapshot_epoch", "int32"),
        Field("state_epoch", "int32"),
        Field("leader_epoch", "int32"),
        Field("start", "int64"),
        Field("completed", "int32", tag=0),
        Field("created_at", "int64"),
        Field("written_at", "int64"),
        Field("ranges", _DELIVERED, array=True),
    ),
)
_UPDATE = Struct(
    ShareRecord,
    tuple(each for each in _SNAPSHOT.fields if each.name not in ("state_epoch", "created_at", "written_at")),
)
_READERS = {_SNAPSHOT_KEY: struct_reader(_SNAPSHOT, 0), _UPDATE_KEY: struct_reader(_UPDATE, 0)}
_WRITERS = {_SNAPSHOT_KEY: struct_writer(_SNAPSHOT, 0), _UPDATE_KEY: struct_writer(_UPDATE, 0)}


@dataclass(slots=True, kw_only=True)
class SharePartition:
    """One group on one partition."""

    key: bytes
    """Without the record's type."""
    home: int
    """The partition of `__share_group_state` that holds it."""
    snapshot: ShareRecord
    updates: list[ShareRecord] = field(default_factory=list)

    @property
    def group(self) -> str:
        return self.key[2:-20].decode(errors="replace")

    @property
    def topic_id(self) -> Uuid:
        return id_text(self.key[-20:-4])

    @property
    def partition(self) -> int:
        return int.from_bytes(self.key[-4:])

    @property
    def start(self) -> int:
        starts = (each.start for each in reversed(self.updates) if each.start != _UNKNOWN)
        return next(starts, self.snapshot.start)

    @property
    def reach(self) -> int:
        """The offset after the last that the group has been given."""
        ends = (each.last_offset + 1 for record in (self.snapshot, *self.updates) for each in record.ranges)
        return max([self.start, *ends])

    def moved_back(self, end: int) -> Iterator[tuple[bytes, bytes]]:
        """The same history without the offsets from `end` on, as keys and values. Kafka merges the ranges."""
        start = min(self.start, end)
        for record in (self.snapshot, *self.updates):
            ranges = tuple(
                replace(each, first_offset=first, last_offset=last)
                for each in record.ranges
                if (first := max(each.first_offset, start)) <= (last := min(each.last_offset, end - 1))
            )
            kind = _SNAPSHOT_KEY if record is self.snapshot else _UPDATE_KEY
            if ranges or kind == _SNAPSHOT_KEY:
                clipped = replace(
                    record,
                    snapshot_epoch=self.snapshot.snapshot_epoch + 1,
                    start=start,
                    ranges=ranges,
                    completed=_UNKNOWN,
                )
                yield kind + self.key, _VERSION + _WRITERS[kind](clipped)


def apply_record(states: dict[bytes, SharePartition], home: int, key: bytes, value: bytes | None) -> None:
    """As the coordinator replays it. Raises `MalformedData` or `UnsupportedVersion`."""
    kind, name = key[:2], key[2:]
    if kind not in _READERS:
        return
    if len(name) != int.from_bytes(name[:2]) + 22:
        raise MalformedData("a share group's record has a malformed key")
    if value is None:
        states.pop(name, None)
        return
    if not value.startswith(_VERSION):
        raise UnsupportedVersion("a share group's record has a version that this logkeel does not know")
    try:
        record, used = _READERS[kind](value, len(_VERSION))
    except (IndexError, struct.error):
        used = -1
    if used != len(value):
        raise MalformedData("a share group's record does not add up to its length")
    if kind == _SNAPSHOT_KEY or name not in states:
        states[name] = SharePartition(key=name, home=home, snapshot=record)
    else:
        states[name].updates.append(record)
