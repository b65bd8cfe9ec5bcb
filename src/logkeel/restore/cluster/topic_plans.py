"""What returns of one topic: its partitions' logs, and the plan's line about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from logkeel.archive.objects.ranges import Span
from logkeel.base.listing import listed
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.base.times import format_time
from logkeel.errors import BackupDamaged
from logkeel.formats.kafka.transactions import OpenTransaction
from logkeel.metadata.state.cluster import ClusterState, ConfigType, Topic
from logkeel.replay.points import damaged_tail, folded_base
from logkeel.restore.cluster.codes import Edit, Warn
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.partition_logs import continues, join
from logkeel.restore.cluster.plan import PartitionLog, Returns, TopicPlan
from logkeel.restore.cluster.survey import PartitionSurvey, Survey, survey
from logkeel.restore.cluster.tiered.aiven_bucket import UNREADABLE, AivenBucket
from logkeel.restore.cluster.tiered.seeding import Seed, plan_seed
from logkeel.restore.cluster.topic_backups import TopicBackup
from logkeel.restore.entries import Entry, entry, sentences
from logkeel.restore.missing_records import WORDING, missing_entries
from logkeel.sources.topics.cut_evidence import SegmentEnd

_SEGMENT_BYTES = 256 * 2**20
"""Unless the topic asks for less. The brokers' own default is in their files."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicInputs:
    """What there is of a topic."""

    topic: Topic
    backup: TopicBackup | None
    seeds: Mapping[int, Seed]
    tiered: bool
    unproven: bool = False
    """It has part of a transaction that is not proved whole."""
    surveyed: Survey | None = None
    inherited: Mapping[int, list[OpenTransaction]] = field(default_factory=dict)
    """By partition, where it is known: the transactions that are open at the end of the remote segments."""

    def survey_of(self, number: int) -> PartitionSurvey:
        return (self.surveyed.partitions.get(number) if self.surveyed else None) or PartitionSurvey()


def local_seeds(topic: Topic, found: TopicBackup) -> dict[int, Seed]:
    """For a topic without remote segments. What the cluster had deleted by the cut stays deleted."""
    starts = found.context.log_starts if found.context else {}
    catalog = found.selection.catalog
    first = catalog.info.starts if folded_base(catalog) else catalog.floor
    return {
        number: plan_seed(
            (), deleted_up_to={}, log_start=min(end, max(starts.get(number, 0), first.get(number, 0)))
        )
        for number, end in found.selection.ends.items()
        if number in topic.partitions
    }


async def survey_topic(
    inputs: TopicInputs, found: TopicBackup, notes: PlanEntries, bar: ProgressBar
) -> TopicInputs:
    """Adds what one pass over its backup shows."""
    name, selection = inputs.topic.name, found.selection
    starts = {number: seed.local_start for number, seed in inputs.seeds.items()}
    try:
        surveyed = await survey(selection, starts, bar, tiered=inputs.tiered)
    except BackupDamaged as error:
        raise BackupDamaged(
            f"{error}. --skip-damaged restores the rest of {name}; --leave-out {name} does without it"
        ) from None
    lacking = sentences(missing_entries(selection), WORDING)
    notes.warnings += (entry(Warn.RECORDS_LACKING, topic=name, detail=each) for each in lacking)
    if damaged_tail(selection.catalog):
        notes.warnings.append(entry(Warn.TOPIC_TAIL_DAMAGED, topic=name))
    if count := surveyed.undecided_records:
        notes.warnings.append(entry(Warn.UNDECIDED_LEFT_OUT, topic=name, count=count))
    inherited = {}
    for number, seed in inputs.seeds.items():
        remote = Span(partition=number, start=seed.log_start, end=seed.local_start)
        stored, own = selection.catalog.covered.holds([remote]), surveyed.partitions.get(number)
        if stored and own and own.epoch_before is not None and continues(seed, own):
            inherited[number] = own.inherited
    return replace(inputs, surveyed=surveyed, inherited=inherited)


def add_aborted(inputs: TopicInputs, ends: Mapping[str, SegmentEnd]) -> TopicInputs:
    """Adds the aborted transactions that a daemon saw reach across the end of the remote segments."""
    inherited = dict(inputs.inherited)
    for number, seed in inputs.seeds.items():
        if seed.segments and number not in inherited and (end := ends.get(seed.segments[-1].id)):
            known = {each.producer_id: each for each in inputs.survey_of(number).inherited}
            for producer, first in end.aborted:
                epoch = known[producer].producer_epoch if producer in known else 0
                known[producer] = OpenTransaction(
                    partition=number,
                    producer_id=producer,
                    producer_epoch=epoch,
                    first_offset=first,
                    records=0,
                )
            inherited[number] = list(known.values())
    return replace(inputs, inherited=inherited)


