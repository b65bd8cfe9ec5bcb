"""Whether the topics that groups wrote in transactions were restored to the moment of their commits.

Two commands restore them, and nothing is remembered between the two. An output that ends earlier loses input
for good, and one that ends later gets it twice. So each must end with the same record as the commits' cut.
"""

from collections.abc import Mapping, Set
from contextlib import aclosing

from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.formats.kafka.batch import BatchHeader
from logkeel.formats.kafka.restore_signature import FILLER_EPOCH, is_restored
from logkeel.formats.kafka.splicing import raw_records
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partition_log import LogRange, PartitionLog
from logkeel.replay.repeated_records import find_repeats
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import CommittedReader
from logkeel.restore.groups.translation import LiveTopic

_Batch = tuple[BatchHeader, memoryview]
_FILLERS_AT_ONCE = 1000
_FETCH_BYTES = 2**20


async def groups_out_of_step(
    cluster: Cluster, live: LiveTopic, cut: Selection, producers: Mapping[str, Set[int]], bar: ProgressBar
) -> list[str]:
    """Those that wrote this topic, if it ends elsewhere than the cut. `producers` are by group.

    Only partitions whose last record is a restore's are compared: the others have gone on since.
    """
    lasts = await fetch_all(
        live.ranges, lambda n: _last_batch(PartitionLog(cluster, live.name, n), live.ranges[n])
    )
    restored = {n: last for n, last in zip(live.ranges, lasts, strict=True) if last and is_restored(last[0])}
    if not restored:
        return []
    expected, writers = await _ends_and_writers(cut, live.name, bar)
    compared = {*restored, *(n for n, held in live.ranges.items() if not held.end)}
    if all(_last_record(restored.get(n)) == _last_record(expected.get(n)) for n in compared):
        return []
    return sorted(group for group, own in producers.items() if not writers.isdisjoint(own))


async def _last_batch(log: PartitionLog, held: LogRange) -> _Batch | None:
    end, width = held.end, 1
    while end > held.start:
        start = cursor = max(held.start, end - width)
        found = None
        while cursor < end:
            for header, batch in await log.fetch(cursor, _FETCH_BYTES if width > 1 else 1):
                if header.producer_epoch != FILLER_EPOCH:
                    found = header, batch
                cursor = header.end_offset
        if found:
            return found
        end, width = start, _FILLERS_AT_ONCE
    return None


async def _ends_and_writers(
    cut: Selection, name: str, bar: ProgressBar
) -> tuple[dict[int, _Batch], set[int]]:
    """Each partition's last committed batch, and the ids of the transactional producers."""
    bar.begin(f"Comparing the end of topic {name} with its backup", cut.width)
    lasts: dict[int, _Batch] = {}
    writers: set[int] = set()
    async with aclosing(CommittedReader(cut, repeats=await find_repeats(cut)).read()) as spans:
        async for span in spans:
            writers.update(header.producer_id for header, _ in span.batches if header.is_transactional)
            if span.batches:
                header, batch = span.batches[-1]
                lasts[span.partition] = header, memoryview(bytes(batch))  # a view would keep its whole object
            bar.advance(span.width)
    return lasts, writers


def _last_record(batch: _Batch | None) -> list[tuple[int, bytes]]:
    return [(time, content) for _, time, content in raw_records(*batch)][-1:] if batch else []
