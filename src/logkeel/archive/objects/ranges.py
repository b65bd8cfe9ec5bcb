"""Offset ranges, and sets of them across partitions. Every end is exclusive."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

Offsets = Mapping[int, int]
"""The next offset of each partition. A partition that is absent is at 0."""


def position(offsets: Offsets) -> int:
    return sum(offsets.values())


def reached(offsets: Offsets, target: Offsets) -> bool:
    return all(offsets.get(partition, 0) >= end for partition, end in target.items())


def furthest(*vectors: Offsets) -> dict[int, int]:
    result: dict[int, int] = {}
    for vector in vectors:
        for partition, offset in vector.items():
            result[partition] = max(offset, result.get(partition, 0))
    return result


@dataclass(frozen=True, slots=True, kw_only=True)
class Span:
    partition: int
    start: int
    end: int

    @property
    def width(self) -> int:
        return self.end - self.start

    def overlaps(self, other: "Span") -> bool:
        return self.partition == other.partition and max(self.start, other.start) < min(self.end, other.end)

    def describe(self, *, name_partition: bool) -> str:
        """For people, who read a range as inclusive."""
        offsets = f"offset {self.start}" if self.width <= 1 else f"offsets {self.start} to {self.end - 1}"
        return f"{offsets} of partition {self.partition}" if name_partition else offsets


def between(start: Offsets, end: Offsets) -> list[Span]:
    """The non-empty spans from one vector to another."""
    return [
        Span(partition=partition, start=start.get(partition, 0), end=offset)
        for partition, offset in sorted(end.items())
        if offset > start.get(partition, 0)
    ]


def ends_of(spans: Iterable[Span]) -> dict[int, int]:
    return furthest(*({span.partition: span.end} for span in spans))


class Coverage:
    """The union of some spans."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._intervals: dict[int, list[tuple[int, int]]] = {}
        for partition, start, end in sorted((s.partition, s.start, s.end) for s in spans if s.end > s.start):
            intervals = self._intervals.setdefault(partition, [])
            if intervals and start <= intervals[-1][1]:
                intervals[-1] = (intervals[-1][0], max(end, intervals[-1][1]))
            else:
                intervals.append((start, end))

    def __iter__(self) -> Iterator[Span]:
        for partition, intervals in self._intervals.items():
            for start, end in intervals:
                yield Span(partition=partition, start=start, end=end)

    def within(self, span: Span) -> list[Span]:
        """The pieces of `span` that are covered."""
        intervals = self._intervals.get(span.partition, [])
        pieces = []
        for index in range(bisect_right(intervals, span.start, key=lambda i: i[1]), len(intervals)):
            start, end = max(intervals[index][0], span.start), min(intervals[index][1], span.end)
            if start >= end:
                break
            pieces.append(Span(partition=span.partition, start=start, end=end))
        return pieces

    def holes(self, spans: Iterable[Span]) -> list[Span]:
        """The pieces of `spans` that are not covered."""
        holes = []
        for span in spans:
            cursor = span.start
            for piece in self.within(span):
                if piece.start > cursor:
                    holes.append(Span(partition=span.partition, start=cursor, end=piece.start))
                cursor = piece.end
            if cursor < span.end:
                holes.append(Span(partition=span.partition, start=cursor, end=span.end))
        return holes

    def holds(self, spans: Iterable[Span]) -> bool:
        return not self.holes(spans)
