"""One pass over a topic's backup, which checks it and learns what the plan needs."""

from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, field

from crc32c import crc32c

from logkeel.archive.objects.ranges import Offsets
from logkeel.base.progress_bar import ProgressBar
from logkeel.formats.kafka.batch import BatchHeader, walk
from logkeel.formats.kafka.transactions import OpenTransaction, Transactions
from logkeel.replay.selection import Selection
from logkeel.replay.topic_records import raw_runs


@dataclass(slots=True, kw_only=True)
class PartitionSurvey:
    """Of the batches that reach past the start that was asked for."""

    first: int | None = None
    size: int = 0
    checksum: int = 0
    epochs: list[tuple[int, int]] = field(default_factory=list)
    epoch_before: int | None = None
    """Of the batch that ends at the start."""
    ended: set[int] = field(default_factory=set)
    """The producers that have a marker. Kept only where remote segments come first."""
    inherited: list[OpenTransaction] = field(default_factory=list)
    """Open at the start. Empty if the backup stops short of that: they may have been committed since."""
    open: list[OpenTransaction] = field(default_factory=list)
    """Open at the cut."""

    def add(self, header: BatchHeader, batch: memoryview) -> None:
        if self.first is None:
            self.first = header.base_offset
        if header.leader_epoch > (self.epochs[-1][0] if self.epochs else -1):
            self.epochs.append((header.leader_epoch, header.base_offset))
        self.size += header.size
        self.checksum = crc32c(batch, self.checksum)


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    partitions: Mapping[int, PartitionSurvey]
    highest_producer_id: int
    undecided_records: int


async def survey(selection: Selection, starts: Offsets, bar: ProgressBar, *, tiered: bool) -> Survey:
    partitions = {number: PartitionSurvey() for number in selection.ends}
    whole, before, highest = Transactions(), Transactions(), -1
    cursors: dict[int, int] = {}
    bar.begin(f"Reading {selection.timeline}", selection.width)
    async with aclosing(raw_runs(selection, whole)) as runs:
        async for run in runs:
            found, start = partitions[run.partition], starts.get(run.partition, 0)
            if cursors.get(run.partition, run.start) < run.start <= start:
                before.pass_hole(run.partition, run.start)
            cursors[run.partition] = run.end
            for header, batch in walk(run.data, check_crc=False):
                highest = max(highest, header.producer_id)
                if header.end_offset > start:
                    found.add(header, batch)
                    if tiered and header.is_control:
                        found.ended.add(header.producer_id)
                elif tiered and header.is_transactional:
                    before.observe(run.partition, header, batch)
                if header.end_offset == start:
                    found.epoch_before = header.leader_epoch
            bar.advance(run.width)
    for transaction in before.open:
        found = partitions[transaction.partition]
        if found.epoch_before is not None:
            found.inherited.append(transaction)
    for transaction in whole.open:
        partitions[transaction.partition].open.append(transaction)
    return Survey(
        partitions=partitions,
        highest_producer_id=highest,
        undecided_records=sum(transaction.records for transaction in whole.undecided),
    )
