"""Comparing a running cluster's logs with the plan that it was rebuilt from. Nothing is changed."""

from collections.abc import Sequence

from logkeel.base.checks import Check, failed, passed
from logkeel.base.listing import listed
from logkeel.base.tasks import fetch_all
from logkeel.errors import MalformedData, SourceError
from logkeel.formats.kafka.records import read_records
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.brokers import partition_log
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partition_log import LogRange, log_ranges
from logkeel.restore.cluster.plan import ClusterRestore, PartitionLog
from logkeel.restore.cluster.tiered.remote_records import (
    METADATA_TOPIC,
    SegmentState,
    UpdateRecord,
    decode_remote,
)

DELETIONS = "deletions"

_FETCH_BYTES = 2**20
_KEEP_DENYING = "Keep denying deletes on the tiered bucket."
_REBUILD = f"{_KEEP_DENYING} Stop the cluster, and restore every node again from a new plan."

Ranges = dict[str, dict[int, LogRange]]


async def check_logs(restore: ClusterRestore, access: KafkaAccess) -> list[Check]:
    async with Cluster(access) as cluster:
        try:
            topics = (await cluster.metadata(None)).topics
            names = [name for name in restore.logs if name in topics]
            found = await fetch_all(names, lambda name: log_ranges(cluster, topics[name]))
            ranges = dict(zip(names, found, strict=True))
            checks = [judge_ends(restore, ranges)]
            tiered = [(n, log) for n, logs in restore.logs.items() for log in logs if log.remote_segments]
            if tiered and checks[0].fix is None:
                checks.append(await _deletions(cluster, tiered, ranges))
                if checks[-1].fix is None:
                    checks.append(await _remote_reads(cluster, tiered))
        except (SourceError, MalformedData) as error:
            return [failed("logs", f"could not be read: {error}", f"{_KEEP_DENYING} See the brokers' logs.")]
    return checks


def judge_ends(restore: ClusterRestore, ranges: Ranges) -> Check:
    short = [
        f"{name}-{log.number}"
        for name, logs in restore.logs.items()
        for log in logs
        if (found := ranges.get(name, {}).get(log.number)) is None or found.end < log.end
    ]
    if short:
        detail = f"{len(short)} are absent or end before the plan's end: {listed(short)}"
        return failed("logs", detail, f"A broker may have started on other directories. {_REBUILD}")
    return passed("logs", f"all {sum(map(len, restore.logs.values()))} reach the plan's end")


async def _deletions(cluster: Cluster, tiered: Sequence[tuple[str, PartitionLog]], ranges: Ranges) -> Check:
    """A deletion that the bucket denied stays on record, and Kafka finishes it as soon as it may."""
    owners = {segment: f"{name}-{log.number}" for name, log in tiered for segment in log.remote_segments}
    being_deleted = set()
    for number, held in ranges[METADATA_TOPIC].items():
        log, offset = partition_log.PartitionLog(cluster, METADATA_TOPIC, number), held.start
        while offset < held.end:
            for header, batch in await log.fetch(offset, _FETCH_BYTES):
                offset = header.end_offset
                for record in (decode_remote(each.value) for each in read_records(batch) if each.value):
                    if isinstance(record, UpdateRecord) and record.state >= SegmentState.DELETE_STARTED:
                        being_deleted.add(record.segment.id)
    faults = []
    if being_deleted := being_deleted & owners.keys():
        where = listed(sorted({owners[segment] for segment in being_deleted}))
        faults.append(f"Kafka has set out to delete {len(being_deleted)} segment(s) of {where}")
    if moved := [f"{n}-{log.number}" for n, log in tiered if ranges[n][log.number].start > log.log_start]:
        faults.append(f"the log start has moved past the plan's in {listed(moved)}")
    if faults:
        return failed(DELETIONS, "; ".join(faults), _REBUILD)
    return passed(
        DELETIONS, f"none of the {len(owners)} remote segments is marked, and no log start has moved"
    )


async def _remote_reads(cluster: Cluster, tiered: Sequence[tuple[str, PartitionLog]]) -> Check:
    async def fault(item: tuple[str, PartitionLog]) -> str | None:
        name, planned = item
        log = partition_log.PartitionLog(cluster, name, planned.number)
        try:
            for offset in (planned.log_start, planned.local_start - 1):
                await log.fetch(offset, 1)
        except SourceError as error:
            return str(error)
        return None

    if faults := [text for text in await fetch_all(tiered, fault) if text]:
        fix = f"{_KEEP_DENYING} Check the plugin's settings, and that the bucket holds those segments."
        return failed("remote", f"{len(faults)} partition(s) cannot be read: {faults[0]}", fix)
    return passed("remote", f"all {len(tiered)} tiered partitions serve their first and last remote offset")
