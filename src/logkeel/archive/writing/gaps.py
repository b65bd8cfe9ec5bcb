"""Which gaps keep a backup from being called whole, and accepting them.

A gap counts until a person accepts it, a peer fills it, or retention passes it. A gap that a snapshot makes
good never counts: a routine one, and a pause of a compacted topic that a baseline follows.
"""

import shlex
from collections.abc import Sequence

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.ranges import Coverage, Offsets, between
from logkeel.archive.rules.baselines import made_good
from logkeel.archive.rules.catalog import ACCEPTED, Catalog, Gap
from logkeel.archive.writing.writer import Writer
from logkeel.errors import BackupDamaged

_MOST_NAMED = 3
_NO_BASELINE = (
    "tombstones may have been missed, so deleted keys may come back until a daemon takes a baseline"
)


def unaccepted_gaps(catalog: Catalog) -> list[Gap]:
    """Oldest first."""
    gaps = [
        gap for gap in (*catalog.gaps, *catalog.lost_moments) if is_loss(catalog, gap) and not gap.accepted
    ]
    return sorted(gaps, key=lambda gap: gap.recorded_at)


def unaccepted_below(catalog: Catalog, ends: Offsets) -> list[Gap]:
    """Those that a reader of a topic up to `ends` would cross."""
    return [
        gap
        for gap in unaccepted_gaps(catalog)
        if any(span.start < ends.get(span.partition, 0) for span in gap.spans)
        and gap not in catalog.lost_moments
    ]


def is_loss(catalog: Catalog, gap: Gap) -> bool:
    if gap.kind is GapKind.TOMBSTONES:
        return _drops_offsets(catalog, gap) or lacks_baseline(catalog, gap)
    return gap.kind.alarming


def lacks_baseline(catalog: Catalog, gap: Gap) -> bool:
    """Whether keys that were deleted unseen would come back in a restore to the end."""
    return gap.kind is GapKind.TOMBSTONES and not any(
        made_good(catalog, gap.spans, base=entry.snapshot_ends) for entry in catalog.snapshots
    )


def _drops_offsets(catalog: Catalog, gap: Gap) -> bool:
    """One pause can cost both tombstones and a log's start, and then leaves one record."""
    return not Coverage([*catalog.covered, *between({}, catalog.floor)]).holds(gap.spans)


def explain(gap: Gap, *, controller: bool) -> str:
    lacking = [span for span in gap.spans if span.width]
    named = ", ".join(span.describe(name_partition=not controller) for span in lacking[:_MOST_NAMED])
    if len(lacking) > _MOST_NAMED:
        named += f" and {len(lacking) - _MOST_NAMED} more ranges"
    if not lacking:
        return _NO_BASELINE if gap.kind is GapKind.TOMBSTONES else gap.detail
    if gap.kind is GapKind.LOST:
        return f"{named} vanished from the store, and the cluster no longer had them"
    return f"the cluster dropped {named} before they were backed up"


def way_out(log: str) -> str:
    return f"once you know the cause, accept the loss with `logkeel accept-gaps {shlex.quote(log)}`"


def require_accepted(log: str, gaps: Sequence[Gap], *, controller: bool) -> None:
    if gaps:
        others = f", and there are {len(gaps) - 1} more gaps" if len(gaps) > 1 else ""
        raise BackupDamaged(
            f"the backup goes on, but has a gap: {explain(gaps[-1], controller=controller)}{others}; "
            + way_out(log)
        )


async def accept(writer: Writer, gap: Gap) -> None:
    """The record repeats the gap, so retention takes both at once, and 0.1.0 reads it as the same gap."""
    await writer.write_gap(gap.spans, GapNote(kind=gap.kind, detail=ACCEPTED + gap.key))
