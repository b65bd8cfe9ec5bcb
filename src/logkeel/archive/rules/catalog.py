"""What a listing of one timeline means. No I/O.

Invariants:
- The backup is the union of its sound objects' ranges. Overlap is normal.
- A gap never covers data: where a peer has filled one, it is no gap.
- An offset below the end that is not stored, not in a gap and not behind the floor is missing: damage.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from logkeel.archive.objects.header import GapKind, Header
from logkeel.archive.objects.journal import JournalName
from logkeel.archive.objects.keys import Name
from logkeel.archive.objects.ranges import Coverage, Offsets, Span, between, ends_of, furthest, reached
from logkeel.archive.objects.timeline_file import TimelineInfo

ACCEPTED = "accepted: "
"""With the key of a gap's record, the detail of the record by which a person accepts that gap."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One listed object."""

    key: str
    name: Name
    stored_size: int
    modified: float
    header: Header | None = None
    """Read at listing time only where the name cannot tell the ranges: for topics and gaps."""

    @property
    def spans(self) -> Sequence[Span]:
        """The offsets of a part, segment or gap."""
        if self.header:
            return self.header.partitions
        return [Span(partition=0, start=self.name.position, end=self.name.end)]

    @property
    def reach(self) -> tuple[int, int]:
        """Orders objects of one kind by how far into the log they go."""
        return self.name.end, self.name.position

    @property
    def gap_kind(self) -> GapKind | None:
        return self.header.gap.kind if self.header and self.header.gap else None

    @property
    def snapshot_ends(self) -> Offsets:
        return self.header.snapshot.ends if self.header and self.header.snapshot else {0: self.name.position}


