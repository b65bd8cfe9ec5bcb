"""What a waiting node tells the store of its disks, and how a reader knows that it still waits.

Invariants:
- A report's id stands for one node, one state of its disks and one wait. It survives a restart of the
  pre-start step, and no later disaster can have it.
- A report counts only while new heartbeats of it are seen to appear. No clock is trusted for that.
"""

import asyncio
import re
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, with_config

from logkeel.archive.backup import Backup
from logkeel.base.tasks import fetch_all, monotonic
from logkeel.errors import MalformedData, StoreError
from logkeel.formats.kafka.kraft_files import parse_segment_name, parse_snapshot_name
from logkeel.kafka.brokers.replica_logs import EMPTY
from logkeel.recovery.sealing import seal, unseal
from logkeel.restore.kraft.evidence.disks import Disk
from logkeel.restore.kraft.evidence.model import Replica
from logkeel.restore.kraft.plan import Position

FOLDER = "node-reports/"
HEARTBEAT_SECONDS = 2.0

_HEARTBEATS = f"{FOLDER}waiting/"
_HEARTBEAT = re.compile(rf"{_HEARTBEATS}[0-9]{{15}}_(?P<node>[0-9]{{1,10}})_(?P<id>[0-9a-f]{{32}})")
_SILENT_AFTER = 20.0
_LISTED_MS = 3600 * 1000
"""Older heartbeats are not listed. A node whose clock is further behind only seems silent."""


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    id: str = ""
    node: int
    host: str = ""
    is_controller: bool
    is_broker: bool
    log_dirs: tuple[Path, ...]
    separate_metadata: bool
    """A broker's metadata log is in none of its `log_dirs`."""
    static_voters: tuple[int, ...] = ()
    auto: bool = False
    disks: tuple[Disk, ...] = ()
    """Those directories that hold anything. The metadata log's files are named by `log_files`."""
    log_files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The end of the metadata log, as far as the backup may lack it."""

    @property
    def has_log(self) -> bool:
        return any(disk.has_metadata_log for disk in self.disks)

    @property
    def with_records(self) -> list[Replica]:
        return [each for disk in self.disks for each in disk.replicas if each.log and each.log.end != EMPTY]

    @property
    def epoch(self) -> int:
        """The highest of the quorum's epochs that it has met."""
        snapshots = (position.epoch for disk in self.disks for position, _ in disk.snapshots)
        return max([0, *snapshots, *(disk.voted_epoch for disk in self.disks)])

    def unpacked(self, folder: Path, cluster_id: str) -> list[Disk]:
        """The disks, with their metadata log read from `folder`."""
        (folder := folder / self.id).mkdir(exist_ok=True)
        segments, snapshots = [], []
        for name, data in sorted(self.log_files.items()):
            if (base := parse_segment_name(name)) is not None:
                segments.append((base, folder / name))
            elif found := parse_snapshot_name(name):
                snapshots.append((Position(offset=found[0], epoch=found[1]), folder / name))
            else:
                continue
            (folder / name).write_bytes(data)
        return [
            replace(
                disk,
                node=replace(disk.node, cluster_id=disk.node.cluster_id or cluster_id),
                segments=tuple(segments) if disk.has_metadata_log else (),
                snapshots=tuple(snapshots) if disk.has_metadata_log else (),
            )
            for disk in self.disks
        ]


REPORT_JSON = TypeAdapter(Report)


async def store_report(backup: Backup, report: Report) -> None:
    await backup.encryption.check_writable()
    key = _report_key(report.node, report.id)
    await backup.store.create(key, await asyncio.to_thread(seal, backup.keyring, key, REPORT_JSON, report))


async def keep_beating(backup: Backup, report: Report, *, allow_delete: bool) -> None:
    """Until it is cancelled, or the store fails."""
    last = None
    while True:
        key = f"{_HEARTBEATS}{time.time_ns() // 10**6:015}_{report.node}_{report.id}"
        await backup.store.put(key, b"\n")
        if last and allow_delete:
            try:
                await backup.store.delete([last])
            except StoreError:
                allow_delete = False
        last = key
        await asyncio.sleep(HEARTBEAT_SECONDS)


class WaitingNodes:
    def __init__(self, backup: Backup) -> None:
        self._backup = backup
        self._keys: set[str] = set()
        self._listed_at: float | None = None
        self._alive: dict[int, tuple[str, float]] = {}
        """By node: its report, and a moment after which it was heard."""
        self._reports: dict[str, Report] = {}
        self._answered: set[str] = set()

    async def settled(self, nodes: Collection[int] | None = None) -> dict[int, Report]:
        """As `poll`, but these nodes, or all that may be waiting, are given the time to show it."""
        deadline = monotonic() + 3 * HEARTBEAT_SECONDS
        while True:
            reports = await self.poll()
            named = {int(found["node"]) for key in self._keys if (found := _HEARTBEAT.fullmatch(key))}
            if (named if nodes is None else set(nodes)) <= reports.keys() or monotonic() >= deadline:
                return reports
            await asyncio.sleep(HEARTBEAT_SECONDS / 8)

    async def poll(self) -> dict[int, Report]:
        """By node. The first call finds none."""
        began, since = monotonic(), f"{_HEARTBEATS}{time.time_ns() // 10**6 - _LISTED_MS:015}"
        keys = {each.key for each in await self._backup.store.list(_HEARTBEATS, after=since)}
        if self._listed_at is not None:
            for found in filter(None, map(_HEARTBEAT.fullmatch, sorted(keys - self._keys))):
                self._alive[int(found["node"])] = found["id"], self._listed_at
        self._keys, self._listed_at = keys, began
        alive = {
            node: name
            for node, (name, heard) in self._alive.items()
            if began - heard < _SILENT_AFTER and name not in self._answered
        }
        await fetch_all([each for each in alive.items() if each[1] not in self._reports], self._read)
        return {node: self._reports[name] for node, name in sorted(alive.items()) if name in self._reports}

    def forget(self, report_ids: Iterable[str]) -> None:
        """These were answered, however lately their nodes were heard."""
        self._answered.update(report_ids)

    async def _read(self, named: tuple[int, str]) -> None:
        key = _report_key(*named)
        data = await self._backup.store.get(key)
        with suppress(MalformedData):  # the node then counts as silent
            self._reports[named[1]] = unseal(self._backup.keyring, key, REPORT_JSON, data)


def _report_key(node: int, report_id: str) -> str:
    return f"{FOLDER}disks/{node}_{report_id}"
