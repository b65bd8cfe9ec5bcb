"""Where backed-up commits point in a live topic, learnt by comparing that with the topic's backup.

Nothing is remembered of a topic's restore, so this holds whoever made it, with whatever options and name.
"""

from collections import deque
from collections.abc import Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import position
from logkeel.archive.objects.runs import Mark
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.errors import UsageError
from logkeel.formats.kafka.batch import DELETE_HORIZON, BatchHeader
from logkeel.formats.kafka.restore_signature import FILLER_EPOCH, LAST_EPOCH, is_restored
from logkeel.formats.kafka.splicing import raw_records
from logkeel.formats.topics.consumer_offsets import Commit, CommitKey
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partition_log import LogRange, PartitionLog
from logkeel.replay.points import Cut, Point, choose_timeline
from logkeel.replay.repeated_records import find_repeats
from logkeel.replay.selection import Selection, select
from logkeel.replay.topic_records import CommittedReader, plan_topic_read
from logkeel.restore.entries import Entry, entry
from logkeel.restore.groups.alignment import Alignment, LiveRecord, Position
from logkeel.restore.groups.codes import Refusal
from logkeel.restore.groups.numbering import Numbering, TopicTimeline, numbering_of
from logkeel.sources.topics.stored_id import stored_topic_id

_FETCH_BYTES = 2**20
_PARTITIONS_AT_ONCE = 64
"""Each keeps a fetch in memory. A wider topic's backup is read several times."""

Positions = dict[int, Mapping[int, Position]]
"""By partition and committed offset."""


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveTopic:
    name: str
    id: str | None
    ranges: Mapping[int, LogRange]


