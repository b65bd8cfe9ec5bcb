"""The journals of a store, as all timelines of a process see them.

A journal sorts after those that it replaces, and is written before they are deleted. So one listing misses
nothing that stays in journals. What leaves them is in a segment by then: list journals first.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from logkeel.archive.objects import envelope
from logkeel.archive.objects.journal import (
    JOURNALS,
    RECENT,
    WHOLE,
    IndexLine,
    Journal,
    JournalName,
    index_size,
    parse_journal_name,
    read_index,
    search_members,
)
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import log_folder, parse_log, parse_name
from logkeel.archive.reading.shared_listing import PAGE
from logkeel.archive.rules.catalog import Member
from logkeel.archive.rules.journal_plan import ROUNDS_PER_MERGE, find_replaced, stretches
from logkeel.base.tasks import fetch_all, monotonic
from logkeel.errors import BackupDamaged, LogkeelError, MalformedData, ObjectMissing, StoreUnavailable
from logkeel.stores.protocol import Listed, Store

_ATTEMPTS = 20
_ROUND_GUESS, _INDEX_GUESS = 2 * 2**20, 128 * 1024
"""A round is read whole with its index: whoever asks for one mostly wants many of its members next."""
_REUSE_SECONDS, _REUSE_BYTES = 5.0, 24 * 2**20


@dataclass(slots=True)
class _Outcome:
    done: bool = False
    error: LogkeelError | None = None


class _SharedCall:
    """Each caller gets the outcome of a call that began after it asked. Those that wait share the next."""

    def __init__(self, work: Callable[[], Awaitable[None]], lock: asyncio.Lock) -> None:
        self._work = work
        self._lock = lock
        self._next = _Outcome()

    async def __call__(self) -> None:
        joined = self._next
        async with self._lock:
            if not joined.done:
                await asyncio.sleep(0)  # for those that were woken together
                if self._next is joined:
                    self._next = _Outcome()
                try:
                    await self._work()
                except LogkeelError as error:
                    joined.error = error
                joined.done = True
        if joined.error:
            raise joined.error.with_traceback(None)


class Journals:
    def __init__(self, store: Store, keyring: Keyring, admit: Callable[[str, str], Awaitable[None]]) -> None:
        """`admit` raises unless the unsigned journal with this key and digest may be read."""
        self._store = store
        self._keyring = keyring
        self._admit = admit
        self.listed: dict[JournalName, Listed] = {}
        self.live: dict[JournalName, Journal] = {}
        """Those that nothing replaces."""
        self.unsound: set[JournalName] = set()
        self.passed_over: Collection[JournalName] = ()
        """The journals that replace some which the latest listing has skipped."""
        self._opened: dict[JournalName, Journal] = {}
        self._added: dict[JournalName, Listed] = {}
        """Since the latest listing began."""
        self._fetched: dict[JournalName, bytes] = {}
        self._listed_at = -math.inf
        self._lacks_one = False
        """A journal has vanished since the last listing, and what replaces it is not known yet."""
        lock = asyncio.Lock()
        self._look = _SharedCall(self._list_and_open, lock)
        self.follow = _SharedCall(self._read_next_rounds, lock)
        """Ask for the known writers' next rounds. That may miss some, and costs a tenth of a listing."""
        self.open_added = _SharedCall(self._open_or_list, lock)
        """Bring `live` up to date with `add` and `unsound`."""

    async def look(self, *, max_age: float = -math.inf) -> None:
        """Learn of all that was stored before the call, or before `max_age` seconds ago."""
        if monotonic() - self._listed_at > max_age:
            await self._look()
        while self._lacks_one:
            await self._look()

    def frozen(self) -> "Journals":
        """A copy that never looks again."""
        copy = Journals(self._store, self._keyring, self._admit)
        copy.listed, copy.live, copy._listed_at = dict(self.listed), dict(self.live), math.inf
        return copy

    def add(self, name: JournalName, size: int) -> None:
        """The store has acknowledged this journal. It gets no time: retention needs the store's own."""
        self.listed[name] = self._added[name] = Listed(key=str(name), size=size, modified=0.0)

    def forget(self, names: Iterable[JournalName]) -> None:
        for name in names:
            for known in (self.listed, self._added, self.live, self._opened, self._fetched):
                known.pop(name, None)

    @property
    def logs(self) -> set[str]:
        """Those that have members."""
        folders = {folder for journal in self.live.values() for folder in journal.timelines}
        return set(filter(None, map(parse_log, folders)))

    def timelines(self, log: str) -> set[int]:
        folder = log_folder(log)
        return {number for journal in self.live.values() for number in journal.timelines.get(folder, ())}

    def members(self, folder: str, *, past: int = -1, not_by: str = "") -> list[Member]:
        """A timeline's members whose end lies past this position, in the journals of all other writers."""
        return [
            self.member(journal, folder, line)
            for journal in self.live.values()
            if journal.name.writer != not_by
            for line in journal.members.get(folder, ())
            if line.end_position > past
        ]

    def member(self, journal: Journal, folder: str, line: IndexLine) -> Member:
        try:
            key, digest, text = line.describe()
            header, name = (
                envelope.read_header(envelope.header_frame(text)),
                parse_name(key.removeprefix(folder)),
            )
            if name is None or header.key != key:
                raise MalformedData("a member is not named as a part is")
        except MalformedData as error:
            raise BackupDamaged(
                f"logkeel did not write {journal.name}: {error}; take it out of the store"
            ) from None
        listed = self.listed.get(journal.name)
        return Member(
            key=f"{listed.key if listed else journal.name}#{key}",
            name=name,
            stored_size=line.size,
            modified=listed.modified if listed else 0.0,
            header=header,
            journal=journal.name,
            start=line.start,
            digest=None if journal.fault else digest,
        )

    def hides_parts(self, journal: Journal) -> bool:
        """Whether a damaged journal may have held parts that can be found neither in it nor in its inputs."""
        name = journal.name
        return not journal.accounted_for and not any(
            stretch[0].writer == name.writer
            and stretch[0].first <= name.first
            and name.last <= max(stretch).last
            for stretch in stretches(other for other, each in self.live.items() if not each.fault)
        )

    async def read(self, name: JournalName, start: int, size: int, *, again: bool = False) -> bytes:
        """Bytes that came from the store a moment ago will do, unless they are asked for `again`."""
        if not again and start + size <= len(fetched := self._fetched.get(name, b"")):
            return fetched[start : start + size]
        try:
            return await self._store.get(str(name), start=start, first=size)
        except ObjectMissing:
            self.forget([name])
            self._lacks_one = True
            raise

    async def unsigned(self) -> dict[Listed, str]:
        """The digests of the unsigned journals that a reader would take, were they all trusted."""
        digests: dict[str, str] = {}

        async def note(key: str, digest: str) -> None:
            digests[key] = digest

        await (trusting := Journals(self._store, self._keyring, note)).look()
        return {listed: digests[listed.key] for listed in trusting.listed.values() if listed.key in digests}

    async def _fetch_index(self, name: JournalName) -> Journal:
        key, guess = str(name), _INDEX_GUESS if name.generation else _ROUND_GUESS
        start = await self._store.get(key, first=guess)
        try:
            if (size := index_size(start)) > len(start) >= guess:
                start = await self._store.get(key, first=size)
            journal = read_index(name, start, self._keyring)
        except MalformedData:
            start = await self._store.get(key, first=envelope.MAX_OBJECT_BYTES)
            try:
                journal = read_index(name, start, self._keyring)  # a bad transfer must not condemn it
            except MalformedData as error:
                return search_members(name, start, str(error))
        if len(start) + sum(map(len, self._fetched.values())) <= _REUSE_BYTES:
            self._fetched[name] = start
            asyncio.get_running_loop().call_later(_REUSE_SECONDS, self._fetched.pop, name, None)
        return journal

    async def _list_and_open(self) -> None:
        for _ in range(_ATTEMPTS):
            began, self._added = monotonic(), {}
            with suppress(ObjectMissing):
                listed = await self._list()
                self.listed = self._added | listed
                self.live = await self._open_live(self.listed)
                self._opened, self._listed_at, self._lacks_one = dict(self.live), began, False
                self.unsound &= self.listed.keys()
                return
        raise StoreUnavailable("the journals change faster than they can be listed")

    async def _open_or_list(self) -> None:
        try:
            self.live = await self._open_live(self.listed)
            self._opened = dict(self.live)
        except ObjectMissing:
            await self._list_and_open()

    async def _open_live(self, names: Iterable[JournalName]) -> dict[JournalName, Journal]:
        """A journal replaces others only once its index has been read, and trusted."""
        names, opened = list(names), dict(self._opened)

        async def open_one(name: JournalName) -> None:
            opened[name] = await self._open(name)

        while True:
            replaced = find_replaced(names, self.unsound)
            live = sorted(name for name in names if name not in replaced)
            if not (unread := [name for name in live if name not in opened]):
                return {name: opened[name] for name in live}
            await fetch_all(unread, open_one)

    async def _open(self, name: JournalName) -> Journal:
        journal = await self._fetch_index(name)
        if journal.fault:
            self.unsound.add(name)
        elif not journal.signed:
            await self._admit(str(name), journal.digest)
        self._opened[name] = journal
        return journal

    async def _list(self) -> dict[JournalName, Listed]:
        """Where deletes are forbidden every round stays, and the listing must pass over the old ones."""
        listed = await self._store.list(JOURNALS, limit=PAGE)
        skips: set[JournalName] = set()
        if len(listed) == PAGE:
            whole = await self._open_live(_by_name(await self._list_past(WHOLE, self._opened, set())))
            listed = [
                *await self._list_past(RECENT, whole, skips),
                *await self._list_past(WHOLE, whole, skips),
            ]
        self.passed_over = skips
        return _by_name(listed)

    async def _list_past(
        self, folder: str, opened: Iterable[JournalName], skips: set[JournalName]
    ) -> Sequence[Listed]:
        """Adds to `skips` each of the `opened` that it has skipped to."""
        bases = {name.writer: name for name in sorted(opened) if not name.first and name not in self.unsound}
        found: list[Listed] = []
        after = ""
        while True:
            found += (page := await self._store.list(folder, after=after, limit=PAGE))
            if len(page) < PAGE:
                return found
            after, reached = page[-1].key, parse_journal_name(page[-1].key)
            if reached and (base := bases.get(reached.writer)) and base.start_in(folder) > after:
                after = base.start_in(folder)
                skips.add(base)

    async def _read_next_rounds(self) -> None:
        if sum(not name.generation for name in self.live) > 2 * ROUNDS_PER_MERGE:
            return await self._list_and_open()  # they have been merged by now
        for newest in {name.writer: journal for name, journal in sorted(self.live.items())}.values():
            with suppress(ObjectMissing):
                for ahead in range(1, ROUNDS_PER_MERGE + 1) if newest.members else ():
                    name = JournalName.of_round(newest.name.writer, newest.name.last + ahead)
                    self.live[name] = journal = await self._open(name)
                    self.add(name, journal.size)
        return None


def _by_name(listed: Iterable[Listed]) -> dict[JournalName, Listed]:
    return {name: found for found in listed if (name := parse_journal_name(found.key))}
