"""Noticing that something else has deleted from a log's folder, and putting back all but the batches.

`repair` reads those from the source again. What cannot be put back is recorded as a gap.
"""

from collections.abc import Iterable, Sequence

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import LogHeartbeat
from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.keys import FORMAT_MARKER, TIMELINE_FILE, Kind, parse_name, timeline_folder
from logkeel.archive.objects.ranges import Coverage, Offsets, Span, reached
from logkeel.archive.objects.timeline_file import TimelineInfo, decode_timeline, encode_timeline
from logkeel.archive.reading.reader import any_reads_back
from logkeel.archive.reading.shared_listing import PAGE, SharedListing
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules import deletions
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.rules.prune_plan import lacks_folded_base, snapshots_at
from logkeel.archive.writing.gaps import lacks_baseline, unaccepted_gaps
from logkeel.archive.writing.progress import Progress
from logkeel.archive.writing.retrier import Retrier
from logkeel.archive.writing.shipper import Shipper
from logkeel.errors import MalformedData, ObjectMissing, SourceChanged
from logkeel.stores.protocol import Listed, Store

_MOST_PAGES = 2
"""A controller adds a snapshot every hour. Past this, only its newest is looked for in every pass."""
_MOST_LOGGED = 10
_SIDE_OBJECTS_LOST = (
    "snapshots or settings vanished from the store, so some earlier moments cannot be restored"
)
_HISTORY_LOST = (
    "a part of the topic's history was damaged or missing, and Kafka no longer had it. Its present keys are "
    "stored again; earlier moments may be incomplete"
)


async def restore_timeline_file(store: Store, info: TimelineInfo, *, overwrite: bool) -> bool:
    """Write it again if it is gone, or with `overwrite` if it is damaged. Says whether it was gone."""
    key, data = timeline_folder(info.log, info.number) + TIMELINE_FILE, encode_timeline(info)
    try:
        decode_timeline(await store.get(key, first=2 * len(data) + 2**20))
    except ObjectMissing:
        await store.create(key, data)
        return True
    except MalformedData:
        if overwrite:
            await store.put(key, data)
    return False


