"""Learning of the remote segments, from the backup of `__remote_log_metadata` and from the bucket."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace

from logkeel.archive.objects.ranges import between
from logkeel.base.listing import listed
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import MalformedData, Refused, UnsupportedVersion, UsageError
from logkeel.metadata.records.ids import Uuid
from logkeel.metadata.state.cluster import ClusterState
from logkeel.replay.points import Cut, damaged_tail
from logkeel.replay.topic_records import CommittedReader, plan_topic_read
from logkeel.restore.cluster.codes import Edit, Warn
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.plan import ClusterRequest
from logkeel.restore.cluster.tiered.aiven_bucket import AivenBucket
from logkeel.restore.cluster.tiered.lineage import drop_other_histories
from logkeel.restore.cluster.tiered.remote_records import (
    RemoteRecord,
    SegmentState,
    UpdateRecord,
    decode_remote,
)
from logkeel.restore.cluster.tiered.topics import RemoteEvidence, define_tiered_topics, obstacle
from logkeel.restore.cluster.topic_backups import ControllerCut, TopicBackup
from logkeel.restore.entries import entry


async def gather_evidence(
    state: ClusterState,
    stored: TopicBackup | None,
    moment: ControllerCut,
    request: ClusterRequest,
    bucket: AivenBucket | None,
    notes: PlanEntries,
    bar: ProgressBar,
) -> RemoteEvidence:
    """Refuses unless every tiered topic can be seeded. `stored` is the backup of `__remote_log_metadata`.

    Gives the state the topics and partitions that the segments show to be newer than it.
    """
    evidence = await _read_backup(stored, moment.at if bucket else None, bar) if stored else RemoteEvidence()
    added = 0
    if bucket:
        await _read_bucket(state, evidence, bucket, request, notes, bar)
        added = bucket.added - drop_other_histories(state, evidence, bucket.unheard_of, moment, notes)
    adopted = define_tiered_topics(state, evidence, moment, request, notes)
    if unmet := sorted(set(request.leave_out) - notes.left_out):
        raise UsageError(f"--leave-out {listed(unmet)}: the backup knows no such topic")
    if unmet := sorted(set(request.adopt) - adopted):
        raise UsageError(
            f"--adopt {listed(unmet)}: no remote segments are of an unknown topic with that name"
        )
    names = [name for name in state.topic_ids if state.is_tiered(name)]
    for name in names:
        topic = state.topics[state.topic_ids[name]]
        if reason := obstacle(state, topic, evidence, skip_damaged=request.skip_damaged):
            notes.obstacles.setdefault(name, reason)
    if notes.obstacles:
        raise _refusal(notes.obstacles)
    if notes.left_out:
        notes.edits.append(entry(Edit.LEFT_OUT, topics=sorted(notes.left_out)))
    if names and bucket:
        notes.edits.append(entry(Edit.SEGMENTS_FOUND, count=added, bucket=bucket.url))
    elif names and stored:
        notes.warnings.append(entry(Warn.LATER_UPLOADS_UNUSED, captured=stored.captured_at))
        if evidence.incomplete or damaged_tail(stored.selection.catalog):
            notes.warnings.append(entry(Warn.REMOTE_METADATA_INCOMPLETE))
    if names and moment.at is not None:
        notes.warnings.append(entry(Warn.LATER_SEGMENTS_UNUSED))
    return evidence


async def _read_bucket(
    state: ClusterState,
    evidence: RemoteEvidence,
    bucket: AivenBucket,
    request: ClusterRequest,
    notes: PlanEntries,
    bar: ProgressBar,
) -> None:
    known = evidence.segments
    topics = {topic_id: name for name, topic_id in state.topic_ids.items() if state.is_tiered(name)}
    topics |= {topic_id: each.name for (topic_id, _), each in known.partitions.items() if each.segments}
    topics |= {each.topic_id: name for name, each in evidence.watched.items() if each.topic_id}
    bar.begin("Reading the tiered bucket", len(topics))
    for topic_id, name in topics.items():
        faults = [] if name in request.leave_out else await bucket.reconcile(name, topic_id, known)
        if faults and request.skip_damaged:
            notes.warnings.append(
                entry(Warn.MANIFESTS_PASSED_OVER, count=len(faults), topic=name, example=faults[0])
            )
        elif faults:
            notes.obstacles[name] = (
                f"{len(faults)} manifest(s) are unusable, such as {faults[0]}. --skip-damaged omits them"
            )
        bar.advance(1)
    present: dict[Uuid, list[bool]] = defaultdict(list)
    for (topic_id, _), partition in known.partitions.items():
        finished = (s for s in partition.segments.values() if s.state == SegmentState.COPY_FINISHED)
        present[topic_id] += (segment.id not in partition.missing for segment in finished)
    wanted = [topic_id for topic_id in topics if topic_id in state.topics]
    if wanted and not notes.obstacles and not any(any(found) for found in present.values()):
        raise UsageError(
            f"{bucket.url} holds no segment of the cluster's tiered topics; --aiven-bucket and "
            "--aiven-prefix together must name the plugin's bucket and key.prefix"
        )
    for topic_id in wanted:
        if present[topic_id] and not any(present[topic_id]) and not request.skip_damaged:
            notes.obstacles[topics[topic_id]] = (
                f"{bucket.url} holds none of its {len(present[topic_id])} remote segment(s). If they are "
                "truly gone, --skip-damaged starts it empty at its last offset"
            )
    evidence.bucket_read = True


def _refusal(obstacles: Mapping[str, str]) -> Refused:
    by_reason = defaultdict(list)
    for name, reason in sorted(obstacles.items()):
        by_reason[reason].append(name)
    return Refused(
        "\n".join(
            [
                "some tiered topics cannot be seeded safely, so nothing was written:",
                *(f"  {listed(names)}: {reason}." for reason, names in by_reason.items()),
                "To rebuild the cluster without them, and leave their remote segments untouched, add:",
                "  " + shlex.join(f"--leave-out={name}" for name in sorted(obstacles)),
            ]
        )
    )


async def _read_backup(found: TopicBackup, deletions_until: int | None, bar: ProgressBar) -> RemoteEvidence:
    """To its end, whatever the point: a segment that was deleted later is gone all the same.

    Where the bucket tells what is gone, later deletions are passed over. They may have been denied or undone.
    """
    timeline, catalog = found.selection.timeline, found.selection.catalog
    evidence = RemoteEvidence(
        opened_at=timeline.info.opened_at, watched=found.context.tiered if found.context else {}
    )
    selection = replace(found.selection, cut=Cut(ends=catalog.ends), skip_damaged=True)
    bar.begin(f"Reading {timeline}", selection.width)
    async with aclosing(CommittedReader(selection).read()) as spans:
        async for span in spans:
            for record in span.records():
                try:
                    event = None if record.value is None else decode_remote(record.value)
                    if event and not _is_deletion_after(event, deletions_until):
                        evidence.segments.observe(event)
                except (MalformedData, UnsupportedVersion) as error:
                    raise type(error)(
                        f"{timeline} cannot be read at offset {record.offset} of partition "
                        f"{span.partition}: {error}"
                    ) from None
            bar.advance(span.width)
    read_plan = plan_topic_read(selection.undamaged(), catalog.ends)
    lacking = [*read_plan.missing, *(span for gap in read_plan.gaps for span in gap.spans)]
    if read_plan.base is None:
        lacking += between(catalog.info.starts, catalog.pruned)
    evidence.incomplete = {span.partition for span in lacking}
    if catalog.objects and not damaged_tail(catalog):
        from_zero = {number for number in catalog.ends if not catalog.info.starts.get(number)}
        evidence.whole = from_zero - evidence.incomplete
    return evidence


def _is_deletion_after(event: RemoteRecord, moment: int | None) -> bool:
    deletes = isinstance(event, UpdateRecord) and event.state >= SegmentState.DELETE_STARTED
    return deletes and moment is not None and event.event_timestamp > moment
