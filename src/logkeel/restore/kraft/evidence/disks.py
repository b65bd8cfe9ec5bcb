"""Reading a log directory that survived. Nothing here writes, and its server may be running."""

import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from logkeel.errors import MalformedData, UsageError
from logkeel.formats.kafka.batch import HEADER, BatchHeader, read_header, walk
from logkeel.formats.kafka.kraft_files import (
    META_PROPERTIES,
    PARTITION_FOLDER,
    NodeIdentity,
    parse_node_identity,
    parse_segment_name,
    parse_snapshot_name,
)
from logkeel.formats.kafka.partition_files import EPOCH_CHECKPOINT, PARTITION_METADATA
from logkeel.kafka.brokers.replica_logs import EMPTY, LogEnd, ReplicaLog
from logkeel.restore.kraft.evidence.model import Replica
from logkeel.restore.kraft.plan import Position

PARTITION_DIRECTORY = re.compile(
    r"(?P<topic>[\w.-]+)-(?P<partition>\d{1,9})(?:\.\w+-(?P<fate>stray|delete|future))?", re.ASCII
)
_TOPIC_ID = re.compile(rb"^topic_id: *([\w-]{22})\s*$", re.MULTILINE)
_INDEX_ENTRY = struct.Struct(">ii")
_CHUNK = 4 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Disk:
    path: Path
    node: NodeIdentity
    replicas: tuple[Replica, ...]
    segments: tuple[tuple[int, Path], ...]
    """Those of its metadata log, with their base offsets, ascending."""
    snapshots: tuple[tuple[Position, Path], ...]
    voted_epoch: int
    discarded: tuple[str, ...] = ()
    """Names of the directories that its broker has marked for deletion."""
    is_log_directory: bool = False
    """A broker has kept partitions here, or has run here with none."""

    @property
    def has_metadata_log(self) -> bool:
        return bool(self.segments or self.snapshots)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or path}: {error.strerror or error}") from None


def read_identity(folder: Path) -> NodeIdentity | None:
    path = folder / META_PROPERTIES
    with reading(path):
        if not path.exists():
            return None
        try:
            return parse_node_identity(path.read_bytes())
        except MalformedData as error:
            raise UsageError(f"{path} cannot be used: {error}") from None


def read_disk(path: Path, node: NodeIdentity | None = None) -> Disk:
    if path.name == PARTITION_FOLDER:
        path = path.parent
    node = node or read_identity(path)
    if node is None:
        raise UsageError(
            f"{path} holds no {META_PROPERTIES}; --salvage takes a node's log directory, or a copy of its "
            f"{META_PROPERTIES} and {PARTITION_FOLDER}"
        )
    with reading(path):
        folder = path / PARTITION_FOLDER
        files = sorted(folder.iterdir()) if folder.exists() else []
        snapshots = [(found, file) for file in files if (found := parse_snapshot_name(file.name))]
        replicas = tuple(read_replicas(path, node.node_id))
        return Disk(
            path=path,
            node=node,
            replicas=replicas,
            is_log_directory=bool(replicas) or any(path.glob("*-offset-checkpoint")),
            segments=_segments(files),
            snapshots=tuple((Position(offset=end, epoch=e), file) for (end, e), file in snapshots if end),
            voted_epoch=_voted_epoch(folder / "quorum-state"),
            discarded=tuple(sorted(each.name for each in path.glob("*-delete"))),
        )


def batches_in(path: Path, start: int = 0) -> Iterator[tuple[BatchHeader, memoryview]]:
    """A segment's batches from a byte position on. A torn tail ends it; a bad CRC raises MalformedData."""
    with path.open("rb") as file:
        file.seek(start)
        rest = b""
        while chunk := file.read(max(_CHUNK, len(rest))):
            data, used = rest + chunk, 0
            for header, batch in walk(data, allow_torn_tail=True):
                used += header.size
                yield header, batch
            rest = data[used:]


