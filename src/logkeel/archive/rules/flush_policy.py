"""When a part is written, and which of several daemons writes it. No I/O.

- A change is written at once after a quiet spell, then at most once per flush interval.
- No-ops alone wait for the no-op interval, or for a snapshot. A catch-up waits until it fills a segment.
- A standby lets the same moment pass by the takeover time before it looks at the store. It takes over only
  for data that was already due when that listing began.

Daemons coordinate only to save requests. Any answer here is safe: at worst, a copy is written twice.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from logkeel.archive.objects.keys import Name

MIB = 2**20
LONGEST_HEARTBEAT_INTERVAL = 540.0
"""With a write's retries and the three minutes of the alert, a store that refuses is known within 15."""
_CATCH_UP_TIMEOUT = 2.0


@dataclass(frozen=True, slots=True, kw_only=True)
class FlushPolicy:
    """All times are seconds. config/ gives the reason for each default."""

    flush_interval: float = 0.25
    noop_interval: float = 300.0
    takeover_after: float = 2.0
    gap_wait: float = 5.0
    """How long peers get to fill offsets that this source has dropped, before a gap is recorded."""
    segment_bytes: int = 16 * MIB
    """A segment with this many bytes of batches is full, and is not merged again."""
    consolidate_interval: float = 300.0
    grace: float = 600.0
    allow_delete: bool = True
    side_interval: float = 2.0
    """How often the source is asked for new snapshots and side files."""

    @property
    def worth_an_object(self) -> int:
        """This many bytes of a topic's batches get an object of their own, and do not stay in a journal."""
        return self.segment_bytes // 4

    @property
    def heartbeat_interval(self) -> float:
        return min(2 * self.consolidate_interval, LONGEST_HEARTBEAT_INTERVAL)


@dataclass(frozen=True, slots=True, kw_only=True)
class Pending:
    """What waits to be written. Times are when it was read, on the monotonic clock."""

    oldest: float
    oldest_change: float | None
    full: bool
    """It fills a segment, or all the memory that it may have."""
    catching_up: bool
    behind_snapshot: bool
    """A stored snapshot lies past the stored log, which cannot be checked against it until it gets there."""


def flush_due(pending: Pending, policy: FlushPolicy, *, last_flush: float, standby: bool) -> float:
    # A standby reads a no-op at another moment than the writer, so its deadline needs slack of its own.
    due = pending.oldest + policy.noop_interval * (1.1 if standby else 1)
    if pending.full:
        due = pending.oldest
    elif pending.oldest_change is not None:
        if standby:
            due = min(due, pending.oldest_change + policy.flush_interval)
        elif pending.catching_up:
            due = min(due, pending.oldest_change + _CATCH_UP_TIMEOUT)
        else:
            due = min(due, max(pending.oldest_change, last_flush + policy.flush_interval))
    elif pending.behind_snapshot and not (standby or pending.catching_up):
        due = min(due, last_flush + policy.flush_interval)
    return due + policy.takeover_after if standby else due


def should_stand_by(fresh_parts: Iterable[Name], *, writer: str, position: int) -> bool:
    """Whether parts that were absent from the previous listing show a peer with the better claim."""
    return any(
        part.writer != writer and (part.writer < writer or part.end > position) for part in fresh_parts
    )