class DeletionWatch:
    def __init__(
        self, backup: Backup, listing: SharedListing, shipper: Shipper, progress: Progress, retrier: Retrier
    ) -> None:
        self._backup = backup
        self._listing = listing
        self._side_files = shipper.side_files
        self._writer = shipper.writer
        self._timeline = shipper.writer.timeline
        self._progress = progress
        self._retrier = retrier
        self.others: set[int] = set()
        """The numbers of the log's other timelines."""
        self._extents: dict[int, Sequence[Span]] = {}
        """What each of those was last seen to hold."""
        self._excused: set[str] = set()
        self._replaced: set[int] = set()
        self._files_in_doubt = False
        self._large = False
        self._holes: Sequence[Span] = ()
        self._gone: list[Entry] = []
        """Deleted objects whose cost has yet to be recorded."""

    def begin(self, catalog: Catalog, before: LogHeartbeat | None) -> bool:
        """Compare with what an earlier session or process had reached. Says whether a repair is due."""
        info = self._timeline.info
        if before:
            self.others |= {*before.others, before.timeline.number} - {info.number}
            if before.timeline.number == info.number:
                if not deletions.same_timeline(before.timeline, info):
                    self._replaced = {info.number}
                elif not reached(catalog.ends, before.ends) and not catalog.damaged:
                    self.report([f"the newest objects of {self._timeline}"])
        self._files_in_doubt = info.number > 1 or bool(self.others or self._replaced or self._timeline.damage)
        return self._files_in_doubt or self._needs_baseline(catalog)

    async def look(self) -> tuple[Sequence[Entry] | None, bool]:
        """All objects, if all were listed, and whether anything else calls for a repair."""
        timeline, expected = self._timeline, dict(self._side_files.expected)
        whole, members = not self._large, await timeline.list_members()
        if whole:
            listed = await self._listing.list(timeline.info.log)
            self._large = timeline.controller and len(listed) > _MOST_PAGES * PAGE
        else:
            listed, expected = await self._list_newest(expected)
        keys = {found.key for found in listed}
        entries = [*members, *await timeline.describe(timeline.entries_of(listed))]
        if timeline.folder + FORMAT_MARKER not in keys:
            timeline.marked = False
            if members:
                await self._writer.write_marker()
        self._side_files.expect(entry for entry in entries if not entry.name.kind.holds_batches)
        files = [timeline_folder(timeline.info.log, number) + TIMELINE_FILE for number in self.others]
        if self._own_file not in keys or not all([await self._has(key, keys, whole) for key in files]):
            self._files_in_doubt = True
        if whole and any(self._looks_smaller(number, keys) for number in self.others):
            self._files_in_doubt = True
        new_gaps = any(entry.name.kind is Kind.GAP and entry.key not in expected for entry in entries)
        changed = self._files_in_doubt or new_gaps or not expected.keys() <= keys
        return entries if whole else None, changed

    async def put_back(self, durable: Offsets, *, overwrite: bool) -> Catalog:
        """All that needs no batch from the source. Returns a fresh catalog."""
        timeline, expected = self._timeline, dict(self._side_files.expected)
        contexts = await timeline.list(Kind.CONTEXT)  # before the gaps, as retention records its floor first
        catalog = await timeline.scan()
        listed = {entry.key for entry in (*catalog.entries, *catalog.damaged, *contexts)}
        unlisted = [entry for key, entry in expected.items() if key not in listed]
        suspicious = [entry for entry in timeline.sound(unlisted) if entry.key not in self._excused]
        gone = deletions.wrongly_deleted(suspicious, catalog, contexts)
        holes = catalog.missing(durable)
        if touched := bool(gone or holes or self._files_in_doubt):
            await self._restore_timeline_files(overwrite=overwrite)
        names = [entry.key for entry in gone]
        if holes != self._holes and not catalog.damaged:
            names += [span.describe(name_partition=not timeline.controller) for span in holes]
        self._holes = holes
        self.report(names)
        for entry in deletions.gaps_to_record_again(gone, catalog):
            if entry.header and entry.header.gap:
                self._side_files.expect([await self._writer.write_gap(entry.spans, entry.header.gap)])
            del self._side_files.expected[entry.key]
        await self._side_files.put_back_contexts(gone)
        for piece in gone:
            if piece.name.kind is Kind.PIECE and (snapshot := deletions.owner_of(piece, catalog)):
                await any_reads_back(timeline, [snapshot])
        for entry in unlisted:
            self._side_files.expected.pop(entry.key, None)
        self._gone += gone
        if touched:
            catalog = await timeline.scan()
        await self._side_files.learn(catalog, deleted=self._gone)
        if self._gone:
            await self._side_files.store_snapshots(urgent=True)
        return catalog

    async def settle(self, catalog: Catalog, durable: Offsets) -> bool:
        """Once the holes are filled: record what stays lost. Says whether the catalog is out of date."""
        if not (self._gone or self._needs_baseline(catalog)):
            return False
        # The shipper may have stored a baseline and its gap between two listings of the last scan.
        catalog = await self._timeline.scan()
        if self._needs_baseline(catalog) and not snapshots_at(catalog, durable):
            await self._record_loss(_HISTORY_LOST, catalog)
            await self._side_files.store_baseline(durable)
        elif deletions.costs_moments(self._gone, catalog, await self._timeline.list(Kind.CONTEXT)):
            await self._record_loss(_SIDE_OBJECTS_LOST, catalog)
        self._gone = []
        return True

    def excuse(self, key: str) -> None:
        """An operator may take this object out of the store, and it must then stay out."""
        self._excused.add(key)

    def report(self, names: Sequence[str]) -> None:
        if names:
            self._progress.last_deletion = self._timeline.runtime.wall()
            self._retrier.logger.error(
                "something else deletes from the store; putting back what the source still has",
                gone=names[:_MOST_LOGGED],
                count=len(names),
            )

    @property
    def _own_file(self) -> str:
        return self._timeline.folder + TIMELINE_FILE

    def _needs_baseline(self, catalog: Catalog) -> bool:
        doubted = any(lacks_baseline(catalog, gap) for gap in unaccepted_gaps(catalog))
        return doubted or lacks_folded_base(catalog)

    def _looks_smaller(self, number: int, keys: Iterable[str]) -> bool:
        return not Coverage(self._extent(number, keys)).holds(self._extents.get(number, ()))

    def _extent(self, number: int, keys: Iterable[str]) -> Sequence[Span]:
        folder = timeline_folder(self._timeline.info.log, number)
        names = (parse_name(key.removeprefix(folder)) for key in keys if key.startswith(folder))
        return deletions.extent_of(filter(None, names))

    async def _list_newest(self, expected: dict[str, Entry]) -> tuple[list[Listed], dict[str, Entry]]:
        """A short listing, and what it should show. `timeline.json` sorts after the snapshots."""
        store, folder = self._backup.store, self._timeline.folder
        start = f"{folder}{Kind.SNAPSHOT.folder}{self._side_files.snapshot_position:020}"
        listed = [*await store.list(folder + Kind.CONTEXT.folder), *await store.list(folder, after=start)]
        if any(entry.name.kind is Kind.GAP for entry in expected.values()):
            listed += await store.list(folder + Kind.GAP.folder)
        unseen = (Kind.SNAPSHOT, Kind.PIECE)
        return listed, {k: e for k, e in expected.items() if e.name.kind not in unseen or k > start}

    async def _has(self, key: str, listed: set[str], whole: bool) -> bool:
        if whole:
            return key in listed
        try:
            await self._backup.store.get(key, first=1)
        except ObjectMissing:
            return False
        return True

    async def _restore_timeline_files(self, *, overwrite: bool) -> None:
        timeline, store = self._timeline, self._backup.store
        if await restore_timeline_file(store, timeline.info, overwrite=overwrite):
            self.report([self._own_file])
        found = await self._backup.timelines(timeline.info.log)
        for other in found.readable:
            info, damaged = other.info, other.folder + TIMELINE_FILE in other.damage
            if info.number != timeline.info.number:
                if damaged and await restore_timeline_file(store, info, overwrite=overwrite):
                    self.report([other.folder + TIMELINE_FILE])
                await self._check_other_timeline(other)
            elif not (damaged or deletions.same_timeline(info, timeline.info)):
                raise SourceChanged(
                    f"{timeline} was deleted from the store, and another has taken its number"
                )
            elif not damaged:
                timeline.damage.pop(self._own_file, None)
        present = {other.info.number for other in found.readable} - {timeline.info.number}
        await self._record_lost_timelines((self.others - present) | self._replaced, found.unreadable)
        self.others, self._replaced, self._files_in_doubt = present, set(), False

    async def _check_other_timeline(self, other: Timeline) -> None:
        """Its source is gone, so nothing of it can be read again. Names will do, unless it has shrunk."""
        number = other.info.number
        keys = [found.key for found in await other.store.list(other.folder)]
        if self._looks_smaller(number, keys) and deletions.has_shrunk(
            self._extents[number], await other.scan()
        ):
            self.report([f"objects of {other}"])
            detail = f"objects of the earlier timeline {number} vanished from the store"
            await self._record_loss(detail, await self._timeline.scan())
        self._extents[number] = self._extent(number, keys)

    async def _record_lost_timelines(self, numbers: Iterable[int], unreadable: Sequence[str]) -> None:
        for number in sorted(numbers):
            if (folder := timeline_folder(self._timeline.info.log, number)) not in unreadable:
                self.report([folder])
                detail = f"the earlier timeline {number} vanished from the store"
                await self._record_loss(detail, await self._timeline.scan())

    async def _record_loss(self, detail: str, catalog: Catalog) -> None:
        """A retry, or a peer, may have recorded it already."""
        if not any(gap.detail == detail for gap in unaccepted_gaps(catalog)):
            ends = catalog.ends or {0: 0}
            spans = [Span(partition=partition, start=end, end=end) for partition, end in sorted(ends.items())]
            self._side_files.expect(
                [await self._writer.write_gap(spans, GapNote(kind=GapKind.LOST, detail=detail))]
            )
            self._retrier.logger.error("recorded a gap", kind=str(GapKind.LOST), detail=detail)
