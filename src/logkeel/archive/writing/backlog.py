"""What has been read from a source and is not durable yet, and the lag that follows from it. No I/O.

Invariants:
- `durable` <= `cursor`. Captures leave in the order that they came, and only once the store has them.
- `synced_at` is the time of an answer from the leader whose committed end is durable, no-ops aside.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.ranges import Offsets, Span, between, reached
from logkeel.archive.objects.runs import Mark, Run
from logkeel.archive.source import Reading

_RUN_OVERHEAD = 512
"""Bytes of bookkeeping per run. Without it, hours of tiny no-ops would escape the memory bound."""
_MAX_ANSWERS = 256
_LIVE_WITHIN = 5.0
"""A source that was last heard longer ago than this was not being watched: its batches are a catch-up."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Capture:
    """The runs of one reading, or the gap before them."""

    before: Offsets
    after: Offsets
    read_at: float
    captured_at: int
    runs: Sequence[Run] = ()
    changes: int = 0
    changed_at: float | None = None
    """On the monotonic clock; None if it holds only no-ops."""
    gap: GapNote | None = None

    @property
    def spans(self) -> Sequence[Span]:
        return between(self.before, self.after) if self.gap else self.runs

    @property
    def size(self) -> int:
        return sum(len(run.data) for run in self.runs)

    @property
    def weight(self) -> int:
        return self.size + _RUN_OVERHEAD * max(len(self.runs), 1)


class _Answer(NamedTuple):
    committed: Offsets
    asked_at: float | None
    heard_at: float


class Backlog:
    def __init__(self, start: Offsets, *, keep_marks: bool) -> None:
        self.cursor = self.durable = self.committed = start
        self.captures: deque[Capture] = deque()
        self.size = 0
        self.weight = 0
        self.catching_up = False
        self.synced_at: float | None = None
        self._keep_marks = keep_marks
        self._changed: deque[Capture] = deque()
        self._answers: deque[_Answer] = deque()
        self._last_answer: _Answer | None = None

    def add(self, reading: Reading, *, now: float, wall: float) -> None:
        if reading.runs or reading.gap:
            self._capture(reading, now, wall)
        self.committed, self.catching_up = reading.committed, reading.more
        self._last_answer = _Answer(reading.committed, reading.asked_at, now)
        if len(self._answers) >= _MAX_ANSWERS:
            self._answers = deque(list(self._answers)[::2])
        self._answers.append(self._last_answer)
        self._settle()

    def _capture(self, reading: Reading, now: float, wall: float) -> None:
        captured_at = int(wall * 1000)
        starts = {run.partition: run.start for run in reading.runs}
        resumed = {**self.cursor, **{p: max(start, self.cursor.get(p, 0)) for p, start in starts.items()}}
        skipped = sum(span.width for span in between(self.cursor, resumed))
        if skipped or (reading.gap and reading.gap.kind is GapKind.TOMBSTONES):
            self._append(
                Capture(
                    before=self.cursor,
                    after=resumed,
                    read_at=now,
                    captured_at=captured_at,
                    changes=skipped,
                    changed_at=now,
                    gap=reading.gap or GapNote(kind=GapKind.DROPPED),
                )
            )
        if runs := [self._marked(run, now, captured_at) for run in reading.runs if run.width]:
            age = max(0.0, wall - reading.changed_at) if reading.changed_at is not None else 0.0
            self._append(
                Capture(
                    before=self.cursor,
                    after={**self.cursor, **{run.partition: run.end for run in runs}},
                    read_at=now,
                    captured_at=captured_at,
                    runs=runs,
                    changes=reading.changes,
                    changed_at=now - age if reading.changes else None,
                )
            )

    def acknowledge(self, count: int) -> float | None:
        """The store holds the oldest `count` captures. Returns when the oldest change in them was made."""
        oldest = None
        for _ in range(count):
            capture = self.captures.popleft()
            if capture.changed_at is not None:
                self._changed.popleft()
                oldest = capture.changed_at if oldest is None else min(oldest, capture.changed_at)
            self.size -= capture.size
            self.weight -= capture.weight
            self.durable = capture.after
        self._settle()
        return oldest

    def next_object(self, limit: int, after: int = 0) -> list[Capture]:
        """The oldest captures but the first `after`: up to a gap, or until they reach `limit` bytes."""
        taken, size = [], 0
        for capture in islice(self.captures, after, None):
            if capture.gap or size >= limit:
                break
            taken.append(capture)
            size += capture.size
        return taken

    @property
    def oldest_change(self) -> Capture | None:
        return self._changed[0] if self._changed else None

    @property
    def lag_offsets(self) -> int:
        """Offsets that have not been read may be changes, and count as such."""
        unread = sum(span.width for span in between(self.cursor, self.committed))
        return unread + sum(capture.changes for capture in self._changed)

    @property
    def lagging_since(self) -> float | None:
        if self._changed:
            return self._changed[0].changed_at
        return self._answers[0].heard_at if self._answers else None

    def _append(self, capture: Capture) -> None:
        self.captures.append(capture)
        if capture.changed_at is not None:
            self._changed.append(capture)
        self.size += capture.size
        self.weight += capture.weight
        self.cursor = capture.after

    def _marked(self, run: Run, now: float, captured_at: int) -> Run:
        if not self._keep_marks:
            return run
        last = self._last_answer
        watched = last is not None and now - last.heard_at <= _LIVE_WITHIN and run.partition in last.committed
        live = watched and last is not None and run.start >= last.committed[run.partition]
        return replace(run, marks=(Mark(run.end, captured_at, live),))

    def _settle(self) -> None:
        safe = self._changed[0].before if self._changed else self.cursor
        while self._answers and reached(safe, self._answers[0].committed):
            self.synced_at = self._answers.popleft().asked_at or self.synced_at
