"""Telling what logkeel has deleted from what something else has, and what that costs. No I/O.

These rules are for snapshots, gap records and contexts. A lost part or segment shows as a hole.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.keys import Kind, Name
from logkeel.archive.objects.ranges import Coverage, Span, ends_of, position, reached
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.rules.catalog import ACCEPTED, Catalog, Entry
from logkeel.archive.rules.prune_plan import BEHIND_SNAPSHOT, REMOVED, floor_detail, is_removed

_BATCHES, _SNAPSHOTS = 0, 1


def same_timeline(one: TimelineInfo, other: TimelineInfo) -> bool:
    """By what headers repeat, since either may have been recovered from them."""
    same_starts = reached(one.starts, other.starts) and reached(other.starts, one.starts)
    return (one.number, one.identity) == (other.number, other.identity) and same_starts


def extent_of(names: Iterable[Name]) -> list[Span]:
    """What a timeline holds, in a few spans: the positions of its batches, and apart, of its snapshots."""
    spans = (
        Span(partition=_SNAPSHOTS, start=name.position, end=name.position + 1)
        if name.kind is Kind.SNAPSHOT
        else Span(partition=_BATCHES, start=name.position, end=name.end)
        for name in names
        if name.kind in (Kind.PART, Kind.SEGMENT, Kind.SNAPSHOT)
    )
    return list(Coverage(spans))


def has_shrunk(extent: Sequence[Span], catalog: Catalog) -> bool:
    """Whether a timeline that nobody writes has lost any of that, other than to `prune`.

    Positions alone cannot tell: a merge of two writers' parts need not span the positions of both.
    """
    if floor_detail(catalog) == REMOVED:
        return False
    settled = (
        Span(partition=_BATCHES, start=0, end=position(catalog.ends)),
        Span(partition=_SNAPSHOTS, start=0, end=position(catalog.pruned)),
    )
    held = extent_of(entry.name for entry in (*catalog.snapshots, *catalog.damaged))
    return bool(catalog.missing()) or not Coverage([*held, *settled]).holds(extent)


def wrongly_deleted(gone: Iterable[Entry], catalog: Catalog, contexts: Sequence[Entry]) -> list[Entry]:
    """Of objects that are no longer listed, those that neither retention nor a repair has made useless."""
    floor = position(catalog.pruned)

    def needed(entry: Entry) -> bool:
        name = entry.name
        match name.kind:
            case Kind.SNAPSHOT:
                copies = (other.name.position == name.position for other in catalog.snapshots)
                return name.position >= floor and not any(copies)
            case Kind.PIECE:
                return owner_of(entry, catalog) is not None
            case Kind.GAP:
                return not reached(catalog.pruned, ends_of(entry.spans))
            case _:
                return not any(
                    name.position < other.name.position <= floor
                    for other in _of_same_subject(entry, contexts)
                )

    return [] if is_removed(catalog) else list(filter(needed, gone))


def owner_of(piece: Entry, catalog: Catalog) -> Entry | None:
    name = replace(piece.name, kind=Kind.SNAPSHOT, piece=0)
    return next((entry for entry in catalog.snapshots if entry.name == name), None)


def gaps_to_record_again(gone: Sequence[Entry], catalog: Catalog) -> list[Entry]:
    """An acceptance stands in for its gap. A controller's floor is of no use without the snapshot at it."""
    records = [entry for entry in gone if entry.name.kind is Kind.GAP]
    details = {_detail(entry) for entry in (*records, *catalog.gap_records)}
    bases = {entry.name.position for entry in catalog.snapshots}
    return [
        entry
        for entry in records
        if ACCEPTED + entry.key not in details
        and not (
            catalog.info.identity.controller
            and (entry.gap_kind, _detail(entry)) == (GapKind.PRUNED, BEHIND_SNAPSHOT)
            and entry.name.end not in bases
        )
    ]


def costs_moments(gone: Sequence[Entry], catalog: Catalog, contexts: Sequence[Entry]) -> bool:
    """Whether some moment stays unrestorable, though the source has given all that it has.

    A source has only its present side files. A topic's lost snapshot is accounted for with its new baseline.
    """
    stored = {(entry.name.subject, entry.name.position) for entry in contexts}
    files = [
        entry
        for entry in gone
        if entry.name.kind is Kind.CONTEXT and (entry.name.subject, entry.name.position) not in stored
    ]
    if any(
        other.name.position > entry.name.position and other.name.subject == entry.name.subject
        for entry in files
        for other in (*files, *contexts)
    ):
        return True
    snapshots = [*catalog.snapshots, *(entry for entry in gone if entry.name.kind is Kind.SNAPSHOT)]
    before = replace(catalog, snapshots=tuple(sorted(snapshots, key=lambda entry: entry.name.position)))
    return catalog.info.identity.controller and not Coverage(_moments(catalog)).holds(_moments(before))


def _moments(catalog: Catalog) -> list[Span]:
    """A snapshot that lies past the log's end is made good when the log gets there."""
    end = catalog.ends.get(0, 0)
    return [Span(partition=0, start=w.start, end=w.end + 1) for w in catalog.windows if w.start <= end]


def _of_same_subject(entry: Entry, contexts: Iterable[Entry]) -> list[Entry]:
    return [other for other in contexts if other.name.subject == entry.name.subject]


def _detail(entry: Entry) -> str:
    return entry.header.gap.detail if entry.header and entry.header.gap else ""
