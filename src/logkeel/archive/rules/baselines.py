"""Which of a topic's snapshots make a `tombstones` gap good. No I/O.

A baseline is read from the source, so it lacks the keys that were deleted unseen. A fold is made from the
backup, so it keeps them unless it began from a baseline.
"""

from collections.abc import Sequence

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.ranges import Offsets, Span, between, furthest, reached
from logkeel.archive.rules.catalog import Catalog, Entry, Gap


def tombstone_gaps(catalog: Catalog) -> list[Entry]:
    return [entry for entry in catalog.gap_records if entry.gap_kind is GapKind.TOMBSTONES]


def last_starts(spans: Sequence[Span]) -> Offsets:
    """A repair's gap has two spans in a partition: the first offset that was read again, and the last."""
    return furthest(*({span.partition: span.start} for span in spans))


def goes_past(ends: Offsets, gap: Gap) -> bool:
    return any(ends.get(span.partition, 0) > span.start for span in gap.spans)


def doubts(catalog: Catalog, base: Entry | None, ends: Offsets) -> list[Gap]:
    """The gaps whose deleted keys may come back in a read from this snapshot up to `ends`."""
    return [
        gap
        for gap in catalog.gaps
        if gap.kind is GapKind.TOMBSTONES
        and goes_past(ends, gap)
        and not (base and made_good(catalog, gap.spans, base=base.snapshot_ends))
    ]


def made_good(catalog: Catalog, spans: Sequence[Span], *, base: Offsets) -> bool:
    """Whether the snapshot that ends at `base` is, or was folded from, a baseline past this gap."""
    starts = last_starts(spans)

    def is_past(ends: Offsets) -> bool:
        return reached(ends, starts) and any(span.partition in starts for span in between(starts, ends))

    notes = (entry.header.snapshot for entry in catalog.snapshots if entry.header)
    return any(note and note.baseline and reached(base, note.ends) and is_past(note.ends) for note in notes)
