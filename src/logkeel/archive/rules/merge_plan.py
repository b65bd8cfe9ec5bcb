"""What consolidation merges, and what a segment covers. No I/O.

Invariants:
- Only a segment covers another object. Between segments, covering is a strict order (wider, then fuller,
  then the lower key), so no two daemons can each delete the other's justification.
- Covered objects and full segments are never inputs. The inputs of a merge leave no hole in any partition.
- An open chain's segments shrink by more than half from each to the next. So a byte is rewritten a
  logarithmic number of times, and the number of objects follows the backup's size and not its age.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.rules.catalog import Entry

Listed = TypeVar("Listed", bound=Entry)


def find_covers(entries: Sequence[Entry]) -> dict[str, Entry]:
    """For the key of each covered object, the best segment whose ranges contain its own."""
    by_partition: dict[int, list[tuple[Span, Entry]]] = {}
    for entry in entries:
        if entry.name.kind is Kind.SEGMENT:
            for span in _filled(entry):
                by_partition.setdefault(span.partition, []).append((span, entry))
    reach = {}
    for partition, copies in by_partition.items():
        copies.sort(key=lambda copy: copy[0].start)
        reach[partition] = list(accumulate((span.end for span, _ in copies), max))

    covers = {}
    for entry in entries:
        spans = _filled(entry)
        copies = by_partition.get(spans[0].partition, []) if spans else []
        index = bisect_right(copies, spans[0].start, key=lambda copy: copy[0].start) if copies else 0
        containers = []
        while index and reach[spans[0].partition][index - 1] >= spans[0].end:
            index -= 1
            if _contains(copies[index][1], spans):
                containers.append(copies[index][1])
        if containers and (best := min(containers, key=_rank)) is not entry:
            covers[entry.key] = best
    return covers


def plan_merges(uncovered: Sequence[Entry], *, segment_bytes: int, merge_tail: bool) -> list[list[Entry]]:
    """Groups that each become one segment. `merge_tail`: the newest parts have waited long enough."""
    small = [entry for entry in uncovered if entry.name.kind is Kind.PART or entry.name.size < segment_bytes]
    newest = max((entry.name.end for entry in uncovered), default=0)
    merges = []
    for chain in chains(small):
        if any(entry.name.end == newest for entry in chain):
            chain = _unsettled_tail(chain) if merge_tail else []
        for piece in chains(chain, segment_bytes):
            if len(piece) > 1 or piece[0].name.kind is Kind.PART:
                merges.append(piece)
    return merges


def _filled(entry: Entry) -> list[Span]:
    return [span for span in entry.spans if span.width]


def _contains(segment: Entry, spans: Sequence[Span]) -> bool:
    own = {span.partition: span for span in segment.spans}
    return all(
        (outer := own.get(span.partition)) and outer.start <= span.start and span.end <= outer.end
        for span in spans
    )


def _rank(segment: Entry) -> tuple[int, int, str]:
    """Every daemon must rank alike, and a controller log's headers may not have been read."""
    topic = segment.header if segment.header and not segment.header.identity.controller else None
    records = sum(section.records for section in topic.partitions) if topic else 0
    return -sum(span.width for span in segment.spans), -records, segment.key


def chains(entries: Sequence[Listed], limit: float = float("inf")) -> Iterator[list[Listed]]:
    """Stretches of objects that adjoin or overlap in every partition, closed once they reach `limit`."""
    chain: list[Listed] = []
    hull: dict[int, tuple[int, int]] = {}
    size = 0
    for entry in sorted(entries, key=lambda entry: (entry.name.position, entry.name.end, entry.key)):
        spans = _filled(entry)
        apart = any(
            span.start > hull[span.partition][1] or span.end < hull[span.partition][0]
            for span in spans
            if span.partition in hull
        )
        if chain and (apart or size >= limit):
            yield chain
            chain, hull, size = [], {}, 0
        chain.append(entry)
        size += entry.name.size
        for span in spans:
            start, end = hull.get(span.partition, (span.start, span.end))
            hull[span.partition] = (min(start, span.start), max(end, span.end))
    if chain:
        yield chain


def _unsettled_tail(chain: list[Entry]) -> list[Entry]:
    after = sum(entry.name.size for entry in chain)
    for index, entry in enumerate(chain):
        after -= entry.name.size
        if entry.name.kind is Kind.PART or entry.name.size <= 2 * after:
            return chain[index:]
    return []
