"""The page on a large backup, beside the commands that tell the same."""

import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.rig import cpu_seconds, measure, peak_memory, report
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import fold_snapshot
from tests.support.builders.backups import StoredKraft, StoredTopic
from tests.support.builders.metadata_logs import BASE, an_id, config, partition
from tests.support.cli import COMMAND
from tests.support.scenarios.accident import acl, page_on, timed_log

FIRST_SECONDS, LATER_SECONDS = 3, 0.5
SNAPSHOTS = 24
"""Kafka makes one an hour, and the changes take a day."""
LATER = {
    "the overview again": "/",
    "all changes": "/changes",
    "an hour's changes, with their command": "/changes?since=5h&until=4h",
    "changes by text": "/changes?text=topic-77",
    "changes by topic and kind": "/changes?topic=topic-7*&kind=config",
    "page 500 of the changes": "/changes?page=500",
    "a moment": "/moment?at=330m",
    "two other moments compared": "/compare?from=570m&to=150m",
}


def _changes(topics, count, now):
    day = 86_400_000
    yield now - day, BASE[:2]
    for n in range(topics):
        yield now - day, [r.TopicRecord(name=f"topic-{n}", topic_id=an_id(n + 1)), partition(an_id(n + 1))]
    for n in range(count - 2 * topics - 2):
        turn, topic = n // 4, n // 4 % topics
        leader = 2 - turn // topics % 2
        yield (
            now - day + day * n // count,
            [
                (
                    config("retention.ms", str(n), f"topic-{topic}"),
                    r.PartitionChangeRecord(partition_id=0, topic_id=an_id(topic + 1), leader=leader),
                    acl(turn, f"topic-{topic}", "reader"),
                    r.RemoveAccessControlEntryRecord(id=an_id(10**6 + turn)),
                )[n % 4]
            ],
        )


@mock.patch("os.fsync", lambda _: None)  # thousands of them would take minutes
def fill(store, logs, changes):
    now = int(time.time())
    data, end = timed_log(_changes(logs - 1, changes, 1000 * now))
    kraft, replay = StoredKraft(store, data), Replay()
    batches = list(kraft.timeline.batch_format.split(data))
    for hour in range(SNAPSHOTS):
        own = batches[len(batches) * hour // SNAPSHOTS : len(batches) * (hour + 1) // SNAPSHOTS]
        piece = b"".join(batch.data for batch in own)
        kraft.segment(own[0].start, own[-1].end, piece)
        replay.feed(piece)
        if own[-1].end < end:
            content = fold_snapshot(replay.state, epoch=1, timestamp=replay.timestamp)
            kraft.snapshot(own[-1].end, content, timestamp=replay.timestamp)
    (store / "topics").mkdir()
    for name in (f"topic-{n}" for n in range(logs - 1)):
        # Each is made apart, since a new writer first looks at every log of its store.
        with tempfile.TemporaryDirectory(dir=store.parent) as apart:
            StoredTopic(Path(apart), name).capture(now, [(b"key", b"value")])
            Path(apart, "topics", name).rename(store / "topics" / name)


def page_views(rig):
    store, logs, changes = rig.new_folder(), max(2, rig.scaled(1000)), rig.scaled(100_000)
    fill(store, logs, changes)
    with page_on(store) as page:

        def timed(label, path, target=None):
            began, used = time.monotonic(), cpu_seconds(page.process.pid)
            reply = page.get(path)
            seconds, used = time.monotonic() - began, cpu_seconds(page.process.pid) - used
            assert reply.status == 200, reply.text
            figure = f"{seconds:.2f} s, {used:.2f} s of processor time"
            report(label, figure, target and f"{target} s", target and seconds < target)
            return reply

        first = timed(f"the overview of {logs} logs", f"/?token={page.token}", FIRST_SECONDS)
        assert first.text.count("data-log=") == logs
        assert timed("the changes, at once", "/changes", LATER_SECONDS).offsets[0] == changes - 1
        assert f"{changes:,} changes" in timed(f"reading all {changes}, once", "/changes?all=1").text
        for label, path in LATER.items():
            timed(label, path, LATER_SECONDS)
        report("memory", f"{peak_memory(page.process.pid):.0f} MiB")
    for command in ("status", "history"):
        cost = measure([*COMMAND, command, "--store", store])
        report(f"logkeel {command}", f"{cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of processor time")
