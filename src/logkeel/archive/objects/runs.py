"""Runs of raw batches, and how copies of them are cut, compared and joined.

Invariants:
- Every batch of a run lies wholly inside its span. Compaction may have left offsets without a batch.
- Two copies of a controller log agree only if their batches are identical. Two copies of a topic agree
  if batches that overlap have the same range and epoch; of those, the one with more records is kept.
"""

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple, Protocol

from logkeel.archive.objects.ranges import Span
from logkeel.errors import BackupDamaged

Epochs = tuple[tuple[int, int], ...]
"""Each leader epoch (or term) with its first offset, in log order."""


class Batch(NamedTuple):
    start: int
    end: int
    records: int
    timestamp: int
    data: memoryview


class BatchFormat(Protocol):
    """All that the archive knows about the bytes it stores."""

    @property
    def name(self) -> str: ...

    def split(self, data: bytes, *, check: bool = False) -> Iterator[Batch]:
        """The batches in `data`. `check` verifies their own checksums too. Raises `MalformedData`."""

    def restore_start(self, data: bytes) -> int | None:
        """The offset of the last batch in `data` with which a restore of a topic began."""


class Mark(NamedTuple):
    """At `time` (ms), the offsets below `end` were known to be committed."""

    end: int
    time: int
    live: bool
    """The offsets since the previous mark were seen as they were committed, and not in a catch-up."""


class Disagreement(BackupDamaged):
    """Two copies of a log hold different batches at one offset."""

    def __init__(self, message: str, span: Span) -> None:
        super().__init__(message)
        self.span = span


@dataclass(frozen=True, slots=True, kw_only=True)
class Run(Span):
    """Consecutive batches of one partition, byte for byte as the cluster holds them."""

    data: bytes = b""
    records: int = 0
    epochs: Epochs = ()
    timestamps: tuple[int, int] | None = None
    """The lowest and highest of the batches' own timestamps, in ms."""
    marks: tuple[Mark, ...] = ()

    def epoch_at(self, offset: int) -> int:
        return epoch_at(self.epochs, offset)


Chain = Sequence[Run]
"""Runs of one partition, each of which starts where the one before it ends."""


def epoch_at(epochs: Epochs, offset: int) -> int:
    """The epoch that holds `offset`, or -1 if it precedes them all."""
    index = bisect_right(epochs, offset, key=lambda entry: entry[1])
    return epochs[index - 1][0] if index else -1


def run_of(span: Span, batches: Iterable[tuple[Batch, int]], marks: tuple[Mark, ...] = ()) -> Run:
    """A run from batches and their epochs. The span grows to hold them."""
    data = bytearray()
    epochs: list[tuple[int, int]] = []
    records, end, low, high = 0, span.end, 2**63, -(2**63)
    for batch, epoch in batches:
        if not epochs or epochs[-1][0] != epoch:
            epochs.append((epoch, batch.start))
        data += batch.data
        records += batch.records
        end, low, high = max(end, batch.end), min(low, batch.timestamp), max(high, batch.timestamp)
    return Run(
        partition=span.partition,
        start=min(span.start, epochs[0][1]) if epochs else span.start,
        end=end,
        data=bytes(data),
        records=records,
        epochs=tuple(epochs),
        timestamps=(low, high) if epochs else None,
        marks=marks,
    )


def cut(run: Run, start: int, end: int, batch_format: BatchFormat) -> Run:
    """The batches of `run` that reach into [start, end), whole."""
    if start <= run.start and run.end <= end:
        return run
    span = Span(partition=run.partition, start=max(start, run.start), end=min(end, run.end))
    piece = run_of(span, _batches(run, batch_format, span))
    marks = []
    for mark in run.marks:
        if mark.end > piece.start:
            marks.append(mark._replace(end=min(mark.end, piece.end)))
            if mark.end >= piece.end:
                break
    return replace(piece, marks=tuple(marks))


def join(runs: Iterable[Run], batch_format: BatchFormat, *, exact: bool) -> list[Run]:
    """One run per partition from runs that adjoin or overlap. Raises `Disagreement`."""
    return [
        replace(outline(chain), data=b"".join(run.data for run in chain))
        for chain in line_up(runs, batch_format, exact=exact)
    ]


