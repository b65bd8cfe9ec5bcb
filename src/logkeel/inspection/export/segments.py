"""A timeline as log and snapshot files with the original bytes, named as their system names them."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from logkeel.archive.objects.keys import TOPICS, Kind
from logkeel.archive.objects.ranges import Offsets, position
from logkeel.archive.objects.runs import Run, cut
from logkeel.archive.reading.reader import read_context, read_runs, read_snapshot
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.staged_files import inside
from logkeel.formats.framings import framing_of
from logkeel.replay.points import folded_base
from logkeel.replay.selection import Selection

_FILE_BYTES = 2**30
"""Kafka's default, and safely below the 2 GiB that it can index."""


@dataclass(slots=True)
class _OpenSegment:
    path: Path
    end: int
    epoch: int
    size: int = 0


@dataclass(slots=True)
class SegmentFiles:
    """Appends runs to segment files. A hole in a controller log starts a new file."""

    timeline: Timeline
    folder: Path
    _current: dict[int, _OpenSegment] = field(default_factory=dict)

    def append(self, run: Run) -> None:
        framing = framing_of(self.timeline.batch_format)
        starts = [run.start, *(first for _, first in run.epochs[1:] if framing.segment_per_epoch)]
        for start, end in zip(starts, [*starts[1:], run.end], strict=True):
            piece, current = cut(run, start, end, framing), self._current.get(run.partition)
            epoch = piece.epochs[0][0] if piece.epochs else 0
            if (
                current is None
                or current.size + len(piece.data) > _FILE_BYTES
                or piece.start != current.end
                or (framing.segment_per_epoch and epoch != current.epoch)
            ):
                name = self._partition_folder(run.partition) + framing.segment_name(piece.start, epoch)
                current = self._current[run.partition] = _OpenSegment(inside(self.folder, name), start, epoch)
            with current.path.open("ab") as file:
                file.write(piece.data)
            current.end, current.size = piece.end, current.size + len(piece.data)

    def _partition_folder(self, partition: int) -> str:
        return (
            "" if self.timeline.controller else f"{self.timeline.info.log.removeprefix(TOPICS)}-{partition}/"
        )


async def export_segments(selection: Selection, folder: Path, bar: ProgressBar) -> None:
    """Whole batches below the cut, and a controller's snapshots up to there."""
    timeline, catalog, ends = selection.timeline, selection.catalog, selection.ends
    files = SegmentFiles(timeline, folder)
    bar.begin(f"Exporting {timeline}", selection.width)
    start = catalog.pruned
    if base := await _sound_base(timeline, catalog, skip_damaged=selection.skip_damaged):
        async with aclosing(read_snapshot(timeline, base)) as runs:
            async for run in runs:
                await asyncio.to_thread(files.append, _whole_batches_below(run, ends, timeline))
        start = base.snapshot_ends
    stored_ends = {partition: min(end, catalog.ends.get(partition, 0)) for partition, end in ends.items()}
    async with aclosing(
        read_runs(timeline, catalog, start, stored_ends, skipping=selection.skipping)
    ) as runs:
        async for run in runs:
            await asyncio.to_thread(files.append, _whole_batches_below(run, ends, timeline))
            bar.advance(run.width)
    if timeline.controller:
        framing = framing_of(timeline.batch_format)
        copies: dict[str, list[Entry]] = {}
        for entry in catalog.snapshots:
            if entry.name.position <= ends[0]:
                name = framing.snapshot_name(entry.name.position, entry.name.epoch)
                copies.setdefault(name, []).append(entry)
        for name, entries in copies.items():
            with suppress(ObjectDamaged) if selection.skip_damaged else nullcontext():
                await _export_snapshot(timeline, entries, inside(folder, name))


async def export_side_files(timeline: Timeline, ends: Offsets, folder: Path) -> None:
    listed = await timeline.list(Kind.CONTEXT)
    for subject in sorted({entry.name.subject for entry in listed}):
        stored = await read_context(timeline, listed, subject, at=position(ends))
        stored = stored or await read_context(timeline, listed, subject)
        for name, data in stored.context.files.items() if stored else ():
            inside(folder, f"{subject}/{name}").write_bytes(data)


def _whole_batches_below(run: Run, ends: Offsets, timeline: Timeline) -> Run:
    end = ends.get(run.partition, 0)
    if run.end <= end:
        return run
    straddling = (batch.start for batch in timeline.batch_format.split(run.data) if batch.end > end)
    return cut(run, run.start, max(run.start, min(end, next(straddling, end))), timeline.batch_format)


async def _sound_base(timeline: Timeline, catalog: Catalog, *, skip_damaged: bool) -> Entry | None:
    """It is read through first, since its batches cannot be taken out of the files again."""
    while base := folded_base(catalog):
        try:
            async for _ in read_snapshot(timeline, base):
                pass
            return base
        except ObjectDamaged:
            catalog = catalog.without(timeline.damage)
            if not (skip_damaged or folded_base(catalog)):
                raise
    return None


async def _export_snapshot(timeline: Timeline, copies: Sequence[Entry], path: Path) -> None:
    for snapshot in copies:
        try:
            with path.open("wb") as file:
                async with aclosing(read_snapshot(timeline, snapshot)) as runs:
                    async for run in runs:
                        await asyncio.to_thread(file.write, run.data)
            return
        except ObjectDamaged:
            await asyncio.to_thread(path.unlink)
            if snapshot is copies[-1]:
                raise
