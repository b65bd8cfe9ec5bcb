"""A node's kvstore and configuration, as the context that a restore pairs with the log.

Invariants:
- A capture's position is a committed end that was learned after its files were read, and all that its kvstore
  says about the log lies below that. So it fits any log that reaches its position.
- An old kvstore goes with a newer log, so captures may be rare: at most one per interval, and none unless
  something that concerns the controller has changed. What data partitions write never causes one.
- A kvstore's own files are kept while they are small. Beyond that, only the controller's entries are.
"""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import structlog

from logkeel.archive.objects.context import Context
from logkeel.base.tasks import monotonic
from logkeel.errors import MalformedData, SourceCorrupt, SourceError
from logkeel.formats.redpanda.files import (
    CONFIG_CACHE,
    KVSTORE_FOLDER,
    NODE_CONFIG,
    SNAPSHOT,
    parse_segment_name,
)
from logkeel.formats.redpanda.kvstore import KvStore, build_snapshot, load_kvstore
from logkeel.sources.redpanda.segments import explained, files_of

VERBATIM_BYTES = 256 * 2**10
_MAX_CONFIG_BYTES = 2**20
_MAX_KVSTORE_FILE_BYTES = 256 * 2**20
_ATTEMPTS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class NodePaths:
    data_directory: Path
    config_file: Path | None = None


def read_kvstore(data_directory: Path) -> tuple[KvStore, dict[str, bytes]]:
    """The state, and files that hold it. It has no entries if there is no kvstore. This blocks."""
    folder = data_directory / KVSTORE_FOLDER
    for _ in range(_ATTEMPTS):  # a roll replaces the snapshot and the segment, one after the other
        with explained(folder):
            names = [path.name for path in files_of(folder)] if folder.exists() else []
        wanted = sorted(name for name in names if name == SNAPSHOT or parse_segment_name(name))
        files = {name: _read(folder / name, _MAX_KVSTORE_FILE_BYTES) for name in wanted}
        try:
            store, sound = load_kvstore({name: data for name, data in files.items() if data is not None})
        except MalformedData as error:
            fault = str(error)
            continue
        small = sum(map(len, sound.values())) <= VERBATIM_BYTES
        return store, sound if small else {SNAPSHOT: build_snapshot(store)}
    raise SourceCorrupt(
        f"the kvstore in {folder} cannot be read: {fault}. It is not uploaded, and a restore of this node "
        "needs one; check this node's disk"
    )


def read_configs(paths: NodePaths) -> dict[str, bytes]:
    """This blocks."""
    files = {CONFIG_CACHE: _read(paths.data_directory / CONFIG_CACHE, _MAX_CONFIG_BYTES)}
    if paths.config_file:
        files[NODE_CONFIG] = _read(paths.config_file, _MAX_CONFIG_BYTES)
    return {name: data for name, data in files.items() if data is not None}


class NodeFiles:
    def __init__(
        self, paths: NodePaths, interval: float, committed_end: Callable[[], Awaitable[int]]
    ) -> None:
        self._paths = paths
        self._interval = interval
        self._committed_end = committed_end
        self._due = -math.inf
        self._context: Context | None = None
        self._captured: tuple[object, ...] = ()

    async def contexts(self) -> list[Context]:
        if monotonic() >= self._due:
            await self._capture()
        return [self._context] if self._context else []

    async def _capture(self) -> None:
        for _ in range(_ATTEMPTS):
            # Raft configurations are noted as they are appended. One that was not yet committed when the
            # kvstore was read could be truncated before the second answer, and its offset used again.
            before = await self._committed_end()
            configs = await asyncio.to_thread(read_configs, self._paths)
            store, files = await asyncio.to_thread(read_kvstore, self._paths.data_directory)
            position = await self._committed_end()
            if store.appended_end <= before and store.reach <= position:
                break
        else:
            structlog.get_logger().info(
                "the kvstore is ahead of the committed log, so only the node's identity and vote are stored",
                committed_end=position,
                kvstore_end=store.reach,
            )
            store = store.rewound(position)
            files = {SNAPSHOT: build_snapshot(store)}
        if (node := store.node) is None:
            return
        self._due = monotonic() + self._interval
        if (store.entries, configs) != self._captured:
            self._captured = (store.entries, configs)
            self._context = Context(
                subject=f"node-{node.node_id}",
                position=position,
                files={**{f"{KVSTORE_FOLDER}/{name}": data for name, data in files.items()}, **configs},
                disk_id=node.node_uuid,
            )


def _read(path: Path, limit: int) -> bytes | None:
    with explained(path):
        try:
            with path.open("rb") as file:
                if os.fstat(file.fileno()).st_size > limit:
                    raise SourceError(f"{path} is larger than {limit // 2**20} MiB; is it the right file?")
                return file.read()
        except FileNotFoundError:
            return None
