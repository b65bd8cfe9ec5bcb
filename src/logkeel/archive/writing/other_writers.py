"""What other daemons have written near the end of a timeline, learnt with as few listings as will do."""

from collections.abc import Sequence
from dataclasses import replace

from logkeel.archive.objects.header import GapKind
from logkeel.archive.objects.keys import Kind, Name
from logkeel.archive.objects.ranges import Offsets, position
from logkeel.archive.reading.reader import compare_with_store
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry, Member, coverage_of
from logkeel.archive.writing.backlog import Backlog
from logkeel.errors import ObjectMissing


class OtherWriters:
    def __init__(self, timeline: Timeline, catalog: Catalog, durable: Offsets) -> None:
        self._timeline = timeline
        self._ahead: Sequence[Entry] = ()
        """Stored objects that reach past what this daemon knows to be durable."""
        self._seen = {entry.key for entry in catalog.objects if not isinstance(entry, Member)}
        self._list_from = 0
        self._members_seen_to = position(catalog.ends)
        self.learn(catalog.objects, durable)

    def learn(self, entries: Sequence[Entry], durable: Offsets) -> None:
        self._ahead = [
            entry
            for entry in self._timeline.sound(entries)
            if any(span.end > durable.get(span.partition, 0) for span in entry.spans)
        ]
        self._skip_parts_before(entries, durable)

    async def fresh_parts(self, durable: Offsets) -> list[Name]:
        """The parts that were absent from the previous listing."""
        seen = self._seen
        return [entry.name for entry in await self._list_parts(durable) if entry.key not in seen]

    async def fresh_members(self, durable: Offsets, *, writer: str, max_age: float) -> list[Name]:
        """Those past the previous look, each named after its journal's writer. Topics share a listing."""
        if self._timeline.controller:
            return []
        await self._timeline.journals.look(max_age=max_age)
        members = self._timeline.known_members(past=self._members_seen_to, not_by=writer)
        self._members_seen_to = position(durable)
        return [replace(member.name, writer=member.journal.writer) for member in members]

    async def look(self, backlog: Backlog) -> None:
        """Find out whether the store holds the start of the backlog, by the cheapest requests first."""
        timeline, durable = self._timeline, backlog.durable

        def enough() -> bool:
            return coverage_of(timeline.sound(entries)).holds(backlog.captures[0].spans)

        entries: Sequence[Entry] = ()
        if not timeline.controller:
            self._members_seen_to = position(backlog.cursor)
            entries = timeline.known_members(past=position(durable))
            if not enough():
                await timeline.journals.follow()
                entries = timeline.known_members(past=position(durable))
            if not enough():
                entries = await timeline.list_members()
        if not enough():
            entries = [*entries, *await timeline.describe(await self._list_parts(durable))]
        if not enough():
            entries = [*entries, *await timeline.describe(await timeline.list(Kind.SEGMENT))]
        self.learn(entries, durable)

    async def count_stored(self, backlog: Backlog) -> int:
        """How many of the backlog's first captures the store is known to hold, with the same history.

        Raises `Disagreement` if it holds another.
        """
        self.learn(self._ahead, backlog.durable)
        while entries := self._timeline.sound(self._ahead):
            covered = coverage_of(entries)
            count, last_covered = 0, None
            for capture in backlog.captures:
                if any(covered.within(run) for run in capture.runs):
                    last_covered = capture
                if not covered.holds(capture.spans) or (
                    capture.gap and capture.gap.kind is GapKind.TOMBSTONES
                ):
                    break
                count += 1
            try:
                await compare_with_store(self._timeline, entries, last_covered.runs if last_covered else ())
            except ObjectDamaged:
                continue
            except ObjectMissing:
                await self.look(backlog)
                continue
            return count
        return 0

    async def _list_parts(self, durable: Offsets) -> Sequence[Entry]:
        entries = await self._timeline.list(Kind.PART, from_position=self._list_from)
        self._seen = {entry.key for entry in entries}
        self._skip_parts_before(entries, durable)
        return entries

    def _skip_parts_before(self, entries: Sequence[Entry], durable: Offsets) -> None:
        """A busy log has thousands of parts in their grace period, and only the last few matter here."""
        known = position(durable)
        starts = (e.name.position for e in entries if e.name.end <= known and not isinstance(e, Member))
        self._list_from = max([self._list_from, *starts])
