"""Restoring each kind of log by the code that a real restore runs."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import assert_never

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.listing import listed
from logkeel.base.progress_bar import ProgressBar
from logkeel.drill.topics_cut import TopicsCut
from logkeel.errors import BackupDamaged, MalformedData
from logkeel.formats.kafka.kraft_files import PARTITION_FOLDER
from logkeel.formats.log_kinds import LogKind, kind_of
from logkeel.inspection.verify.timeline import NO_SETTINGS
from logkeel.metadata.describe.diff import disagreements
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.snapshot import load_snapshot
from logkeel.replay.kraft_point import cluster_at
from logkeel.replay.points import Point, resolve_cut
from logkeel.replay.topic_records import Committed
from logkeel.restore import missing_records
from logkeel.restore.entries import sentence, sentences
from logkeel.restore.kraft import hold
from logkeel.restore.kraft.codes import WORDING
from logkeel.restore.kraft.plan import Plan, Request
from logkeel.restore.kraft.plan_file import read_plan, write_plan
from logkeel.restore.kraft.planner import draft_restore, open_plan
from logkeel.restore.kraft.target import write_controller
from logkeel.restore.redpanda import execution as redpanda
from logkeel.restore.redpanda.plan import node_ids_of
from logkeel.restore.topics.origin import origin_in_backup


@dataclass(frozen=True, slots=True, kw_only=True)
class RestoredLog:
    detail: str
    warnings: tuple[str, ...] = ()
    bootable: tuple[Plan, ClusterState] | None = None
    """Of the KRaft log."""


async def restore_log(
    backup: Backup, timeline: Timeline, request: Request, scratch: Path, cut: TopicsCut, bar: ProgressBar
) -> RestoredLog:
    kind = kind_of(timeline.info.log)
    match kind:
        case LogKind.KRAFT:  # whose plan names the damaged objects
            request = replace(request, timeline=timeline.info.number)
            return await restore_kraft(backup, request, scratch / kind.section, bar)
        case LogKind.REDPANDA:
            restored = await restore_redpanda(timeline, request.point, scratch / kind.section, bar)
        case LogKind.POLLED:
            restored = await replay_polled(backup, timeline, request.point, bar)
        case LogKind.TOPIC:
            restored = await read_topic(timeline, request.point, cut, bar)
        case unknown:
            assert_never(unknown)
    damaged = (f"{key} is damaged, and the restore does without it." for key in timeline.damage)
    return replace(restored, warnings=(*restored.warnings, *damaged))


async def restore_kraft(backup: Backup, request: Request, folder: Path, bar: ProgressBar) -> RestoredLog:
    """The first voter is restored from the backup, and the others from the plan file, as on their hosts."""
    draft = await draft_restore(backup, request, bar=bar)
    restore = await asyncio.to_thread(draft.finish)
    plan, warnings = restore.plan, tuple(sentence(each, WORDING) for each in draft.backup_warnings)
    first, *others = [voter.id for voter in plan.voters] or [0]
    # No thread writes here: it could go on after an interrupted drill has removed the folder.
    write_controller(folder / f"node-{first}", restore, first)
    if others:
        write_plan(folder / "plan.json", restore)
        restore = await open_plan(backup, read_plan(folder / "plan.json"))
        for node in others:
            write_controller(folder / f"node-{node}", restore, node)
    written = (folder / f"node-{[first, *others][-1]}" / PARTITION_FOLDER / plan.snapshot_name).read_bytes()
    state = (await asyncio.to_thread(load_snapshot, written, end_offset=plan.far.offset)).state
    if changes := [change.text for change in disagreements(draft.state, state)]:
        raise MalformedData(f"the restored snapshot differs from the backup: {listed(changes, 5)}")
    hold.release(state)  # no replica boots, so nothing needs holding
    voters = f"voter {listed([voter.id for voter in plan.voters])}" if plan.voters else "a voter"
    return RestoredLog(
        detail=f"{voters} before offset {plan.source.cut}: {plan.summary}",
        warnings=warnings,
        bootable=(plan, state),
    )


async def restore_redpanda(timeline: Timeline, point: Point, folder: Path, bar: ProgressBar) -> RestoredLog:
    catalog = await timeline.scan()
    cut = await resolve_cut(timeline, catalog, point)
    if cut.hole:
        raise BackupDamaged(f"{timeline} lacks {cut.hole.describe(name_partition=False)} at that time")
    nodes = node_ids_of(await timeline.list(Kind.CONTEXT))
    for node in nodes or (None,):  # with none, the restore says what is lacking
        plan = await redpanda.plan_restore(timeline, catalog, cut, node)
        await redpanda.write_node(timeline, plan, folder / f"node-{node}", bar)
    return RestoredLog(detail=f"node {listed(nodes)} before offset {plan.log.end}; not booted")


async def replay_polled(backup: Backup, timeline: Timeline, point: Point, bar: ProgressBar) -> RestoredLog:
    """All that `restore metadata` does before it asks a cluster."""
    cluster = await cluster_at(
        backup, replace(point, timeline=timeline.info.number), bar, log=timeline.info.log
    )
    state, unseen = cluster.state, cluster.unseen
    counts = f"{len(state.topics)} topic(s), {len(state.acls)} ACL(s) and {len(state.quotas)} quota(s)"
    return RestoredLog(
        detail=f"{counts} before offset {cluster.offset}; a polled log cannot boot controllers",
        warnings=(*cluster.warnings, *(f"Polling {each.reason}." for each in unseen if not each.cause.fails)),
    )


async def read_topic(timeline: Timeline, point: Point, cut: TopicsCut, bar: ProgressBar) -> RestoredLog:
    """All that a restore does but producing: every committed record is decompressed and parsed."""
    selection = cut.selections.get(timeline.info.log)
    if selection and selection.timeline.info != timeline.info:  # a daemon has just opened another
        selection = None
    origin = await origin_in_backup(
        timeline,
        replace(point, before_offset=None),
        skip_offsets=(),
        skip_damaged=False,
        thorough=False,
        selection=selection and replace(selection, timeline=timeline),
    )
    if origin.context is None:
        raise BackupDamaged(NO_SETTINGS)
    bar.begin(f"Reading {timeline}", origin.survey.records)
    records = 0
    async with aclosing(origin.read()) as spans:
        async for span in spans:
            records += (count := await asyncio.to_thread(_count, span))
            bar.advance(count)
    gaps = (each for each in origin.warnings if each.code in missing_records.GAPS)
    return RestoredLog(
        detail=f"{records} record(s) in {origin.partitions} partition(s) read through",
        warnings=(*sentences(gaps, missing_records.WORDING), *cut.warnings.get(timeline.info.log, ())),
    )


def _count(span: Committed) -> int:
    return sum(1 for _ in span.records())
