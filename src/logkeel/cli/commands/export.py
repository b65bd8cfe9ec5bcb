"""`logkeel export`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from logkeel.archive.objects.ranges import Coverage, between, position, reached
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.baselines import doubts, tombstone_gaps
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.prune_plan import lacks_folded_base
from logkeel.archive.writing.gaps import explain, unaccepted_below, way_out
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.staged_files import keep_private, staged_directory, staged_file
from logkeel.base.times import format_time
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import At, BeforeOffset, ShowSecrets, TimelineNumber, point_of
from logkeel.cli.output import progress_bar, say, warn
from logkeel.errors import BackupDamaged, UsageError
from logkeel.inspection.export.segments import export_segments, export_side_files
from logkeel.replay.points import (
    Cut,
    Selection,
    choose_timeline,
    folded_base,
    require_sound_tail,
    resolve_cut,
)

_BASE_LOST = "the snapshot with the keys from before the pruned point is damaged or missing"


class Format(StrEnum):
    SEGMENTS = "segments"
    JSONL = "jsonl"
    KSQLDB = "ksqldb"


async def command(
    invocation: Invocation,
    log: Annotated[str, typer.Argument(help="kraft, redpanda or topics/NAME.")],
    to: Annotated[Path, typer.Option(help="A new directory for segments; otherwise a new file, or - .")],
    kind: Annotated[Format, typer.Option("--format", help="What to write.")] = Format.SEGMENTS,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    side_files: Annotated[
        bool, typer.Option("--side-files", help="With segments: add identities and configs, under context/.")
    ] = False,
    skip_offset: Annotated[
        list[int] | None, typer.Option(metavar="N", help="With ksqldb: leave this command out. Repeatable.")
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Go on past gaps, and damaged or missing objects.")
    ] = False,
    show_secrets: ShowSecrets = False,
) -> None:
    """Write a log out: as its system's own files, as JSON lines, or as a ksqlDB backup file."""
    if skip_offset and kind is not Format.KSQLDB:
        raise UsageError("--skip-offset goes with --format ksqldb only")
    if kind is not Format.SEGMENTS and side_files:
        raise UsageError("--side-files goes with --format segments only")
    if kind is Format.SEGMENTS and str(to) == "-":
        raise UsageError("--format segments writes several files, so --to must name a directory")
    point = point_of(timeline, at, before_offset)
    async with invocation.backup() as backup:
        source = await choose_timeline(backup, log, point.timeline)
        catalog = await source.scan()
        cut = await resolve_cut(source, catalog, point)
        _require_whole(source, catalog, cut, skip_damaged=skip_damaged)
        skipping = Coverage(between({}, cut.ends)) if skip_damaged else catalog.excused
        selection = Selection(timeline=source, catalog=catalog, ends=cut.ends, skipping=skipping)
        with progress_bar() as bar:
            if kind is Format.SEGMENTS:
                with staged_directory(to) as stage:
                    await export_segments(selection, stage, bar, skip_damaged=skip_damaged)
                    if side_files:
                        await export_side_files(source, cut.ends, stage / "context")
                    keep_private(stage)
            elif kind is Format.JSONL and source.info.log == "kraft":
                from logkeel.inspection.export.kraft import export_kraft_jsonl

                with _opened(to) as file:
                    await export_kraft_jsonl(
                        selection, file, show_secrets=show_secrets, skip_damaged=skip_damaged, bar=bar
                    )
            elif source.controller:
                raise UsageError(f"{source.info.log} cannot be exported with --format {kind}")
            else:
                with _opened(to) as file:
                    await _write_topic(kind, selection, file, skip_offset or [], show_secrets, bar)
    for warning in _warnings(source, catalog.without(source.damage), cut, kind):
        warn(f"warning: {warning}")
    if str(to) != "-":
        moment = "" if point.at is None else f" as of {format_time(point.at)}"
        say(f"Exported {source}{moment}, up to position {position(cut.ends)}, to {to}")


def _require_whole(source: Timeline, catalog: Catalog, cut: Cut, *, skip_damaged: bool) -> None:
    """The losses that reading would not come upon, since they lie outside what it reads."""
    if source.controller and cut.ends[0] < catalog.floor.get(0, 0):
        raise UsageError(f"{source} holds nothing from before offset {catalog.floor[0]}")
    if skip_damaged:
        return
    require_sound_tail(catalog, cut)
    if lacks_folded_base(catalog):
        raise BackupDamaged(f"{source}: {_BASE_LOST}; --skip-damaged exports the rest")
    # A controller's log goes on from a snapshot, which the export holds too.
    if not source.controller and (gaps := unaccepted_below(catalog, cut.ends)):
        raise BackupDamaged(
            f"{source} has a gap: {explain(gaps[0], controller=False)}; {way_out(source.info.log)}, or pass "
            "--skip-damaged to export the rest"
        )


def _warnings(source: Timeline, catalog: Catalog, cut: Cut, kind: Format) -> Iterator[str]:
    wanted, named = Coverage(between({}, cut.ends)), not source.controller
    for key, damage in sorted(source.damage.items()):
        yield f"{key} is damaged: {damage.reason}"
    for span in [*(span for gap in catalog.gaps for span in gap.spans), *catalog.missing(cut.ends)]:
        if wanted.within(span):
            yield f"the backup lacks {span.describe(name_partition=named)}"
    if tombstone_gaps(catalog):
        from logkeel.replay.topic_records import describe_deleted, describe_gap, route_to

        # Segments hold the log as it was captured, and so do not start from a baseline.
        route = None if kind is Format.SEGMENTS else route_to(catalog, cut.ends)
        base = route.base if route else folded_base(catalog)
        yield from (describe_gap(gap, gap.spans) for gap in doubts(catalog, base, cut.ends))
        if route and route.deleted:
            yield describe_deleted(route.deleted)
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


async def _write_topic(
    kind: Format, selection: Selection, file: BinaryIO, skip: list[int], show_secrets: bool, bar: ProgressBar
) -> None:
    if kind is Format.JSONL:
        from logkeel.inspection.export.topics import export_topic_jsonl

        await export_topic_jsonl(selection, file, show_secrets=show_secrets, bar=bar)
    else:
        from logkeel.inspection.export.topics import export_ksqldb

        await export_ksqldb(selection, file, skip_offsets=skip, bar=bar)


@contextmanager
def _opened(to: Path) -> Iterator[BinaryIO]:
    if str(to) == "-":
        yield sys.stdout.buffer
    else:
        with staged_file(to) as file:
            yield file
