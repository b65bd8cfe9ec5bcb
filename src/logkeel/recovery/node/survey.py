"""Reading a node's directories into its report."""

import hashlib
import secrets
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from logkeel.base.staged_files import replace_file
from logkeel.errors import ConfigError, MalformedData
from logkeel.formats.kafka.kraft_files import NodeIdentity, segment_name
from logkeel.recovery.node.config import NodeConfig
from logkeel.recovery.node.directories import has_metadata_log
from logkeel.recovery.reports import REPORT_JSON, Report
from logkeel.restore.kraft.evidence.disks import Disk, batches_in, read_disk, read_identity, reading
from logkeel.restore.kraft.target import WAIT_FILE

_SHARED_BATCHES = 10_000
"""Of those before the backup's end. They prove that the log is of the same history."""


def survey(node: NodeConfig, *, auto: bool) -> Report:
    """The report, still without its metadata log's bytes."""
    disks = []
    for path in node.directories:
        identity = read_identity(path) or NodeIdentity(cluster_id="", node_id=node.id, directory_id=None)
        if identity.node_id != node.id:
            raise ConfigError(f"{path} belongs to node {identity.node_id}, and this is node {node.id}")
        disk = read_disk(path, identity)
        if path != node.metadata_dir or not has_metadata_log(path):
            disk = replace(disk, segments=(), snapshots=())
        if disk.has_metadata_log or disk.replicas:
            disks.append(disk)
    report = Report(
        node=node.id,
        is_controller=node.is_controller,
        is_broker=node.is_broker,
        log_dirs=node.log_dirs,
        separate_metadata=node.is_broker and node.metadata_dir not in node.log_dirs,
        static_voters=node.static_voters,
        auto=auto,
        disks=tuple(disks),
    )
    sizes = [path.stat().st_size for disk in disks for _, path in disk.segments]
    state = b"%s %r %s" % (REPORT_JSON.dump_json(report), sizes, _wait_token(node.metadata_dir))
    return replace(report, id=hashlib.sha256(state).hexdigest()[:32])


def with_log(report: Report, backup_end: int) -> Report:
    """Adds what of the metadata log can carry the backup on.

    A controller sends its newest snapshot too, which makes its log whole where the backup is damaged.
    """
    disk = next((each for each in report.disks if each.has_metadata_log), None)
    if disk is None:
        return report
    files, start = {}, backup_end
    with reading(disk.path):
        if disk.snapshots and (
            report.is_controller or not disk.segments or disk.segments[0][0] >= backup_end
        ):
            position, path = disk.snapshots[-1]
            files[path.name], start = path.read_bytes(), min(start, position.offset)
        return replace(report, log_files=files | _tail(disk, start))


def _tail(disk: Disk, offset: int) -> dict[str, bytes]:
    """As one segment. A batch that fails its checksum ends it."""
    first = max((index for index, (base, _) in enumerate(disk.segments) if base < offset), default=0)
    before: deque[tuple[int, bytes]] = deque(maxlen=_SHARED_BATCHES)
    after: list[tuple[int, bytes]] = []
    damaged = True
    with suppress(MalformedData):
        for _, path in disk.segments[first:]:
            for header, batch in batches_in(path):
                (before if header.base_offset < offset else after).append((header.base_offset, bytes(batch)))
        damaged = False
    if not (batches := [*before, *after]):
        return {}
    # The last batch once more is a break in the offsets, so that the reader too finds the log unreadable.
    return {segment_name(batches[0][0]): b"".join(data for _, data in batches + batches[-1:] * damaged)}


def _wait_token(metadata_dir: Path) -> bytes:
    """Random, and kept beside the logs until the wait ends. A later empty disk gets another."""
    path = metadata_dir / WAIT_FILE
    with reading(path):
        if not path.exists():
            replace_file(path, secrets.token_hex(16).encode() + b"\n")
        return path.read_bytes()
