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
from logkeel.metadata.state.cluster import ClusterState, Topic
from logkeel.replay.topic_records import CommittedReader
from logkeel.restore.cluster.cluster_state import suspend_retention
from logkeel.restore.cluster.codes import Edit, Warn
from logkeel.restore.cluster.common_moment import cut_backups, undo_withheld
from logkeel.restore.cluster.layout import place_replicas, plan_nodes
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.partition_logs import empty_log, with_records
from logkeel.restore.cluster.plan import ClusterPlan, ClusterRequest, ClusterRestore, PartitionLog, Returns
from logkeel.restore.cluster.positions.planning import PositionPlanner
from logkeel.restore.cluster.systems import profiles_of
from logkeel.restore.cluster.tiered import topics as tiered
from logkeel.restore.cluster.tiered.aiven_bucket import AivenBucket
from logkeel.restore.cluster.tiered.discovery import gather_evidence
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC, metadata_partition
from logkeel.restore.cluster.topic_backups import ControllerCut, TopicBackup, define_topic, find_backups
from logkeel.restore.cluster.topic_plans import (
    TopicInputs,
    add_aborted,
    ask_bucket,
    local_seeds,
    plan_topic,
    survey_topic,
)
from logkeel.restore.common_cut import CommonCut
from logkeel.restore.entries import entry
from logkeel.restore.kraft import codes, edits
from logkeel.restore.kraft.decisions import Draft, changes_between, outline
from logkeel.restore.kraft.evidence.disks import Disk
from logkeel.restore.kraft.evidence.recovered_state import recover
from logkeel.restore.kraft.plan import Request
from logkeel.restore.kraft.planner import key_of, writing_key_id
from logkeel.restore.kraft.voters import parse_voters
from logkeel.restore.moment import unproven_topics
from logkeel.restore.schema_ids import schema_id_entries
from logkeel.restore.topics.profiles import REGISTRIES
from logkeel.sources.topics.cut_evidence import EvidenceFolder, SegmentEnd

Logs = dict[str, dict[int, PartitionLog]]


async def plan_cluster(
    backup: Backup,
    kraft: Request,
    request: ClusterRequest,
    bucket: AivenBucket | None,
    bar: ProgressBar,
    *,
    disks: Sequence[Disk] = (),
) -> ClusterRestore:
    """`disks` hold metadata logs that may go beyond the backup."""
    parse_voters(kraft.voters)
    now = int(time.time() * 1000)
    recovered = await recover(backup, kraft, bar, disks=disks)
    plan, state = outline(recovered, kraft, key_id=writing_key_id(backup), now=now)
    notes = PlanEntries()
    undone = changes_between(codes.Edit.UNDONE, state, recovered.latest)
    info = recovered.timeline.info
    moment = ControllerCut(
        cluster_id=recovered.source.cluster_id,
        at=kraft.at,
        reopened_at=info.opened_at if info.number > 1 else 0,
        cut_timestamp=recovered.source.cut_timestamp,
        is_latest=kraft.at is None and kraft.before_offset is None and not recovered.superseded,
    )
    for name in set(request.leave_out) & set(state.topic_ids):
        state.remove_topic(state.topic_ids[name])
        notes.left_out.add(name)
    backups = await find_backups(backup, state, moment, request, notes)
    for name, found in backups.items():
        notes.edits += define_topic(state, name, found, moment)
    if backups and kraft.at is None:
        notes.warnings.append(entry(Warn.NO_COMMON_MOMENT))
    evidence = await gather_evidence(state, backups.get(METADATA_TOPIC), moment, request, bucket, notes, bar)
    # An adopted topic has another id than a backup under its name.
    backups = {name: found for name, found in backups.items() if name not in request.adopt}
    backups, cut = await cut_backups(backup, backups, kraft.at, notes, bar, go_back=request.go_back)
    segment_ends = await _segment_ends(backup, backups.get(METADATA_TOPIC))

    inputs = []
    for topic in sorted(state.topics.values(), key=lambda topic: topic.name):
        each = _inputs_of(state, topic, backups, evidence, cut, kraft.at)
        if each.backup:
            each = await survey_topic(each, each.backup, notes, bar)
        each = add_aborted(each, segment_ends)
        inputs.append(await ask_bucket(each, bucket, notes) if bucket else each)
    _raise_epochs_and_producer_ids(state, inputs, backups, evidence, recovered.later)
    edits.await_brokers(state)
    notes.edits.append(entry(codes.Edit.EPOCHS_RAISED, by=edits.LEADER_EPOCH_MARGIN))
    notes.edits.append(entry(codes.Edit.PRODUCER_IDS_RAISED, next=state.next_producer_id))

    topics, logs, size = {}, Logs(), 0
    for each in inputs:
        name = each.topic.name
        topics[name], logs[name], held = plan_topic(state, each, notes, now=now)
        size += held
        if each.backup and each.backup.selection.withheld:
            logs[name] = await undo_withheld(each.topic, each.backup.selection, logs[name], now=now)
        if each.tiered:
            topics[name] = replace(topics[name], retention=suspend_retention(state, name))
    if notes.exposed:
        notes.warnings.append(entry(Warn.ABORTED_MAY_RETURN, partitions=sorted(notes.exposed)))
    if seeded := [each for each in inputs if each.tiered]:
        logs[METADATA_TOPIC] = _remote_metadata_logs(state, seeded, now)
        detail = "tells of the remote segments in this plan, and of no others"
        topics[METADATA_TOPIC] = replace(topics[METADATA_TOPIC], returns=Returns.REBUILT, detail=detail)
        notes.edits.append(entry(Edit.RETENTION_SUSPENDED))
    profiles = await profiles_of(state, backups)
    await PositionPlanner(
        state=state,
        backups=backups,
        profiles=profiles,
        topics=topics,
        logs=logs,
        request=request,
        notes=notes,
        given_up=cut.given_up,
        metadata_as_of=moment.cut_timestamp,
        now=now,
    ).plan(bar)
    for selection in (backups[name].selection for name in profiles if profiles[name] in REGISTRIES):
        notes.warnings += await schema_id_entries(
            backup, selection.timeline, CommittedReader(selection).read()
        )

    nodes = plan_nodes(state, plan.voters, request)
    places = place_replicas(state, nodes)
    plan = replace(
        plan,
        undone=undone,
        stops_all=True,
        edits=(*plan.edits, *notes.edits),
        warnings=(*plan.warnings, *notes.warnings),
        stop_reasons=(entry(codes.Stop.DISKS_REPLACED),),
    )
    key = await key_of(backup, plan, recovered.timeline)
    return ClusterRestore(
        controllers=Draft(plan=plan, state=state, key=key).finish(),
        plan=ClusterPlan(request=request, nodes=tuple(nodes), topics=tuple(topics.values()), size=size),
        logs={
            name: tuple(replace(log, places=places[topics[name].id, n]) for n, log in sorted(held.items()))
            for name, held in logs.items()
            if held
        },
    )


