"""Writing nodes' directories from a plan. Nothing that is there is changed or removed.

Every directory is staged, and gets its `meta.properties` last, without which Kafka does not start. So no
broker can come up with only some of its replicas. No index is written: Kafka builds them as it recovers.
"""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, aclosing
from pathlib import Path

from crc32c import crc32c

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import reached
from logkeel.archive.objects.runs import Run
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.staged_files import inside, require_empty, require_no_stage, staged_directory
from logkeel.errors import Refused
from logkeel.formats.kafka import partition_files as files
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.kraft_files import META_PROPERTIES, NodeIdentity, segment_name
from logkeel.formats.kafka.transactions import Transactions
from logkeel.metadata.records.ids import Uuid
from logkeel.replay.points import Cut, choose_timeline
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import raw_runs, scan_transactions
from logkeel.restore.cluster.plan import ClusterRestore, Node, PartitionLog, TopicPlan
from logkeel.restore.kraft.target import give_to_owner_of, meta_properties, write_controller

_WIDEST_SEGMENT = 2**31 - 1
"""Kafka indexes offsets relative to a segment's name, in 32 bits."""


def require_empty_targets(root: Path, nodes: Sequence[Node]) -> None:
    for path in (node.path(root, directory) for node in nodes for directory in node.directories):
        require_empty(path)
        require_no_stage(path)


async def write_nodes(
    backup: Backup, restore: ClusterRestore, root: Path, nodes: Sequence[Node], bar: ProgressBar
) -> None:
    cluster_id = restore.controllers.plan.source.cluster_id
    with ExitStack() as stack:
        stages = {
            (node.id, directory.id): stack.enter_context(
                staged_directory(node.path(root, directory), last=META_PROPERTIES)
            )
            for node in nodes
            for directory in node.directories
        }
        skip_damaged = restore.plan.request.skip_damaged
        await write_partitions(
            backup, restore.plan.topics, restore.logs, stages, bar, skip_damaged=skip_damaged
        )
        for node in nodes:
            for directory in node.directories:
                identity = NodeIdentity(cluster_id=cluster_id, node_id=node.id, directory_id=directory.id)
                stage = stages[node.id, directory.id]
                (stage / META_PROPERTIES).write_bytes(meta_properties(identity))
                if node.is_controller and directory is node.directories[0]:
                    write_controller(stage, restore.controllers, node.id)
                give_to_owner_of(stage.parent, stage)


async def write_partitions(
    backup: Backup,
    topics: Sequence[TopicPlan],
    logs: Mapping[str, Sequence[PartitionLog]],
    stages: Mapping[tuple[int, Uuid], Path],
    bar: ProgressBar,
    *,
    skip_damaged: bool,
) -> None:
    """Those replicas whose broker and directory are among `stages`."""
    bar.begin("Writing topics", len(logs))
    for topic in topics:
        if own := logs.get(topic.name):
            await _write_topic(backup, topic, own, stages, skip_damaged=skip_damaged)
            bar.advance(1)
    _write_checkpoints(logs, stages)


class _Segments:
    """One replica's segment files. None stays open, for a topic may have thousands of partitions."""

    def __init__(self, folder: Path, log: PartitionLog, limit: int) -> None:
        self._folder, self._log, self._limit = folder, log, limit
        self._base, self._size = log.local_start, 0
        self._checksum = 0

    @property
    def as_planned(self) -> bool:
        return self._checksum == self._log.checksum

    def add(self, run: Run, outcomes: Transactions | None) -> None:
        """With `outcomes`, only committed transactions are kept."""
        pending: list[memoryview] = []
        for header, batch in walk(run.data, check_crc=False):
            if header.end_offset <= self._log.local_start or header.base_offset >= self._log.tail_start:
                continue
            self._checksum = crc32c(batch, self._checksum)
            doubtful = header.is_transactional and not header.is_control
            if outcomes and doubtful and not outcomes.committed(run.partition, header):
                continue
            full = self._size and self._size + header.size > self._limit
            if (
                full
                or not self._base <= header.base_offset < header.end_offset <= self._base + _WIDEST_SEGMENT
            ):
                self._append(pending)
                self._base, self._size, pending = header.base_offset, 0, []
            pending.append(batch)
            self._size += header.size
        self._append(pending)

    def _append(self, batches: Sequence[memoryview]) -> None:
        if batches:
            with (self._folder / segment_name(self._base)).open("ab") as file:
                file.writelines(batches)


async def _write_topic(
    backup: Backup,
    topic: TopicPlan,
    logs: Sequence[PartitionLog],
    stages: Mapping[tuple[int, Uuid], Path],
    *,
    skip_damaged: bool,
) -> None:
    segments, copies = {}, []
    for log in logs:
        name = files.partition_folder(topic.name, log.number)
        if folders := [inside(stages[place], name) for place in log.places.items() if place in stages]:
            _write_small_files(folders[0], topic, log)
            segments[log.number] = _Segments(folders[0], log, topic.segment_bytes)
            copies += [(folders[0], other) for other in folders[1:]]
    if topic.timeline is not None and segments:
        timeline = await choose_timeline(backup, TOPICS + topic.name, topic.timeline)
        catalog = await timeline.scan()
        changed = Refused(
            f"{timeline} no longer holds what it did when the plan was made, so replicas would differ; "
            "make a new plan, and restore every node from that"
        )
        if timeline.info.identity.topic_id != topic.id or not reached(catalog.ends, topic.cut):
            raise changed
        selection = Selection(
            timeline=timeline,
            catalog=catalog,
            cut=Cut(ends=topic.cut),
            skip_damaged=skip_damaged,
            commits=frozenset(topic.commits),
        )
        # A transaction that has lost its marker would be ended by its producer's next one, maybe a commit.
        outcomes = await scan_transactions(selection) if topic.has_undecided else None
        async with aclosing(raw_runs(selection)) as runs:
            async for run in runs:
                if run.partition in segments:
                    await asyncio.to_thread(segments[run.partition].add, run, outcomes)
        if not all(each.as_planned for each in segments.values()):
            raise changed
    for first, other in copies:
        await asyncio.to_thread(shutil.copytree, first, other)


def _write_small_files(folder: Path, topic: TopicPlan, log: PartitionLog) -> None:
    folder.mkdir()
    (folder / files.PARTITION_METADATA).write_bytes(files.partition_metadata(topic.id))
    (folder / files.EPOCH_CHECKPOINT).write_bytes(files.checkpoint(log.epochs))
    # Even when it is empty, its name tells Kafka where the log ends.
    (folder / segment_name(log.tail_start)).write_bytes(log.tail)
    if log.producers:
        (folder / files.producer_snapshot_name(log.local_start)).write_bytes(log.producers)


def _write_checkpoints(
    by_topic: Mapping[str, Sequence[PartitionLog]], stages: Mapping[tuple[int, Uuid], Path]
) -> None:
    held = defaultdict(list)
    for name, logs in by_topic.items():
        for log in logs:
            for place in log.places.items():
                held[place].append((name, log))
    for place in held.keys() & stages.keys():
        starts = [(name, log.number, log.log_start) for name, log in held[place]]
        ends = [(name, log.number, log.end) for name, log in held[place]]
        (stages[place] / files.LOG_START_CHECKPOINT).write_bytes(files.checkpoint(starts))
        # Without it, a leader below its minimum ISR would show `__remote_log_metadata` as empty. Brokers
        # would then move every tiered log's start to its end.
        (stages[place] / files.HIGH_WATERMARK_CHECKPOINT).write_bytes(files.checkpoint(ends))
