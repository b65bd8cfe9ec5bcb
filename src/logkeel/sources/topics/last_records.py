"""Telling a topic from one that was created again under its name, where the server has no topic ids.

Compaction removes records, and never changes one. So a key or value that differs at a stored offset is proof,
whatever the timestamps say.
"""

from contextlib import aclosing

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import BackupDamaged, MalformedData, SourceCorrupt
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.kafka.brokers.fetching import OutOfRange
from logkeel.kafka.brokers.leaders import Leader
from logkeel.sources.topics.client import TopicClient
from logkeel.sources.topics.continuity import Discontinuity, ReadPosition

_Records = dict[int, tuple[bytes | None, bytes | None]]


async def check_last_records(
    client: TopicClient, leader: Leader, place: ReadPosition, timeline: Timeline, catalog: Catalog
) -> Discontinuity | None:
    """Compare the last stored batch of a partition with the leader's at that offset."""
    if leader.topic_id is not None or place.tip is None:
        return None
    partition, end = leader.partition, place.tip.end
    try:
        live = _records(await client.read_span(leader, Span(partition=partition, start=end - 1, end=end), 1))
        stored: _Records = {}
        start = max(min(live, default=end), catalog.floor.get(partition, 0))
        runs = read_runs(timeline, catalog, {partition: start}, {partition: end}, skipping=catalog.excused)
        async with aclosing(runs):
            async for run in runs:
                stored |= _records(run)
    except (BackupDamaged, MalformedData, OutOfRange, SourceCorrupt):
        return None  # there is nothing to compare; capture and repair report the damage
    if differing := [offset for offset in live if stored.get(offset, live[offset]) != live[offset]]:
        reason = f"offset {differing[0]} of partition {partition} differs; the topic was created again"
        return Discontinuity(reason=reason, certain=True)
    return None


def _records(run: Run) -> _Records:
    batches = (batch for header, batch in walk(run.data) if not header.is_control)
    return {record.offset: (record.key, record.value) for batch in batches for record in read_records(batch)}
