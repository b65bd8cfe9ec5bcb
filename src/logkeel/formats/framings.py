"""Every batch format that a backup can hold."""

from typing import Protocol

from logkeel.archive.objects.runs import BatchFormat
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.formats.redpanda.framing import RedpandaFraming


class Framing(BatchFormat, Protocol):
    """A batch format, and how the system that writes it names its files."""

    @property
    def segment_per_epoch(self) -> bool:
        """Whether a new epoch must start a new file."""

    def segment_name(self, base_offset: int, epoch: int) -> str: ...

    def snapshot_name(self, end_offset: int, epoch: int) -> str:
        """Where several snapshots get one name, the system keeps only the newest."""


FRAMINGS: tuple[Framing, ...] = (KafkaFraming(), RedpandaFraming())


def framing_of(batch_format: BatchFormat) -> Framing:
    return next(framing for framing in FRAMINGS if framing.name == batch_format.name)