async def ask_bucket(inputs: TopicInputs, bucket: AivenBucket, notes: PlanEntries) -> TopicInputs:
    """Adds the open transactions that the remote segments tell of."""
    inherited = dict(inputs.inherited)

    async def fault(number: int) -> Entry | None:
        try:
            inherited[number] = await bucket.open_transactions(inputs.seeds[number])
        except UNREADABLE as error:
            label = f"{inputs.topic.name}-{number}"
            return entry(Warn.SEGMENT_UNREADABLE, partition=label, reason=str(error))
        return None

    faults = await fetch_all([number for number, seed in inputs.seeds.items() if seed.segments], fault)
    notes.warnings += [each for each in faults if each][:1]
    return replace(inputs, inherited=inherited)


def plan_topic(
    state: ClusterState, inputs: TopicInputs, notes: PlanEntries, *, now: int
) -> tuple[TopicPlan, dict[int, PartitionLog], int]:
    """The last is the size of the backed-up batches in all replicas."""
    topic, backup = inputs.topic, inputs.backup
    logs, aborted, size = {}, 0, 0
    committed = tuple(sorted(backup.selection.commits)) if backup else ()
    for number, seed in sorted(inputs.seeds.items()):
        partition, found, label = topic.partitions[number], inputs.survey_of(number), f"{topic.name}-{number}"
        if not continues(seed, found):
            notes.warnings.append(entry(Warn.BACKUP_CONTRADICTS_SEGMENTS, partition=label))
            found = PartitionSurvey()
        inherited = inputs.inherited.get(number, found.inherited) if seed.segments else []
        if seed.segments and (number not in inputs.inherited or seed.holes):
            notes.exposed.add(label)
        holes = list(seed.holes)
        if seed.segments and (resumes := seed.end if found.first is None else found.first) > seed.local_start:
            holes.append((seed.local_start, resumes))
            if inherited and found.first is not None:  # their markers may be in the hole
                notes.exposed.add(label)
        if holes:
            spans = (f"{start} to {end - 1}" for start, end in holes)
            notes.warnings.append(entry(Warn.OFFSETS_IN_NO_SEGMENT, partition=label, spans=spans))
        cut = backup.selection.ends.get(number, 0) if backup else 0
        commits = {producer for n, producer in committed if n == number}
        logs[number], count = join(
            number, seed, found, cut, inherited, commits=commits, epoch=partition.leader_epoch, now=now
        )
        aborted, size = aborted + count, size + found.size * len(partition.replicas)
    if aborted:
        notes.edits.append(entry(Edit.TRANSACTIONS_ABORTED, topic=topic.name, count=aborted))
    reads = backup is not None and any(log.local_start < log.tail_start for log in logs.values())
    setting = state.config_values(ConfigType.TOPIC, topic.name).get("segment.bytes", "").strip()
    returns, detail = _describe(inputs, logs)
    plan = TopicPlan(
        name=topic.name,
        id=topic.id,
        returns=returns,
        detail=detail,
        timeline=backup.number if backup and reads else None,
        cut=dict(backup.selection.ends) if backup and reads else {},
        commits=committed,
        has_undecided=bool(inputs.surveyed and inputs.surveyed.undecided_records),
        segment_bytes=min(int(setting), _SEGMENT_BYTES) if setting.isdecimal() else _SEGMENT_BYTES,
    )
    return plan, logs, size


def _describe(inputs: TopicInputs, logs: Mapping[int, PartitionLog]) -> tuple[Returns, str]:
    backup = inputs.backup
    held = {number: log for number, log in logs.items() if log.log_start < log.tail_start}
    parts = [
        listed([f"{n}: {log.log_start}-{log.tail_start - 1}" for n, log in held.items()], 4) or "no records"
    ]
    if inputs.tiered:
        parts.append(f"{sum(len(log.remote_segments) for log in logs.values())} remote segment(s)")
    if backup is None:
        return (Returns.UP_TO if held else Returns.DEFINITION), "; ".join(parts) if inputs.tiered else ""
    parts.append(f"timeline {backup.number}, last captured {format_time(backup.captured_at)}")
    whole = backup.selection.ends == backup.selection.catalog.ends and all(
        log.tail_start == backup.selection.ends.get(number, 0) for number, log in logs.items()
    )
    if whole and inputs.unproven:
        return Returns.UNPROVEN, "; ".join(parts)
    return (Returns.ALL if whole and not backup.selection.withheld else Returns.UP_TO), "; ".join(parts)
