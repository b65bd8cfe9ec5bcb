"""Planning the restore of a Redpanda node against the store, and writing its data directory."""

import asyncio
from contextlib import aclosing
from pathlib import Path

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.reader import RangeUnavailable, read_context, read_runs, read_snapshot
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.staged_files import inside, require_empty, staged_directory
from logkeel.errors import BackupDamaged, Refused
from logkeel.formats.redpanda.files import CONTROLLER_FOLDER, SNAPSHOT
from logkeel.inspection.export.segments import SegmentFiles
from logkeel.replay.points import Cut, end_of
from logkeel.restore.entries import Stopped, entry
from logkeel.restore.redpanda.codes import WORDING, Refusal, Warn
from logkeel.restore.redpanda.plan import (
    LogChoice,
    RedpandaPlan,
    choose_log,
    choose_node_id,
    node_ids_of,
    pair_node,
)


def require_unused(target: Path) -> None:
    try:
        require_empty(target)
    except Refused as error:
        raise Stopped(entry(Refusal.TARGET_IN_USE, path=str(target), detail=str(error)), WORDING) from None


async def plan_restore(timeline: Timeline, catalog: Catalog, cut: Cut, node_id: int | None) -> RedpandaPlan:
    """Everything that the plan names has been read once, so damage shows before anything is confirmed."""
    end, backup_end = cut.ends[0], end_of(catalog)[0]
    while True:
        log = choose_log(catalog, end)
        try:
            end, term, time = await _read_through(timeline, catalog, log)
        except (ObjectDamaged, RangeUnavailable) as error:
            rest = (error.catalog if isinstance(error, RangeUnavailable) else catalog).without(
                timeline.damage
            )
            if rest.entries == catalog.entries:
                raise
            catalog = rest
            continue
        if end == log.end:
            break
    contexts = await timeline.list(Kind.CONTEXT)
    node_ids = node_ids_of(contexts)
    context = await _context_for(timeline, f"node-{choose_node_id(node_ids, node_id)}", end)
    lacking = [
        entry(Warn.OBJECT_DAMAGED, key=key, detail=damage.reason)
        for key, damage in sorted(timeline.damage.items())
    ]
    if hole := cut.hole:
        lacking.append(entry(Warn.GAP_AT_CUT, first_offset=hole.start, last_offset=hole.end - 1))
    return RedpandaPlan(
        log=log,
        term=term,
        time=time,
        node=pair_node(context, log),
        node_ids=node_ids,
        backup_end=backup_end,
        lacking=tuple(lacking),
    )


async def write_node(timeline: Timeline, plan: RedpandaPlan, target: Path, bar: ProgressBar) -> None:
    log, catalog = plan.log, await timeline.scan()
    bar.begin(f"Restoring {timeline}", log.end - log.start)
    with staged_directory(target, last="redpanda") as stage:
        snapshot_path = inside(stage, f"{CONTROLLER_FOLDER}/{SNAPSHOT}")
        segments = SegmentFiles(timeline, snapshot_path.parent)
        async with aclosing(read_runs(timeline, catalog, {0: log.start}, {0: log.end})) as runs:
            async for run in runs:
                await asyncio.to_thread(segments.append, run)
                bar.advance(run.width)
        if log.snapshot:
            with snapshot_path.open("wb") as file:
                async with aclosing(read_snapshot(timeline, log.snapshot)) as pieces:
                    async for piece in pieces:
                        await asyncio.to_thread(file.write, piece.data)
        for name, data in plan.node.files.items():
            inside(stage, name).write_bytes(data)
        for path in stage.rglob("*"):  # they hold credentials
            path.chmod(0o750 if path.is_dir() else 0o640)


async def _read_through(timeline: Timeline, catalog: Catalog, log: LogChoice) -> tuple[int, int, int]:
    """The last batch boundary at or before the log's end, with the term and the time there."""
    last = (log.snapshot_end, 0, 0)
    if log.snapshot:
        async for _ in read_snapshot(timeline, log.snapshot):
            pass
        note = (await timeline.header(log.snapshot)).snapshot
        last = (log.snapshot_end, log.snapshot.name.epoch, note.timestamp if note else 0)
    async with aclosing(read_runs(timeline, catalog, {0: log.start}, {0: log.end})) as runs:
        async for run in runs:
            for batch in timeline.batch_format.split(run.data):
                if log.snapshot_end <= batch.end <= log.end:
                    last = (batch.end, run.epoch_at(batch.start), batch.timestamp)
    return last


async def _context_for(timeline: Timeline, subject: str, end: int) -> Context:
    """The newest from before the cut, or else the oldest after it."""
    listed = await timeline.list(Kind.CONTEXT)
    later = sorted({e.name.position for e in listed if e.name.subject == subject and e.name.position > end})
    for position in (end, *later):
        if stored := await read_context(timeline, listed, subject, at=position):
            return stored.context
    raise BackupDamaged(f"every stored kvstore of {subject} is damaged; `logkeel verify` names them")
