"""From the bytes of a Fetch to a run. No I/O, and no work per record."""

from dataclasses import dataclass

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Run
from logkeel.errors import MalformedData
from logkeel.formats.kafka.batch import TRANSACTIONAL, walk


@dataclass(frozen=True, slots=True, kw_only=True)
class Scanned:
    run: Run
    holes_end: int
    """Compaction has removed nothing from the run at or after this offset; 0 if nothing at all."""
    fault: str | None
    """What is wrong with the batch after the run."""
    transactional: bool


def scan(data: bytes | memoryview, span: Span, *, limit: int | None = None, check: bool = True) -> Scanned:
    """The whole, sound batches that end inside `span`, up to `limit` bytes but at least one.

    The run starts with the span even where compaction has left no batch there, and earlier if its first batch
    does. It ends with its last batch.
    """
    epochs: list[tuple[int, int]] = []
    start = end = span.start
    skipped = size = records = holes_end = attributes = 0
    low, high = 2**63, -(2**63)
    epoch = fault = None
    stop, most = span.end, len(data) if limit is None else limit
    try:
        for header, batch in walk(data, check_crc=check, allow_torn_tail=True):
            base, width = header.base_offset, header.last_offset_delta + 1
            if not size and base + width <= start:
                skipped += len(batch)
                continue
            if size and base < end:
                raise MalformedData(f"a batch at offset {base} follows one that ends at {end}")
            if base + width > stop or (size and size + len(batch) > most):
                break
            if header.record_count < width:
                holes_end = base + width
            elif base > end:
                holes_end = base
            if header.leader_epoch != epoch:
                epoch = header.leader_epoch
                epochs.append((epoch, base))
            timestamp = header.max_timestamp
            if timestamp < low:
                low = timestamp
            if timestamp > high:
                high = timestamp
            end = base + width
            size += len(batch)
            records += header.record_count
            attributes |= header.attributes
    except MalformedData as error:
        fault = str(error)
    run = Run(
        partition=span.partition,
        start=min(start, epochs[0][1]) if epochs else start,
        end=end,
        data=bytes(data[skipped : skipped + size]),
        records=records,
        epochs=tuple(epochs),
        timestamps=(low, high) if epochs else None,
    )
    return Scanned(run=run, holes_end=holes_end, fault=fault, transactional=bool(attributes & TRANSACTIONAL))
