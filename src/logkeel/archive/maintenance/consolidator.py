"""Merging parts into segments, and deleting what a checked segment holds.

An object is deleted only just after a segment that contains its ranges has been read back and checked, and
has been shown to hold its batches: it was an input of that segment, or the two were compared.
"""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial

from logkeel.archive.objects.envelope import Contents
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Coverage, Offsets, between
from logkeel.archive.objects.runs import Disagreement, Run, holds, join
from logkeel.archive.reading.reader import plan_reads
from logkeel.archive.reading.timeline import ObjectDamaged
from logkeel.archive.rules.catalog import Entry, coverage_of
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.rules.merge_plan import find_covers, plan_merges
from logkeel.archive.rules.prune_plan import lies_below
from logkeel.archive.writing.retrier import Retrier
from logkeel.archive.writing.writer import Writer
from logkeel.base.tasks import fetch_all, monotonic, prefetched
from logkeel.errors import ObjectMissing

_ENOUGH_PARTS = 8
_WRITER_TIMEOUT, _STANDBY_TIMEOUT = 12, 24
"""After how many intervals even a few parts are merged. A standby merges only what the writer has left."""


class Consolidator:
    def __init__(self, writer: Writer, policy: FlushPolicy, retrier: Retrier) -> None:
        self._writer = writer
        self._timeline = writer.timeline
        self._policy = policy
        self._retrier = retrier
        self._first_seen: dict[str, float] = {}
        self._covered_since: dict[str, float] = {}
        self._held_by: dict[str, str] = {}
        """For each input of this process's merges, the segment that it went into."""
        self.disputed: set[str] = set()
        """Objects that disagree with others. They are never merged or deleted."""
        self.unfinished = True
        """Whether a later pass has work to do even if nothing more is written."""

    async def list(self) -> Sequence[Entry]:
        """Parts and segments. What a concurrent merge hides from this listing waits for the next pass."""
        listed = [*await self._timeline.list(Kind.PART), *await self._timeline.list(Kind.SEGMENT)]
        return await self._timeline.describe(listed)

    async def consolidate(
        self, listed: Sequence[Entry], *, pruned: Offsets, standby: bool = False, eager: bool = False
    ) -> None:
        """`listed` are the timeline's own objects. Members of journals are not its to merge."""
        now = monotonic()
        self._timeline.forget_all_but(listed, Kind.PART, Kind.SEGMENT)
        self._first_seen = {entry.key: self._first_seen.get(entry.key, now) for entry in listed}
        self._held_by = {key: held for key, held in self._held_by.items() if key in self._first_seen}
        self.disputed &= self._first_seen.keys()
        self.unfinished = True

        entries = self._usable(listed, pruned)
        covers = find_covers(entries)
        uncovered = [entry for entry in entries if entry.key not in covers]
        parts = [self._first_seen[entry.key] for entry in uncovered if entry.name.kind is Kind.PART]
        waited = (now - min(parts, default=now)) / self._policy.consolidate_interval
        ripe = eager or not parts or len(parts) >= _ENOUGH_PARTS or waited >= _WRITER_TIMEOUT
        merges = plan_merges(uncovered, segment_bytes=self._policy.segment_bytes, merge_tail=ripe)
        written = []
        if not standby or waited >= _STANDBY_TIMEOUT:
            written = [segment for inputs in merges if (segment := await self._merge(inputs))]

        covered: Sequence[str] = ()
        if self._policy.allow_delete:
            covered = await self._delete_covered([*listed, *written], pruned)
            await self._delete_replaced([*listed, *written], pruned)
        self.unfinished = bool(parts or merges or covered)

    def _usable(self, listed: Sequence[Entry], pruned: Offsets) -> Sequence[Entry]:
        return [
            entry
            for entry in self._timeline.sound(listed)
            if entry.key not in self.disputed and not lies_below(entry, pruned)
        ]

    async def _merge(self, inputs: Sequence[Entry]) -> Entry | None:
        timeline = self._timeline
        try:
            loaded = await fetch_all(inputs, timeline.load)
            captured_at = max(contents.header.captured_at for contents in loaded)
            runs = [run for contents in loaded for run in contents.runs]
            del loaded
            runs = await timeline.runtime.compute(
                sum(entry.name.size for entry in inputs),
                partial(join, runs, timeline.batch_format, exact=timeline.controller),
            )
            segment = await self._writer.upload(await self._writer.seal_runs(Kind.SEGMENT, runs, captured_at))
            del runs
            await timeline.load(segment)
        except (ObjectMissing, ObjectDamaged):
            return None  # the next listing shows what became of it
        except Disagreement as error:
            self._dispute(_disagreeing(inputs, error), error)
            return None
        self._held_by.update(dict.fromkeys((entry.key for entry in inputs), segment.key))
        self._retrier.logger.info("wrote a segment", key=segment.key, inputs=len(inputs))
        return segment

    async def _delete_covered(self, listed: Sequence[Entry], pruned: Offsets) -> Sequence[str]:
        """Returns the keys of all covered objects, deleted now or still in their grace period."""
        now, wall = monotonic(), self._timeline.runtime.wall()
        covers = find_covers(self._usable(listed, pruned))
        self._covered_since = {key: self._covered_since.get(key, now) for key in covers}

        due: dict[str, list[Entry]] = {}
        for entry in listed:
            if cover := covers.get(entry.key):
                # The store's clock lets a short-lived process delete too. The grace period only spares
                # readers a second listing, so a wrong clock costs no data.
                waited = max(now - self._covered_since[entry.key], wall - max(cover.modified, entry.modified))
                if waited >= self._policy.grace:
                    due.setdefault(cover.key, []).append(entry)
        for entries in due.values():
            with suppress(ObjectMissing, ObjectDamaged):
                await self._delete_held(covers[entries[0].key], entries)
        return list(covers)

    async def _delete_replaced(self, listed: Sequence[Entry], pruned: Offsets) -> None:
        """A damaged object whose ranges are known goes once checked segments hold all of them."""
        timeline = self._timeline
        for entry in listed:
            damage = timeline.damage.get(entry.key)
            if not damage or damage.misplaced or not (entry.header or timeline.controller):
                continue
            segments = (other for other in self._usable(listed, pruned) if other.name.kind is Kind.SEGMENT)
            wanted = Coverage(between({}, pruned)).holes(entry.spans)
            holders = [step.entry for step in plan_reads(segments, wanted)]
            if holders and coverage_of(holders).holds(wanted):
                with suppress(ObjectMissing, ObjectDamaged):
                    for holder in holders:
                        await timeline.load(holder)
                    await timeline.store.delete([entry.key])

    async def _delete_held(self, segment: Entry, entries: Sequence[Entry]) -> None:
        own = {run.partition: run for run in (await self._timeline.load(segment)).runs}
        held, fuller = [], []
        async with aclosing(prefetched(entries, partial(self._to_compare, segment), _size)) as loads:
            async for entry, contents in loads:
                try:
                    if contents is None or await self._holds_all(own, contents):
                        held.append(entry.key)
                    else:
                        fuller.append(entry)
                except Disagreement as error:
                    self._dispute([segment, entry], error)
                    return
        del own
        misplaced = {key for key, damage in self._timeline.damage.items() if damage.misplaced}
        if held := [key for key in held if key not in misplaced]:
            await self._timeline.store.delete(held)
        if fuller:
            await self._merge([segment, *fuller])

    async def _to_compare(self, segment: Entry, entry: Entry) -> Contents | None:
        """None where there is nothing to compare."""
        holder = self._held_by.get(entry.key)
        while holder is not None and holder != segment.key:
            holder = self._held_by.get(holder)
        if holder is None:
            with suppress(ObjectMissing, ObjectDamaged):
                return await self._timeline.load(entry)
        return None

    async def _holds_all(self, own: dict[int, Run], other: Contents) -> bool:
        timeline = self._timeline
        return await timeline.runtime.compute(
            sum(len(run.data) for run in own.values()),
            lambda: all(
                holds(own[run.partition], run, timeline.batch_format, exact=timeline.controller)
                for run in other.runs
                if run.width
            ),
        )

    def _dispute(self, entries: Sequence[Entry], error: Disagreement) -> None:
        keys = [entry.key for entry in entries]
        self.disputed.update(keys)
        self._retrier.logger.error(f"objects disagree, and are left as they are: {error}", keys=keys)


def _size(entry: Entry) -> int:
    return entry.name.size


def _disagreeing(inputs: Sequence[Entry], error: Disagreement) -> list[Entry]:
    return [entry for entry in inputs if any(span.overlaps(error.span) for span in entry.spans)]
