"""Where retention may put a timeline's floor, and what that makes useless. No I/O.

Invariants:
- The window ends at the earliest of three clocks: this host's, the store's and the log's own. So one that
  jumps ahead moves nothing, and a log that has stopped keeps its last window.
- A controller log's floor is a snapshot from before the window, with the log whole on both sides of it.
- A topic's floor is the end of objects that were captured before the window, with nothing missing below.
- It never passes a record that the source was bound to hold at some moment in the window.
- Only what lies wholly below the floor goes. A snapshot goes only at a strictly lower position, so no two
  pruners can each delete the other's copy.
- A fold does not undo a `tombstones` gap. That record stays until the floor has passed a baseline.
- Two pruners never settle on topic snapshots that are each ahead in some partition, for then neither would
  reach the joint floor. Each lists after writing its own, so at least one sees the other and gives way.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import (
    Coverage,
    Offsets,
    Span,
    between,
    ends_of,
    furthest,
    position,
    reached,
)
from logkeel.archive.rules.baselines import made_good, tombstone_gaps
from logkeel.archive.rules.catalog import Catalog, Entry

BEHIND_SNAPSHOT = "a snapshot holds their effect"
BY_AGE = "they were older than the window"
REMOVED = "the timeline was removed"
"""The details of a `PRUNED` record. They are stored, and read back."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PrunePlan:
    horizon: int | None = None
    """Every moment from this one on, in ms, stays restorable."""
    floor: Offsets
    """Everything below these offsets is given up."""
    advances: bool = False
    """The floor is higher than the recorded one. Otherwise only leftovers go."""
    detail: str = BY_AGE
    fold_time: int | None = None
    """Set if a topic snapshot must first be written at the floor: the moment that it shows."""
    to_delete: tuple[Entry, ...] = ()
    held: str | None = None
    """Why less goes than the window allows."""
    refused: bool = False
    """It is held by a fault in the backup, which waiting will not cure."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceRetention:
    """What the source itself kept of a topic, at the window's beginning or later."""

    starts: Offsets | None = None
    """It kept every record from these offsets on. None if it was free to compact."""
    lag: int = 0
    """It compacted no record that was younger than this, in ms."""


def horizon_of(*, keep: float, wall: float, stored: Iterable[Entry], log_time: int) -> int:
    store_time = max((entry.modified for entry in stored), default=0.0)
    return int(min(wall * 1000, store_time * 1000, log_time) - keep * 1000)


def same(one: Offsets, other: Offsets) -> bool:
    return reached(one, other) and reached(other, one)


def choose_snapshot(catalog: Catalog, old: Sequence[Entry]) -> tuple[Entry | None, str | None]:
    """Which of a controller's snapshots from before the window to prune behind, or why none will do."""
    floor, end = catalog.pruned.get(0, 0), catalog.ends.get(0, 0)
    usable = [entry for entry in old if max(floor, 1) <= entry.name.position <= end]
    if not usable:
        return None, "no snapshot is older than the window"
    newest = max(usable, key=lambda entry: entry.name.position)
    offset = newest.name.position
    if holes := catalog.covered.holes([Span(partition=0, start=offset, end=end)]):
        lacking = holes[0].describe(name_partition=False)
        return None, f"the snapshot at offset {offset} does not reach the end: the backup lacks {lacking}"
    if offset > floor and not any(window.start < offset <= window.end for window in catalog.windows):
        return None, f"the backup has no log before the snapshot at offset {offset} to check it against"
    return newest, None


def aged_ends(catalog: Catalog, horizon: int, holding: SourceRetention) -> tuple[Offsets, int]:
    """How far a topic was captured before the window and let go by the source, and when that was captured."""
    horizon, starts = horizon - holding.lag, holding.starts
    old = [entry for entry in catalog.objects if entry.header and entry.header.captured_at <= horizon]
    spans = [span for entry in old for span in entry.spans]
    if starts is not None:  # a gap must be able to leave the window, though the records after it never do
        gaps = (gap for gap in catalog.gaps if gap.recorded_at <= horizon)
        spans += (span for gap in gaps for span in gap.spans)
    aged = Coverage(span for span in spans if starts is None or span.end <= starts.get(span.partition, 0))
    settled = Coverage([*aged, *catalog.excused])
    ends = furthest(dict.fromkeys(catalog.ends, 0), catalog.floor)
    for span in between(ends, ends_of(aged)):
        ends[span.partition] = min((hole.start for hole in settled.holes([span])), default=span.end)
    return ends, max((entry.header.captured_at for entry in old if entry.header), default=horizon)


