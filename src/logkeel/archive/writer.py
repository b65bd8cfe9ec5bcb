"""Making objects: each gets a key that no process has used or will use."""

import itertools
from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass, replace

from logkeel.archive import envelope
from logkeel.archive.catalog import Entry
from logkeel.archive.header import ContextNote, GapNote, Header, Section, SnapshotNote
from logkeel.archive.keys import Kind, Name
from logkeel.archive.ranges import Span, position
from logkeel.archive.runs import Run
from logkeel.archive.source import Context, SnapshotOffer
from logkeel.archive.timeline import Timeline

_PIECE_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Sealed:
    """An object that is ready to upload. Uploading it twice is harmless."""

    entry: Entry
    data: bytes


class Writer:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.id = f"{timeline.runtime.chance.getrandbits(64):016x}"
        self._serials = itertools.count()

    async def seal_runs(self, kind: Kind, runs: Sequence[Run], captured_at: int) -> Sealed:
        """A part or segment of at most one run per partition."""
        name = replace(self._ranged(kind, runs), size=sum(len(run.data) for run in runs))
        ordered = sorted(runs, key=lambda run: run.partition)
        return await self._seal(name, replace(self._header(name, ordered), captured_at=captured_at), ordered)

    async def upload(self, sealed: Sealed) -> Entry:
        await self.timeline.store.put(sealed.entry.key, sealed.data)
        if sealed.entry.header:
            self.timeline.remember(sealed.entry.header)
        return sealed.entry

    async def write_gap(self, spans: Sequence[Span], note: GapNote) -> Entry:
        name = self._ranged(Kind.GAP, spans)
        runs = [Run(partition=span.partition, start=span.start, end=span.end) for span in spans]
        return await self.upload(await self._seal(name, replace(self._header(name, runs), gap=note), runs))

    async def write_snapshot(self, offer: SnapshotOffer, content: AsyncIterable[Run]) -> Entry:
        """Pieces first and the snapshot object last, so that a snapshot is listed only when it is whole."""
        name = replace(self._name(Kind.SNAPSHOT, position(offer.ends)), epoch=max(offer.epoch, 0))
        held: list[Run] = []
        pieces = size = 0
        async for run in content:
            if size >= _PIECE_BYTES:
                piece = replace(name, kind=Kind.PIECE, piece=pieces)
                await self.upload(await self._seal(piece, self._header(piece, held), held))
                held, size, pieces = [], 0, pieces + 1
            held.append(run)
            size += len(run.data)
        note = SnapshotNote(ends=dict(offer.ends), timestamp=offer.timestamp, pieces=pieces)
        return await self.upload(
            await self._seal(name, replace(self._header(name, held), snapshot=note), held)
        )

    async def write_context(self, context: Context, disk_changed_at: int | None) -> Entry:
        name = replace(self._name(Kind.CONTEXT, context.position), subject=context.subject)
        runs = [Run(partition=0, start=0, end=0, data=b"".join(context.files.values()))]
        note = ContextNote(
            files=tuple((file, len(data)) for file, data in context.files.items()),
            disk_id=context.disk_id,
            disk_changed_at=disk_changed_at,
        )
        return await self.upload(
            await self._seal(name, replace(self._header(name, runs), context=note), runs)
        )

    def _name(self, kind: Kind, start: int) -> Name:
        return Name(kind=kind, position=start, writer=self.id, serial=next(self._serials))

    def _ranged(self, kind: Kind, spans: Sequence[Span]) -> Name:
        name = self._name(kind, sum(span.start for span in spans))
        return replace(name, end=sum(span.end for span in spans))

    def _header(self, name: Name, runs: Sequence[Run]) -> Header:
        info, now = self.timeline.info, self.timeline.runtime.wall_ms()
        return Header(
            key=f"{self.timeline.folder}{name}",
            log=info.log,
            timeline=info.number,
            identity=info.identity,
            written_at=now,
            captured_at=now,
            partitions=tuple(Section.of(run) for run in runs),
            encryption=self.timeline.keyring.fresh(),
        )

    async def _seal(self, name: Name, header: Header, runs: Sequence[Run]) -> Sealed:
        data = await self.timeline.runtime.compute(
            header.content_size, lambda: envelope.seal(header, runs, self.timeline.keyring)
        )
        entry = Entry(
            key=header.key, name=name, stored_size=len(data), modified=header.written_at / 1000, header=header
        )
        return Sealed(entry=entry, data=data)
