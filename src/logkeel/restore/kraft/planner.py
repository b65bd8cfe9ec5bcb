"""Making a plan from a backup and surviving disks, and opening one that was made before."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.errors import BackupDamaged, Refused
from logkeel.inspection.kraft_state import replay_timeline
from logkeel.inspection.meter import Meter, Unmetered
from logkeel.inspection.points import choose_timeline, end_of
from logkeel.metadata.ids import Uuid
from logkeel.restore.kraft.decisions import Draft, decide, reasons_for_edits
from logkeel.restore.kraft.disks import Disk, ReplicaEnd, measure, read_disk, read_identity
from logkeel.restore.kraft.edits import ReplicaEnds
from logkeel.restore.kraft.leap import EPOCH_MARGIN, tip_of
from logkeel.restore.kraft.plan import Plan, Request
from logkeel.restore.kraft.plan_file import Restore, SealedPlan, sealing_key
from logkeel.restore.kraft.recovery import recover
from logkeel.restore.kraft.voters import parse_voters
from logkeel.sources.kraft_common import KRAFT_LOG


@dataclass(frozen=True, slots=True, kw_only=True)
class SincePlan:
    """What the store has gained since a plan was made."""

    grown_to: int | None
    """The plan's timeline now ends here."""
    booted: int | None
    """The timeline of the quorum that this plan restored."""


async def draft_restore(
    backup: Backup, request: Request, *, target: Path | None = None, meter: Meter | None = None
) -> Draft:
    """`target` is the first voter's directory. If it is a broker's too, its partitions count as salvage."""
    parse_voters(request.voters)
    here = await asyncio.to_thread(read_identity, target) if target else None
    disks = await asyncio.to_thread(_read_disks, request.salvage, target if here else None)
    recovered = await recover(backup, request, disks, meter or Unmetered())
    reasons = reasons_for_edits(recovered, request, disks)
    ends = await asyncio.to_thread(_measure_all, disks) if reasons else {}
    return decide(recovered, request, disks, ends, reasons=reasons, here=here, now=int(time.time() * 1000))


async def open_plan(backup: Backup, sealed: SealedPlan, meter: Meter | None = None) -> Restore:
    plan = sealed.plan
    timeline = await choose_timeline(backup, KRAFT_LOG, plan.source.timeline)
    catalog = await timeline.scan()
    if (
        timeline.info.identity.cluster_id != plan.source.cluster_id
        or end_of(catalog)[0] < plan.source.backup_cut
    ):
        raise Refused(f"the plan {sealed.path} was made from another backup than {backup.store.url}")
    try:
        replayed = await replay_timeline(
            timeline,
            catalog,
            plan.source.backup_cut,
            skip_offsets=plan.request.drop_offsets,
            base_at_most=plan.request.replay_from,
            meter=meter,
        )
    except BackupDamaged as error:
        raise BackupDamaged(f"the plan opens only with the backup that it was made from: {error}") from None
    return sealed.unseal(sealing_key(replayed.replay.state))


async def since_plan(backup: Backup, plan: Plan) -> SincePlan:
    """Refuses a plan that a later restore has leapt past."""
    grown_to = booted = None
    for timeline in (await backup.timelines(KRAFT_LOG)).readable:
        tip = await tip_of(timeline, catalog := await timeline.scan())
        if timeline.info.number == plan.source.timeline and end_of(catalog)[0] > plan.source.backup_end:
            grown_to = end_of(catalog)[0]
        if timeline.info.identity.cluster_id != plan.source.cluster_id:
            continue
        if tip.epoch >= plan.far.epoch + EPOCH_MARGIN or (tip.epoch >= plan.far.epoch) != (
            tip.offset >= plan.far.offset
        ):
            raise Refused(
                f"{timeline} comes from another restore than this plan's, and is ahead of it; "
                "make a new plan in another file"
            )
        if tip.epoch >= plan.far.epoch:
            booted = timeline.info.number
    return SincePlan(grown_to=grown_to, booted=booted)


def _read_disks(salvage: Sequence[str], target: Path | None) -> list[Disk]:
    disks = {disk.path.resolve(): disk for disk in map(read_disk, map(Path, salvage))}
    if target and target.resolve() not in disks:
        disks[target.resolve()] = replace(read_disk(target), only_target=True)
    return list(disks.values())


def _measure_all(disks: Sequence[Disk]) -> ReplicaEnds:
    ends: dict[tuple[Uuid, int], dict[int, ReplicaEnd]] = defaultdict(dict)
    replicas = [replica for disk in disks for replica in disk.replicas]
    # A directory that was set aside counts only where no other has taken its place.
    for replica in sorted(replicas, key=lambda replica: replica.set_aside):
        if replica.topic_id and replica.broker not in ends[replica.topic_id, replica.partition]:
            ends[replica.topic_id, replica.partition][replica.broker] = measure(replica)
    return dict(ends)
