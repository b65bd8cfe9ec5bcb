"""Redpanda's batches as the archive sees them."""

from collections.abc import Iterator

from logkeel.archive.objects.runs import Batch
from logkeel.formats.redpanda.batch import BatchHeader, walk
from logkeel.formats.redpanda.files import SNAPSHOT, segment_name


def batch_of(header: BatchHeader, data: memoryview) -> Batch:
    return Batch(header.base_offset, header.end_offset, header.record_count, header.max_timestamp, data)


class RedpandaFraming:
    name = "redpanda-v1"
    segment_per_epoch = True

    def split(self, data: bytes, *, check: bool = False) -> Iterator[Batch]:
        return (batch_of(header, batch) for header, batch in walk(data, check_crc=check))

    def restore_start(self, data: bytes) -> int | None:
        return None  # only the controller log has this framing

    def segment_name(self, base_offset: int, epoch: int) -> str:
        return segment_name(base_offset, epoch)

    def snapshot_name(self, end_offset: int, epoch: int) -> str:
        return SNAPSHOT
