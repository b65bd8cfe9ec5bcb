"""The offset commits in `__consumer_offsets`. Its other records, about members, are passed over."""

import struct
from dataclasses import dataclass

from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.kafka import varints

TOPIC = "__consumer_offsets"

_COMMIT_KEY_TYPES = (0, 1)
_NEWEST_VERSION = 4
_I16, _I32, _I64 = struct.Struct(">h"), struct.Struct(">i"), struct.Struct(">q")
_TOPIC_ID_TAG = 0


@dataclass(frozen=True, slots=True, kw_only=True, order=True)
class CommitKey:
    group: str
    topic: str
    partition: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Commit:
    offset: int
    leader_epoch: int = -1
    metadata: str = ""
    timestamp: int
    expires: int = -1
    """Only version 1 holds it."""
    version: int = 3
    tags: tuple[tuple[int, bytes], ...] = ()
    """The tagged fields of version 4, kept as they are."""

    @property
    def topic_id(self) -> bytes | None:
        return dict(self.tags).get(_TOPIC_ID_TAG)


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise MalformedData("an offset commit ends inside a field")
        self._position += size
        return self._data[self._position - size : self._position]

    def number(self, layout: struct.Struct) -> int:
        value: int = layout.unpack(self.take(layout.size))[0]
        return value

    def varint(self) -> int:
        value, self._position = varints.read_unsigned(self._data, self._position)
        return value

    def text(self, *, compact: bool = False) -> str:
        size = self.varint() - 1 if compact else self.number(_I16)
        return "" if size == -1 else self.take(size).decode(errors="replace")


def decode_key(key: bytes | None) -> CommitKey | None:
    """None for a record that is not an offset commit."""
    fields = _Fields(key or b"")
    if not key or fields.number(_I16) not in _COMMIT_KEY_TYPES:
        return None
    return CommitKey(group=fields.text(), topic=fields.text(), partition=fields.number(_I32))


def decode_commit(value: bytes) -> Commit:
    """The value of a commit's record. A null value is no commit: it deletes the offset."""
    fields = _Fields(value)
    version = fields.number(_I16)
    if not 0 <= version <= _NEWEST_VERSION:
        raise UnsupportedVersion(
            f"an offset commit has version {version}, which this logkeel does not know; upgrade logkeel"
        )
    flexible = version >= 4
    return Commit(
        version=version,
        offset=fields.number(_I64),
        leader_epoch=fields.number(_I32) if version >= 3 else -1,
        metadata=fields.text(compact=flexible),
        timestamp=fields.number(_I64),
        expires=fields.number(_I64) if version == 1 else -1,
        tags=tuple(
            (fields.varint(), fields.take(fields.varint())) for _ in range(fields.varint() if flexible else 0)
        ),
    )


def encode_key(key: CommitKey) -> bytes:
    return _I16.pack(1) + _text(key.group) + _text(key.topic) + _I32.pack(key.partition)


def encode_commit(commit: Commit) -> bytes:
    """In the commit's own version, so that a decoded one comes out as it went in."""
    parts = [_I16.pack(commit.version), _I64.pack(commit.offset)]
    if commit.version >= 3:
        parts.append(_I32.pack(commit.leader_epoch))
    parts += (_text(commit.metadata, compact=commit.version >= 4), _I64.pack(commit.timestamp))
    if commit.version == 1:
        parts.append(_I64.pack(commit.expires))
    if commit.version >= 4:
        parts.append(varints.unsigned(len(commit.tags)))
        parts += (varints.unsigned(tag) + varints.unsigned(len(data)) + data for tag, data in commit.tags)
    return b"".join(parts)


def partition_of(group: str, partition_count: int) -> int:
    """Where a group's commits live: by Java's `String.hashCode`, which counts UTF-16 units."""
    code = 0
    for (unit,) in struct.iter_unpack(">H", group.encode("utf-16-be")):
        code = (code * 31 + unit) % 2**32
    return (0 if code == 2**31 else min(code, 2**32 - code)) % partition_count


def _text(text: str, *, compact: bool = False) -> bytes:
    data = text.encode()
    return (varints.unsigned(len(data) + 1) if compact else _I16.pack(len(data))) + data
