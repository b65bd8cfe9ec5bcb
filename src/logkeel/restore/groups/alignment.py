"""Finding a committed offset's record in a partition that is numbered anew. No I/O.

A restore keeps order, timestamps and contents, and may leave records out; so may Kafka afterwards. The live
records are thus a subsequence of the backed-up ones, and one walk over both pairs them.

Invariants:
- A position is given only on the evidence of a pair, or where the live records have run out.
- Every live record that the group had not read lies at or after its position, and no other.
- An offset that already points at the right record stays as it is.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from logkeel.formats.kafka.splicing import RawRecord


class LiveRecord(NamedTuple):
    """A tuple and not a dataclass, because there can be millions."""

    offset: int
    timestamp: int
    content: bytes
    rank: int = 0
    """At least so many backed-up records precede it. This tells equal records apart."""
    earliest: int = 0
    """Its original offset is no lower."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Position:
    offset: int
    clamped: bool = False
    """The group's record is before the first, or after the last, that the partition holds."""


class Alignment:
    """Of one partition. It is offered the backed-up records in order, each with the next live one."""

    def __init__(self, commits: Iterable[int], start: int) -> None:
        self.positions: dict[int, Position] = {}
        """By committed offset."""
        self.pairs = 0
        self._pending = sorted(set(commits), reverse=True)
        self._offered = 0
        self._after = start
        """The live offset after the last pair."""
        self._absent: tuple[int, int] | None = None
        """The first and the last backed-up offset since then."""

    @property
    def done(self) -> bool:
        return not self._pending

    def offer(self, record: RawRecord, live: LiveRecord | None) -> bool:
        """Whether they are a pair, and so the live record is used up."""
        offset, timestamp, content = record
        self._offered += 1
        if (
            live is None
            or live.content != content
            or live.timestamp != timestamp
            or live.rank >= self._offered
            or live.earliest > offset
        ):
            self._absent = self._absent[0] if self._absent else offset, offset
            return False
        while self._pending and self._pending[-1] <= offset:
            expired = not self.pairs and self._absent is not None and self._pending[-1] <= self._absent[1]
            self._settle(live.offset, clamped=expired)
        self._after, self._absent = live.offset + 1, None
        self.pairs += 1
        return True

    def finish(self, following: int, *, live_left: bool, backup_end: int) -> None:
        """Once either side has run out. `following` is the next live record's offset, or the end.

        If records are left on both sides, they differ, and what is pending gets no position.
        """
        if not (live_left and self._absent):
            last_read = self._absent[0] if self._absent else backup_end
            while self._pending:
                self._settle(following, clamped=self._pending[-1] > last_read)

    def _settle(self, following: int, *, clamped: bool) -> None:
        commit = self._pending.pop()
        fits = self._after <= commit <= following
        self.positions[commit] = Position(offset=commit if fits else following, clamped=clamped and not fits)
