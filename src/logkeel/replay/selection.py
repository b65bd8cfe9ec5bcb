"""What to read of a timeline: up to which cut, and whether damage ends the reading."""

from dataclasses import dataclass, field

from logkeel.archive.objects.ranges import Coverage, Offsets, between, reached
from logkeel.archive.reading.timeline import REPAIR, Timeline
from logkeel.archive.reading.vanished_end import vanished_end
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import BackupDamaged
from logkeel.replay.points import Cut, Point, damaged_tail, resolve_cut


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    timeline: Timeline
    catalog: Catalog
    cut: Cut
    skip_damaged: bool = False
    commits: frozenset[tuple[int, int]] = frozenset()
    """By partition and producer id: transactions that count, though their markers lie past the cut."""
    withheld: Offsets = field(default_factory=dict)
    """From these offsets on, batches outside transactions do not count."""

    @property
    def ends(self) -> Offsets:
        return self.cut.ends

    @property
    def skipping(self) -> Coverage:
        """The offsets that may be absent. Any other hole is an error."""
        return Coverage(between({}, self.ends)) if self.skip_damaged else self.catalog.excused

    @property
    def width(self) -> int:
        """How many offsets lie between the floor and the cut."""
        return sum(span.width for span in between(self.catalog.floor, self.ends))

    def undamaged(self) -> Catalog:
        """The catalog without the objects that reading has found damaged so far."""
        return self.catalog.without(self.timeline.damage)


async def select(
    timeline: Timeline, point: Point, *, skip_damaged: bool, catalog: Catalog | None = None
) -> Selection:
    """A damaged or vanished last object leaves no hole for reading to come upon, so it is refused here."""
    catalog = catalog or await timeline.scan()
    cut = await resolve_cut(timeline, catalog, point)
    if reached(cut.ends, catalog.ends):
        if tail := damaged_tail(catalog):
            fault = f"the end of {timeline} is unreadable: {tail[0].key} is damaged"
        elif end := await _vanished_end(timeline, catalog):
            reason = f"{end} was stored, and has vanished from the store"
            fault = f"{timeline.info.log}: {reason}"
            catalog = timeline.with_damage(catalog, timeline.folder, reason, at_end=True)
        if not skip_damaged and damaged_tail(catalog):
            raise BackupDamaged(f"{fault}. {REPAIR}; --skip-damaged takes what precedes it")
    return Selection(timeline=timeline, catalog=catalog, cut=cut, skip_damaged=skip_damaged)


async def _vanished_end(timeline: Timeline, catalog: Catalog) -> str | None:
    if timeline.controller:  # its restores compare the backup with the cluster and the disks
        return None
    heartbeat = (await timeline.heartbeats.read()).get(timeline.info.log)
    doubted = not reached(catalog.ends, heartbeat.ends) if heartbeat else timeline.marked
    return await vanished_end(timeline, heartbeat) if doubted else None
