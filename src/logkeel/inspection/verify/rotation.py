"""Verifying a timeline a budget at a time. Objects take turns, so the one unread for longest is next."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from itertools import chain

from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Offsets, reached
from logkeel.archive.reading.recency import read_headers, window_edges, window_times
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.rules.merge_plan import find_covers
from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import ObjectMissing
from logkeel.inspection.verify.timeline import Finding, ObjectChecker, findings_of, lack_of_settings

_REQUEST_BYTES = 64 * 1024
"""A small object counts as this much, which bounds the number of requests."""
_SLICE_BYTES = 8 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class TimeWindow:
    """Seconds since the epoch."""

    start: float
    end: float


class Rotation:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._queue: dict[str, None] = {}
        self._disagreements: dict[str | None, Finding] = {}

    async def read_back(
        self, durable: Offsets, budget: int, lock: AbstractAsyncContextManager[object]
    ) -> tuple[Catalog, list[Finding]]:
        """All that is known to be wrong, from earlier rounds too. `lock` is held for a slice at a time."""
        timeline = self._timeline
        catalog = await timeline.scan()
        contexts = await timeline.list(Kind.CONTEXT)
        covers = find_covers(catalog.objects)
        needed = [entry for entry in catalog.objects if entry.key not in covers]
        due = self._due(
            [*catalog.snapshots, *needed, *catalog.gap_records, *timeline.sound(contexts)], budget
        )
        checker = ObjectChecker(timeline, catalog, NoProgressBar())
        for entries in _slices(sorted(due, key=lambda entry: entry.name.position)):
            async with lock:
                await checker.check(entries)
        for entry in due:
            self._queue[entry.key] = self._queue.pop(entry.key)
        self._disagreements = {key: x for key, x in self._disagreements.items() if key in self._queue}
        self._disagreements |= {finding.key: finding for finding in checker.disagreements}
        catalog = catalog.without(timeline.damage)
        findings = findings_of(timeline, catalog, contexts, durable) + lack_of_settings(catalog, contexts)
        return catalog, [*findings, *self._disagreements.values()]

    def _due(self, listed: Sequence[Entry], budget: int) -> list[Entry]:
        by_key = {entry.key: entry for entry in sorted(listed, key=lambda entry: entry.name.position)}
        keys = list(by_key)
        if keys and not self._queue:  # so that a daemon that often restarts does not always read the same
            turn = self._timeline.runtime.chance.randrange(len(keys))
            keys = keys[turn:] + keys[:turn]
        self._queue = {key: None for key in (*self._queue, *keys) if key in by_key}
        due = []
        for key in self._queue:
            if budget <= 0:
                break
            due.append(by_key[key])
            budget -= _weight(by_key[key])
        return due


def _weight(entry: Entry) -> int:
    return max(entry.name.size, entry.stored_size, _REQUEST_BYTES)


def _slices(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    start = size = 0
    for index, entry in enumerate(entries, start=1):
        size += _weight(entry)
        if size >= _SLICE_BYTES or index == len(entries):
            yield entries[start:index]
            start, size = index, 0


async def newest_window(timeline: Timeline, catalog: Catalog) -> TimeWindow | None:
    """The latest unbroken stretch of time that can be restored to. A topic's is in capture time."""
    if timeline.controller:
        edges = {window.start: window_edges(catalog, window) for window in catalog.windows}
        if not edges:
            return None
        headers, _ = await read_headers(timeline, chain(*edges.values()))
        # A snapshot that is stored before the no-ops that precede it is no break.
        newest = max((start for start in edges if start <= catalog.ends.get(0, 0)), default=max(edges))
        start, end = window_times(edges[newest], headers)
        return None if start is None or end is None else TimeWindow(start=start / 1000, end=end / 1000)
    captures = [entry.header.captured_at for entry in catalog.objects if entry.header]
    starts = [catalog.info.opened_at, *(gap.recorded_at for gap in catalog.gaps if gap.kind.alarming)]
    if catalog.pruned:
        moment = min(captures, default=0)
        for entry in (entry for entry in catalog.snapshots if reached(entry.snapshot_ends, catalog.pruned)):
            with suppress(ObjectDamaged, ObjectMissing):
                note = (await timeline.header(entry)).snapshot
                moment = note.timestamp if note else moment
                break
        starts.append(moment)
    return TimeWindow(start=max(starts) / 1000, end=max(*starts, *captures, 0) / 1000)
