"""How the batches of a restore are known, with no state outside the topic.

An idempotent producer may start at any epoch. Clients start at 0, so these serve as a signature.
"""

import struct

from logkeel.formats.kafka.batch import HEADER, LENGTH_END, BatchHeader, read_header
from logkeel.formats.kafka.records import read_records

DATA_EPOCH = 0x4C4B
LAST_EPOCH = 0x4C4C
"""In a partition that was emptied, a restore's last batch shows by this that it was not interrupted."""
SOLE_EPOCH = 0x4C4D
"""The same, where the last batch is also the first."""
FINISHING_EPOCHS = (LAST_EPOCH, SOLE_EPOCH)
FILLER_EPOCH = 0x4C46
"""Of markers and records that only use up offsets."""

_LENGTH_AND_EPOCH = struct.Struct(">8xi39xh")


def is_restored(header: BatchHeader) -> bool:
    return DATA_EPOCH <= header.producer_epoch <= SOLE_EPOCH and not header.is_transactional


def begins_restore(header: BatchHeader) -> bool:
    return is_restored(header) and header.producer_epoch != LAST_EPOCH and not header.base_sequence


def last_restore_start(data: bytes) -> int | None:
    """The offset of the last batch that begins a restore. All that is stored passes here, so it is lean."""
    found, position, last = None, 0, len(data) - HEADER.size
    while position <= last:
        length, epoch = _LENGTH_AND_EPOCH.unpack_from(data, position)
        if epoch >= DATA_EPOCH and begins_restore(header := read_header(data, position)):
            found = header.base_offset
        position += max(length, 0) + LENGTH_END
    return found


def is_null_filler(header: BatchHeader, batch: memoryview) -> bool:
    """A restore deletes these again, but a daemon may capture them first.

    The epoch alone is too weak a reason to drop records: that of a transactional producer rises all the time.
    """
    if header.producer_epoch != FILLER_EPOCH or header.is_transactional:
        return False
    return all(record.key is None and record.value is None for record in read_records(batch))