class _LiveRecords:
    """A partition's first records: a restore's output up to another producer's, or else a copy's."""

    def __init__(self, log: PartitionLog, held: LogRange, *, ranked: bool) -> None:
        self.records: deque[LiveRecord] = deque()
        self._log, self._ranked = log, ranked
        self._cursor, self._end = held.start, held.end
        self._batches: deque[tuple[BatchHeader, memoryview]] = deque()
        self._restored: bool | None = None
        self._filled = False

    @property
    def following(self) -> int:
        return self.records[0].offset if self.records else self._cursor

    async def peek(self) -> LiveRecord | None:
        while not self.records and self._cursor < self._end:
            if not self._batches:
                self._batches.extend(await self._log.fetch(self._cursor, _FETCH_BYTES))
            header, batch = self._batches.popleft()
            if header.producer_epoch == FILLER_EPOCH:
                self._filled = True
            elif not header.is_control:
                if self._restored not in (None, is_restored(header)):
                    self._end = self._cursor
                    break
                self._restored = is_restored(header)
                self._add(header, batch)
            self._cursor = min(header.end_offset, self._end)
        return self.records[0] if self.records else None

    def _add(self, header: BatchHeader, batch: memoryview) -> None:
        # A restore's sequence numbers count its records, and outlast retention and compaction.
        ranked, shift = self._ranked and self._restored, header.base_sequence - header.base_offset
        self.records.extend(
            LiveRecord(offset, time, content, offset + shift if ranked else 0, offset if self._filled else 0)
            for offset, time, content in raw_records(header, batch)
            if self._cursor <= offset < self._end
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Translator:
    cluster: Cluster
    backup: Backup
    bar: ProgressBar
    source_cluster: str
    """The id of the cluster in which the commits were made."""
    same_cluster: bool
    at: int | None
    moment: int
    """The commits are as of then."""
    skip_damaged: bool

    async def translate(
        self,
        topic: str,
        live: LiveTopic,
        commits: Mapping[CommitKey, Commit],
        *,
        cleared_at: int | None,
        timeline: int | None,
    ) -> dict[CommitKey, Position] | Entry:
        """The positions of those commits that may not fit as they are, or the reason to refuse."""
        commits = {
            key: commit
            for key, commit in commits.items()
            if commit.offset and (held := live.ranges.get(key.partition)) and held.start < held.end
        }
        if not (wanted := _offsets_of(commits)):
            return {}
        stored = {each.info.number: each for each in (await self.backup.timelines(TOPICS + topic)).readable}
        if timeline is not None:
            named = await choose_timeline(self.backup, TOPICS + topic, timeline)
            numbering = Numbering(topic_id=await stored_topic_id(named), timelines=(timeline,), certain=True)
        elif found := await self._numbering(stored.values(), live, commits.values(), cleared_at):
            numbering = found
        else:
            return entry(Refusal.TIMELINE_UNCLEAR, topic=topic, timelines=sorted(stored))
        timelines = [stored[number] for number in numbering.timelines]
        firsts = dict(zip(wanted, await fetch_all(wanted, lambda n: self._first(live, n)), strict=True))
        if numbering.topic_id and live.id:
            original = numbering.topic_id == live.id
        else:
            original = self.same_cluster and not any(map(is_restored, firsts.values()))
        if original and not numbering.certain and _is_newer(firsts, commits):
            return entry(Refusal.TOPIC_NEWER, topic=topic)
        if original:
            return await self._in_place(timelines[0], live, commits, firsts) if timelines else {}
        if not timelines:
            return entry(Refusal.TOPIC_NOT_BACKED_UP, topic=topic)
        positions = await self._in_copy(timelines, live, wanted)
        if differing := sorted(wanted.keys() - positions.keys()):
            number = timelines[0].info.number
            return entry(
                Refusal.RECORDS_DIFFER, topic=topic, target=live.name, timeline=number, partitions=differing
            )
        return {key: positions[key.partition][commit.offset] for key, commit in commits.items()}

    async def _numbering(
        self,
        stored: Collection[Timeline],
        live: LiveTopic,
        commits: Collection[Commit],
        cleared_at: int | None,
    ) -> Numbering | None:
        timelines = [
            TopicTimeline(
                number=each.info.number,
                topic_id=await stored_topic_id(each),
                opened_at=each.info.opened_at,
                captured_at=await last_captured(each, await each.scan()) if cleared_at else 0,
            )
            for each in stored
            if each.info.identity.cluster_id == self.source_cluster
        ]
        live_id = live.id if self.same_cluster else None
        return numbering_of(commits, timelines, moment=self.moment, cleared_at=cleared_at, live_id=live_id)

    async def _first(self, live: LiveTopic, index: int) -> BatchHeader:
        return (await PartitionLog(self.cluster, live.name, index).fetch(live.ranges[index].start, 1))[0][0]

    async def _in_place(
        self,
        timeline: Timeline,
        live: LiveTopic,
        commits: Mapping[CommitKey, Commit],
        firsts: Mapping[int, BatchHeader],
    ) -> dict[CommitKey, Position]:
        """In the commits' own topic, only those from before it was emptied and restored are translated."""
        starts = {
            index: first.base_offset - first.base_sequence
            for index, first in firsts.items()
            if is_restored(first) and first.producer_epoch != LAST_EPOCH
        }
        older = {key: each for key, each in commits.items() if each.offset <= starts.get(key.partition, 0)}
        if not older:
            return {}
        whole = await select(timeline, Point(), skip_damaged=self.skip_damaged)
        # A commit at the restore's start has read all of the originals, or else none of their copies.
        arrivals = {index: await _arrival(whole, index, start) for index, start in starts.items()}
        older = {
            key: commit
            for key, commit in older.items()
            if commit.offset < starts[key.partition] or _precedes(commit, arrivals[key.partition], self.at)
        }
        ends = {index: min(end, starts.get(index, end)) for index, end in whole.ends.items()}
        found = await self._align(replace(whole, cut=Cut(ends=ends)), live, _offsets_of(older))
        return {
            key: each.positions[commit.offset]
            for key, commit in older.items()
            if (each := found[key.partition]).done and each.pairs
        }

    async def _in_copy(
        self, timelines: Collection[Timeline], live: LiveTopic, wanted: Mapping[int, set[int]]
    ) -> Positions:
        """A restore to an earlier moment can hold records that a baseline, or a later restore, replaces."""
        positions: Positions = {}
        for timeline in timelines:
            for at in (None, self.moment):
                if not (left := {index: each for index, each in wanted.items() if index not in positions}):
                    break
                try:
                    selection = await select(timeline, Point(at=at), skip_damaged=self.skip_damaged)
                    found = await self._align(selection, live, left)
                except UsageError:  # retention has pruned it
                    continue
                # An early part of the backup that holds no record agrees with any topic.
                positions |= {n: a.positions for n, a in found.items() if a.done and (a.pairs or at is None)}
        return positions

    async def _align(
        self, selection: Selection, live: LiveTopic, wanted: Mapping[int, set[int]]
    ) -> dict[int, Alignment]:
        reader = CommittedReader(selection, repeats=await find_repeats(selection))
        found = await self._pair(reader, live, wanted)
        # A restore commits an open transaction if another topic holds its marker.
        if reader.transactions and (unfinished := reader.transactions.open):
            reader.transactions.commit((each.partition, each.producer_id) for each in unfinished)
            found = await self._pair(reader, live, wanted)
        return found

    async def _pair(
        self, reader: CommittedReader, live: LiveTopic, wanted: Mapping[int, set[int]]
    ) -> dict[int, Alignment]:
        selection, catalog = reader.selection, reader.selection.catalog
        # Retention may have taken from the backup, since the restore, what the sequence numbers count.
        ranked = not (position(catalog.pruned) or plan_topic_read(catalog, selection.ends).base)
        found = {index: Alignment(each, live.ranges[index].start) for index, each in wanted.items()}
        indexes = sorted(found)
        for first in range(0, len(indexes), _PARTITIONS_AT_ONCE):
            self.bar.begin(f"Comparing topic {live.name} with its backup", selection.width)
            sides = {
                n: _LiveRecords(PartitionLog(self.cluster, live.name, n), live.ranges[n], ranked=ranked)
                for n in indexes[first : first + _PARTITIONS_AT_ONCE]
            }
            await self._walk(reader, found, dict(sides))
            for index, side in sides.items():
                left = await side.peek() is not None
                found[index].finish(side.following, live_left=left, backup_end=selection.ends.get(index, 0))
        return found

    async def _walk(
        self, reader: CommittedReader, found: Mapping[int, Alignment], sides: dict[int, _LiveRecords]
    ) -> None:
        async with aclosing(reader.read()) as spans:
            async for span in spans:
                self.bar.advance(span.width)
                if (side := sides.get(span.partition)) is None:
                    continue
                alignment, records = found[span.partition], side.records
                for record in (record for batch in span.batches for record in raw_records(*batch)):
                    live = records[0] if records else await side.peek()
                    if alignment.offer(record, live):
                        records.popleft()
                    if live is None or alignment.done:
                        del sides[span.partition]
                        break
                if not sides:
                    return


def _offsets_of(commits: Mapping[CommitKey, Commit]) -> dict[int, set[int]]:
    offsets: dict[int, set[int]] = {}
    for key, commit in commits.items():
        offsets.setdefault(key.partition, set()).add(commit.offset)
    return offsets


async def _arrival(whole: Selection, index: int, offset: int) -> Mark | None:
    """When that offset was captured, if it was."""
    if whole.ends.get(index, 0) <= offset:
        return None
    runs = read_runs(
        whole.timeline, whole.catalog, {index: offset}, {index: offset + 1}, skipping=whole.skipping
    )
    async with aclosing(runs):
        async for run in runs:
            return next((mark for mark in run.marks if mark.end > offset), None)
    return None


def _precedes(commit: Commit, restore: Mark | None, at: int | None) -> bool:
    """A catch-up shows only by when a restore had run. A commit without an epoch may be one made after it by
    `restore groups`, and in doubt a group repeats records rather than skips them."""
    if restore is None:
        return True
    dated = restore.live or commit.leader_epoch >= 0 or (at is not None and at < restore.time)
    return dated and commit.timestamp < restore.time


def _is_newer(firsts: Mapping[int, BatchHeader], commits: Mapping[CommitKey, Commit]) -> bool:
    """Whether a group is past a record that was written after its commit."""
    return any(
        first.base_offset < commit.offset and first.base_timestamp > commit.timestamp
        for key, commit in commits.items()
        if (first := firsts.get(key.partition)) and not first.attributes & DELETE_HORIZON
    )
