"""Shard 0's kvstore: a node's identity, its Raft vote, and how far it has come in the controller log.

On disk it is a snapshot and a log of puts and removals. Only the entries that concern the node or the
controller are read here: the rest describe data partitions, and can number hundreds of thousands.

Redpanda adopts a stored last-applied offset as its commit index even where the log ends before it. So a
kvstore may go with a log only if `fits` says so; `rewound` makes one that does.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from logkeel.errors import MalformedData
from logkeel.formats.kafka import varints
from logkeel.formats.redpanda.batch import (
    HEADER,
    BatchHeader,
    BatchType,
    check_body,
    read_header,
    records_of,
    sealed,
)
from logkeel.formats.redpanda.fields import Fields
from logkeel.formats.redpanda.files import SNAPSHOT, build_frame, parse_segment_name, read_frame, segment_name

# A key starts with its key space: 1 is Raft's, 2 the storage layer's and 3 the controller's.
_CONTROLLER_SPACE = b"\x03"
NODE_UUID = _CONTROLLER_SPACE + b"node_uuid"
CLUSTER_UUID = _CONTROLLER_SPACE + b"cluster_uuid"
INVARIANTS = _CONTROLLER_SPACE + b"configuration_invariants"
_MEMBERS = _CONTROLLER_SPACE + b"cluster_members"
_FEATURES = _CONTROLLER_SPACE + b"\x0d\0\0\0feature_table"
VOTE, _CONFIGURATIONS, _HIGHEST_KNOWN, LAST_APPLIED, _RUN_ID, _NEXT_CONFIGURATION = (
    struct.pack("<bbq", 1, kind, 0) for kind in range(6)
)
LOG_START, _CLEAN_SEGMENT = (
    bytes([2, kind]) + b"\x08\0\0\0redpanda\x0a\0\0\0controller\0\0\0\0" for kind in range(2)
)
_REBUILT = frozenset({_CONFIGURATIONS, _HIGHEST_KNOWN, _NEXT_CONFIGURATION, LOG_START, _CLEAN_SEGMENT})
"""What Redpanda works out from the controller's files where the kvstore lacks it."""
_KEPT = _REBUILT | {VOTE, LAST_APPLIED, _RUN_ID}


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeIdentity:
    node_id: int
    node_uuid: str | None
    """None before Redpanda 22.3."""
    cores: int


@dataclass(frozen=True, slots=True, kw_only=True)
class KvStore:
    entries: Mapping[bytes, bytes]
    next_offset: int
    """In the kvstore's own log."""
    timestamp: int
    """Of its last change, in ms."""

    @property
    def cluster_uuid(self) -> str | None:
        return Fields(self.entries[CLUSTER_UUID]).uuid() if CLUSTER_UUID in self.entries else None

    @property
    def node(self) -> NodeIdentity | None:
        """None until the node has joined a cluster."""
        if INVARIANTS not in self.entries:
            return None
        invariants = Fields(self.entries[INVARIANTS][1:])
        return NodeIdentity(
            node_id=invariants.integer(4),
            cores=invariants.integer(2),
            node_uuid=Fields(self.entries[NODE_UUID]).uuid() if NODE_UUID in self.entries else None,
        )

    @property
    def applied_end(self) -> int:
        """The controller log was committed below this offset."""
        return self._end_in(LAST_APPLIED)

    @property
    def appended_end(self) -> int:
        """Its Raft configurations were read from the log below this offset, committed or not."""
        return self._end_in(_HIGHEST_KNOWN)

    @property
    def log_start(self) -> int:
        """The controller had a snapshot that ended here, and Redpanda ignores the log before it."""
        return max(0, self._end_in(LOG_START) - 1)

    @property
    def reach(self) -> int:
        """The end of the shortest controller log that holds all it refers to."""
        ends = (self._end_in(key) for key in (LAST_APPLIED, _HIGHEST_KNOWN, _MEMBERS, _FEATURES))
        return max(self.log_start, *ends)

    def fits(self, snapshot_end: int, log_end: int) -> bool:
        return self.log_start <= snapshot_end and self.reach <= log_end

    def rewound(self, log_end: int) -> "KvStore":
        """The same node, with nothing left that lies beyond a committed log that ends at `log_end`."""
        entries = {
            key: value
            for key, value in self.entries.items()
            if key not in _REBUILT and self._end_in(key) <= log_end
        }
        if self.applied_end > log_end > 0:
            entries[LAST_APPLIED] = struct.pack("<q", log_end - 1)
        return KvStore(entries=entries, next_offset=self.next_offset, timestamp=self.timestamp)

    def _end_in(self, key: bytes) -> int:
        """One past the controller offset that an entry names, or 0."""
        value = self.entries.get(key)
        if value is None or key not in (LAST_APPLIED, _HIGHEST_KNOWN, LOG_START, _MEMBERS, _FEATURES):
            return 0
        if key == _FEATURES:
            value = Fields(value).envelope().take(8)
        return max(0, Fields(value[-8:]).integer(8) + 1)


