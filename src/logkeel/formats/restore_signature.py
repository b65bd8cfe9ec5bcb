"""How the batches of a restore are known, with no state outside the topic.

An idempotent producer may start at any epoch. Clients start at 0, so these two serve as a signature.
"""

from logkeel.formats.kafka_batch import BatchHeader
from logkeel.formats.kafka_records import read_records

DATA_EPOCH = 0x4C4B
FILLER_EPOCH = 0x4C46
"""Of markers and records that only use up offsets."""


def is_null_filler(header: BatchHeader, batch: memoryview) -> bool:
    """A restore deletes these again, but a daemon may capture them first.

    The epoch alone is too weak a reason to drop records: that of a transactional producer rises all the time.
    """
    if header.producer_epoch != FILLER_EPOCH or header.is_transactional:
        return False
    return all(record.key is None and record.value is None for record in read_records(batch))