def line_up(runs: Iterable[Run], batch_format: BatchFormat, *, exact: bool) -> list[Chain]:
    """Like `join`, but without copying each partition's bytes into one piece."""
    chains: list[Chain] = []
    ordered = sorted(runs, key=lambda run: (run.partition, run.start, run.end))
    for _, group in groupby(ordered, key=lambda run: run.partition):
        copies = list(group)
        chain = [_overlay(cluster, batch_format, exact) for cluster in _overlapping(copies)]
        for before, after in pairwise(chain):
            if before.end != after.start:
                raise ValueError(f"runs do not adjoin: {before.end} is followed by {after.start}")
            check_succession(before, after, exact=exact)
        chains.append(chain or copies[-1:])
    return chains


def outline(chain: Chain) -> Run:
    """The chain as one run, less its bytes."""
    if len(chain) == 1:
        return replace(chain[0], data=b"")
    entries = (entry for run in chain for entry in run.epochs)
    times = [run.timestamps for run in chain if run.timestamps]
    return Run(
        partition=chain[0].partition,
        start=chain[0].start,
        end=chain[-1].end,
        records=sum(run.records for run in chain),
        epochs=tuple(next(same) for _, same in groupby(entries, key=lambda entry: entry[0])),
        timestamps=(min(low for low, _ in times), max(high for _, high in times)) if times else None,
        marks=tuple(mark for run in chain for mark in run.marks),
    )


def holds(container: Run, other: Run, batch_format: BatchFormat, *, exact: bool) -> bool:
    """Whether `container` has every record that `other` has where they overlap. Raises `Disagreement`."""
    if not container.overlaps(other):
        return True
    if other.data:
        # Batches carry their offsets, so finding the bytes finds the place, without a walk in Python.
        same_epochs = all(container.epoch_at(first) == epoch for epoch, first in other.epochs)
        if same_epochs and other.data in container.data:
            return True
    start, end = max(container.start, other.start), min(container.end, other.end)
    own = cut(container, start, end, batch_format)
    return _overlay([own, cut(other, start, end, batch_format)], batch_format, exact).records == own.records


def _batches(run: Run, batch_format: BatchFormat, span: Span) -> Iterator[tuple[Batch, int]]:
    for batch in batch_format.split(run.data):
        if batch.start >= span.end:
            return
        if batch.end > span.start:
            yield batch, run.epoch_at(batch.start)


def _overlapping(runs: Sequence[Run]) -> Iterator[list[Run]]:
    cluster: list[Run] = []
    end = 0
    for run in runs:
        if not run.width:
            continue
        if cluster and run.start >= end:
            yield cluster
            cluster = []
        cluster.append(run)
        end = max(end, run.end)
    if cluster:
        yield cluster


def _overlay(copies: Sequence[Run], batch_format: BatchFormat, exact: bool) -> Run:
    if len(copies) == 1:
        return copies[0]
    partition = copies[0].partition

    def chosen() -> Iterator[tuple[Batch, int]]:
        streams = [_batches(run, batch_format, run) for run in copies]
        end = 0
        merged = heapq.merge(*streams, key=lambda found: found[0].start)
        for start, group in groupby(merged, key=lambda found: found[0].start):
            rivals = list(group)
            best, epoch = max(rivals, key=lambda found: found[0].records)
            differ = any(
                (rival.end, rival_epoch) != (best.end, epoch) or (exact and rival.data != best.data)
                for rival, rival_epoch in rivals
                if rival is not best
            )
            if differ or start < end:
                raise Disagreement(
                    f"they hold different batches at offset {start} of partition {partition}",
                    Span(partition=partition, start=start, end=start + 1),
                )
            end = best.end
            yield best, epoch

    span = Span(partition=partition, start=min(r.start for r in copies), end=max(r.end for r in copies))
    return run_of(span, chosen(), _earliest(mark for run in copies for mark in run.marks))


def check_succession(before: Run, after: Run, *, exact: bool) -> None:
    """A controller log's epochs never fall, so two runs where they do are of different histories."""
    if exact and before.epochs and after.epochs and after.epochs[0][0] < before.epochs[-1][0]:
        raise Disagreement(
            f"the epoch falls at offset {after.start}",
            Span(partition=after.partition, start=before.end - 1, end=after.start + 1),
        )


def _earliest(marks: Iterable[Mark]) -> tuple[Mark, ...]:
    """For each offset, the first time that any writer saw it committed."""
    kept: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: (-mark.end, mark.time)):
        if not kept or mark.time < kept[-1].time:
            kept.append(mark)
        elif not mark.live and mark.end < kept[-1].end:
            kept[-1] = kept[-1]._replace(live=False)
    return tuple(reversed(kept))
