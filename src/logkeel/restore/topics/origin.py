"""What a topic is restored from: a backup up to a cut, or a ksqlDB backup file."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from logkeel.archive.objects.keys import TOPICS, Kind
from logkeel.archive.objects.ranges import Offsets, between, furthest, position
from logkeel.archive.reading.reader import plan_reads, read_context
from logkeel.archive.reading.timeline import REPAIR, Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.times import format_time
from logkeel.errors import BackupDamaged, MalformedData, UsageError
from logkeel.formats.kafka.batch import BatchHeader, walk
from logkeel.formats.kafka.records import Record, build_batch, codec_of, read_records
from logkeel.formats.topics.context import SUBJECT, TopicContext, decode_context
from logkeel.formats.topics.ksqldb import Command, parse_file
from logkeel.replay.points import Point
from logkeel.replay.repeated_records import find_repeats
from logkeel.replay.selection import Selection, select
from logkeel.replay.topic_records import (
    Committed,
    CommittedReader,
    ReadPlan,
    Repeats,
    checked_read_plan,
    require_skipped,
)
from logkeel.restore.entries import Entry, entry
from logkeel.restore.missing_records import missing_entries
from logkeel.restore.topics.codes import Edit, Warn

_SURVEY_BYTES = 64 * 2**20
"""A larger backup is planned from its objects' headers, so that it is downloaded only once."""
_SAMPLE_KEYS = 20
_FILE_MIB = 512

Reader = Callable[[], AsyncGenerator[Committed, None]]
OwnBatches = Collection[tuple[int, int]]
"""What a restore wrote, by partition and producer id."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    exact: bool
    """Every batch was seen. Otherwise the counts are upper bounds, and the last three fields unknown."""
    records: int
    sizes: Mapping[int, int]
    """Bytes by partition."""
    oldest_timestamp: int | None
    firsts: Offsets = field(default_factory=dict)
    """The offset of each partition's first record."""
    largest_batch: int = 0
    keys: tuple[bytes, ...] = ()
    """The first few."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    description: str
    topic: str
    context: TopicContext | None
    partitions: int
    floor: Offsets
    """The source had dropped everything below these offsets when the backup began, or before a restore."""
    ends: Offsets
    read: Reader
    """Starts a new pass over the same records at each call."""
    survey: Survey
    edits: tuple[Entry, ...] = ()
    """What is left out on purpose."""
    warnings: tuple[Entry, ...] = ()
    """What is absent, or may be."""
    timeline: int | None = None
    is_file: bool = False
    """A file holds no timestamps and no offsets."""
    from_redpanda: bool = False
    transactional: bool = False
    """Known only from an exact survey."""


async def origin_in_backup(
    timeline: Timeline,
    point: Point,
    *,
    skip_offsets: Sequence[int],
    skip_damaged: bool,
    thorough: bool,
    own: OwnBatches = (),
    selection: Selection | None = None,
) -> Origin:
    """`thorough` reads a backup of any size once before the plan is made.

    `own` are left out. `selection` is the point's, where it has been cut together with other topics.
    """
    log = timeline.info.log
    if timeline.controller:
        raise UsageError(f"{log} is not a topic; use `logkeel restore {log}`")
    selection = selection or await select(timeline, point, skip_damaged=skip_damaged)
    catalog, cut = selection.catalog, selection.cut
    if skip_offsets and len(cut.ends) > 1:
        raise UsageError(f"{log} has {len(cut.ends)} partitions, and --skip-offset is for topics with one")
    plan = checked_read_plan(selection)
    if plan.missing and not skip_damaged:
        raise BackupDamaged(
            f"{timeline} lacks {plan.missing[0].describe(name_partition=True)}: an object is missing or "
            f"damaged. {REPAIR}. `logkeel verify` tells more; --skip-damaged restores the rest"
        )
    reader = CommittedReader(selection, repeats=await find_repeats(selection, own=own))
    unmet = set(skip_offsets)
    read = _without(reader.read, frozenset(skip_offsets), unmet) if skip_offsets else reader.read
    survey = _estimate(catalog, plan, cut.ends)
    if thorough or skip_offsets or skip_damaged or sum(survey.sizes.values()) <= _SURVEY_BYTES:
        sound = timeline.undamaged(catalog)
        survey = await _survey(read)
        if timeline.undamaged(sound) is not sound:  # later passes avoid the damage, and may see other records
            reader.transactions = None
            survey = await _survey(read)
    require_skipped(unmet, log)
    context = await context_at(timeline, cut.ends, point.at)
    used = [span.partition + 1 for span in between(catalog.floor, cut.ends)]
    whole = context is None or point.at is None
    warnings = missing_entries(selection)
    edits = [entry(Edit.RECORD_SKIPPED, offset=offset) for offset in sorted(set(skip_offsets))]
    edits += _repeat_edits(reader.repeats, own)
    if (found := reader.transactions) is not None:
        edits += _counted(Edit.ABORTED_LEFT_OUT, found.aborted_records)
        edits += _counted(Edit.UNFINISHED_LEFT_OUT, sum(each.records for each in found.open))
        warnings += _counted(Warn.UNDECIDED_LEFT_OUT, sum(each.records for each in found.undecided))
    return Origin(
        description=f"{timeline}, {_describe_point(point, selection)}",
        topic=log.removeprefix(TOPICS),
        context=context,
        partitions=max(1, *used, len(cut.ends) if whole else 0, context.partitions if context else 0),
        floor=furthest(catalog.floor, reader.repeats.starts),
        ends=cut.ends,
        read=read,
        survey=survey,
        edits=tuple(edits),
        warnings=tuple(warnings),
        timeline=timeline.info.number,
        from_redpanda=timeline.info.identity.of_redpanda_topic,
        transactional=reader.transactions is not None,
    )


async def origin_in_file(path: Path, topic: str, now: int) -> Origin:
    """The whole file is checked here, before anything is produced."""
    batches = list(walk(b"".join(_as_batches(_read_file(path), now))))
    end = batches[-1][0].end_offset + 1

    async def read() -> AsyncGenerator[Committed, None]:
        yield Committed(partition=0, start=0, end=end, batches=batches)

    return Origin(
        description=f"the ksqlDB backup file {path}",
        topic=topic,
        context=None,
        partitions=1,
        floor={},
        ends={0: end},
        read=read,
        survey=await _survey(read),
        is_file=True,
    )


def _read_file(path: Path) -> list[Command]:
    try:
        with path.open("rb") as file:
            data = b"".join(islice(iter(lambda: file.read(2**20), b""), _FILE_MIB + 1))
        if len(data) > _FILE_MIB * 2**20:
            raise UsageError(f"{path} is larger than {_FILE_MIB} MiB, which no ksqlDB backup file is")
        commands = parse_file(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except MalformedData as error:
        raise MalformedData(f"{path}, {error}. Mend or remove that line; nothing was produced") from None
    if not commands:
        raise UsageError(f"{path} holds no command; ksqlDB's folder may have an older backup file that does")
    return commands


def _as_batches(commands: Sequence[Command], now: int) -> list[bytes]:
    """Spaced as transactions would space them, and so that ksqlDB's next query number is an unused one."""
    batches, offset = [], 0
    for command in commands:
        offset = max(offset, command.query_number)
        batches.append(build_batch([Record(offset, now, command.key, command.value)]))
        offset += 2
    return batches


