"""Making a plan from a backup and the evidence, and opening one that was made before."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.reading.recency import written_last
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.listing import listed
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
from logkeel.restore.kraft.evidence.recovered_state import Recovered, recover
from logkeel.restore.kraft.plan import Plan, Request
from logkeel.restore.kraft.plan_file import Restore, SealedPlan, sealing_key
from logkeel.restore.kraft.voters import parse_voters


async def draft_restore(
    backup: Backup,
    request: Request,
    *,
    target: Path | None = None,
    disks: Sequence[Disk] | None = None,
    access: KafkaAccess | None = None,
    running: Sequence[RunningBroker] = (),
    bar: ProgressBar | None = None,
) -> Draft:
    """`target` is the first voter's directory. If it is a broker's too, its partitions count as salvage.

    `disks` are those that nodes have reported, in place of both `target` and the request's salvage.
    """
    parse_voters(request.voters)
    bar = bar or NoProgressBar()
    here = await asyncio.to_thread(read_identity, target) if target else None
    for_hosts = target is not None or disks is not None
    if disks is None:
        disks = await asyncio.to_thread(_read_disks, request.salvage, target if here else None)
    recovered = await recover(backup, request, bar, disks=disks)
    # A drill restores for no host, and reads the topics' backups itself.
    backed_up, newer = await _topic_backups(backup, recovered, bar) if for_hosts else ({}, [])
    own = [each for each in running if each.cluster_id == recovered.source.cluster_id]
    asked = await ask_brokers(access, own, recovered) if access else []
    key_id, now = writing_key_id(backup), int(time.time() * 1000)
    plan, state = decide(recovered, request, asked, disks, backed_up, here=here, key_id=key_id, now=now)
    _require_newer_topics(plan, state, newer)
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


async def _topic_backups(
    backup: Backup, recovered: Recovered, bar: ProgressBar
) -> tuple[dict[PartitionId, int], list[str]]:
    """Where the topics' own backups end, and the topics whose backup began after the controller log's end."""
    names = [name for log in await backup.logs() if (name := log.removeprefix(TOPICS)) != log]
    bar.begin("Looking at the topics' backups", len(names))
    ends: dict[PartitionId, int] = {}
    newer = []

    async def look(name: str) -> None:
        timelines = (await backup.timelines(TOPICS + name)).readable
        own = [each for each in timelines if each.info.identity.cluster_id == recovered.source.cluster_id]
        known = recovered.state.topic_ids.get(name)
        for topic_id in filter(None, {known, *(each.info.identity.topic_id for each in own[-1:])}):
            if fitting := [each for each in own if each.info.identity.topic_id == topic_id]:
                found = await (await written_last(fitting)).scan()
                ends.update({(topic_id, number): end for number, end in found.ends.items()})
        later = own and own[-1].info.opened_at > recovered.source.backup_written_at
        if later and not known and not any(name in state.topic_ids for state in recovered.later):
            newer.append(name)
        bar.advance(1)

    await fetch_all(names, look)
    return ends, sorted(newer)


def _require_newer_topics(plan: Plan, state: ClusterState, newer: Sequence[str]) -> None:
    """Only a broker can tell where a topic is that the controller log's backup lacks."""
    blind = not plan.stops_all and set(plan.brokers) <= {*plan.must_be_down, *plan.retired}
    if blind and (lacking := [name for name in newer if name not in state.topic_ids]):
        raise Refused(
            f"the controller log's backup ends before topic {listed(lacking)} was created, and no broker "
            "tells of it, so brokers would set its records aside. Give a stopped broker's log directory to "
            "--salvage, or for `recover` run `logkeel prestart --replace` on it. "
            f"To do without such topics, pass --before-offset {plan.source.cut}"
        )
