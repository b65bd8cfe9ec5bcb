"""How one log's backup stands, for metrics and `/status`. Nothing here runs ahead of the store.

The shipper and its maintenance report here, and decide nothing by it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.ranges import Offsets
from logkeel.archive.rules.catalog import Catalog, Gap
from logkeel.archive.writing.backlog import Backlog
from logkeel.archive.writing.gaps import is_loss
from logkeel.errors import SourceCorrupt, SourceDenied, SourceError, StoreError

CAUSES = ("source_corrupt", "source_denied", "source", "store", "other")
_CLASSES = (SourceCorrupt, SourceDenied, SourceError, StoreError, Exception)
_STORE_ACTIVITIES = frozenset({"write", "heartbeat", "listing"})
"""While one of these fails, the store is not known to hold the log, however quiet that is."""


@dataclass(slots=True, kw_only=True)
class Progress:
    """It outlives sessions, so that lag and staleness keep rising while there is none. Times are seconds."""

    log: str
    on_durable: Callable[[float], None] = lambda seconds: None
    """Called for each stored part with the age of its oldest change."""
    on_catalog: Callable[[Catalog], None] = lambda catalog: None
    """Called with each listing of the timeline that is being written."""
    identity: Identity | None = None
    timeline: int = 0
    timeline_opened: float = 0.0
    backlog: Backlog | None = None
    standby: bool = False
    last_synced: float = 0.0
    last_captured: int = 0
    """When the newest durable batch was read from the source, in ms."""
    last_gap: float = 0.0
    gaps: int = 0
    unaccepted_gaps: Sequence[Gap] = ()
    last_deletion: float = 0.0
    """When something else was last found to have deleted this log's objects."""
    last_snapshot: float = 0.0
    snapshot_position: int = 0
    last_disk_change: float = 0.0
    missing_offsets: int = 0
    damaged_objects: int = 0
    disputed_objects: int = 0
    problems: dict[str, str] = field(default_factory=dict)
    """The current failure of each activity."""
    errors: Counter[str] = field(default_factory=Counter)
    """By cause."""

    def lag_seconds(self, now: float) -> float:
        since = self.backlog.lagging_since if self.backlog else None
        return 0.0 if since is None else max(0.0, now - since)

    @property
    def store_problem(self) -> str | None:
        return next((text for activity, text in self.problems.items() if activity in _STORE_ACTIVITIES), None)

    def note_failure(self, activity: str, error: Exception) -> None:
        cause = next(cause for cause, kind in zip(CAUSES, _CLASSES, strict=True) if isinstance(error, kind))
        self.errors[cause] += 1
        self.problems[activity] = str(error)

    def note_synced(self, moment: float) -> None:
        if not self.missing_offsets and _STORE_ACTIVITIES.isdisjoint(self.problems):
            self.last_synced = moment

    def note_gaps(self, catalog: Catalog, unaccepted: Sequence[Gap]) -> None:
        gaps = [*catalog.gaps, *catalog.lost_moments]
        alarming = [gap.recorded_at / 1000 for gap in gaps if is_loss(catalog, gap)]
        self.last_gap, self.gaps = max(alarming, default=0.0), len(gaps)
        self.unaccepted_gaps = unaccepted
        self.note_listing(catalog)

    def note_listing(self, catalog: Catalog) -> None:
        if catalog.newest and catalog.newest.header:
            self.last_captured = max(self.last_captured, catalog.newest.header.captured_at)
        self.on_catalog(catalog)

    def note_damage(self, catalog: Catalog, durable: Offsets) -> None:
        self.missing_offsets = sum(span.width for span in catalog.missing(durable))
        self.damaged_objects = len(catalog.damaged)
