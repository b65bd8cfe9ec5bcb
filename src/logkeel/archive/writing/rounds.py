"""Storing the parts of all topics in one object for each round.

A topic with something to store books a seat. When the first of them is due, all are called, seal what they
have by then, and hand it in. Whoever is late goes with the next round.

A round is sent again until the store has it, and the next one waits, so no number is ever skipped.
"""

import asyncio
import itertools
import math
from collections import deque
from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.objects.journal import JournalName, pack_journal
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Entry
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.writing.retrier import back_off
from logkeel.archive.writing.writer import PreparedObject, Writer
from logkeel.base.tasks import monotonic, wait_for

_GATHER_SECONDS = 0.25
"""The longest that a round waits for a topic that it has called."""
_LATE_SECONDS = 1.0
"""A part that missed its round waits no longer than this, for it may be the last before a stop."""


class Round:
    def __init__(self) -> None:
        self.parts: dict[str, bytes] = {}
        self.size = 0
        self.closed = False
        self._stored = False
        self._error: Exception | None = None
        self._attempted = asyncio.Event()

    async def stored(self) -> None:
        """Wait for the next attempt, and raise what it came to. After a failure, call it again."""
        if not self._stored:
            await self._attempted.wait()
        if self._error:
            raise self._error.with_traceback(None)

    def note_attempt(self, error: Exception | None) -> None:
        self._stored, self._error = error is None, error
        self._attempted.set()
        self._attempted.clear()


class Rounds:
    def __init__(self, backup: Backup, policy: FlushPolicy) -> None:
        self.id = f"{backup.runtime.chance.getrandbits(64):016x}"
        self.serials = itertools.count()
        """All topics write under one id, so that the same daemon stands by for them all."""
        self.largest_part = policy.worth_an_object
        self.written = asyncio.Event()
        self._backup = backup
        self._policy = policy
        self._booked: dict[Writer, asyncio.Event] = {}
        self._called: set[Writer] = set()
        self._queue: deque[Round] = deque()
        self._due = math.inf
        self._began = -math.inf
        self._sooner = asyncio.Event()
        self._gathered = asyncio.Event()

    def book(self, writer: Writer, call: asyncio.Event, due: float, *, urgent: bool) -> None:
        """Set `call` when the next round begins. That is by `due`, or an interval after the last one."""
        self._booked[writer] = call
        self._begin_by(-math.inf if urgent else max(due, self._began + self._policy.flush_interval))

    def has_called(self, writer: Writer) -> bool:
        return writer in self._called

    def leave(self, writer: Writer) -> None:
        """No round is to wait for this topic, which has handed its part in, or has none."""
        self._booked.pop(writer, None)
        self._called.discard(writer)
        if not self._called:
            self._gathered.set()

    def submit(self, writer: Writer, key: str, part: bytes) -> Round:
        self.leave(writer)
        if not self._queue or self._queue[-1].closed:
            self._queue.append(Round())
        current = self._queue[-1]
        current.parts[key] = part
        current.size += len(part)
        current.closed = current.size >= self._policy.segment_bytes
        self._sooner.set()
        return current

    async def run(self) -> None:
        for number in itertools.count():
            while not self._queue or not self._queue[0].closed:
                await self._until_due()
                await self._gather()
                if self._queue:
                    self._queue[0].closed = True
            await self._store(JournalName.of_round(self.id, number), self._queue[0])
            self._queue.popleft().note_attempt(None)
            self.written.set()

    def _begin_by(self, moment: float) -> None:
        if moment < self._due:
            self._due = moment
            self._sooner.set()

    async def _until_due(self) -> None:
        while True:
            if self._queue:
                self._begin_by(self._began + min(self._policy.flush_interval, _LATE_SECONDS))
            self._sooner.clear()
            if (wait := self._due - monotonic()) <= 0:
                return
            await wait_for(self._sooner, None if wait == math.inf else wait)

    async def _gather(self) -> None:
        self._began, self._due = monotonic(), math.inf
        seats, self._booked = self._booked, {}
        self._called = set(seats)
        self._gathered.clear()
        for call in seats.values():
            call.set()
        if seats:
            await wait_for(self._gathered, _GATHER_SECONDS)

    async def _store(self, name: JournalName, current: Round) -> None:
        backup, data = self._backup, b""
        for failures in itertools.count(1):
            try:
                if not data:
                    pack = partial(pack_journal, name, current.parts, backup.keyring)
                    data = await backup.runtime.compute(current.size, pack)
                    current.parts.clear()
                await backup.encryption.require_writable()
                await backup.store.put(str(name), data)
            except Exception as error:  # noqa: BLE001 - it is raised in every topic that waits
                await self._gather()
                for waiting in self._queue:
                    waiting.note_attempt(error)
                await back_off(error, failures, backup.runtime)
            else:
                break
        backup.journals.add(name, len(data))


class RoundWriter(Writer):
    """A writer whose small parts go into journals."""

    def __init__(self, timeline: Timeline, rounds: Rounds) -> None:
        super().__init__(timeline)
        self.id, self._serials = rounds.id, rounds.serials
        self._rounds = rounds
        self._submitted: tuple[str, Round] | None = None

    async def upload(self, sealed: PreparedObject, *, turn: asyncio.Event | None = None) -> Entry:
        entry = sealed.entry
        small_part = entry.name.kind is Kind.PART and entry.name.size < self._rounds.largest_part
        if not small_part or self.timeline.stuck_in_journals:
            return await super().upload(sealed, turn=turn)
        await self.timeline.guard.require_writable()
        if not self.timeline.marked:  # first, or a reader of format 1 would miss this part in silence
            await self.write_marker()
        if not (self._submitted and self._submitted[0] == entry.key):
            self._submitted = entry.key, self._rounds.submit(self, entry.key, sealed.data)
        await self._submitted[1].stored()
        return entry
