"""Planning and carrying out retention on one timeline. prune_plan.py holds the rules.

The order is: check or write the base, record the floor, delete. A crash between any two steps leaves only
surplus objects, which the next pass removes. What the batches mean is known to the `Method` alone.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from itertools import groupby

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Offsets, Span, furthest, position, reached
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.reader import any_reads_back, read_context
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules import prune_plan as rules
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.rules.prune_plan import PrunePlan, SourceRetention
from logkeel.archive.source import SnapshotOffer
from logkeel.archive.writing.writer import Writer
from logkeel.errors import BackupDamaged, MalformedData, ObjectMissing

_LOST_BASE = "the snapshot that holds the topic's old keys is damaged or missing; see `logkeel verify`"
_STILL_IN_KAFKA = "Kafka still held older records during the window"

Settle = Callable[[Timeline, Catalog, Offsets], Awaitable[Offsets]]
"""The highest offsets, from the floor up to the given ones, at which no transaction is open."""
HoldingSince = Callable[[int], SourceRetention]
"""Given the window's beginning, in ms."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BehindSnapshot:
    """A controller log is pruned behind one of its own snapshots."""

    guard: Callable[[Timeline, Catalog, int], Awaitable[str | None]]
    """Why the snapshots at this offset cannot stand in for the log before them. None if they can."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ByAge:
    """A topic's old records are simply given up."""

    settle: Settle
    holding: HoldingSince