def snapshots_at(catalog: Catalog, ends: Offsets) -> list[Entry]:
    return [entry for entry in catalog.snapshots if same(entry.snapshot_ends, ends)]


def may_settle_on(catalog: Catalog, ends: Offsets) -> bool:
    """Whether a topic snapshot may become the floor, by a listing that was begun after it was written."""
    rivals = (entry.snapshot_ends for entry in catalog.snapshots)
    ordered = all(reached(ends, rival) or reached(rival, ends) for rival in rivals)
    return ordered and reached(ends, catalog.pruned)


def floor_detail(catalog: Catalog) -> str | None:
    """How the recorded floor came about. None if nothing has been pruned."""
    newest = max(_floor_records(catalog), key=lambda entry: (entry.name.end, entry.name.serial), default=None)
    return newest.header.gap.detail if newest and newest.header and newest.header.gap else None


def is_removed(catalog: Catalog) -> bool:
    """Whether an operator has removed the timeline, and nothing has written to it since."""
    return floor_detail(catalog) == REMOVED and not catalog.objects


def lacks_folded_base(catalog: Catalog) -> bool:
    """Whether a topic's old keys were folded into a snapshot that is now gone or damaged."""
    return (
        not catalog.info.identity.controller
        and floor_detail(catalog) == BEHIND_SNAPSHOT
        and not any(reached(entry.snapshot_ends, catalog.pruned) for entry in catalog.snapshots)
    )


def passes_a_gap(catalog: Catalog, floor: Offsets) -> bool:
    passed = Coverage(between(catalog.floor, floor))
    return any(passed.within(span) for gap in catalog.gaps for span in gap.spans)


def objects_below(catalog: Catalog, floor: Offsets) -> list[Entry]:
    return [entry for entry in catalog.objects if lies_below(entry, floor)]


def lies_below(entry: Entry, floor: Offsets) -> bool:
    return all(span.end <= floor.get(span.partition, 0) for span in entry.spans if span.width)


def useless(catalog: Catalog, floor: Offsets) -> list[Entry]:
    """What nothing needs once `floor` is recorded. A snapshot is listed before its pieces."""
    limit = position(floor)
    # No snapshot at a lower position can reach the floor, so an upload in progress there is useless too.
    bases = [entry for entry in (*catalog.snapshots, *catalog.pieces) if entry.name.position < limit]
    damaged = [
        entry
        for entry in catalog.damaged
        if (entry.name.position < limit if entry.name.kind is Kind.SNAPSHOT else 0 < entry.name.end <= limit)
    ]
    return [*damaged, *bases, *objects_below(catalog, floor), *_superseded_gaps(catalog, floor)]


def spent_tombstone_gaps(catalog: Catalog, floor: Offsets, detail: str) -> list[Entry]:
    """Those that warn of nothing once `floor` is recorded with this detail."""

    def spent(entry: Entry) -> bool:
        ends = ends_of(entry.spans)
        if detail != BEHIND_SNAPSHOT:
            return all(end < floor.get(partition, 0) for partition, end in ends.items())
        return reached(floor, ends) and made_good(catalog, entry.spans, base=floor)

    return list(filter(spent, tombstone_gaps(catalog)))


def superseded_contexts(contexts: Iterable[Entry], in_force: Mapping[str, int]) -> list[Entry]:
    """`in_force` holds, by subject, the position of the newest readable context at or below the floor."""
    return [entry for entry in contexts if entry.name.position < in_force.get(entry.name.subject, 0)]


def _floor_records(catalog: Catalog) -> list[Entry]:
    return [entry for entry in catalog.gap_records if entry.gap_kind is GapKind.PRUNED]


def _superseded_gaps(catalog: Catalog, floor: Offsets) -> Iterable[Entry]:
    # A recorded floor may be the union of several records, and a record goes only for one that is higher.
    recorded = [ends_of(entry.spans) for entry in _floor_records(catalog)]
    if not reached(catalog.pruned, floor):
        recorded.append(dict(floor))
    for entry in catalog.gap_records:
        ends = ends_of(entry.spans)
        match entry.gap_kind:
            case GapKind.PRUNED:
                gone = any(reached(other, ends) and not reached(ends, other) for other in recorded)
            case GapKind.TOMBSTONES:
                gone = False  # see spent_tombstone_gaps
            case _:
                gone = reached(floor, ends)
        if gone:
            yield entry
