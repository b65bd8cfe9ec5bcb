"""Restoring into the very topic that the timeline backs up, as after it was emptied by mistake.

A running daemon appends the restore's output to that timeline. A restore that is resumed or repeated
must compare the topic with the records from before, and not with its own output.
"""

from functools import partial

from logkeel.archive.reading.timeline import Timeline
from logkeel.formats.kafka.restore_signature import is_restored
from logkeel.kafka.brokers.cluster import Cluster, retrying
from logkeel.kafka.brokers.partition_log import PartitionLog
from logkeel.restore.topics.origin import OwnBatches
from logkeel.restore.topics.plan import ranges_of
from logkeel.sources.topics.stored_id import stored_topic_id

_PEEK_BYTES = 2**20


async def own_batches(cluster: Cluster, name: str, backed_up: Timeline) -> OwnBatches | None:
    """Those of a restore that the topic already holds. None if it is not the backed-up topic."""
    topic = await retrying(partial(cluster.topic, name))
    if topic is None or topic.id is None:
        return None
    from logkeel.sources.topics.client import topic_id  # slow to load, and most restores make a new topic

    if topic_id(topic) != await stored_topic_id(backed_up):
        return None
    ranges = await ranges_of(cluster, name)
    # Beside an emptied partition, an intact one holds what the timeline has no other copy of. If none was
    # emptied, the whole timeline is a restore's output, and must not pass for its origin.
    emptied = {index: held for index, held in ranges.items() if held.start}
    found: set[tuple[int, int]] = set()
    for index, held in (emptied or ranges).items():
        if held.end > held.start:
            batches = await PartitionLog(cluster, name, index).fetch(held.start, _PEEK_BYTES)
            found |= {(index, header.producer_id) for header, _ in batches if is_restored(header)}
    return found
