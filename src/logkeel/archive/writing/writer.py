"""Making objects: each gets a key that no process has used or will use."""

import asyncio
import itertools
from collections.abc import AsyncIterable, Iterable, Sequence
from dataclasses import dataclass, replace

from logkeel.archive.objects import envelope
from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import ContextNote, GapNote, Header, Section, SnapshotNote
from logkeel.archive.objects.journal import format_marker
from logkeel.archive.objects.keys import Kind, Name
from logkeel.archive.objects.ranges import Span, position
from logkeel.archive.objects.runs import Chain, Run
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Entry
from logkeel.archive.source import SnapshotOffer

_PIECE_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class PreparedObject:
    """An object that is ready to upload. Uploading it twice is harmless."""

    entry: Entry
    data: bytes


class Writer:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.id = f"{timeline.runtime.chance.getrandbits(64):016x}"
        self._serials = itertools.count()

    async def seal_runs(self, kind: Kind, runs: Sequence[Run], captured_at: int) -> PreparedObject:
        """A part or segment of at most one run per partition."""
        return await self.seal_chains(kind, [[run] for run in runs], captured_at)

    async def seal_chains(self, kind: Kind, chains: Sequence[Chain], captured_at: int) -> PreparedObject:
        ordered = sorted(chains, key=lambda chain: chain[0].partition)
        sections = [Section.of(*chain) for chain in ordered]
        name = replace(self._ranged(kind, sections), size=sum(section.size for section in sections))
        header = replace(self._header(name, sections), captured_at=captured_at)
        if not self.timeline.controller:
            begun = await self.timeline.runtime.compute(name.size, lambda: self._restore_starts(ordered))
            header = replace(header, restore_starts=begun)
        return await self._seal(name, header, ordered)

    async def upload(self, sealed: PreparedObject, *, turn: asyncio.Event | None = None) -> Entry:
        await self.timeline.guard.require_writable()
        await self.timeline.store.put(sealed.entry.key, sealed.data, turn=turn)
        if sealed.entry.header:
            self.timeline.remember(sealed.entry.header)
        return sealed.entry

    async def write_marker(self) -> None:
        await self.timeline.store.put(*format_marker(self.timeline.info))
        self.timeline.marked = True

    async def write_gap(self, spans: Sequence[Span], note: GapNote) -> Entry:
        name = self._ranged(Kind.GAP, spans)
        runs = [Run(partition=span.partition, start=span.start, end=span.end) for span in spans]
        return await self._write(name, runs, gap=note)

    async def write_snapshot(self, offer: SnapshotOffer, content: AsyncIterable[Run]) -> Entry:
        """Pieces first and the snapshot object last, so that a snapshot is listed only when it is whole."""
        name = replace(self._name(Kind.SNAPSHOT, position(offer.ends)), epoch=max(offer.epoch, 0))
        held: list[Run] = []
        pieces = size = 0
        starts = dict(offer.ends)
        async for run in content:
            starts[run.partition] = min(run.start, starts.get(run.partition, 0))
            if size >= _PIECE_BYTES:
                piece = replace(name, kind=Kind.PIECE, piece=pieces)
                await self._write(piece, held)
                held, size, pieces = [], 0, pieces + 1
            held.append(run)
            size += len(run.data)
        note = SnapshotNote(
            ends=dict(offer.ends),
            timestamp=offer.timestamp,
            pieces=pieces,
            baseline=offer.baseline,
            starts=starts if offer.baseline else {},
        )
        return await self._write(name, held, snapshot=note)

    async def write_context(self, context: Context, disk_changed_at: int | None) -> Entry:
        name = replace(self._name(Kind.CONTEXT, context.position), subject=context.subject)
        runs = [Run(partition=0, start=0, end=0, data=b"".join(context.files.values()))]
        note = ContextNote(
            files=tuple((file, len(data)) for file, data in context.files.items()),
            disk_id=context.disk_id,
            disk_changed_at=disk_changed_at,
        )
        return await self._write(name, runs, context=note)

    async def _write(
        self,
        name: Name,
        runs: Sequence[Run],
        *,
        gap: GapNote | None = None,
        snapshot: SnapshotNote | None = None,
        context: ContextNote | None = None,
    ) -> Entry:
        header = replace(
            self._header(name, map(Section.of, runs)), gap=gap, snapshot=snapshot, context=context
        )
        return await self.upload(await self._seal(name, header, [[run] for run in runs]))

    def _restore_starts(self, chains: Sequence[Chain]) -> dict[int, int]:
        find, runs = self.timeline.batch_format.restore_start, (run for chain in chains for run in chain)
        return {run.partition: start for run in runs if (start := find(run.data)) is not None}

    def _name(self, kind: Kind, start: int) -> Name:
        return Name(kind=kind, position=start, writer=self.id, serial=next(self._serials))

    def _ranged(self, kind: Kind, spans: Sequence[Span]) -> Name:
        name = self._name(kind, sum(span.start for span in spans))
        return replace(name, end=sum(span.end for span in spans))

    def _header(self, name: Name, sections: Iterable[Section]) -> Header:
        info, now = self.timeline.info, self.timeline.runtime.wall_ms()
        return Header(
            key=f"{self.timeline.folder}{name}",
            log=info.log,
            timeline=info.number,
            identity=info.identity,
            starts={partition: start for partition, start in info.starts.items() if start},
            written_at=now,
            captured_at=now,
            partitions=tuple(sections),
            encryption=self.timeline.keyring.fresh(),
        )

    async def _seal(self, name: Name, header: Header, chains: Sequence[Chain]) -> PreparedObject:
        data = await self.timeline.runtime.compute(
            header.content_size, lambda: envelope.seal(header, chains, self.timeline.keyring)
        )
        entry = Entry(
            key=header.key, name=name, stored_size=len(data), modified=header.written_at / 1000, header=header
        )
        return PreparedObject(entry=entry, data=data)