@dataclass(frozen=True, slots=True, kw_only=True)
class Member(Entry):
    """A part inside a journal. Its key is the journal's, a `#`, and its own. It cannot be deleted alone."""

    header: Header
    journal: JournalName
    start: int
    digest: str | None
    """Its checksum, if a sound index vouches for it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    kind: GapKind
    detail: str
    recorded_at: int
    spans: tuple[Span, ...]
    key: str = ""
    accepted: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Window:
    """A controller log can be restored to any batch boundary from `start` to `end`, both included."""

    start: int
    end: int
    base: Entry | None
    """The snapshot at `start`; None where the log is whole from offset 0."""


def coverage_of(entries: Iterable[Entry]) -> Coverage:
    return Coverage(span for entry in entries for span in entry.spans)


@dataclass(frozen=True, kw_only=True)
class Catalog:
    info: TimelineInfo
    objects: tuple[Entry, ...] = ()
    """Parts and segments."""
    snapshots: tuple[Entry, ...] = ()
    """Oldest first."""
    pieces: tuple[Entry, ...] = ()
    gap_records: tuple[Entry, ...] = ()
    damaged: tuple[Entry, ...] = ()
    """Listed objects that have proved unreadable. They count for nothing."""

    def without(self, keys: Iterable[str]) -> "Catalog":
        """The catalog once these objects are known to be damaged. It is this one if it lists none."""
        if not (bad := set(keys)) or bad.isdisjoint(self._keys):
            return self

        def sound(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
            return tuple(entry for entry in entries if entry.key not in bad)

        return replace(
            self,
            objects=sound(self.objects),
            snapshots=sound(self.snapshots),
            pieces=sound(self.pieces),
            gap_records=sound(self.gap_records),
            damaged=self.damaged + tuple(entry for entry in self.entries if entry.key in bad),
        )

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.objects + self.snapshots + self.pieces + self.gap_records

    @cached_property
    def _keys(self) -> frozenset[str]:
        return frozenset(entry.key for entry in self.entries)

    @property
    def newest(self) -> Entry | None:
        """The part or segment that reaches furthest, or else the last snapshot."""
        return max(self.objects or self.snapshots, key=lambda entry: entry.reach, default=None)

    @cached_property
    def covered(self) -> Coverage:
        return coverage_of(self.objects)

    @cached_property
    def _recorded(self) -> list[Gap]:
        """An acceptance is no gap of its own, unless the record that it repeats is gone."""
        gaps = [
            Gap(
                kind=note.kind,
                detail=note.detail,
                recorded_at=header.written_at,
                spans=header.partitions,
                key=entry.key,
            )
            for entry in self.gap_records
            if (header := entry.header) and (note := header.gap)
        ]
        details, acceptances = {gap.detail for gap in gaps}, {ACCEPTED + gap.key for gap in gaps}
        return [
            replace(gap, accepted=ACCEPTED + gap.key in details or gap.detail.startswith(ACCEPTED))
            for gap in gaps
            if gap.detail not in acceptances
        ]

    @cached_property
    def pruned(self) -> Offsets:
        """Retention has given up everything below these offsets."""
        return ends_of(span for gap in self._recorded if gap.kind is GapKind.PRUNED for span in gap.spans)

    @cached_property
    def floor(self) -> Offsets:
        """Offsets below these are neither missing nor pending."""
        return furthest(self.info.starts, self.pruned)

    @cached_property
    def ends(self) -> Offsets:
        """How far the log has been followed. It includes idle partitions."""
        spans = (span for entry in self.objects + self.gap_records for span in entry.spans)
        return furthest(self.info.starts, ends_of(spans))

    @cached_property
    def gaps(self) -> list[Gap]:
        """What the recorded gaps still leave out, oldest first."""
        settled = [*self.covered, *between({}, self.floor)]
        gaps = []
        for gap in sorted(self._recorded, key=lambda gap: gap.recorded_at):
            if gap.kind is GapKind.TOMBSTONES:
                spans = list(gap.spans)  # behind the floor too: a fold keeps the keys that it warns of
            else:
                spans = Coverage(settled).holes(gap.spans)
                settled += spans
            if spans:
                gaps.append(replace(gap, spans=tuple(spans)))
        return gaps

    @cached_property
    def lost_moments(self) -> list[Gap]:
        """Losses that no offsets describe, such as a snapshot's. The empty spans say where the log ended."""
        return [
            gap
            for gap in self._recorded
            if gap.kind is GapKind.LOST
            and not any(span.width for span in gap.spans)
            and not (self.pruned and reached(self.pruned, ends_of(gap.spans)))
        ]

    @cached_property
    def excused(self) -> Coverage:
        """Offsets that nobody expects in the store: those in gaps, and those behind the floor."""
        return Coverage([*between({}, self.floor), *(span for gap in self.gaps for span in gap.spans)])

    def missing(self, up_to: Offsets | None = None) -> list[Span]:
        """Offsets that should be stored and are not. `up_to` adds what the caller knows was durable."""
        ends = furthest(self.ends, up_to or {})
        return self.excused.holes(self.covered.holes(between({}, ends)))

    @cached_property
    def windows(self) -> list[Window]:
        """Where a controller log can be restored to, oldest first."""
        first = self.covered.within(Span(partition=0, start=0, end=self.ends.get(0, 0)))[:1]
        windows = [Window(start=0, end=span.end, base=None) for span in first if span.start == 0]
        for snapshot in self.snapshots:
            start = snapshot.name.position
            if start and not (windows and start <= windows[-1].end):
                ahead = self.covered.within(Span(partition=0, start=start, end=self.ends.get(0, 0)))
                end = ahead[0].end if ahead and ahead[0].start == start else start
                windows.append(Window(start=start, end=end, base=snapshot))
        return windows

    @cached_property
    def base_needed(self) -> int | None:
        """If a controller log's end is not restorable, the lowest offset where a snapshot would cure that."""
        last_hole = self.covered.holes(between({}, self.ends))[-1:]
        if not self.info.identity.controller or not last_hole:
            return None
        start = last_hole[0].end
        return None if any(entry.name.position >= start for entry in self.snapshots) else start