def load_kvstore(files: Mapping[str, bytes]) -> tuple[KvStore, dict[str, bytes]]:
    """The state that a kvstore's files hold, and those files without stale segments and torn tails."""
    entries: dict[bytes, bytes] = {}
    sound, offset, timestamp = {}, 0, 0
    if SNAPSHOT in files:
        try:
            offset, timestamp, pairs = read_snapshot(files[SNAPSHOT])
        except MalformedData as error:
            raise MalformedData(f"its snapshot is damaged: {error}") from None
        entries = {key: value for key, value in pairs.items() if _wanted(key)}
        sound[SNAPSHOT] = files[SNAPSHOT]
    while (name := segment_name(offset, 0)) in files and name not in sound:
        size = 0
        for header, batch in _sound_batches(files[name], offset):
            _apply(batch, entries)
            size, offset, timestamp = size + header.size, header.end_offset, header.max_timestamp
        if not size:
            break
        sound[name] = files[name][:size]
    if any((parsed := parse_segment_name(name)) and parsed[0] > offset for name in files):
        raise MalformedData(f"its log breaks off at offset {offset}")
    store = KvStore(entries=entries, next_offset=offset, timestamp=timestamp)
    _ = store.cluster_uuid, store.node, store.reach  # so that a damaged value fails here, and not in use
    return store, sound


def read_snapshot(data: bytes) -> tuple[int, int, dict[bytes, bytes]]:
    """The next offset, the time and all the entries. It is one batch, with its records in another form."""
    metadata, position = read_frame(data)
    fields = Fields(Fields(data[position:]).blob())
    header = read_header(fields.take(HEADER.size))
    fields.take(9)  # a term, and a flag for compression, which kvstores never use
    pairs, body = {}, bytearray()
    for _ in range(header.record_count):
        size, attributes = fields.integer(4), fields.take(1)
        body += varints.signed(size) + attributes
        body += varints.signed(fields.integer(8)) + varints.signed(fields.integer(4))
        body += varints.signed(fields.integer(4)) + (key := fields.blob())
        body += varints.signed(fields.integer(4)) + (value := fields.blob())
        body += varints.signed(fields.integer(4))
        pairs[key] = value
    check_body(header, bytes(body))  # the CRC is taken over the records in Kafka's form
    return Fields(metadata).integer(8) + 1, header.max_timestamp, pairs


def build_snapshot(store: KvStore) -> bytes:
    """A file that is a whole kvstore by itself, like the one that Redpanda writes at every start."""
    records, count, time = _records(store.entries), len(store.entries), store.timestamp
    blank = BatchHeader(0, 0, 0, BatchType.KVSTORE, 0, 0, max(count - 1, 0), time, time, -1, -1, -1, count)
    parts = [HEADER.pack(*sealed(blank, b"".join(_sized(record) for record in records))), bytes(9)]
    for index, (key, value) in enumerate(store.entries.items()):
        parts += [struct.pack("<ibqiii", len(records[index]), 0, 0, index, len(key), len(key)), key]
        parts += [struct.pack("<ii", len(value), len(value)), value, bytes(4)]
    batch = b"".join(parts)
    return build_frame(struct.pack("<q", store.next_offset - 1)) + struct.pack("<i", len(batch)) + batch


def _wanted(key: bytes) -> bool:
    return key in _KEPT or key.startswith(_CONTROLLER_SPACE)


def _sound_batches(data: bytes, offset: int) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Like Redpanda's own recovery, this ends at the first batch that is not whole."""
    view, position = memoryview(data), 0
    while True:
        try:
            header = read_header(view, position)
            check_body(header, view[position + HEADER.size : position + header.size])
        except MalformedData:
            return
        if header.base_offset != offset:
            return
        yield header, view[position : position + header.size]
        position, offset = position + header.size, header.end_offset


def _apply(batch: memoryview, entries: dict[bytes, bytes]) -> None:
    for record in records_of(batch):
        if record.key and _wanted(record.key):
            value = Fields(record.value or b"")
            if value.present():
                entries[record.key] = value.blob()
            else:
                entries.pop(record.key, None)


def _records(entries: Mapping[bytes, bytes]) -> list[bytes]:
    """In Kafka's form, without their lengths."""
    return [
        b"\0\0" + varints.signed(index) + _sized(key) + _sized(value) + b"\0"
        for index, (key, value) in enumerate(entries.items())
    ]


def _sized(data: bytes) -> bytes:
    return varints.signed(len(data)) + data
