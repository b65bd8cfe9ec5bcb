"""Which of a topic's transactional batches count. No I/O.

Invariants:
- A transactional batch is committed only if its producer's next marker in the partition says so.
- Where that marker may lie in offsets that were not seen, the outcome is unknown and counts as aborted.
- Memory grows with the aborted and open transactions alone.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace

from logkeel.formats.kafka.batch import BatchHeader
from logkeel.formats.kafka.records import ControlType, control_type_of, read_records


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenTransaction:
    partition: int
    producer_id: int
    producer_epoch: int
    first_offset: int
    records: int


class Transactions:
    """Is shown every transactional batch of a topic, markers included, in each partition's order."""

    def __init__(self) -> None:
        self.aborted_records = 0
        self.undecided: list[OpenTransaction] = []
        """Their markers may be among offsets that the backup lacks."""
        self._open: dict[tuple[int, int], OpenTransaction] = {}
        self._void: dict[tuple[int, int], array[int]] = {}
        """By partition and producer: the start and end of each void range in turn."""

    @property
    def open(self) -> list[OpenTransaction]:
        """Those that no marker has ended so far."""
        return sorted(self._open.values(), key=lambda found: (found.partition, found.first_offset))

    def observe(self, partition: int, header: BatchHeader, batch: bytes | memoryview) -> None:
        key = (partition, header.producer_id)
        current = self._open.get(key)
        if not header.record_count:  # the cleaner keeps bare headers, of markers too
            return
        if header.is_control:
            kind = control_type_of(next(read_records(batch)))
            if current and kind in (ControlType.COMMIT, ControlType.ABORT):
                del self._open[key]
                if kind == ControlType.ABORT:
                    self.aborted_records += current.records
                    self._make_void(current, header.base_offset)
        elif current and current.producer_epoch == header.producer_epoch:
            self._open[key] = replace(current, records=current.records + header.record_count)
        else:
            if current:  # a new epoch always follows a marker, which compaction has since removed
                self._give_up(current, header.base_offset)
            self._open[key] = OpenTransaction(
                partition=partition,
                producer_id=header.producer_id,
                producer_epoch=header.producer_epoch,
                first_offset=header.base_offset,
                records=header.record_count,
            )

    def pass_hole(self, partition: int, end: int) -> None:
        """The offsets just below `end` were not seen."""
        for transaction in self.open:
            if transaction.partition == partition:
                self._give_up(transaction, end)

    def commit(self, keys: Iterable[tuple[int, int]]) -> None:
        """By partition and producer: these open ones are known to have been committed."""
        for key in keys:
            self._open.pop(key, None)

    def committed(self, partition: int, header: BatchHeader) -> bool:
        """Whether a transactional batch counts. Ask only once everything has been observed."""
        key = (partition, header.producer_id)
        if (current := self._open.get(key)) and header.base_offset >= current.first_offset:
            return False
        return bisect_right(self._void.get(key, ()), header.base_offset) % 2 == 0

    def _give_up(self, transaction: OpenTransaction, end: int) -> None:
        del self._open[transaction.partition, transaction.producer_id]
        self.undecided.append(transaction)
        self._make_void(transaction, end)

    def _make_void(self, transaction: OpenTransaction, end: int) -> None:
        key = (transaction.partition, transaction.producer_id)
        self._void.setdefault(key, array("q")).extend((transaction.first_offset, end))
