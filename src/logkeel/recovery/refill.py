"""Partitions that have no replica left, in a cluster of which others survive.

Invariants:
- A partition is refilled only if every one of its replicas is known to be empty, and all that wait get the
  same bytes.
- It ends with a leap of its offsets. Readers' positions have survived elsewhere, past the backup's end, and
  new records at those offsets would be skipped.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import ProgressBar
from logkeel.kafka.brokers.partitions import Partition
from logkeel.metadata.state.cluster import ClusterState
from logkeel.recovery.codes import Found
from logkeel.recovery.publication import Order
from logkeel.recovery.reports import Report
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.partition_logs import with_leap
from logkeel.restore.cluster.plan import PartitionLog, TopicPlan
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC
from logkeel.restore.cluster.topic_backups import latest_backup
from logkeel.restore.cluster.topic_plans import TopicInputs, local_seeds, plan_topic, survey_topic
from logkeel.restore.entries import Entry, entry

LEAP = 1_000_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Refill:
    topics: tuple[TopicPlan, ...] = ()
    logs: Mapping[str, Mapping[int, PartitionLog]] = field(default_factory=dict)
    findings: tuple[Entry, ...] = ()
    lost_topics: tuple[str, ...] = ()

    def add_to(self, order: Order, report: Report, state: ClusterState) -> Order:
        """The node's share, spread over its log directories."""
        logs, count = defaultdict(list), 0
        for name, by_number in self.logs.items() if report.log_dirs else ():
            partitions = state.topics[state.topic_ids[name]].partitions
            for log in (log for n, log in by_number.items() if report.node in partitions[n].replicas):
                logs[name].append(replace(log, places={report.node: str(count % len(report.log_dirs))}))
                count += 1
        topics = tuple(each for each in self.topics if each.name in logs)
        return replace(order, topics=topics, logs={name: tuple(held) for name, held in logs.items()})


def without_survivor(
    state: ClusterState, reports: Mapping[int, Report], also_empty: Collection[int]
) -> list[Partition]:
    """Those of the reporting brokers' partitions that none of them has a record of. No I/O.

    Any other replica must be on a broker in `also_empty`.
    """
    held = {(each.topic_id, each.partition) for report in reports.values() for each in report.with_records}
    return [
        Partition(topic.name, partition.partition_id)
        for topic, partition in state.partitions()
        if (topic.id, partition.partition_id) not in held
        and not reports.keys().isdisjoint(partition.replicas)
        and all(node in reports or node in also_empty for node in partition.replicas)
    ]


async def plan_refill(
    backup: Backup,
    cluster_id: str,
    state: ClusterState,
    empty: Collection[Partition],
    lost_brokers: Collection[int],
    bar: ProgressBar,
    *,
    skip_damaged: bool,
) -> Refill:
    """An empty partition without a backup counts as lost only if all its brokers are."""
    numbers, notes, now = defaultdict(set), PlanEntries(), int(time.time() * 1000)
    for key in empty:
        numbers[key.topic].add(key.number)
    topics, logs, lost, tiered = [], {}, list[Partition](), list[Partition]()
    for name, wanted in sorted(numbers.items()):
        topic, remote = state.topics[state.topic_ids[name]], state.is_tiered(name)
        # Only a whole cluster can be made to agree with its remote segments.
        found = (
            None
            if remote or name == METADATA_TOPIC
            else await latest_backup(backup, cluster_id, topic, skip_damaged=skip_damaged)
        )
        if found is None:
            gone = (n for n in sorted(wanted) if set(topic.partitions[n].replicas) <= set(lost_brokers))
            (tiered if remote else lost).extend(Partition(name, number) for number in gone)
        elif seeds := {
            n: s for n, s in local_seeds(topic, found).items() if n in wanted and found.selection.ends[n]
        }:
            inputs = TopicInputs(topic=topic, backup=found, seeds=seeds, tiered=False)
            planned, held, _ = plan_topic(
                state, await survey_topic(inputs, found, notes, bar), notes, now=now
            )
            topics.append(planned)
            logs[name] = {
                n: with_leap(log, LEAP, topic.partitions[n].leader_epoch) for n, log in held.items()
            }
    refilled = [str(Partition(name, number)) for name, held in logs.items() for number in held]
    findings = [entry(Found.REFILLED, partitions=refilled, leap=LEAP)] if refilled else []
    findings += (
        entry(code, partitions=map(str, keys))
        for code, keys in ((Found.PARTITIONS_LOST, lost), (Found.TIERED_PARTITIONS_LOST, tiered))
        if keys
    )
    return Refill(
        topics=tuple(topics),
        logs=logs,
        findings=(*findings, *notes.edits, *notes.warnings),
        lost_topics=tuple(sorted({key.topic for key in lost} - {METADATA_TOPIC})),
    )
