"""Kafka's batches as the archive sees them."""

from collections.abc import Iterator

from logkeel.archive.objects.runs import Batch
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.kraft_files import segment_name, snapshot_name
from logkeel.formats.kafka.restore_signature import last_restore_start


class KafkaFraming:
    name = "kafka-v2"
    segment_per_epoch = False

    def split(self, data: bytes, *, check: bool = False) -> Iterator[Batch]:
        for header, batch in walk(data, check_crc=check):
            yield Batch(
                header.base_offset, header.end_offset, header.record_count, header.max_timestamp, batch
            )

    def restore_start(self, data: bytes) -> int | None:
        return last_restore_start(data)

    def segment_name(self, base_offset: int, epoch: int) -> str:
        return segment_name(base_offset)

    def snapshot_name(self, end_offset: int, epoch: int) -> str:
        return snapshot_name(end_offset, epoch)