def is_metadata_log(name: str) -> bool:
    """Also of one that a restore has set aside."""
    return name.partition(".")[0] == PARTITION_FOLDER


def read_replicas(folder: Path, broker: int) -> Iterator[Replica]:
    for path in sorted(folder.iterdir()):
        named = PARTITION_DIRECTORY.fullmatch(path.name)
        if not named or named["fate"] in ("delete", "future") or is_metadata_log(path.name):
            continue
        if path.is_dir():
            found = _TOPIC_ID.search(_read_if_there(path / PARTITION_METADATA))
            epochs = _checkpointed_epochs(path / EPOCH_CHECKPOINT)
            segments = _segments(sorted(path.iterdir()))
            log = _measure(segments, epochs)
            yield Replica(
                broker=broker,
                path=path,
                topic=named["topic"],
                partition=int(named["partition"]),
                topic_id=found[1].decode() if found else None,
                log=log,
                highest_epoch=max([log.end.epoch, *(each for each, _ in epochs)]),
                set_aside=named["fate"] == "stray",
                last_segment=segments[-1][1] if segments else None,
            )


def _measure(segments: tuple[tuple[int, Path], ...], epochs: list[tuple[int, int]]) -> ReplicaLog:
    """Where a replica's sound batches end. Its index spares reading the whole of the last segment."""
    offset = segments[-1][0] if segments else 0
    for base, path in reversed(segments):
        if last := _last_batch(path, _indexed_position(path, base)) or _last_batch(path, 0):
            # The epoch checkpoint begins at the log's start, which DeleteRecords may put inside a segment.
            start = max(segments[0][0], epochs[0][1] if epochs else 0)
            return ReplicaLog(start=start, end=LogEnd(last.leader_epoch, max(offset, last.end_offset)))
    # Retention has emptied it, or it never had a record.
    epoch = max((each for each, first in epochs if first < offset), default=min(epochs, default=EMPTY)[0])
    return ReplicaLog(start=offset, end=LogEnd(epoch, offset) if offset else EMPTY)


def _segments(files: list[Path]) -> tuple[tuple[int, Path], ...]:
    return tuple((base, file) for file in files if (base := parse_segment_name(file.name)) is not None)


def _read_if_there(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _voted_epoch(path: Path) -> int:
    try:
        return int(json.loads(_read_if_there(path))["leaderEpoch"])
    except (ValueError, KeyError, TypeError):
        return 0


def _checkpointed_epochs(path: Path) -> list[tuple[int, int]]:
    rows = re.findall(rb"^(\d{1,10}) (\d{1,19})\s*$", _read_if_there(path), re.MULTILINE)
    return [(int(epoch), int(first)) for epoch, first in rows]


def _last_batch(path: Path, start: int) -> BatchHeader | None:
    last = None
    try:
        for header, _ in batches_in(path, start):
            last = header
    except MalformedData:
        pass  # the broker too will cut its log here
    return last


def _indexed_position(segment: Path, base: int) -> int:
    """The place of the last indexed batch, or 0. An open index is padded with zeros."""
    index = segment.with_suffix(".index")
    if not index.exists():
        return 0
    with index.open("rb") as entries, segment.open("rb") as log:
        low, high = 0, os.fstat(entries.fileno()).st_size // _INDEX_ENTRY.size
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if _index_entry(entries, middle)[1] > 0 else (low, middle)
        position = _index_entry(entries, low - 1)[1] if low else 0
        try:
            header = read_header(os.pread(log.fileno(), HEADER.size, position))
        except MalformedData:
            return 0
        return position if header.base_offset >= base else 0


def _index_entry(index: BinaryIO, number: int) -> tuple[int, int]:
    raw = os.pread(index.fileno(), _INDEX_ENTRY.size, number * _INDEX_ENTRY.size)
    relative_offset, position = _INDEX_ENTRY.unpack(raw.ljust(_INDEX_ENTRY.size, b"\0"))
    return relative_offset, position
