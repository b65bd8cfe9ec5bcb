"""Records that a timeline holds twice, because its topic was emptied and then restored in place.

A restore writes only to an empty partition, and a daemon captures what it writes like anything else.

Invariants:
- A finished restore replaces all before it, so what its operator chose to leave out stays out. That takes
  two proofs: its producer's signature, and a recorded log start that shows the earlier records deleted.
- Any other restore is left out if it repeats the earlier records, so an interrupted one costs none of them.
- Where neither can be shown, everything stays.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import groupby

from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Offsets, between
from logkeel.archive.reading.reader import plan_reads, read_context
from logkeel.formats.kafka.batch import BatchHeader
from logkeel.formats.kafka.records import Record, read_records
from logkeel.formats.kafka.restore_signature import FINISHING_EPOCHS, begins_restore, is_restored
from logkeel.formats.topics.context import SUBJECT, decode_context
from logkeel.replay.points import Cut
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import NO_REPEATS, Committed, CommittedReader, Repeats, checked_read_plan


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordsDigest:
    """Of some records in order. `first` and `last` are hashes of all but a record's offset."""

    count: int = 0
    first: int | None = None
    last: int | None = None

    def __add__(self, later: "RecordsDigest") -> "RecordsDigest":
        if not (self.count and later.count):
            return later if later.count else self
        return RecordsDigest(count=self.count + later.count, first=self.first, last=later.last)


@dataclass(frozen=True, slots=True, kw_only=True)
class RestoredRun:
    """One restore's output in one partition."""

    producer_id: int
    start: int
    finished: bool = False
    output: RecordsDigest = RecordsDigest()
    following: RecordsDigest = RecordsDigest()
    """What others wrote from its start until the next restore's."""


@dataclass(slots=True, kw_only=True)
class PartitionContents:
    """Of one partition."""

    original: RecordsDigest = RecordsDigest()
    restores: list[RestoredRun] = field(default_factory=list)


def judge_restores(partitions: Mapping[int, PartitionContents], log_starts: Offsets) -> Repeats:
    """`log_starts` are the last that the backup knows of. They lag."""
    starts: dict[int, int] = {}
    copies: set[tuple[int, int]] = set()
    for partition, contents in partitions.items():
        kept = contents.original
        for restore in contents.restores:
            output = restore.output
            # Release 0.1.0 did not mark its last batch.
            finished = restore.finished or output.last == kept.last
            if kept.count and finished and log_starts.get(partition, 0) >= restore.start:
                starts[partition], kept = restore.start, output
            elif output.first == kept.first and output.count <= kept.count:
                copies.add((partition, restore.producer_id))
            else:
                kept += output
            kept += restore.following
    return Repeats(starts=starts, copies=frozenset(copies))


async def find_repeats(
    selection: Selection, *, own: Collection[tuple[int, int]] = (), judged_at: Offsets | None = None
) -> Repeats:
    """Reads the timeline once, unless its headers rule a restore out.

    `own` are copies in any case, by partition and producer id. With `judged_at`, a restore that begins
    before the cut is judged by what it had written by then.
    """
    known = Repeats(starts={}, copies=frozenset(own))
    if not _may_repeat(selection):
        return known if own else NO_REPEATS
    scanned = selection
    if judged_at is not None:
        scanned = replace(selection, cut=Cut(ends=judged_at), skip_damaged=True)
    partitions: dict[int, PartitionContents] = defaultdict(PartitionContents)
    async with aclosing(CommittedReader(scanned, repeats=known).read()) as spans:
        async for span in spans:
            _add(partitions[span.partition], span)
    for partition, contents in partitions.items():
        contents.restores = [r for r in contents.restores if r.start < selection.ends.get(partition, 0)]
    timeline = selection.timeline
    stored = await read_context(timeline, await timeline.list(Kind.CONTEXT), SUBJECT)
    found = judge_restores(partitions, decode_context(stored.context.files).log_starts if stored else {})
    return replace(found, copies=found.copies | known.copies)


def _may_repeat(selection: Selection) -> bool:
    read_plan = checked_read_plan(selection)
    for step in plan_reads(selection.catalog.objects, between(read_plan.start, selection.ends)):
        begun = step.entry.header.restore_starts if step.entry.header else None
        if begun is None or any(read_plan.base or at > read_plan.start.get(p, 0) for p, at in begun.items()):
            return True
    return False


def _add(contents: PartitionContents, span: Committed) -> None:
    def author(batch: tuple[BatchHeader, memoryview]) -> int | None:
        return batch[0].producer_id if is_restored(batch[0]) else None

    for producer_id, group in groupby(span.batches, author):
        batches, restores = list(group), contents.restores
        first, digest = batches[0][0], _digest(batches)
        if begins_restore(first) and not (restores and restores[-1].producer_id == producer_id):
            restores.append(RestoredRun(producer_id=first.producer_id, start=first.base_offset))
        if not restores:
            contents.original += digest
        elif (last := restores[-1]).producer_id == producer_id:
            finished = batches[-1][0].producer_epoch in FINISHING_EPOCHS
            restores[-1] = replace(last, output=last.output + digest, finished=finished)
        else:
            restores[-1] = replace(last, following=last.following + digest)


def _digest(batches: Sequence[tuple[BatchHeader, memoryview]]) -> RecordsDigest:
    def content(record: Record) -> int:
        return hash(record._replace(offset=0))

    *_, last = read_records(batches[-1][1])
    return RecordsDigest(
        count=sum(header.record_count for header, _ in batches),
        first=content(next(read_records(batches[0][1]))),
        last=content(last),
    )
