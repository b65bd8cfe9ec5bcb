"""Making a plan from a backup and the evidence, and opening one that was made before."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.progress_bar import NoProgressBar, ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.errors import Refused
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.access import KafkaAccess
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.snapshot import load_snapshot
from logkeel.restore.kraft import hold
from logkeel.restore.kraft.decisions import Draft, decide
from logkeel.restore.kraft.evidence.brokers import ask_brokers
from logkeel.restore.kraft.evidence.disks import Disk, read_disk, read_identity
from logkeel.restore.kraft.evidence.liveness import RunningBroker
from logkeel.restore.kraft.evidence.model import PartitionId
from logkeel.restore.kraft.evidence.recovered_state import recover
from logkeel.restore.kraft.plan import Plan, Request
from logkeel.restore.kraft.plan_file import Restore, SealedPlan, sealing_key
from logkeel.restore.kraft.voters import parse_voters


async def draft_restore(
    backup: Backup,
    request: Request,
    *,
    target: Path | None = None,
    access: KafkaAccess | None = None,
    running: Sequence[RunningBroker] = (),
    bar: ProgressBar | None = None,
) -> Draft:
    """`target` is the first voter's directory. If it is a broker's too, its partitions count as salvage."""
    parse_voters(request.voters)
    bar = bar or NoProgressBar()
    here = await asyncio.to_thread(read_identity, target) if target else None
    disks = await asyncio.to_thread(_read_disks, request.salvage, target if here else None)
    recovered = await recover(backup, request, bar, disks=disks)
    # A drill restores for no host, and reads the topics' backups itself.
    backed_up = await _backed_up_ends(backup, recovered.state, bar) if target else {}
    own = [each for each in running if each.cluster_id == recovered.source.cluster_id]
    asked = await ask_brokers(access, own, recovered) if access else []
    key_id, now = writing_key_id(backup), int(time.time() * 1000)
    plan, state = decide(recovered, request, asked, disks, backed_up, here=here, key_id=key_id, now=now)
    key = await key_of(backup, plan, recovered.timeline)
    return Draft(plan=plan, state=state, key=key, backup_warnings=recovered.warnings)


def writing_key_id(backup: Backup) -> str | None:
    return next(iter(backup.keyring.ids), None)


async def key_of(backup: Backup, plan: Plan, timeline: Timeline) -> bytes:
    return await asyncio.to_thread(sealing_key, backup.keyring, plan.key_id, timeline.info)


async def open_plan(backup: Backup, sealed: SealedPlan) -> Restore:
    source = sealed.plan.source
    for timeline in (await backup.timelines(KRAFT_LOG)).readable:
        if (timeline.info.number, timeline.info.identity.cluster_id) == (source.timeline, source.cluster_id):
            return sealed.unseal(await key_of(backup, sealed.plan, timeline))
    raise Refused(f"the plan {sealed.path} was made from another backup than {backup.store.url}")


def finished_state(restore: Restore) -> ClusterState:
    """What the cluster should serve once nothing is held."""
    state = load_snapshot(restore.snapshot, end_offset=restore.plan.far.offset).state
    hold.release(state)
    return state


def _read_disks(salvage: Sequence[str], target: Path | None) -> list[Disk]:
    disks = {disk.path.resolve(): disk for disk in map(read_disk, map(Path, salvage))}
    if target and target.resolve() not in disks:
        disks[target.resolve()] = read_disk(target)
    return list(disks.values())


async def _backed_up_ends(backup: Backup, state: ClusterState, bar: ProgressBar) -> dict[PartitionId, int]:
    """Where the backups of the state's topics end. Their partitions have held at least that."""
    names = [name for log in await backup.logs() if (name := log.removeprefix(TOPICS)) != log]
    names = [name for name in names if name in state.topic_ids]
    bar.begin("Looking at the topics' backups", len(names))

    async def ends(name: str) -> dict[PartitionId, int]:
        topic_id, timelines = state.topic_ids[name], (await backup.timelines(TOPICS + name)).readable
        own = [each for each in timelines if each.info.identity.topic_id == topic_id]
        found = (await own[-1].scan()).ends if own else {}
        bar.advance(1)
        return {(topic_id, number): end for number, end in found.items()}

    return {key: end for found in await fetch_all(names, ends) for key, end in found.items()}