def _without(read: Reader, offsets: frozenset[int], unmet: set[int]) -> Reader:
    def without_skipped(header: BatchHeader, batch: memoryview) -> list[tuple[BatchHeader, memoryview]]:
        if any(header.base_offset <= offset < header.end_offset for offset in offsets):
            records = list(read_records(batch))
            unmet.difference_update(record.offset for record in records)
            kept = [record for record in records if record.offset not in offsets]
            return list(walk(build_batch(kept, codec=codec_of(header)))) if kept else []
        return [(header, batch)]

    async def read_without() -> AsyncGenerator[Committed, None]:
        async with aclosing(read()) as spans:
            async for span in spans:
                batches = [kept for found in span.batches for kept in without_skipped(*found)]
                yield replace(span, batches=batches)

    return read_without


def _estimate(catalog: Catalog, plan: ReadPlan, ends: Offsets) -> Survey:
    entries = {step.entry.key: step.entry for step in plan_reads(catalog.objects, between(plan.start, ends))}
    headers = [each.header for each in (*entries.values(), plan.base) if each and each.header]
    sections = [section for header in headers for section in header.partitions]
    sizes: Counter[int] = Counter()
    for section in sections:
        sizes[section.partition] += section.size
    # A snapshot's header does not describe its pieces.
    folded = between({}, plan.base.snapshot_ends) if plan.base else []
    return Survey(
        exact=False,
        records=sum(span.width for span in (*folded, *between(plan.start, ends))),
        sizes=sizes,
        oldest_timestamp=0
        if folded
        else min((s.timestamps[0] for s in sections if s.timestamps), default=None),
    )


async def _survey(read: Reader) -> Survey:
    records, largest, oldest = 0, 0, None
    sizes: Counter[int] = Counter()
    firsts: dict[int, int] = {}
    sample: list[Record] = []
    async with aclosing(read()) as spans:
        async for span in spans:
            if span.batches and span.partition not in firsts:
                firsts[span.partition] = next(span.records()).offset
            sample += islice(span.records(), _SAMPLE_KEYS - len(sample))
            for header, _ in span.batches:
                records += header.record_count
                sizes[span.partition] += header.size
                largest = max(largest, header.size)
                oldest = header.max_timestamp if oldest is None else min(oldest, header.max_timestamp)
    return Survey(
        exact=True,
        records=records,
        sizes=sizes,
        oldest_timestamp=oldest,
        firsts=firsts,
        largest_batch=largest,
        keys=tuple(record.key or b"" for record in sample),
    )


async def context_at(timeline: Timeline, ends: Offsets, at: int | None) -> TopicContext | None:
    """The topic's config at the cut. A setting can change while the position stands still."""
    listed = [each for each in await timeline.list(Kind.CONTEXT) if each.name.subject == SUBJECT]
    oldest = sorted(listed, key=lambda each: (each.name.position, each.modified))[:1]
    stored = (
        await read_context(timeline, listed, SUBJECT, at=position(ends), written_by=at)
        or await read_context(timeline, oldest, SUBJECT)
        or await read_context(timeline, listed, SUBJECT)
    )
    return decode_context(stored.context.files) if stored else None


def _describe_point(point: Point, selection: Selection) -> str:
    catalog = selection.catalog
    if point.at is not None:
        return f"as of {format_time(point.at)}"
    if point.before_offset is not None:
        return f"before offset {point.before_offset}"
    newest = max((each.header.captured_at for each in catalog.objects if each.header), default=None)
    reach = "to its end" if selection.ends == catalog.ends else "to the common cut"
    return reach + (f" (captured {format_time(newest)})" if newest else "")


def _repeat_edits(repeats: Repeats, own: OwnBatches) -> list[Entry]:
    edits = [
        entry(Edit.FROM_EARLIER_RESTORE, partition=partition, offset=start)
        for partition, start in sorted(repeats.starts.items())
    ]
    return [*edits, entry(Edit.REPEATS_LEFT_OUT)] if repeats.copies.difference(own) else edits


def _counted(code: str, count: int) -> list[Entry]:
    return [entry(code, count=count)] if count else []
