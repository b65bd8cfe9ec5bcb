"""Which batches of a node's KRaft log are committed. No I/O.

Kafka never writes its high watermark down, and a node can hold a suffix that will be truncated although it
lies below the leader's high watermark and passes every check. So:

1. Ask the leader for its epoch E and its high watermark H.
2. Then find a local batch of epoch E or later, ending at W. The local log matches that leader's up to W,
   so everything below min(H, W) is committed, and stays as it is.
3. Only then read the batches to release: what was read earlier may have been truncated since.
"""

import struct
from dataclasses import dataclass

from crc32c import crc32c

from logkeel.archive.objects.runs import Run
from logkeel.formats.kafka.batch import CONTROL, CRC_START, HEADER, LENGTH_END, MAGIC, MAX_BATCH_BYTES
from logkeel.formats.kafka.kraft_files import NOOP_BATCH_BYTES, NOOP_RECORD

_FIELDS = struct.Struct(">qiibIhi8xq14xi")


@dataclass(frozen=True, slots=True, kw_only=True)
class LeaderAnswer:
    """What the leader said."""

    epoch: int
    high_watermark: int
    asked_at: float


@dataclass(frozen=True, slots=True, kw_only=True)
class CommittedBatches:
    run: Run
    changes: int
    """How many offsets are not no-ops."""
    changed_at: int | None
    """The timestamp of the first of them, in ms."""
    last_batch: tuple[int, int] | None
    """The base offset of the run's last batch, and its place in the bytes."""
    fault: str | None
    """What is wrong with the batch after the run, if that is why it ends."""


def proved_end(answer: LeaderAnswer, *, local_epoch: int, local_end: int) -> int:
    """The committed end that a local batch proves, if it was found after the answer came."""
    return min(answer.high_watermark, local_end) if local_epoch >= answer.epoch else 0


def release(
    data: bytes, *, start: int, end: int, epoch_before: int | None, leader_epoch: int
) -> CommittedBatches:
    """The sound batches at the front of `data`, from offset `start` and wholly below `end`.

    A CRC leaves out the offset and the epoch, so those are checked against the batch before: offsets run
    on, and the epoch rises only with a control batch, as every leader begins with one.
    """
    view, size, unpack, header_size = memoryview(data), len(data), _FIELDS.unpack_from, HEADER.size
    place, offset, epoch = 0, start, epoch_before
    records = changes = last_place = last_offset = 0
    low, high = 2**63, -(2**63)
    epochs: list[tuple[int, int]] = []
    changed_at = fault = None
    while offset < end and place + header_size <= size:
        base, length, batch_epoch, magic, crc, attributes, delta, timestamp, count = unpack(view, place)
        after = place + LENGTH_END + length
        if base != offset or magic != MAGIC or not header_size - LENGTH_END <= length <= MAX_BATCH_BYTES:
            fault = "has a damaged header"
            break
        if after > size:
            break
        if crc32c(view[place + CRC_START : after]) != crc:
            fault = "fails its CRC"
            break
        if delta < 0 or base + delta >= end:
            break
        if batch_epoch != epoch or not epochs:
            sound = epoch is None or batch_epoch == epoch or (batch_epoch > epoch and attributes & CONTROL)
            if not sound or not 0 <= batch_epoch <= leader_epoch:
                fault = f"has the impossible epoch {batch_epoch}"
                break
            epoch = batch_epoch
            epochs.append((batch_epoch, base))
        if after - place != NOOP_BATCH_BYTES or not data.startswith(NOOP_RECORD, place + header_size):
            changes += delta + 1
            if changed_at is None:
                changed_at = timestamp
        if timestamp > high:
            high = timestamp
        if timestamp < low:
            low = timestamp
        records += count
        last_place, last_offset, place, offset = place, base, after, base + delta + 1
    return CommittedBatches(
        run=Run(
            partition=0,
            start=start,
            end=offset,
            data=data[:place],
            records=records,
            epochs=tuple(epochs),
            timestamps=(low, high) if place else None,
        ),
        changes=changes,
        changed_at=changed_at,
        last_batch=(last_offset, last_place) if place else None,
        fault=fault,
    )
