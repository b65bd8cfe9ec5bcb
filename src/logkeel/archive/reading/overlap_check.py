"""Where the runs of two objects meet: checking that they are of one history. No I/O."""

from collections.abc import Iterable
from dataclasses import replace

from logkeel.archive.objects.runs import Disagreement, Run, check_succession, holds
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Entry


def check_overlap(timeline: Timeline, before: Run, first: Entry, after: Run, second: Entry) -> None:
    try:
        if before.overlaps(after):
            holds(before, after, timeline.batch_format, exact=timeline.controller)
        else:
            check_succession(before, after, exact=timeline.controller)
    except Disagreement as error:
        raise Disagreement(f"{first.key} and {second.key} disagree: {error}", error.span) from None


class Overlaps:
    """Which objects share offsets with another, by partition."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        spans = sorted(
            (span.partition, span.start, span.end, entry.key)
            for entry in entries
            for span in entry.spans
            if span.width
        )
        self._shared: set[tuple[str, int]] = set()
        furthest: dict[int, tuple[int, str]] = {}
        for partition, start, end, key in spans:
            reach, holder = furthest.get(partition, (0, ""))
            if start < reach:
                self._shared |= {(key, partition), (holder, partition)}
            furthest[partition] = max((reach, holder), (end, key))

    def for_overlap(self, run: Run, entry: Entry) -> Run:
        """What a later overlap check needs of a run. Keeping the bytes could fill the memory."""
        if len(entry.spans) == 1 or (entry.key, run.partition) in self._shared:
            return run
        return replace(run, data=b"")
