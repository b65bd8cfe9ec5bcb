"""Backups laid out object by object in a directory, and commands run on them."""

import asyncio
import contextlib
import io
import json
import logging
import time
from itertools import pairwise
from unittest import mock

import structlog

from logkeel.archive.backup import Backup
from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import GapKind, GapNote, Identity
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Mark, Run, run_of
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.runtime import Runtime
from logkeel.archive.source import SnapshotOffer
from logkeel.archive.writing.writer import Writer
from logkeel.base.times import iso_time
from logkeel.cli.runner import run_command
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.batch import read_header
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.formats.topics.context import SUBJECT, TopicContext, encode_context
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.snapshot import fold_snapshot
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders import metadata_logs
from tests.support.cli import Result

POISON = r.PartitionChangeRecord(partition_id=0, topic_id=metadata_logs.an_id(666), leader=1)


def run(command, *arguments, status=0, stdin=""):
    """As `tests.support.cli.logkeel`, but in this process, which saves the second that a start takes."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    logging_before = structlog.get_config()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("sys.stdin", io.StringIO(stdin)),
        mock.patch.object(logging, "basicConfig"),
    ):
        try:
            code = run_command(command, [str(argument) for argument in arguments])
        finally:
            structlog.configure(**logging_before)
    result = Result(code, out.buffer.getvalue().decode(), err.getvalue())
    assert status in (None, code), f"exit {code}\n{result.out}\n{result.err}"
    return result


def moment(seconds):
    """A time to type. In a made-up log, offset N is stamped N seconds after 1970."""
    return iso_time(round(seconds * 1000))


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def flip(path, position=-9):
    data = bytearray(path.read_bytes())
    data[position] ^= 4
    path.write_bytes(data)
    return path


def spoil_header(path):
    return flip(path, 60)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def made_up(length=60, **replaced):
    """A KRaft log where offset N sets `retention.ms` of `orders` to N. `at_20=record` replaces one."""
    records = [
        *metadata_logs.BASE,
        *(metadata_logs.config("retention.ms", str(n)) for n in range(len(metadata_logs.BASE), length)),
    ]
    return metadata_logs.log(*(replaced.get(f"at_{n}", record) for n, record in enumerate(records)))


def snapshot_of(data, offset):
    replay = metadata_logs.replayed(data, before_offset=offset, collect_faults=True)
    return fold_snapshot(replay.state, epoch=1, timestamp=replay.timestamp)


def doctored(offset, length=60):
    """A snapshot that loads, and holds a setting that the log never made."""
    return snapshot_of(made_up(length, at_5=metadata_logs.config("segment.ms", "666")), offset)


def _run_of(data, partition, start, end, marks=()):
    batches = [batch for batch in KafkaFraming().split(data) if start <= batch.start < end]
    epochs = [read_header(batch.data).leader_epoch for batch in batches]
    return run_of(Span(partition=partition, start=start, end=end), zip(batches, epochs, strict=True), marks)


class Stored:
    """One timeline, made if it is not there. Each method that writes returns the object's path."""

    def __init__(self, store, log, identity, number, starts, opened_at=1):
        self.store, self.log, self.now = store, log, None
        runtime = Runtime(wall=lambda: time.time() if self.now is None else self.now)
        backup = Backup(DirectoryStore(store, create=True), FRAMINGS, runtime=runtime)
        info = TimelineInfo(
            log=log, number=number, identity=identity, opened_at=opened_at, reason="made up", starts=starts
        )
        self.timeline = asyncio.run(backup.create_timeline(info))
        self.timeline = self.timeline or asyncio.run(backup.timelines(log)).readable[number - 1]
        self.writer = Writer(self.timeline)
        self.folder = store / self.timeline.folder

    def __call__(self, command, *arguments, **options):
        return run(command, *arguments, "--store", self.store, **options)

    def find(self, kind, position):
        return min(self.folder.glob(f"*/{position:020}_*.{kind}"))

    def positions(self, kind):
        return sorted(int(path.name[:20]) for path in self.folder.glob(f"*/*.{kind}"))

    def key(self, path):
        return str(path.relative_to(self.store))

    def gap(self, start, end):
        note = GapNote(kind=GapKind.DROPPED)
        return self._write(self.writer.write_gap([Span(partition=0, start=start, end=end)], note))

    def _upload(self, kind, runs):
        return self._write(
            self.writer.upload(
                asyncio.run(self.writer.seal_runs(kind, runs, self.timeline.runtime.wall_ms()))
            )
        )

    def _write(self, writing):
        self.timeline.store = DirectoryStore(self.store, create=False)  # it belongs to one event loop
        return self.store / asyncio.run(writing).key


