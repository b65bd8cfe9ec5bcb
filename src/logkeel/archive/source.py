"""What the archive needs from a source of committed batches."""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from logkeel.archive.objects.context import Context
from logkeel.archive.objects.header import GapNote, Identity
from logkeel.archive.objects.ranges import Offsets, Span
from logkeel.archive.objects.runs import Run
from logkeel.archive.objects.timeline_file import Origin
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import SourceChanged

LONGEST_READ = 4.0
"""Below the time after which a backlog no longer takes its source to have been watched."""


class OtherHistory(SourceChanged):
    """The timeline holds other batches than the source, so nothing that was read belongs in it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """The result of one look at the source."""

    committed: Offsets
    """The leader's committed end of every partition. A lagging follower's runs stop short of it."""
    asked_at: float | None
    """The wall time just before the leader was asked; None if it, or one partition's, did not answer."""
    runs: Sequence[Run] = ()
    """At most one per partition. Each starts at the cursor, or later if the source has dropped offsets:
    that is a gap, and the run may then be empty. Only a log's first batch may begin before the cursor."""
    changes: int = 0
    """How many of the runs' offsets are not no-ops."""
    changed_at: float | None = None
    """The wall time of the oldest change, if the source knows better than the time of reading."""
    more: bool = False
    """The source stopped for want of room, and has more committed batches at hand."""
    gap: GapNote | None = None
    """Why offsets were dropped, if not simply that. `TOMBSTONES` records a gap at the cursor although the
    runs start there; the snapshots on offer are stored first."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotOffer:
    ends: Offsets
    epoch: int
    timestamp: int
    """The moment that it shows, in ms."""
    baseline: bool = False
    """It is a topic as the source has it, and so lacks the keys that were deleted unseen."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Opening:
    """How a new timeline of this source would begin."""

    starts: Offsets
    origin: Origin | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Continues:
    cursor: Offsets
    """Where to read on: the backup's end, or the source's own where it lags behind that."""
    proved: bool = True
    """False if nothing contradicts it, and nothing shows it either. A proved timeline is then preferred."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Contradicts:
    reason: str


class Session(Protocol):
    """Contact with one history of a log.

    Any method raises `SourceChanged` once it cannot show that the source still has that history. What was
    read before is then flushed, and a new session searches the timelines again. After any other
    `SourceError` the call is repeated. Methods may be cancelled, and may run while `read` waits.
    """

    @property
    def identity(self) -> Identity: ...

    async def judge(self, timeline: Timeline, catalog: Catalog) -> Continues | Contradicts:
        """Whether this is the history of a timeline with the same identity. Waits or raises if unsure."""

    async def opening(self) -> Opening: ...

    async def read(self, cursor: Offsets, room: Callable[[], int]) -> Reading:
        """Committed batches from `cursor` on, as soon as there are any, or else after about a second.

        `room()` is how many bytes may be returned at that moment; one batch may exceed it. While it is 0,
        only the committed end is refreshed.
        """

    async def reread(self, span: Span, limit: int) -> Run:
        """About `limit` bytes from the start of a span that was read before, to replace a damaged copy.

        The run starts later if the source has dropped offsets, and is empty at `span.end` if it has none.
        """

    async def snapshots(self) -> Sequence[SnapshotOffer]:
        """The source's snapshots, oldest first. Called every few seconds, so it must be cheap."""

    def read_snapshot(self, offer: SnapshotOffer) -> AsyncGenerator[Run, None]:
        """A snapshot's content. A file comes as empty spans of partition 0 that hold a few MiB each.

        Raises `SourceCorrupt`, at the latest in place of ending, if the content fails its checks.
        """

    async def contexts(self) -> Sequence[Context]:
        """The current side files. Called every few seconds, so it must be cheap."""

    async def close(self) -> None: ...


@runtime_checkable
class SleepingSession(Protocol):
    """A session that may be one of thousands, where waking each every second would be most of the work.

    Until `wind_down`, a `read` with nothing to return may take up to `LONGEST_READ` seconds.
    """

    async def side_files_due(self) -> None:
        """Returns once `snapshots` or `contexts` may have something new to say."""

    async def wind_down(self) -> None:
        """Call it before the last reads. It gives what was committed until now the time to arrive."""


class Source(Protocol):
    @property
    def log(self) -> str: ...

    async def connect(self) -> Session:
        """Raises a `SourceError` while the log is not there to be read."""
