"""What the controller's folder holds below a committed end. Everything here blocks.

The end must have been learned before the folder was listed. Committed batches are never truncated, so what
is then found below it is final. In the other order, a batch could be read, truncated, and its offset
committed under the next term before the answer came.
"""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Batch, Run, run_of
from logkeel.archive.objects.timeline_file import Origin
from logkeel.errors import MalformedData
from logkeel.formats.redpanda.batch import BatchType
from logkeel.formats.redpanda.commands import read_command
from logkeel.formats.redpanda.framing import batch_of
from logkeel.sources.redpanda.segments import END, BatchLocation, Blocked, Listing, Obstacle, batches

_RAFTS_OWN = {BatchType.RAFT_CONFIGURATION, BatchType.CHECKPOINT, BatchType.VERSION_FENCE}


@dataclass(frozen=True, slots=True, kw_only=True)
class CommittedBatches:
    run: Run
    last: BatchLocation | None = None
    full: bool = False
    """It ends for want of room."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Bounds:
    start: int
    first_term: int
    tip: Origin
    tip_place: BatchLocation | None
    """None if the tip is the snapshot."""


def read_stretch(
    listing: Listing, span: Span, committed: int, limit: int, hint: BatchLocation | None
) -> CommittedBatches:
    """About `limit` bytes from the span's start, or from where the log goes on if that was dropped.

    Raises `Blocked` only if not even the first batch can be read.
    """
    start = span.start
    while start < min(span.end, committed):
        try:
            return _read(listing, Span(partition=0, start=start, end=span.end), committed, limit, hint)
        except Blocked as blocked:
            start = _resume(listing, start, blocked)
    start = min(start, span.end)
    return CommittedBatches(run=Run(partition=0, start=start, end=start))


def _read(
    listing: Listing, span: Span, committed: int, limit: int, hint: BatchLocation | None
) -> CommittedBatches:
    last: BatchLocation | None = None
    size = 0

    def found() -> Iterator[tuple[Batch, int]]:
        nonlocal last, size
        try:
            with closing(batches(listing, span.start, min(span.end, committed), hint)) as walk:
                for place, data in walk:
                    if place.end > committed:
                        return
                    yield batch_of(place.header, memoryview(data)), place.segment.term
                    last, size = place, size + len(data)
                    if size >= limit:
                        return
        except Blocked:
            if last is None:
                raise

    run = run_of(Span(partition=0, start=span.start, end=span.start), found())
    return CommittedBatches(run=run, last=last, full=size >= limit)


def _resume(listing: Listing, start: int, blocked: Blocked) -> int:
    """Where the log goes on, if the offsets from `start` were dropped and not damaged."""
    if not blocked.ends_the_data():
        raise blocked
    if listing.snapshot_damage:
        raise listing.snapshot_damage
    if listing.snapshot_end > start:
        return min(listing.snapshot_end, listing.next_base(start))
    raise blocked


def locate_batch(listing: Listing, offset: int, hint: BatchLocation | None) -> BatchLocation | None:
    """The whole batch that holds this offset, committed or not."""
    with suppress(Blocked), closing(batches(listing, offset, offset + 1, hint)) as walk:
        return next(walk)[0]
    return None


def find_bounds(listing: Listing, committed: int, hint: BatchLocation | None) -> Bounds | None:
    """None if nothing is committed. Behind damage, the tip is the last batch that can be read."""
    first = next((segment for segment in listing.segments if segment.base < committed), None)
    last, blocked = _last_sound(listing, committed, hint)
    # Segments that a snapshot from the leader has overtaken are about to be deleted.
    if first and last and (last.end >= listing.snapshot_end or not (blocked and blocked.ends_the_data())):
        tip = Origin(end=last.end, epoch=last.segment.term, timestamp=last.header.max_timestamp)
        return Bounds(start=first.base, first_term=first.term, tip=tip, tip_place=last)
    if blocked and not blocked.ends_the_data() and blocked.offset < listing.snapshot_end:
        raise blocked  # to start at the snapshot would be to pass over it in silence
    if snapshot := listing.snapshot:
        tip = Origin(end=snapshot.end_offset, epoch=snapshot.term)
        return Bounds(start=snapshot.end_offset, first_term=snapshot.term, tip=tip, tip_place=None)
    if damage := listing.snapshot_damage or blocked:
        raise damage
    return None


def _last_sound(
    listing: Listing, committed: int, hint: BatchLocation | None
) -> tuple[BatchLocation | None, Blocked | None]:
    if (tip := locate_batch(listing, committed - 1, hint)) and tip.end == committed:
        return tip, None
    last = blocked = None
    for segment in reversed([segment for segment in listing.segments if segment.base < committed]):
        try:
            for place, _ in batches(listing, segment.base, min(committed, listing.next_base(segment.base))):
                last = place if place.end <= committed else last
        except Blocked as error:
            blocked = error
        if last:
            break
    return last, blocked


def stopped_end(listing: Listing, applied_end: int) -> int:
    """The end of a stopped node's log. It includes a damaged batch, so that reading reports that one.

    A crash can leave a torn batch, which was never acknowledged unless the node is known to have applied it.
    """
    end = listing.snapshot_end
    for segment in reversed(listing.segments):
        try:
            for _ in batches(listing, segment.base, END):
                pass
        except Blocked as blocked:
            empty = blocked.ends_the_data()
            if empty and blocked.offset == segment.base:
                continue
            acknowledged = blocked.obstacle is Obstacle.DAMAGED or blocked.offset < max(applied_end, end)
            return max(end, blocked.offset + (1 if acknowledged and not empty else 0))
    return end


def predates_uuids(listing: Listing) -> bool:
    """Whether the whole log is there, and has commands but no founding one, as before Redpanda 22.3.

    Raises `Blocked` where damage could hide that command.
    """
    kinds = set()
    if listing.segments and listing.segments[0].base == 0:
        with closing(batches(listing, 0, stopped_end(listing, 0))) as walk:
            kinds = {place.header.type for place, _ in walk}
    return BatchType.BOOTSTRAP not in kinds and bool(kinds - _RAFTS_OWN)


def bootstrap_uuid(listing: Listing) -> str | None:
    """The cluster's UUID, from the first command that founds it. Redpanda ignores any later one."""
    if listing.segments and listing.segments[0].base == 0:
        with suppress(Blocked, MalformedData), closing(batches(listing, 0, END)) as walk:
            for place, batch in walk:
                if place.header.type == BatchType.BOOTSTRAP:
                    return read_command(batch).cluster_uuid
    return None
