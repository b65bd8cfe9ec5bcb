"""Making a cluster's plan. Nothing is written.

The controllers' state says what exists. The topics' backups and the remote segments may be older or newer
than it, so it is first brought up to them, and its epochs and producer ids then go past all that they hold.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import ProgressBar
from logkeel.formats.topics import consumer_offsets
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.cluster.cluster_state import raise_leader_epochs, suspend_retention
from logkeel.restore.cluster.codes import Edit, Warn
from logkeel.restore.cluster.group_offsets import SHARE_STATE, corrections
from logkeel.restore.cluster.layout import place_replicas, plan_nodes
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.partition_logs import empty_log, with_records
from logkeel.restore.cluster.plan import ClusterPlan, ClusterRequest, ClusterRestore, PartitionLog, Returns
from logkeel.restore.cluster.tiered import topics as tiered
from logkeel.restore.cluster.tiered.aiven_bucket import AivenBucket
from logkeel.restore.cluster.tiered.discovery import gather_evidence
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC, metadata_partition
from logkeel.restore.cluster.topic_backups import ControllerCut, TopicBackup, find_backups
from logkeel.restore.cluster.topic_plans import TopicInputs, examine, local_seeds, plan_topic
from logkeel.restore.entries import entry
from logkeel.restore.groups.execution import read_groups
from logkeel.restore.kraft import codes, edits
from logkeel.restore.kraft.decisions import Draft, changes_between, outline
from logkeel.restore.kraft.evidence.recovered_state import recover
from logkeel.restore.kraft.plan import Request
from logkeel.restore.kraft.planner import key_of, writing_key_id
from logkeel.restore.kraft.voters import parse_voters

Logs = dict[str, dict[int, PartitionLog]]


async def plan_cluster(
    backup: Backup, point: Request, request: ClusterRequest, bucket: AivenBucket | None, bar: ProgressBar
) -> ClusterRestore:
    parse_voters(point.voters)
    now = int(time.time() * 1000)
    recovered = await recover(backup, point, (), bar)
    plan = outline(recovered, point, here=None, key_id=writing_key_id(backup), now=now)
    state, notes = recovered.state, PlanEntries(edits=list(plan.edits), warnings=list(plan.warnings))
    undone = changes_between(codes.Edit.UNDONE, state, recovered.latest)
    info = recovered.timeline.info
    moment = ControllerCut(
        cluster_id=recovered.source.cluster_id,
        at=point.at,
        reopened_at=info.opened_at if info.number > 1 else 0,
        cut_timestamp=recovered.source.cut_timestamp,
        is_latest=point.at is None and point.before_offset is None and not recovered.superseded,
    )
    for name in set(request.leave_out) & set(state.topic_ids):
        state.remove_topic(state.topic_ids[name])
        notes.left_out.add(name)
    backups = await find_backups(backup, state, moment, request, notes)
    if backups and point.at is None:
        notes.warnings.append(entry(Warn.NO_COMMON_MOMENT))
    evidence = await gather_evidence(state, backups, moment, request, bucket, notes, bar)

    materials = _materials(state, backups, evidence, point.at)
    for material in materials:
        await examine(material, bucket, notes, bar)
    _pass_all_that_was_issued(state, materials, backups, evidence, recovered.later)
    notes.edits.append(entry(codes.Edit.EPOCHS_RAISED, by=edits.LEADER_EPOCH_MARGIN))
    notes.edits.append(entry(codes.Edit.PRODUCER_IDS_RAISED, next=state.next_producer_id))

    topics, logs, size = {}, Logs(), 0
    for material in materials:
        name = material.topic.name
        topics[name], logs[name], held = plan_topic(state, material, notes, now=now)
        size += held
        if material.tiered:
            topics[name] = replace(topics[name], retention=suspend_retention(state, name))
    if notes.exposed:
        notes.warnings.append(entry(Warn.ABORTED_MAY_RETURN, partitions=sorted(notes.exposed)))
    if seeded := [material for material in materials if material.tiered]:
        logs[METADATA_TOPIC] = _announce(state, seeded, now)
        detail = "tells of the remote segments in this plan, and of no others"
        topics[METADATA_TOPIC] = replace(topics[METADATA_TOPIC], returns=Returns.REBUILT, detail=detail)
        notes.edits.append(entry(Edit.RETENTION_SUSPENDED))
    if offsets := backups.get(consumer_offsets.TOPIC):
        await _clamp_groups(state, offsets, logs, notes, bar, now)
    if SHARE_STATE in state.topic_ids:
        code = Warn.SHARE_OFFSETS_STALE if SHARE_STATE in backups else Warn.SHARE_OFFSETS_LOST
        notes.warnings.append(entry(code, topic=SHARE_STATE))

    nodes = plan_nodes(state, plan.voters, request)
    places = place_replicas(state, nodes)
    plan = replace(
        plan,
        undone=undone,
        stops_all=True,
        edits=tuple(notes.edits),
        warnings=tuple(notes.warnings),
        stop_reasons=(entry(codes.Stop.DISKS_REPLACED),),
    )
    return ClusterRestore(
        controllers=Draft(
            plan=plan, state=state, key=await key_of(backup, plan, recovered.timeline)
        ).finish(),
        plan=ClusterPlan(request=request, nodes=tuple(nodes), topics=tuple(topics.values()), size=size),
        logs={
            name: tuple(replace(log, places=places[topics[name].id, n]) for n, log in sorted(held.items()))
            for name, held in logs.items()
            if held
        },
    )


def _materials(
    state: ClusterState, backups: Mapping[str, TopicBackup], evidence: tiered.RemoteEvidence, at: int | None
) -> list[TopicInputs]:
    materials = []
    for topic in sorted(state.topics.values(), key=lambda topic: topic.name):
        # The metadata topic's own records are never written back: they tell of segments that are not seeded.
        found = None if topic.name == METADATA_TOPIC else backups.get(topic.name)
        seeds = local_seeds(topic, found) if found else {}
        if remote := state.is_tiered(topic.name):
            starts = found.context.log_starts if found and found.context else {}
            seeds = tiered.seeds_of(topic, evidence, at, starts)
        materials.append(TopicInputs(topic=topic, backup=found, seeds=seeds, tiered=remote))
    return materials


def _pass_all_that_was_issued(
    state: ClusterState,
    materials: Sequence[TopicInputs],
    backups: Mapping[str, TopicBackup],
    evidence: tiered.RemoteEvidence,
    later: Sequence[ClusterState],
) -> None:
    seen = {key: partition.highest_epoch for key, partition in evidence.segments.partitions.items()}
    for name, found in backups.items():
        for header in filter(None, (each.header for each in found.selection.catalog.objects)):
            for section in header.partitions:
                key = (state.topic_ids[name], section.partition)
                seen[key] = max([seen.get(key, -1), *(epoch for epoch, _ in section.epochs)])
    producers = [each.producer_id for m in materials for held in m.inherited.values() for each in held]
    producers += (material.surveyed.highest_producer_id for material in materials if material.surveyed)
    for material in materials:
        for number in material.seeds:
            key = (material.topic.id, number)
            seen[key] = max([seen.get(key, -1), *(epoch for epoch, _ in material.found(number).epochs)])
    if (highest := max(producers, default=-1)) >= state.next_producer_id - edits.PRODUCER_ID_MARGIN:
        state.set_next_producer_id(highest + 1 + edits.PRODUCER_ID_MARGIN)
    raise_leader_epochs(state, seen)
    edits.raise_epochs(state, later, {})
    edits.await_brokers(state)


def _announce(state: ClusterState, seeded: Sequence[TopicInputs], now: int) -> dict[int, PartitionLog]:
    partitions = state.topics[state.topic_ids[METADATA_TOPIC]].partitions
    values: dict[int, list[bytes]] = defaultdict(list)
    for material in seeded:
        for number, seed in material.seeds.items():
            values[metadata_partition(material.topic.id, number, len(partitions))] += seed.announcements()
    return {
        number: with_records(
            empty_log(number), ((None, v) for v in held), epoch=partitions[number].leader_epoch, now=now
        )
        for number, held in values.items()
    }


async def _clamp_groups(
    state: ClusterState, found: TopicBackup, logs: Logs, notes: PlanEntries, bar: ProgressBar, now: int
) -> None:
    commits = (await read_groups(found.selection, bar)).commits
    ends = {(name, number): log.end for name, held in logs.items() for number, log in held.items()}
    changes = corrections(commits, state, ends)
    partitions = state.topics[state.topic_ids[consumer_offsets.TOPIC]].partitions
    records = defaultdict(list)
    for key, commit in changes.items():
        value = consumer_offsets.encode_commit(commit) if commit else None
        home = consumer_offsets.partition_of(key.group, len(partitions))
        records[home].append((consumer_offsets.encode_key(key), value))
    own = logs[consumer_offsets.TOPIC]
    for number, pairs in records.items():
        log = own.get(number) or empty_log(number)
        own[number] = with_records(log, pairs, epoch=partitions[number].leader_epoch, now=now)
    clamped = [
        f"{key.group!r} on {key.topic}-{key.partition} from {commits[key].offset} to {commit.offset}"
        for key, commit in changes.items()
        if commit
    ]
    if clamped:
        notes.edits.append(entry(Edit.OFFSETS_MOVED_BACK, offsets=clamped))
    if dropped := len(changes) - len(clamped):
        notes.edits.append(entry(Edit.OFFSETS_DELETED, count=dropped))
