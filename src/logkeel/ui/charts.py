"""Where things lie on a time axis, in per cent of its width. No I/O."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from logkeel.inspection.history.events import HistoryEvent
from logkeel.ui.changes import PAUSE, is_deletion

_MOST_COLUMNS = 72
_MOST_TICKS = 6
_SECOND, _MINUTE, _HOUR, _DAY = 1000, 60_000, 3_600_000, 86_400_000
_LAST_TIME = 253_370_000_000_000
"""Near the end of the calendar. A record may bear any time."""
_STEPS = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 500),
    *(unit * n for unit in (_SECOND, _MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * n for n in (1, 2, 3, 6, 12)),
    *(_DAY * n for n in (1, 2, 7, 14, 30, 90)),
)


def _step(length: int, most: int) -> int:
    year = 365 * _DAY
    return next((step for step in _STEPS if step * most >= length), math.ceil(length / most / year) * year)


def _local(time: int) -> datetime:
    return datetime.fromtimestamp(min(max(time, 0), _LAST_TIME) / 1000, UTC).astimezone()


def _floor(time: int, step: int) -> int:
    """To a round local time."""
    offset = _local(time).utcoffset()
    return time - (time + (int(offset.total_seconds()) * 1000 if offset else 0)) % step


@dataclass(frozen=True, slots=True)
class Axis:
    start: int
    end: int

    def x(self, time: int) -> float:
        return round(min(max(100 * (time - self.start) / max(self.end - self.start, 1), 0), 100), 3)

    def bar(self, start: int, end: int) -> tuple[float, float]:
        """Its left edge and its width, which is never too small to see."""
        left = min(self.x(start), 99.5)
        return left, round(max(self.x(end) - left, 0.5), 3)

    def ticks(self) -> list[tuple[float, str, str]]:
        """Each with its time of day and its date. None is so near an edge that its label would be cut."""
        step = _step(self.end - self.start, _MOST_TICKS)
        precision = "milliseconds" if step < _SECOND else "seconds" if step < _MINUTE else "minutes"
        times = [x for x in range(_floor(self.start, step), self.end, step) if 8 <= self.x(x) <= 92]
        return [(self.x(x), _local(x).time().isoformat(precision), str(_local(x).date())) for x in times]


@dataclass(frozen=True, slots=True, kw_only=True)
class Column:
    since: int
    until: int
    changes: int
    deletions: int
    faults: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Lane:
    """One kind, on a scale of its own, so that the churn of partitions hides no other."""

    kind: str
    total: int
    deletions: int
    bars: list[tuple[int, float, float]]
    """The column; the height of what was made or changed; that of what was deleted. The highest is 1."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Burst:
    since: int
    until: int
    deletions: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Chart:
    axis: Axis
    columns: list[Column]
    lanes: list[Lane]
    burst: Burst | None


def chart_of(events: Sequence[HistoryEvent], since: int | None, until: int | None) -> Chart:
    """There is at least one event, and all lie within the bounds. The events stand in for a missing one."""
    first = min(x.time for x in events) if since is None else since
    last = max(x.time for x in events) if until is None else until
    step = _step(last + 1 - first, _MOST_COLUMNS)
    start = _floor(first, step)
    count = (last - start) // step + 1
    deleted = [x for x in events if is_deletion(x) and not x.fault]
    cells = Counter((x.kind, (x.time - start) // step) for x in events if not x.fault)
    deletions = Counter((x.kind, (x.time - start) // step) for x in deleted)
    faults = Counter((x.time - start) // step for x in events if x.fault)
    kinds = sorted({kind for kind, _ in cells})
    lanes = []
    for kind in kinds:
        counts = [(n, cells[kind, n] - deletions[kind, n], deletions[kind, n]) for n in range(count)]
        peak = max(max(kept, gone) for _, kept, gone in counts)
        lanes.append(
            Lane(
                kind=kind,
                total=sum(kept + gone for _, kept, gone in counts),
                deletions=sum(gone for _, _, gone in counts),
                # By the square root, so that one deletion shows beside a thousand.
                bars=[
                    (n, (kept / peak) ** 0.5, (gone / peak) ** 0.5)
                    for n, kept, gone in counts
                    if kept or gone
                ],
            )
        )
    columns = [
        Column(
            since=max(start + n * step, first),
            until=min(start + (n + 1) * step - 1, last),
            changes=sum(cells[kind, n] for kind in kinds),
            deletions=sum(deletions[kind, n] for kind in kinds),
            faults=faults[n],
        )
        for n in range(count)
    ]
    peak_column = max(columns, key=lambda column: column.deletions)
    burst = _burst(sorted(x.time for x in deleted), peak_column) if peak_column.deletions else None
    return Chart(axis=Axis(start, start + count * step), columns=columns, lanes=lanes, burst=burst)


def _burst(times: Sequence[int], column: Column) -> Burst:
    """A column's deletions, and those that go on without a pause: its edges may cut through an accident."""
    first, last = bisect_left(times, column.since), bisect_right(times, column.until) - 1
    while first and times[first] - times[first - 1] <= PAUSE:
        first -= 1
    while last + 1 < len(times) and times[last + 1] - times[last] <= PAUSE:
        last += 1
    return Burst(since=times[first], until=times[last], deletions=last + 1 - first)
