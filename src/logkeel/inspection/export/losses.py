"""What an export would lack: the losses that stop it, and those that it warns of."""

from collections.abc import Iterator

from logkeel.archive.objects.ranges import Coverage, between, position, reached
from logkeel.archive.rules.baselines import doubts, tombstone_gaps
from logkeel.archive.rules.prune_plan import lacks_folded_base
from logkeel.archive.writing.gaps import explain, unaccepted_below, way_out
from logkeel.errors import BackupDamaged, UsageError
from logkeel.replay.points import folded_base
from logkeel.replay.selection import Selection

_BASE_LOST = "the snapshot with the keys from before the pruned point is damaged or missing"


def require_whole(selection: Selection) -> None:
    """The losses that reading would not come upon, since they lie outside what it reads."""
    source, catalog, cut = selection.timeline, selection.catalog, selection.cut
    if source.controller and cut.ends[0] < catalog.floor.get(0, 0):
        raise UsageError(f"{source} holds nothing from before offset {catalog.floor[0]}")
    if selection.skip_damaged:
        return
    if lacks_folded_base(catalog):
        raise BackupDamaged(f"{source}: {_BASE_LOST}; --skip-damaged exports the rest")
    # A controller's log goes on from a snapshot, which the export holds too.
    if not source.controller and (gaps := unaccepted_below(catalog, cut.ends)):
        raise BackupDamaged(
            f"{source} has a gap: {explain(gaps[0], controller=False)}; {way_out(source.info.log)}, or pass "
            "--skip-damaged to export the rest"
        )


def export_warnings(selection: Selection, *, as_segments: bool) -> Iterator[str]:
    source, catalog, cut = selection.timeline, selection.undamaged(), selection.cut
    wanted, named = Coverage(between({}, cut.ends)), not source.controller
    for key, damage in sorted(source.damage.items()):
        yield f"{key} is damaged: {damage.reason}"
    for span in [*(span for gap in catalog.gaps for span in gap.spans), *catalog.missing(cut.ends)]:
        if wanted.within(span):
            yield f"the backup lacks {span.describe(name_partition=named)}"
    if tombstone_gaps(catalog):
        from logkeel.replay.topic_records import describe_deleted, describe_gap, plan_topic_read

        # Segments hold the log as it was captured, and so do not start from a baseline.
        read_plan = None if as_segments else plan_topic_read(catalog, cut.ends)
        base = read_plan.base if read_plan else folded_base(catalog)
        yield from (describe_gap(gap, gap.spans) for gap in doubts(catalog, base, cut.ends))
        if read_plan and read_plan.deleted:
            yield describe_deleted(read_plan.deleted)
    if (
        position(catalog.pruned)
        and reached(catalog.floor, cut.ends)
        and not (source.controller or folded_base(catalog))
    ):
        yield "retention has given up all that came before that point, so no record is exported"
    if lacks_folded_base(catalog):
        yield _BASE_LOST
    if cut.hole:
        lacking = cut.hole.describe(name_partition=named)
        yield f"the backup lacks {lacking}, which may be from before the time that was asked for"
    if cut.by_record_time:
        yield "that time falls in a catch-up, so the records' own timestamps decided the cut"
