"""Joining a partition's remote segments, its backed-up batches and the batches that a restore adds. No I/O.

Invariants:
- No transaction is open at the end. Its coordinator is gone, so it would hold back read_committed for ever.
- Added batches bear a leader epoch that no earlier cluster has used. So a daemon never takes them for
  offsets that it has already stored.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from logkeel.formats.kafka.partition_files import ProducerEntry, encode_producers
from logkeel.formats.kafka.records import Record, build_batch, build_marker
from logkeel.formats.kafka.transactions import OpenTransaction
from logkeel.restore.cluster.plan import PartitionLog
from logkeel.restore.cluster.survey import PartitionSurvey
from logkeel.restore.cluster.tiered.seeding import Seed

_RECORDS_PER_BATCH = 100
_WIDEST_BATCH = 2**31 - 1


def continues(seed: Seed, found: PartitionSurvey) -> bool:
    """Whether the backed-up batches are of the same history as the remote segments."""
    if not seed.segments:
        return True
    last = seed.epochs[-1][0]
    if found.first is None:
        return found.epoch_before in (None, last)
    return (
        found.first >= seed.local_start and found.epoch_before in (None, last) and found.epochs[0][0] >= last
    )


def join(
    number: int,
    seed: Seed,
    found: PartitionSurvey,
    cut: int,
    inherited: Sequence[OpenTransaction],
    *,
    commits: Collection[int] = (),
    epoch: int,
    now: int,
) -> tuple[PartitionLog, int]:
    """The log, and how many transactions it aborts.

    `inherited` are open where the remote segments end. `commits` are producers whose open one is committed.
    """
    epochs = list(seed.epochs)
    for each, first in found.epochs:
        if not epochs or each > epochs[-1][0]:
            epochs.append((each, max(first, seed.local_start) if epochs else seed.local_start))
    end = seed.local_start if found.first is None and seed.segments else max(cut, seed.local_start)
    start = seed.log_start if seed.segments or found.first is not None else end
    log = PartitionLog(
        number=number,
        log_start=start,
        local_start=max(start, seed.local_start),
        tail_start=end,
        end=end,
        epochs=tuple(epochs),
        producers=encode_producers([_entry(each, now) for each in inherited]) if inherited else b"",
        checksum=found.checksum,
        remote_segments=tuple(segment.id for segment in seed.segments),
    )
    while log.end < seed.end:  # a batch without records keeps the offsets of missing segments taken
        log = with_leap(log, min(seed.end - log.end, _WIDEST_BATCH), epoch)
    unfinished = {each.producer_id: each for each in inherited if each.producer_id not in found.ended}
    unfinished |= {each.producer_id: each for each in found.open if found.first is not None}
    markers = (
        build_marker(
            commit=each.producer_id in commits,
            offset=offset,
            timestamp=now,
            producer_id=each.producer_id,
            producer_epoch=each.producer_epoch,
            leader_epoch=epoch,
        )
        for offset, each in enumerate(unfinished.values(), log.end)
    )
    return _appended(log, b"".join(markers), log.end + len(unfinished), epoch), len(
        unfinished.keys() - commits
    )


def with_records(
    log: PartitionLog, pairs: Iterable[tuple[bytes | None, bytes | None]], *, epoch: int, now: int
) -> PartitionLog:
    """The log with these keys and values at its end."""
    records = (Record(offset, now, key, value) for offset, (key, value) in enumerate(pairs, log.end))
    batches, end = [], log.end
    while chunk := list(islice(records, _RECORDS_PER_BATCH)):
        batches.append(build_batch(chunk, leader_epoch=epoch))
        end += len(chunk)
    return _appended(log, b"".join(batches), end, epoch)


def with_leap(log: PartitionLog, offsets: int, epoch: int) -> PartitionLog:
    """The log with that many offsets taken at its end, by a batch without records."""
    end = log.end + offsets
    return _appended(
        log, build_batch([], base_offset=log.end, end_offset=end, leader_epoch=epoch), end, epoch
    )


def empty_log(number: int) -> PartitionLog:
    return PartitionLog(number=number, log_start=0, local_start=0, tail_start=0, end=0)


def _appended(log: PartitionLog, batches: bytes, end: int, epoch: int) -> PartitionLog:
    if not batches:
        return log
    epochs = log.epochs if log.tail else (*log.epochs, (epoch, log.end))
    return replace(log, tail=log.tail + batches, end=end, epochs=epochs)


def _entry(transaction: OpenTransaction, now: int) -> ProducerEntry:
    """Kafka needs the transaction's first offset, to index it as aborted. It needs no last batch."""
    return ProducerEntry(
        id=transaction.producer_id,
        epoch=transaction.producer_epoch,
        last_sequence=-1,
        last_offset=-1,
        offset_delta=0,
        timestamp=now,
        coordinator_epoch=-1,
        transaction_start=transaction.first_offset,
    )