def _inputs_of(
    state: ClusterState,
    topic: Topic,
    backups: Mapping[str, TopicBackup],
    evidence: tiered.RemoteEvidence,
    cut: CommonCut,
    at: int | None,
) -> TopicInputs:
    # The metadata topic's own records are never written back: they tell of segments that are not seeded.
    found = None if topic.name == METADATA_TOPIC else backups.get(topic.name)
    seeds = local_seeds(topic, found) if found else {}
    if remote := state.is_tiered(topic.name):
        starts = found.context.log_starts if found and found.context else {}
        ends = found.selection.ends if found else {}
        limits = {n: ends.get(n, 0) for n in topic.partitions if (topic.name, n) in cut.sound.bounded}
        seeds = tiered.seeds_of(topic, evidence, at, starts, limits)
    unproven = topic.name in unproven_topics(cut)
    return TopicInputs(topic=topic, backup=found, seeds=seeds, tiered=remote, unproven=unproven)


async def _segment_ends(backup: Backup, stored: TopicBackup | None) -> Mapping[str, SegmentEnd]:
    return (await EvidenceFolder(backup, stored.selection.timeline).read()).segments if stored else {}


def _raise_epochs_and_producer_ids(
    state: ClusterState,
    inputs: Sequence[TopicInputs],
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
    producers = [t.producer_id for each in inputs for held in each.inherited.values() for t in held]
    producers += (each.surveyed.highest_producer_id for each in inputs if each.surveyed)
    for each in inputs:
        for number in each.seeds:
            key = (each.topic.id, number)
            seen[key] = max([seen.get(key, -1), *(epoch for epoch, _ in each.survey_of(number).epochs)])
    if (highest := max(producers, default=-1)) >= state.next_producer_id - edits.PRODUCER_ID_MARGIN:
        state.set_next_producer_id(highest + 1 + edits.PRODUCER_ID_MARGIN)
    # A leader whose epoch is below one in its log cuts its epoch history, and fails remote reads.
    edits.raise_epochs(state, later, seen)


def _remote_metadata_logs(
    state: ClusterState, seeded: Sequence[TopicInputs], now: int
) -> dict[int, PartitionLog]:
    partitions = state.topics[state.topic_ids[METADATA_TOPIC]].partitions
    values: dict[int, list[bytes]] = defaultdict(list)
    for each in seeded:
        for number, seed in each.seeds.items():
            values[metadata_partition(each.topic.id, number, len(partitions))] += seed.announcements()
    return {
        number: with_records(
            empty_log(number), ((None, v) for v in held), epoch=partitions[number].leader_epoch, now=now
        )
        for number, held in values.items()
    }
