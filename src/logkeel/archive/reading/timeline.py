"""One timeline in a store: listing it, and reading its objects with every check."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.objects import envelope
from logkeel.archive.objects.envelope import Contents
from logkeel.archive.objects.header import Header
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import FORMAT_MARKER, TIMELINE_FILE, Kind, Name, parse_name, timeline_folder
from logkeel.archive.objects.ranges import Coverage, Offsets, position
from logkeel.archive.objects.runs import BatchFormat
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.reading.journals import Journals
from logkeel.archive.rules.catalog import Catalog, Entry, Member
from logkeel.archive.runtime import Runtime
from logkeel.base.tasks import fetch_all
from logkeel.errors import BackupDamaged, LimitExceeded, MalformedData, ObjectMissing, StoreUnavailable
from logkeel.stores.protocol import Listed, Store

REPAIR = "A running daemon reads damaged or missing offsets from the cluster again, while it has them"
_HEADER_GUESS = 16 * 1024
_LISTING_ATTEMPTS = 20
_DELETE_IT = " (delete it once a daemon has been in sync since)"


class ObjectDamaged(BackupDamaged):
    """An object was read, and is not what was written under its key."""


class _Misplaced(MalformedData):
    """A sound object under another's key."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Damage:
    reason: str
    misplaced: bool = False
    """It holds something other than its key says, so no segment is known to hold the same."""


class Guard(Protocol):
    """What keeps an encrypted backup encrypted. `EncryptionGuard` describes both calls."""

    async def admit(self, key: str, digest: str | None = None) -> None: ...

    async def require_writable(self) -> None: ...


async def fetch_header(store: Store, key: str) -> Header:
    start = await store.get(key, first=_HEADER_GUESS)
    size = envelope.header_size(start)
    if size > len(start) >= _HEADER_GUESS:
        start = await store.get(key, first=size)
    return envelope.read_header(start)


