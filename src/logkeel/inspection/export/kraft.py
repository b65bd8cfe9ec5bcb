"""A KRaft log as JSON lines: one decoded record each.

Where the log does not start at offset 0, or goes on after a gap, the records of the snapshot that it goes on
from come first. They have no `offset`, and name the snapshot's in `snapshot_offset`.
"""

import json
from collections.abc import Iterator
from contextlib import aclosing, nullcontext, suppress
from typing import BinaryIO

from logkeel.archive.objects.ranges import Span
from logkeel.archive.reading.reader import read_runs, read_snapshot_file
from logkeel.archive.reading.timeline import ObjectDamaged
from logkeel.archive.rules.catalog import Entry
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.times import iso_time
from logkeel.errors import MalformedData, UnsupportedVersion
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import Record, read_records
from logkeel.metadata.describe.manifest import record_json
from logkeel.metadata.describe.views import Json, Views
from logkeel.metadata.records.codec import decode
from logkeel.replay.selection import Selection


async def export_kraft_jsonl(
    selection: Selection, file: BinaryIO, *, show_secrets: bool, bar: ProgressBar
) -> None:
    timeline, catalog, end = selection.timeline, selection.catalog, selection.ends.get(0, 0)
    bases = [window.base for window in catalog.windows if window.base and window.start <= end]
    bar.begin(f"Exporting {timeline}", end)
    cursor = 0
    for base in (*bases, None):
        wanted = Span(partition=0, start=cursor, end=base.name.position if base else end)
        stored = {0: min(wanted.end, catalog.ends.get(0, 0))}
        async with aclosing(
            read_runs(timeline, catalog, {0: cursor}, stored, skipping=selection.skipping)
        ) as runs:
            async for run in runs:
                file.writelines(_lines(run.data, wanted, None, show_secrets))
                bar.advance(run.end - cursor)
                cursor = run.end
        if base:
            with suppress(ObjectDamaged) if selection.skip_damaged else nullcontext():
                data = await _read_any_copy(selection, base)
                file.writelines(_lines(data, None, base.name.position, show_secrets))
        cursor = wanted.end


async def _read_any_copy(selection: Selection, base: Entry) -> bytes:
    *others, last = (e for e in selection.catalog.snapshots if e.name.position == base.name.position)
    for copy in others:
        with suppress(ObjectDamaged):
            return await read_snapshot_file(selection.timeline, copy)
    return await read_snapshot_file(selection.timeline, last)


def _lines(data: bytes, wanted: Span | None, snapshot: int | None, show_secrets: bool) -> Iterator[bytes]:
    for header, batch in walk(data):
        for raw in read_records(batch):
            if wanted is None or wanted.start <= raw.offset < wanted.end:
                line = {
                    "offset": raw.offset if snapshot is None else None,
                    "snapshot_offset": snapshot,
                    "time": iso_time(raw.timestamp),
                    "timestamp_ms": raw.timestamp,
                    "epoch": header.leader_epoch,
                    "control": header.is_control,
                    **_content(raw, header.is_control, show_secrets),
                }
                yield json.dumps(line).encode() + b"\n"


def _content(raw: Record, control: bool, show_secrets: bool) -> Json:
    try:
        record, version = decode(raw, control=control)
    except (MalformedData, UnsupportedVersion) as error:
        value = Views(show_secrets=show_secrets).secret(raw.value or b"")
        return {"version": None, "type": None, "data": None, "error": str(error), "value": value}
    return {"version": version, **record_json(record, show_secrets=show_secrets)}
