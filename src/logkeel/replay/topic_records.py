"""A topic's batches up to a cut, in bounded memory: as they were stored, or the committed ones alone.

Reading starts from a topic snapshot where retention has pruned the log, or where a pause in capture may
have hidden tombstones; the log goes on from the snapshot's ends. Use the generators with `aclosing`.
"""

from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.ranges import Coverage, Offsets, Span, between, furthest, position, reached
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.reader import read_runs, read_snapshot
from logkeel.archive.reading.timeline import ObjectDamaged
from logkeel.archive.rules.baselines import doubts, goes_past, last_starts
from logkeel.archive.rules.catalog import Catalog, Entry, Gap
from logkeel.archive.rules.prune_plan import lacks_folded_base
from logkeel.errors import BackupDamaged, UsageError
from logkeel.formats.kafka.batch import (
    CONTROL,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    BatchHeader,
    read_header,
    walk,
)
from logkeel.formats.kafka.records import (
    Producer,
    Record,
    build_batch,
    codec_of,
    delete_horizon_of,
    read_records,
)
from logkeel.formats.kafka.restore_signature import is_null_filler, is_restored
from logkeel.formats.kafka.transactions import Transactions
from logkeel.replay.selection import Selection

BASE_LOST = "the snapshot that held the keys from before the pruned point is gone or damaged"
_SPANS_NAMED = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadPlan:
    """Where a read begins, and what it will lack."""

    base: Entry | None
    """The snapshot that is read first."""
    start: Offsets
    """Where the log is read from."""
    gaps: tuple[Gap, ...]
    """Recorded gaps below the cut that the base does not make good."""
    missing: tuple[Span, ...]
    """Offsets below the cut that should be stored and are not."""
    lacks_base: bool = False
    """Retention folded the older keys into a snapshot, which is gone or damaged."""
    deleted: tuple[Span, ...] = ()
    """Offsets that the source had deleted when the base was read from it. The log may hold them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Committed(Span):
    """The batches of a span that a read_committed consumer would get records from."""

    batches: list[tuple[BatchHeader, memoryview]]

    def records(self) -> Iterator[Record]:
        for _, batch in self.batches:
            yield from read_records(batch)


@dataclass(frozen=True, slots=True, kw_only=True)
class Repeats:
    """What to leave out so that a restore into the emptied topic doubles no record. See `find_repeats`."""

    starts: Offsets
    """A restore has replaced the records below these offsets."""
    copies: frozenset[tuple[int, int]]
    """By partition and producer id: the restores that only repeat what is there."""


NO_REPEATS = Repeats(starts={}, copies=frozenset())


def plan_topic_read(catalog: Catalog, ends: Offsets) -> ReadPlan:
    """Raises `UsageError` for a cut that retention has folded away."""
    pauses = [gap for gap in catalog.gaps if gap.kind is GapKind.TOMBSTONES]
    passed = [gap for gap in pauses if goes_past(ends, gap)]
    sufficient = [entry for entry in catalog.snapshots if reached(entry.snapshot_ends, catalog.pruned)]
    usable = [entry for entry in sufficient if reached(ends, entry.snapshot_ends)]
    # A snapshot that was taken after a pause lacks what records from during the pause have replaced.
    ahead = [gap for gap in pauses if gap not in passed]
    usable = [entry for entry in usable if not any(_reaches(entry, gap) for gap in ahead)] or usable
    base = None
    if position(catalog.pruned):
        if not reached(ends, catalog.pruned) or (sufficient and not usable):
            raise UsageError(f"retention has pruned {catalog.info.log} past that point; see `logkeel status`")
        base = usable[-1] if usable else None
    elif usable and any(_reaches(usable[-1], gap) for gap in passed):
        base = usable[-1]
    start = furthest(catalog.floor, base.snapshot_ends if base else {})
    wanted = Coverage(between(start, ends))
    gaps = doubts(catalog, base, ends)
    for gap in catalog.gaps:
        spans = tuple(piece for span in gap.spans for piece in wanted.within(span))
        if spans and gap.kind is not GapKind.TOMBSTONES:
            gaps.append(replace(gap, spans=spans))
    missing = tuple(piece for span in catalog.missing(ends) for piece in wanted.within(span))
    note = base.header.snapshot if base and base.header else None
    return ReadPlan(
        base=base,
        start=start,
        gaps=tuple(gaps),
        missing=missing,
        lacks_base=lacks_folded_base(catalog),
        deleted=tuple(between(catalog.info.starts, note.starts)) if note else (),
    )


def checked_read_plan(selection: Selection) -> ReadPlan:
    """Raises `BackupDamaged` if the folded keys are lost, unless the selection skips what is damaged."""
    plan = plan_topic_read(selection.undamaged(), selection.ends)
    if plan.lacks_base and not _accepts_damage(selection):
        raise BackupDamaged(
            f"{selection.timeline}: {BASE_LOST}. `logkeel verify` tells more; --skip-damaged goes on "
            "without those keys"
        )
    return plan


def _accepts_damage(selection: Selection) -> bool:
    return selection.skip_damaged and bool(selection.catalog.excused.holes(between({}, selection.ends)))


def require_skipped(unmet: Collection[int], log: str) -> None:
    """A mistyped offset would leave the bad record in."""
    if unmet:
        raise UsageError(
            f"--skip-offset {min(unmet)} names no committed record before that point; "
            f"`logkeel history {log}` lists the offsets"
        )


def describe_deleted(spans: Sequence[Span]) -> str:
    return (
        f"a baseline leaves out {_where(spans)}, which Kafka had deleted before a pause in capture ended; "
        "an --at before the pause has those that were captured"
    )


def describe_gap(gap: Gap, spans: Sequence[Span]) -> str:
    where = _where(spans)
    if gap.kind is GapKind.TOMBSTONES:
        return f"capture paused at {where} for so long that keys deleted meanwhile may come back"
    cause = "lost from the store" if gap.kind is GapKind.LOST else "dropped by the source before capture"
    return f"the backup lacks {where} ({cause})"


def _where(spans: Sequence[Span]) -> str:
    more = f" and {len(spans) - _SPANS_NAMED} more ranges" if len(spans) > _SPANS_NAMED else ""
    return ", ".join(span.describe(name_partition=True) for span in spans[:_SPANS_NAMED]) + more


def _reaches(snapshot: Entry, pause: Gap) -> bool:
    return reached(snapshot.snapshot_ends, last_starts(pause.spans))


async def raw_runs(
    selection: Selection, transactions: Transactions | None = None
) -> AsyncGenerator[Run, None]:
    """Every batch below the cut, markers included, in order within each partition.

    A batch that the cut splits is rebuilt without its tail. `transactions` is shown what passes, so that
    afterwards its `open` lists those that the cut leaves unfinished.
    """
    timeline, catalog = selection.timeline, selection.catalog
    while (plan := checked_read_plan(selection)).base:
        begun = False
        try:
            async with aclosing(read_snapshot(timeline, plan.base)) as runs:
                async for run in runs:
                    if transactions:
                        _observe(transactions, run)
                    begun = True
                    yield run
        except ObjectDamaged:
            if not begun:
                continue  # another snapshot, or the log itself, may do
            if not _accepts_damage(selection):
                raise
        break
    cursor = dict(plan.start)
    ends = {partition: min(end, catalog.ends.get(partition, 0)) for partition, end in selection.ends.items()}
    async with aclosing(read_runs(timeline, catalog, plan.start, ends, skipping=selection.skipping)) as runs:
        async for whole in runs:
            run = _without_tail(whole, ends[whole.partition])
            if transactions:
                if run.start > cursor.get(run.partition, 0):
                    transactions.pass_hole(run.partition, run.start)
                _observe(transactions, run)
            cursor[run.partition] = run.end
            yield run


async def scan_transactions(selection: Selection) -> Transactions:
    transactions = Transactions()
    async with aclosing(raw_runs(selection, transactions)) as runs:
        async for _ in runs:
            pass
    transactions.commit(selection.commits)
    return transactions


class CommittedReader:
    """Leaves out markers, empty batches, filler, and transactions that are not committed at the cut.

    Kafka serves the whole batch in which its log starts, so that batch is rebuilt without its deleted head.
    A topic without transactions is read once. At the first transactional batch, one further pass learns
    all outcomes, which later reads reuse. Batches keep their bytes, the transactional flag included.
    """

    def __init__(
        self, selection: Selection, transactions: Transactions | None = None, *, repeats: Repeats = NO_REPEATS
    ) -> None:
        self.selection = selection
        self.repeats = repeats
        self.transactions = transactions
        """None until a transactional batch has been met."""

    async def read(self) -> AsyncGenerator[Committed, None]:
        starts, copies = (
            furthest(self.selection.catalog.info.starts, self.repeats.starts),
            self.repeats.copies,
        )
        async with aclosing(raw_runs(self.selection)) as runs:
            async for run in runs:
                batches, start = [], starts.get(run.partition, 0)
                withheld = self.selection.withheld.get(run.partition, run.end)
                for header, batch in walk(run.data, check_crc=False):
                    if (
                        header.attributes & CONTROL
                        or not header.record_count
                        or is_null_filler(header, batch)
                        or (copies and is_restored(header) and (run.partition, header.producer_id) in copies)
                    ):
                        continue
                    if header.attributes & TRANSACTIONAL:
                        self.transactions = self.transactions or await scan_transactions(self.selection)
                        if not self.transactions.committed(run.partition, header):
                            continue
                    elif header.base_offset >= withheld:
                        continue
                    if header.base_offset >= start:
                        batches.append((header, batch))
                    elif header.end_offset > start:
                        batches += _without_head(header, batch, start)
                yield Committed(partition=run.partition, start=run.start, end=run.end, batches=batches)


def _observe(transactions: Transactions, run: Run) -> None:
    for header, batch in walk(run.data, check_crc=False):
        if header.attributes & TRANSACTIONAL:
            transactions.observe(run.partition, header, batch)


def _without_head(header: BatchHeader, batch: memoryview, start: int) -> list[tuple[BatchHeader, memoryview]]:
    if not (records := [record for record in read_records(batch) if record.offset >= start]):
        return []
    rest = _shortened(header, records, start, header.end_offset)
    return [(read_header(rest), memoryview(rest))]


def _without_tail(run: Run, end: int) -> Run:
    if run.end <= end:
        return run
    parts: list[bytes | memoryview] = []
    count = 0
    for header, batch in walk(run.data, check_crc=False):
        if header.end_offset <= end:
            parts.append(batch)
            count += header.record_count
        elif records := [record for record in read_records(batch) if record.offset < end]:
            parts.append(_shortened(header, records, header.base_offset, end))
            count += len(records)
    return replace(run, end=end, data=b"".join(parts), records=count)


def _shortened(header: BatchHeader, records: list[Record], start: int, end: int) -> bytes:
    sequence = header.base_sequence
    return build_batch(
        records,
        base_offset=start,
        end_offset=end,
        leader_epoch=header.leader_epoch,
        codec=codec_of(header),
        producer=Producer(
            id=header.producer_id,
            epoch=header.producer_epoch,
            base_sequence=sequence if sequence < 0 else (sequence + start - header.base_offset) % 2**31,
            transactional=header.is_transactional,
        ),
        log_append_time=header.max_timestamp if header.attributes & LOG_APPEND_TIME else None,
        delete_horizon=delete_horizon_of(header),
    )