@dataclass(frozen=True, slots=True, kw_only=True)
class Folding:
    ends: Offsets
    """As far as was asked for, or less if memory would not hold more keys."""
    content: AsyncGenerator[Run, None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Folded:
    """A topic's old records are replaced by a snapshot of what they amount to."""

    settle: Settle
    holding: HoldingSince
    fold: Callable[[Timeline, Catalog, Offsets], Awaitable[Folding]]
    least_gain: float = 0.0
    """A snapshot is rewritten only to free this share of its own size."""


Method = BehindSnapshot | ByAge | Folded


async def prune(writer: Writer, method: Method, *, keep: float, allow_delete: bool = True) -> PrunePlan:
    """One pass. `keep` is in seconds. Returns what was done."""
    plan = await plan_prune(writer.timeline, method, keep=keep, allow_delete=allow_delete)
    return await carry_out(writer, method, plan)


async def plan_prune(
    timeline: Timeline, method: Method, *, keep: float, allow_delete: bool = True
) -> PrunePlan:
    """Reads only."""
    catalog = await timeline.scan()
    if not allow_delete:
        return PrunePlan(floor=catalog.pruned, held="store.allow_delete is false")
    if not catalog.objects:
        return PrunePlan(floor=catalog.pruned)
    horizon = rules.horizon_of(
        keep=keep,
        wall=timeline.runtime.wall(),
        stored=catalog.objects,
        log_time=await _log_time(timeline, catalog),
    )
    try:
        if isinstance(method, BehindSnapshot):
            plan = await _plan_controller(timeline, catalog, method, horizon)
        else:
            plan = await _plan_topic(timeline, catalog, method, horizon)
    except BackupDamaged as error:
        plan = PrunePlan(floor=catalog.pruned, held=str(error), refused=True)
    return replace(plan, horizon=horizon)


async def carry_out(writer: Writer, method: Method, plan: PrunePlan) -> PrunePlan:
    """Returns what was done, which is less than the plan if another pruner got in its way."""
    if plan.to_delete and isinstance(method, Folded) and plan.detail == rules.BEHIND_SNAPSHOT:
        return await _fold_and_delete(writer, method, plan)
    await record_and_delete(writer, plan)
    return plan


async def plan_removal(timeline: Timeline) -> PrunePlan:
    """All of a timeline but its `timeline.json`, and one record that says where it ended."""
    catalog = await timeline.scan()
    floor = furthest({0: 0}, catalog.ends, *(entry.snapshot_ends for entry in catalog.snapshots))
    recorded = rules.floor_detail(catalog) == rules.REMOVED and reached(catalog.pruned, floor)
    to_delete = [
        entry
        for entry in (*catalog.damaged, *catalog.entries, *await timeline.list(Kind.CONTEXT))
        if not (entry.header and entry.header.gap and entry.header.gap.detail == rules.REMOVED)
    ]
    return PrunePlan(floor=floor, advances=not recorded, detail=rules.REMOVED, to_delete=tuple(to_delete))


async def record_and_delete(writer: Writer, plan: PrunePlan) -> None:
    """Members of journals stay until those are drained, or purged."""
    if plan.advances:
        # From 0, so that the record sorts after those that it replaces and a paged listing meets one of them.
        spans = [Span(partition=p, start=0, end=end) for p, end in sorted(plan.floor.items())]
        record = await writer.write_gap(spans, GapNote(kind=GapKind.PRUNED, detail=plan.detail))
        await writer.timeline.load(record)
    own = [entry for entry in plan.to_delete if entry.key.startswith(writer.timeline.folder)]
    for _, entries in groupby(sorted(own, key=_deletion_order), key=_deletion_order):
        await writer.timeline.store.delete([entry.key for entry in entries])


def _deletion_order(entry: Entry) -> int:
    """A gap that outlived its baseline would warn for ever, and a snapshot without pieces looks damaged."""
    if entry.gap_kind is GapKind.TOMBSTONES:
        return 0
    return 1 if entry.name.kind is Kind.SNAPSHOT else 2


async def _log_time(timeline: Timeline, catalog: Catalog) -> int:
    """A topic's own clock is its capture time, since producers' timestamps can be anything."""
    for entry in sorted(catalog.objects, key=lambda entry: entry.name.end, reverse=True):
        with suppress(ObjectDamaged, ObjectMissing):
            header = await timeline.header(entry)
            if not timeline.controller:
                return header.captured_at
            if times := header.partitions[0].timestamps:
                return times[1]
    return 0


async def _plan_controller(
    timeline: Timeline, catalog: Catalog, method: BehindSnapshot, horizon: int
) -> PrunePlan:
    old = []
    for entry in catalog.snapshots:
        with suppress(ObjectDamaged, ObjectMissing):
            note = (await timeline.header(entry)).snapshot
            if note is None or (entry.name.position and note.timestamp > horizon):
                break
            old.append(entry)
    base, held = rules.choose_snapshot(catalog.without(timeline.damage), old)
    if base is None:
        return PrunePlan(floor=catalog.pruned, held=held)
    plan = await _plan_at(timeline, catalog, base.snapshot_ends, rules.BEHIND_SNAPSHOT)
    if not plan.to_delete:
        return PrunePlan(floor=catalog.pruned)
    objection = await method.guard(timeline, catalog, base.name.position)
    if objection is None and not await any_reads_back(timeline, rules.snapshots_at(catalog, plan.floor)):
        objection = f"the snapshot at offset {base.name.position} cannot be read back"
    if objection is not None:
        return PrunePlan(floor=catalog.pruned, held=objection, refused=True)
    return replace(plan, to_delete=_in_place(timeline, plan.to_delete))


async def _plan_topic(
    timeline: Timeline, catalog: Catalog, method: ByAge | Folded, horizon: int
) -> PrunePlan:
    if rules.lacks_folded_base(catalog):
        return PrunePlan(floor=catalog.pruned, held=_LOST_BASE, refused=True)
    aged, moment = rules.aged_ends(catalog, horizon, method.holding(horizon))
    floor, held = catalog.pruned, None
    if not reached(aged, rules.aged_ends(catalog, horizon, SourceRetention())[0]):
        held = _STILL_IN_KAFKA
    if _frees_enough(catalog, aged, method):
        settled = await method.settle(timeline, catalog, aged)
        if open_in := [partition for partition, end in aged.items() if settled.get(partition, 0) < end]:
            held = f"a transaction is open from offset {settled[open_in[0]]} of partition {open_in[0]}"
        if _frees_enough(catalog, settled, method):
            floor = settled
    if reached(catalog.pruned, floor):
        detail = rules.floor_detail(catalog) or rules.BY_AGE
    else:
        detail = rules.BEHIND_SNAPSHOT if isinstance(method, Folded) else rules.BY_AGE
    plan = await _plan_at(timeline, catalog, floor, detail)
    folds = plan.advances and isinstance(method, Folded) and not rules.snapshots_at(catalog, floor)
    return replace(plan, held=held, fold_time=moment if folds else None)


def _frees_enough(catalog: Catalog, floor: Offsets, method: ByAge | Folded) -> bool:
    freed = _size(rules.objects_below(catalog, floor)) - _size(rules.objects_below(catalog, catalog.pruned))
    rewritten = _size([*catalog.snapshots, *catalog.pieces])
    if isinstance(method, Folded):
        return freed > method.least_gain * rewritten
    return freed > 0 or rules.passes_a_gap(catalog, floor)


def _size(entries: Sequence[Entry]) -> int:
    return sum(entry.stored_size for entry in entries)


async def _plan_at(timeline: Timeline, catalog: Catalog, floor: Offsets, detail: str) -> PrunePlan:
    if not position(floor):
        return PrunePlan(floor=catalog.pruned)
    contexts = [
        entry for entry in await timeline.list(Kind.CONTEXT) if entry.name.position <= position(floor)
    ]
    in_force = {}
    for subject in sorted({entry.name.subject for entry in contexts}):
        several = len({entry.name.position for entry in contexts if entry.name.subject == subject}) > 1
        if several and (stored := await read_context(timeline, contexts, subject)):
            in_force[subject] = stored.context.position
    to_delete = _in_place(
        timeline,
        [
            *rules.useless(catalog, floor),
            *rules.spent_tombstone_gaps(catalog, floor, detail),
            *rules.superseded_contexts(contexts, in_force),
        ],
    )
    return PrunePlan(
        floor=floor, advances=not reached(catalog.pruned, floor), detail=detail, to_delete=to_delete
    )


def _in_place(timeline: Timeline, entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """An object under another's key may hold offsets that are still wanted."""
    misplaced = {key for key, damage in timeline.damage.items() if damage.misplaced}
    return tuple(entry for entry in entries if entry.key not in misplaced)


async def _fold_and_delete(writer: Writer, method: Folded, plan: PrunePlan) -> PrunePlan:
    """In as many steps as memory demands, each a whole prune."""
    timeline = writer.timeline
    catalog = await timeline.scan()
    done = replace(plan, floor=catalog.pruned, advances=False, to_delete=())
    while reached(plan.floor, catalog.pruned):
        ends = plan.floor
        if plan.fold_time is not None and not rules.snapshots_at(catalog, ends):
            if rules.lacks_folded_base(catalog):
                return replace(done, held=_LOST_BASE, refused=True)
            try:
                folding = await method.fold(timeline, catalog, ends)
                ends = folding.ends
                async with aclosing(folding.content) as content:
                    if reached(catalog.pruned, ends):
                        return replace(done, held="the fold could not get past the floor")
                    offer = SnapshotOffer(ends=ends, epoch=0, timestamp=plan.fold_time)
                    await writer.write_snapshot(offer, content)
            except (BackupDamaged, MalformedData) as error:
                return replace(done, held=str(error), refused=True)
            catalog = await timeline.scan()
        if not rules.may_settle_on(catalog, ends):
            break
        if not await any_reads_back(timeline, rules.snapshots_at(catalog, ends)):
            return replace(done, held="the topic's snapshot cannot be read back", refused=True)
        step = await _plan_at(timeline, catalog, ends, plan.detail)
        await record_and_delete(writer, step)
        done = replace(
            done,
            floor=ends,
            advances=done.advances or step.advances,
            to_delete=done.to_delete + step.to_delete,
        )
        if rules.same(ends, plan.floor):
            return done
        catalog = await timeline.scan()
    return replace(done, held="another process is pruning this topic")