class Timeline:
    def __init__(
        self,
        store: Store,
        info: TimelineInfo,
        batch_format: BatchFormat,
        keyring: Keyring,
        guard: Guard,
        runtime: Runtime,
        journals: Journals,
        heartbeats: Heartbeats,
    ) -> None:
        self.store = store
        self.info = info
        self.batch_format = batch_format
        self.keyring = keyring
        self.guard = guard
        self.runtime = runtime
        self.journals = journals
        self.heartbeats = heartbeats
        self.folder = timeline_folder(info.log, info.number)
        self.marked = False
        """Whether it is known to have its format marker."""
        self.stuck_in_journals = False
        """Its members could not be moved out. New parts go to its own folder, so as not to add to them."""
        self.damage: dict[str, Damage] = {}
        """By key: what this process has found unreadable. Catalogs leave those objects out."""
        self.on_damage: Callable[[], None] | None = None
        """Called for each object that is newly found damaged, whoever was reading it."""
        self._headers: dict[str, Header] = {}

    @property
    def controller(self) -> bool:
        return self.info.identity.controller

    def __str__(self) -> str:
        return f"{self.info.log} timeline {self.info.number}"

    async def scan(self) -> Catalog:
        """A catalog that misses nothing which was stored before the call, whatever is merged meanwhile."""
        suspected = Coverage()
        for _ in range(_LISTING_ATTEMPTS):
            catalog = await self._scan_once()
            # A listing can show a new object and not the one just before it. Only a hole seen twice is one.
            if suspected.holds(missing := catalog.missing()):
                break
            suspected = Coverage(missing)
        return catalog

    async def _scan_once(self) -> Catalog:
        members = await self.list_members()
        segments = await self.list(Kind.SEGMENT)
        for _ in range(_LISTING_ATTEMPTS):
            parts = await self.list(Kind.PART)
            before, segments = segments, await self.list(Kind.SEGMENT)
            if [entry.key for entry in before] != [entry.key for entry in segments]:
                continue
            # Retention records what it gives up before it deletes, so the gaps are listed last.
            listed = [*parts, *segments, *await self.list(Kind.SNAPSHOT), *await self.list(Kind.GAP)]
            described = await self.describe(listed)
            if len(described) == len(listed):
                self.forget_all_but(listed)
                return self._with_damaged_journals(self.catalog_of([*members, *described]))
        raise StoreUnavailable(f"the objects of {self} change faster than they can be listed")

    async def list(self, kind: Kind, *, from_position: int = 0) -> Sequence[Entry]:
        """One folder's objects, by name alone. It may miss what a merge moves meanwhile."""
        folder = self.folder + kind.folder
        after = f"{folder}{from_position:020}" if from_position else ""
        return self.entries_of(await self.store.list(folder, after=after))

    async def list_members(self) -> Sequence[Member]:
        """Its parts in journals. List them before the segments, into which they move."""
        if self.controller:
            return ()
        await self.journals.look()
        return self.known_members()

    def known_members(self, *, past: int = -1, not_by: str = "") -> Sequence[Member]:
        """By the last look at the journals, and chosen as `Journals.members` does."""
        members = self.journals.members(self.folder, past=past, not_by=not_by)
        for member in members:
            try:
                self._check(member, member.header)
            except MalformedData as error:
                self.mark_damaged(member, str(error), misplaced=True)
        return members

    async def pruned(self) -> Offsets:
        """Retention has given up everything below these offsets."""
        for _ in range(_LISTING_ATTEMPTS):
            listed = await self.list(Kind.GAP)
            if len(described := await self.describe(listed)) == len(listed):
                break
        return self.catalog_of(described).pruned

    def entries_of(self, listed: Sequence[Listed]) -> Sequence[Entry]:
        marker = self.folder + FORMAT_MARKER
        self.marked = self.marked or any(found.key == marker for found in listed)
        return [
            Entry(key=found.key, name=name, stored_size=found.size, modified=found.modified)
            for found in listed
            if (name := parse_name(found.key.removeprefix(self.folder)))
        ]

    async def describe(self, entries: Iterable[Entry]) -> Sequence[Entry]:
        """Add headers where names cannot tell the ranges. Objects that have vanished are left out."""

        async def described(entry: Entry) -> Entry | None:
            try:
                return replace(entry, header=await self.header(entry))
            except ObjectDamaged:
                return entry
            except ObjectMissing:
                return None

        listed = list(entries)
        wanted = [
            entry
            for entry in listed
            if entry.name.kind is Kind.GAP or (not self.controller and entry.name.kind is not Kind.PIECE)
        ]
        results = dict(zip((entry.key for entry in wanted), await fetch_all(wanted, described), strict=True))
        return [result for entry in listed if (result := results.get(entry.key, entry))]

    def sound(self, entries: Iterable[Entry]) -> Sequence[Entry]:
        return [entry for entry in entries if entry.key not in self.damage]

    def undamaged(self, catalog: Catalog) -> Catalog:
        """The catalog without what reading has found damaged: the very same one if that is nothing more."""
        return catalog.without(self.damage)

    async def header(self, entry: Entry) -> Header:
        if header := entry.header or self._headers.get(entry.key):
            return header
        # Only a whole object is authenticated, and a gap is all header: nothing else would ever load it.
        if not (self.keyring.encrypts and entry.name.kind is Kind.GAP):
            with suppress(MalformedData):
                header = await self._checked(entry, await fetch_header(self.store, entry.key))
        header = header or (await self.load(entry)).header
        self.remember(header)
        return header

    async def load(self, entry: Entry, data: bytes | None = None) -> Contents:
        """Download an object, unless `data` has it, and check it. Raises `ObjectMissing`, `ObjectDamaged`."""
        try:
            try:
                return await self._unseal(entry, await self._download(entry) if data is None else data)
            except MalformedData:  # a bad transfer must not condemn a good object
                return await self._unseal(entry, await self._download(entry, again=True))
        except MalformedData as error:
            raise self.mark_damaged(entry, str(error), misplaced=isinstance(error, _Misplaced)) from None

    def mark_damaged(self, entry: Entry, reason: str, *, misplaced: bool = False) -> ObjectDamaged:
        if self.on_damage and entry.key not in self.damage:
            self.on_damage()
        if isinstance(entry, Member) and not misplaced:
            self.journals.unsound.add(entry.journal)
        self.damage[entry.key] = Damage(reason=reason, misplaced=misplaced)
        return ObjectDamaged(f"{entry.key} is damaged: {reason}")

    def remember(self, header: Header) -> None:
        """Keep a header that listings would otherwise have to read."""
        if header.gap or not self.controller:
            self._headers[header.key] = header

    def forget_all_but(self, listed: Iterable[Entry], *kinds: Kind) -> None:
        """Drop the kept headers of deleted objects, given a whole listing of these kinds (default: all)."""
        folders = tuple(self.folder + kind.folder for kind in kinds or Kind)
        keys = {entry.key for entry in listed}
        self._headers = {k: h for k, h in self._headers.items() if k in keys or not k.startswith(folders)}

    async def _download(self, entry: Entry, *, again: bool = False) -> bytes:
        if entry.stored_size > envelope.MAX_OBJECT_BYTES:
            raise LimitExceeded(f"it has {entry.stored_size} bytes; the limit is {envelope.MAX_OBJECT_BYTES}")
        if isinstance(entry, Member):
            return await self.journals.read(entry.journal, entry.start, entry.stored_size, again=again)
        return await self.store.get(entry.key)

    async def _unseal(self, entry: Entry, data: bytes) -> Contents:
        contents = await self.runtime.compute(
            max(len(data), entry.name.size), lambda: envelope.unseal(data, self.keyring)
        )
        await self._checked(entry, contents.header, envelope.digest_of(data))
        return contents

    async def _checked(self, entry: Entry, header: Header, digest: str | None = None) -> Header:
        if isinstance(entry, Member) and entry.digest:
            if digest != entry.digest:
                raise MalformedData("it is not the part that its journal's index describes")
        elif not header.encryption:
            await self.guard.admit(entry.key, digest)
        return self._check(entry, header)

    def _check(self, entry: Entry, header: Header) -> Header:
        if header.key != entry.key.rpartition("#")[2]:
            raise _Misplaced(f"it was written as {header.key}, and renamed or swapped since")
        if header.identity != self.info.identity:
            raise _Misplaced(f"it belongs to another cluster or topic than {self}")
        if header.encryption and entry.name.kind.holds_batches and self._starts_hide_records(header):
            raise BackupDamaged(
                f"{self.folder}{TIMELINE_FILE} names a later start than {entry.key} does, and so hides "
                f"records; delete that {TIMELINE_FILE}, and the objects will stand in for it"
            )
        notes = {Kind.GAP: header.gap, Kind.SNAPSHOT: header.snapshot, Kind.CONTEXT: header.context}
        if not notes.get(entry.name.kind, True):
            raise MalformedData(f"its header does not describe a {entry.name.kind}")
        if entry.name.kind.holds_batches:
            sections = header.partitions
            named = (sum(section.start for section in sections), sum(section.end for section in sections))
            partitions = [section.partition for section in sections]
            if (*named, header.content_size) != (
                entry.name.position,
                entry.name.end,
                entry.name.size,
            ) or partitions != ([0] if self.controller else sorted(set(partitions))):
                raise MalformedData("its header and its name describe different ranges")
        return header

    def _starts_hide_records(self, header: Header) -> bool:
        """`timeline.json` is not authenticated, and readers pass over whatever lies before its starts."""
        return any(
            max(header.starts.get(section.partition, 0), section.start)
            < min(self.info.starts.get(section.partition, 0), section.end)
            for section in header.partitions
        )

    def _with_damaged_journals(self, catalog: Catalog) -> Catalog:
        """One that hides parts may have held this topic's last, unless a later capture is stored."""
        for journal in () if self.controller else self.journals.live.values():
            if journal.fault and (listed := self.journals.listed.get(journal.name)):
                captures = (entry.header.captured_at for entry in catalog.objects if entry.header)
                latest = max([self.info.opened_at, *captures]) / 1000
                hides = self.journals.hides_parts(journal)
                suspect = hides and latest <= listed.modified + 1
                if suspect or self.folder in journal.members:
                    reason = journal.fault + (_DELETE_IT if hides else "")
                    catalog = self.with_damage(catalog, listed.key, reason, at_end=suspect)
        return catalog

    def with_damage(self, catalog: Catalog, key: str, reason: str, *, at_end: bool) -> Catalog:
        """Count something as a damaged part whose ranges are unknown. `at_end`: it may have been the last."""
        end = position(catalog.ends) + 1 if at_end else 0
        name = Name(kind=Kind.PART, position=end, end=end, writer="", serial=0)
        entry = Entry(key=key, name=name, stored_size=0, modified=0.0)
        self.mark_damaged(entry, reason, misplaced=True)
        return replace(catalog, damaged=(*catalog.damaged, entry))

    def catalog_of(self, entries: Sequence[Entry]) -> Catalog:
        def of(*kinds: Kind) -> tuple[Entry, ...]:
            return tuple(entry for entry in entries if entry.name.kind in kinds)

        return Catalog(
            info=self.info,
            objects=of(Kind.PART, Kind.SEGMENT),
            snapshots=of(Kind.SNAPSHOT),
            pieces=of(Kind.PIECE),
            gap_records=of(Kind.GAP),
        ).without(self.damage)
