"""`logkeel export`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from logkeel.archive.objects.ranges import position
from logkeel.base.staged_files import keep_private, staged_directory, staged_file
from logkeel.base.times import format_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import At, ShowSecrets, TimelineNumber, point_of
from logkeel.cli.output import progress_bar, say, warn
from logkeel.errors import UsageError
from logkeel.formats.log_kinds import is_replayable
from logkeel.inspection.export.losses import export_warnings, require_whole
from logkeel.inspection.export.segments import export_segments, export_side_files
from logkeel.replay.points import choose_timeline
from logkeel.replay.selection import select


class Format(StrEnum):
    SEGMENTS = "segments"
    JSONL = "jsonl"
    KSQLDB = "ksqldb"


HELP = Help(
    groups={
        "What to write": "--to --format --side-files",
        "Which moment": "--at --before-offset --timeline",
        "What to leave out": "--skip-offset --skip-damaged",
    },
    examples=r"""
        logkeel export kraft --store s3://my-bucket/prod --to exported

        # A topic's records, on standard output
        logkeel export topics/_schemas --store s3://my-bucket/prod \
          --format jsonl --to -
    """,
)


async def command(
    invocation: Invocation,
    log: Annotated[str, typer.Argument(metavar="LOG", help="kraft, redpanda or topics/NAME.")],
    to: Annotated[
        Path,
        typer.Option(
            metavar="PATH",
            help="For segments, a new directory. For the other formats, a new file, or - for standard "
            "output.",
        ),
    ],
    kind: Annotated[
        Format,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="segments: log and snapshot files with the original bytes. jsonl: one decoded record a "
            "line, for kraft or a topic. ksqldb: a ksqlDB backup file, for its command topic. Only "
            "jsonl masks secrets.",
        ),
    ] = Format.SEGMENTS,
    at: At = None,
    before_offset: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Stop just before this offset. A topic must have only one partition."
        ),
    ] = None,
    timeline: TimelineNumber = None,
    side_files: Annotated[
        bool,
        typer.Option(
            "--side-files",
            help="With --format segments: also write the identities and configs that were backed up with "
            "the log, under context/.",
        ),
    ] = False,
    skip_offset: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", help="With --format ksqldb: leave out the command at this offset. Repeatable."
        ),
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Go on past gaps, and past damaged or missing objects.")
    ] = False,
    show_secrets: ShowSecrets = False,
) -> None:
    """Write a log out as Kafka's or Redpanda's own files, as JSON lines, or as a ksqlDB backup file.

    Exported KRaft files are for reading. To start a controller, use `logkeel restore kraft`.
    """
    if skip_offset and kind is not Format.KSQLDB:
        raise UsageError("--skip-offset goes with --format ksqldb only")
    if kind is not Format.SEGMENTS and side_files:
        raise UsageError("--side-files goes with --format segments only")
    if kind is Format.SEGMENTS and str(to) == "-":
        raise UsageError("--format segments writes several files, so --to must name a directory")
    point = point_of(timeline, at, before_offset)
    async with invocation.backup() as backup:
        source = await choose_timeline(backup, log, point.timeline)
        selection = await select(source, point, skip_damaged=skip_damaged)
        require_whole(selection)
        with progress_bar() as bar:
            if kind is Format.SEGMENTS:
                with staged_directory(to) as stage:
                    await export_segments(selection, stage, bar)
                    if side_files:
                        await export_side_files(source, selection.ends, stage / "context")
                    keep_private(stage)
            elif kind is Format.JSONL and is_replayable(source.info.log):
                from logkeel.inspection.export.kraft import export_kraft_jsonl

                with _opened(to) as file:
                    await export_kraft_jsonl(selection, file, show_secrets=show_secrets, bar=bar)
            elif source.controller:
                raise UsageError(f"{source.info.log} cannot be exported with --format {kind}")
            else:
                from logkeel.inspection.export.topics import export_ksqldb, export_topic_jsonl

                with _opened(to) as file:
                    if kind is Format.JSONL:
                        await export_topic_jsonl(selection, file, show_secrets=show_secrets, bar=bar)
                    else:
                        await export_ksqldb(selection, file, skip_offsets=skip_offset or [], bar=bar)
    for warning in export_warnings(selection, as_segments=kind is Format.SEGMENTS):
        warn(f"warning: {warning}")
    if str(to) != "-":
        moment = "" if point.at is None else f" as of {format_time(point.at)}"
        say(f"Exported {source}{moment}, up to position {position(selection.ends)}, to {to}")


@contextmanager
def _opened(to: Path) -> Iterator[BinaryIO]:
    if str(to) == "-":
        yield sys.stdout.buffer
    else:
        with staged_file(to) as file:
            yield file
