"""Keeping a source's snapshots and context in its timeline."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Offsets, position
from logkeel.archive.reading.reader import StoredContext, read_context
from logkeel.archive.reading.timeline import ObjectDamaged
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.source import Session, SnapshotOffer
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.archive.writing.writer import Writer
from logkeel.errors import ObjectMissing, SourceCorrupt, SourceUnavailable


class SnapshotUploader:
    def __init__(
        self,
        writer: Writer,
        session: Session,
        progress: Progress,
        retrier: Retrier,
        standby: Callable[[], bool],
    ) -> None:
        self._writer = writer
        self._timeline = writer.timeline
        self._session = session
        self._progress = progress
        self._retrier = retrier
        self._standby = standby
        self.base_needed: int | None = None
        """Set while a controller log's end cannot be restored for want of a snapshot from here on."""
        self._lock, self._contexts_lock = asyncio.Lock(), asyncio.Lock()
        self._newest = -1
        """The position of the newest snapshot that is known to be stored."""
        self._floor = 0
        self._wanted_again: set[int] = set()
        self._left_to_writer: Sequence[SnapshotOffer] = ()
        self._corrupt: list[SnapshotOffer] = []
        self._damage: SourceCorrupt | None = None
        self._contexts: dict[str, Context] = {}
        self._disk_changes: dict[str, int | None] = {}
        self.expected: dict[str, Entry] = {}
        """By key: the snapshots, gap records and contexts that have been seen in the store."""

    @property
    def snapshot_position(self) -> int:
        return max(self._newest, 0)

    def expect(self, entries: Iterable[Entry]) -> None:
        self.expected.update((entry.key, entry) for entry in entries)

    async def learn(self, catalog: Catalog, *, deleted: Sequence[Entry] = ()) -> None:
        """Take the stored snapshots from a fresh catalog, which may lack some that were there before."""
        async with self._lock:
            self._newest, self._left_to_writer, self._floor = -1, (), position(catalog.pruned)
            self.expect([*catalog.snapshots, *catalog.pieces, *catalog.gap_records])
            lost = {e.name.position for e in (*catalog.damaged, *deleted) if e.name.kind is Kind.SNAPSHOT}
            self._wanted_again = lost - {entry.name.position for entry in catalog.snapshots}
            self._progress.last_snapshot, self._progress.snapshot_position = 0.0, 0
            folder = self._timeline.folder + Kind.CONTEXT.folder
            if any(key.startswith(folder) for key in self._timeline.damage):
                self._contexts.clear()
            await self._note_stored(catalog.snapshots)

    def need_base(self, start: int) -> None:
        """After a gap, a controller log is restorable again once a snapshot from here on is stored."""
        if self._timeline.controller and self._newest < start:
            self.base_needed = start

    async def store_snapshots(self, *, urgent: bool = False) -> None:
        """Store the source's snapshots that are newer than any stored one.

        A standby leaves that to the writer, unless the writer has let a whole snapshot go by.
        """
        async with self._lock:
            offers = await self._session.snapshots()
            baseless = self.base_needed is not None  # a peer may have stored one by now
            urgent = urgent or baseless
            if not (baseless or self._wanted(offers)) or (offers == self._left_to_writer and not urgent):
                return
            listed = await self._timeline.list(Kind.SNAPSHOT, from_position=self.snapshot_position)
            await self._note_stored([entry for entry in listed if entry.name.kind is Kind.SNAPSHOT])
            wanted = self._wanted(offers)
            if self._standby() and not urgent and len(wanted) < 2 and not self._wanted_again:
                self._left_to_writer = offers
                return
            for offer in wanted:
                await self._store_snapshot(offer)
            if self.base_needed is None:
                self._retrier.forget("snapshot")

    async def store_baseline(self, ends: Offsets) -> None:
        """Read a topic up to `ends` as the source has it now."""
        async with self._lock:
            now = self._timeline.runtime.wall_ms()
            await self._store_snapshot(SnapshotOffer(ends=ends, epoch=0, timestamp=now, baseline=True))

    async def put_back_contexts(self, deleted: Sequence[Entry]) -> None:
        """Each subject's latest is still in memory, and returns to its old position."""
        places = {(e.name.subject, e.name.position) for e in deleted if e.name.kind is Kind.CONTEXT}
        async with self._contexts_lock:
            for subject, context in self._contexts.items():
                if (subject, context.position) in places:
                    self.expect([await self._writer.write_context(context, self._disk_changes.get(subject))])

    async def store_contexts(self) -> None:
        async with self._contexts_lock:
            await self._store_contexts()

    async def _store_contexts(self) -> None:
        changed = [
            context
            for context in await self._session.contexts()
            if not _same(self._contexts.get(context.subject), context)
        ]
        if not changed:
            return
        unknown = any(context.subject not in self._contexts or context.disk_id for context in changed)
        listed = await self._timeline.list(Kind.CONTEXT) if unknown else ()
        self.expect(listed)
        for context in changed:
            stored = await read_context(self._timeline, listed, context.subject)
            disk_changed_at = self._disk_change(stored, context)
            if stored is None or not _same(stored.context, context):
                # A node that lags must not file its new context behind its old one.
                latest = stored.context if stored else self._contexts.get(context.subject, context)
                context = replace(context, position=max(context.position, latest.position))
                self.expect([await self._writer.write_context(context, disk_changed_at)])
            else:
                context = stored.context
            self._contexts[context.subject], self._disk_changes[context.subject] = context, disk_changed_at
            self._progress.last_disk_change = max(
                self._progress.last_disk_change, (disk_changed_at or 0) / 1000
            )

    def require_base(self) -> None:
        if (start := self.base_needed) is not None:
            raise SourceUnavailable(
                f"the backup cannot be restored to its end: the log is captured from offset {start}, and the "
                "source has no sound snapshot at or after that; this clears when it writes its next one"
            )

    def require_sound_snapshots(self) -> None:
        """A run that ends has no metric to report damage by, only its exit status."""
        if self._damage:
            raise self._damage

    def _wanted(self, offers: Sequence[SnapshotOffer]) -> list[SnapshotOffer]:
        return [
            offer
            for offer in offers
            if (position(offer.ends) > self._newest or position(offer.ends) in self._wanted_again)
            and position(offer.ends) >= self._floor
            and offer not in self._corrupt
        ]

    async def _store_snapshot(self, offer: SnapshotOffer) -> None:
        try:
            async with aclosing(self._session.read_snapshot(offer)) as content:
                entry = await self._writer.write_snapshot(offer, content)
        except SourceCorrupt as error:
            self._corrupt.append(offer)
            self._damage = error
            self._retrier.record("snapshot", error)
            return
        self._wanted_again.discard(entry.name.position)
        self.expect([entry])
        await self._note_stored([entry])
        self._retrier.logger.info("stored a snapshot", position=entry.name.position, key=entry.key)

    async def _note_stored(self, snapshots: Sequence[Entry]) -> None:
        for entry in reversed(self._timeline.sound(snapshots)):
            if entry.name.position <= self._newest:
                return
            with suppress(ObjectDamaged, ObjectMissing):
                note = (await self._timeline.header(entry)).snapshot
                self._newest = self._progress.snapshot_position = entry.name.position
                # The snapshot that formatting writes at offset 0 shows no moment.
                self._progress.last_snapshot = note.timestamp / 1000 if note and self._newest else 0.0
                if self.base_needed is not None and self._newest >= self.base_needed:
                    self.base_needed = None

    def _disk_change(self, stored: StoredContext | None, context: Context) -> int | None:
        if stored is None:
            return None
        if not stored.context.disk_id or not context.disk_id or stored.context.disk_id == context.disk_id:
            return stored.disk_changed_at
        self._retrier.logger.warning(
            "a node is on another disk than before; it has forgotten its votes and its copy of the log",
            subject=context.subject,
            old_disk_id=stored.context.disk_id,
            new_disk_id=context.disk_id,
        )
        return self._timeline.runtime.wall_ms()


def _same(known: Context | None, context: Context) -> bool:
    return known is not None and (known.files, known.disk_id) == (context.files, context.disk_id)