class StoredKraft(Stored):
    def __init__(self, store, data=None, number=1, start=0):
        identity = Identity(cluster_id="made-up", batch_format=KafkaFraming.name, controller=True)
        super().__init__(store, "kraft", identity, number, {0: start})
        self.data = data or made_up()

    def part(self, start, end, data=None, kind=Kind.PART):
        return self._upload(kind, [_run_of(data or self.data, 0, start, end)])

    def segment(self, start, end, data=None):
        return self.part(start, end, data, Kind.SEGMENT)

    def snapshot(self, offset, content=None, timestamp=None):
        async def pieces():
            yield Run(partition=0, start=0, end=0, data=content or snapshot_of(self.data, offset))

        offer = SnapshotOffer(ends={0: offset}, epoch=1, timestamp=timestamp or 1000 * (offset - 1))
        return self._write(self.writer.write_snapshot(offer, pieces()))

    def fill(self, edges=range(0, 61, 10), snapshots=(15, 30, 45)):
        for start, end in pairwise(edges):
            self.part(start, end)
        for offset in snapshots:
            self.snapshot(offset)
        return self

    def value(self, *point):
        """`retention.ms` of `orders` there: the last offset that the state holds."""
        (topic,) = self("show", "--json", *point).json["topics"]
        return int(topic["configs"]["retention.ms"])


class StoredTopic(Stored):
    def __init__(
        self,
        store,
        name="state",
        policy="compact",
        partitions=1,
        number=1,
        start=0,
        topic_id=None,
        opened_at=1,
    ):
        identity = Identity(
            cluster_id="made-up",
            topic_id=topic_id or f"id-{number}",
            batch_format=KafkaFraming.name,
            controller=False,
        )
        self.ends = dict.fromkeys(range(partitions), start)
        super().__init__(store, f"topics/{name}", identity, number, dict(self.ends), opened_at)
        self.name = name
        if policy:
            self.set_policy(policy)

    def set_policy(self, policy, log_starts=(), **settings):
        """Settings are named with underscores for dots."""
        context = TopicContext(
            name=self.name,
            topic_id=None,
            partitions=len(self.ends),
            replication_factor=1,
            effective={"cleanup.policy": policy} | {k.replace("_", "."): str(v) for k, v in settings.items()},
            log_starts=dict(log_starts),
        )
        return self.context(SUBJECT, encode_context(context))

    def context(self, subject, files):
        context = Context(subject=subject, position=sum(self.ends.values()), files=files)
        return self._write(self.writer.write_context(context, None))

    def capture(self, second, pairs, partition=0, live=True, **batch_options):
        """A part with one batch for each (key, value). They are stamped a second apart, up to `second`."""
        self.now, start = second, self.ends[partition]
        data = b"".join(
            build_batch([Record(start + n, 1000 * (second - len(pairs) + 1 + n), *pair)], **batch_options)
            for n, pair in enumerate(pairs)
        )
        end = self.ends[partition] = start + len(pairs)
        idle = [Run(partition=p, start=at, end=at) for p, at in self.ends.items() if p != partition]
        marks = (Mark(end, 1000 * second, live),)
        return self._upload(Kind.PART, [_run_of(data, partition, start, end, marks), *idle])

    def records(self, *options):
        return json_lines(self("export", self.log, "--format", "jsonl", "--to", "-", *options).out)

    def last_values(self, *options):
        return last_values(self.records(*options))


def last_values(records):
    values = {record["key"]: record["value"] for record in records}
    return {key: value for key, value in values.items() if value is not None}
