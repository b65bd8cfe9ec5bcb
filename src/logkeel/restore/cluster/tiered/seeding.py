"""Which remote segments a rebuilt tiered partition serves, and what its replicas must hold for that. No I/O.

A leader deletes a remote segment that it knows of if
  a. an earlier deletion of it is unfinished,
  b. all its epochs precede the first in the replica's epoch checkpoint,
  c. it ends below the log start, or
  d. retention has expired it.
It cannot delete one that it does not know of. Invariants of a seed, which rule out a to c:
- Its segments are finished uploads of one history, and each reaches past the log start. The rebuilt
  `__remote_log_metadata` tells of no others.
- Its epochs are those of these segments, from the log start on.
- Its segments ascend. Brokers look an offset up in the segment that starts closest below it, and where two
  hold the start of an epoch, in the one announced last.
- Its end is below no offset of that history, so none is given out again, even if a segment is missing.
- Every offset from the log start to the local log is announced. A broker answers "out of range" for any
  other, which sends a consumer back to the start for ever. So a segment is announced as reaching across a
  hole behind it, and reads pass over that as over compacted offsets.
Retention (d) is suspended in cluster_state.py.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from logkeel.archive.objects.runs import Epochs, epoch_at
from logkeel.restore.cluster.tiered.remote_records import SegmentState
from logkeel.restore.cluster.tiered.remote_segments import Segment


@dataclass(frozen=True, slots=True, kw_only=True)
class Seed:
    segments: tuple[Segment, ...]
    log_start: int
    local_start: int
    end: int
    """Above `local_start` if the last segments are missing."""
    epochs: Epochs

    @property
    def holes(self) -> list[tuple[int, int]]:
        """Offsets between the log start and the local log that no segment holds."""
        return [(a.end, b.start) for a, b in pairwise(self.segments) if a.end < b.start]

    def announcements(self) -> Iterator[bytes]:
        starts = (*(segment.start for segment in self.segments[1:]), self.local_start)
        for segment, next_start in zip(self.segments, starts, strict=False):
            yield from segment.announcement(max(segment.end, next_start))


def plan_seed(
    segments: Iterable[Segment],
    *,
    deleted_up_to: Mapping[int, int],
    log_start: int,
    missing: Collection[str] = (),
    at: int | None = None,
) -> Seed:
    """`log_start` is the last one seen, which may lag. `at` leaves out what was written after that moment."""
    finished = [segment for segment in segments if segment.state == SegmentState.COPY_FINISHED]
    chain = _newest_history(finished) if at is None else _history_at(finished, at)
    history = _epochs_of(chain)
    # A deleted segment shows that the log start had passed it, unless an unclean election had cut it off.
    newest = max(deleted_up_to, default=-1)
    passed = (
        end
        for epoch, end in deleted_up_to.items()
        if (epoch_at(history, end - 1) <= epoch if chain else epoch == newest)
    )
    log_start = max([log_start, *passed])
    end = max([log_start, *(last.end for last in chain[-1:])])
    if any(segment.id in missing for segment in chain):
        # Another upload of the same history may hold those offsets.
        chain = _newest_history([s for s in finished if s.id not in missing and _within(s, history, end)])
    ends = [*(min(a.end, b.start) for a, b in pairwise(chain)), *(last.end for last in chain[-1:])]
    kept = tuple(segment for segment, reach in zip(chain, ends, strict=True) if reach > log_start)
    if not kept:
        return Seed(segments=(), log_start=end, local_start=end, end=end, epochs=())
    log_start, epochs = max(log_start, kept[0].start), _epochs_of(kept)
    return Seed(
        segments=kept,
        log_start=log_start,
        local_start=kept[-1].end,
        end=end,
        epochs=((epoch_at(epochs, log_start), log_start), *(row for row in epochs if row[1] > log_start)),
    )


def _within(segment: Segment, history: Epochs, end: int) -> bool:
    return segment.end <= end and epoch_at(history, segment.start) == segment.epochs[0][0]


def _history_at(segments: Sequence[Segment], at: int) -> list[Segment]:
    """An upload after the moment still counts if its records are all older, and it follows without a hole."""
    chain = _newest_history(
        [s for s in segments if min(s.record.event_timestamp, s.record.max_timestamp) <= at]
    )
    while any(segment.record.event_timestamp > at for segment in chain[-1:]):
        late = [index for index, (a, b) in enumerate(pairwise(chain), 1) if a.end < b.start]
        if not late or chain[late[-1]].record.event_timestamp <= at:
            break
        del chain[late[-1] :]
    return chain


def _newest_history(segments: Sequence[Segment]) -> list[Segment]:
    """Walks back from the segment with the newest epoch, since a later leader overrules an earlier one.

    A segment that an unclean election cut in two stays, for its first part.
    """
    if not segments:
        return []
    chain = [max(segments, key=lambda s: (s.epochs[-1][0], s.end, -s.start, s.id))]
    waiting = sorted(segments, key=lambda segment: (segment.end, -segment.start, segment.id))
    reaching: list[Segment] = []
    while True:
        epoch, cursor = chain[-1].epochs[0]
        while waiting and waiting[-1].end >= cursor:
            reaching.append(waiting.pop())
        reaching = [segment for segment in reaching if segment.start < cursor]
        if fitting := [segment for segment in reaching if epoch_at(segment.epochs, cursor - 1) <= epoch]:
            chain.append(
                max(fitting, key=lambda s: (s.end == cursor, epoch_at(s.epochs, cursor - 1), -s.start))
            )
            continue
        while waiting and waiting[-1].epochs[-1][0] > epoch:
            reaching.append(waiting.pop())
        if not waiting:
            return chain[::-1]
        chain.append(waiting.pop())


def _epochs_of(chain: Sequence[Segment]) -> Epochs:
    rows: list[tuple[int, int]] = []
    for segment in chain:
        while rows and rows[-1][1] >= segment.start:
            rows.pop()
        rows += (row for row in segment.epochs if not rows or row[0] > rows[-1][0])
    return tuple(rows)
