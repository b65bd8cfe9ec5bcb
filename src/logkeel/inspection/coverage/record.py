"""The coverage record: what daemons know of topics, and the backup's own objects cannot show. No I/O.

Only a daemon knows what its settings select, which topics it has recognised by their records, and which it
has lost sight of. It is written when any of that changes.

Invariants:
- `merge` keeps the latest of every fact, in any order. So writers need no lock, and it replaces its inputs.
- Clocks decide only what is reported, never what is stored or deleted.

These classes are the stored JSON. Times are in ms, and 0 is never.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from logkeel.archive.objects.header import Many
from logkeel.sources.topics.selector import TopicSelector

STALE_AFTER = 3600.0


@dataclass(frozen=True, slots=True, kw_only=True)
class DaemonNote:
    id: str
    controller: bool
    """It backs up a controller log."""
    choice: TopicSelector | None
    """None if it has neither brokers nor a `topics` section, and so no say in what is wanted."""
    stale_after: float = STALE_AFTER
    started_at: int
    written_at: int
    stopped: bool = False
    left_out: Many[tuple[str, ...]] = ()
    """The state topics and changelogs that it sees, and does not select."""
    meant: Many[tuple[str, ...]] = ()
    """The topics that a pattern skips, because it was written as a regular expression."""

    @property
    def captures(self) -> bool:
        return self.choice is not None and bool(self.choice.state_topics or self.choice.include)

    def replaces(self, other: "DaemonNote") -> bool:
        """A controller's sidecar says nothing about a daemon that does the topics elsewhere, or has died."""
        same_job = self.captures or (self.controller and other.controller)
        return same_job and self.started_at > (other.started_at if other.stopped else other.written_at)


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicNote:
    system: str | None = None
    """Whose state it holds."""
    seen_at: int = 0
    missing_at: int = 0
    retired_at: int = 0

    @property
    def missing(self) -> bool:
        return self.missing_at > self.seen_at

    @property
    def retired(self) -> bool:
        """It ends when a daemon sees the topic again."""
        return self.retired_at > self.seen_at


@dataclass(frozen=True, slots=True, kw_only=True)
class CoverageRecord:
    daemons: Many[tuple[DaemonNote, ...]] = ()
    topics: Many[dict[str, TopicNote]] = field(default_factory=dict)

    @property
    def named(self) -> set[str]:
        """The topics that a daemon's settings say must exist. They cannot be retired."""
        return {name for daemon in self.daemons if daemon.choice for name in daemon.choice.named}

    def stable_content(self) -> object:
        """All that it says, without the times and ids, which differ at every look and every start."""
        daemons = {
            (each.controller, each.choice, each.stale_after, each.left_out, each.meant)
            for each in self.daemons
            if each.choice
        }
        topics = {n: (t.system, t.seen_at > 0, t.missing, t.retired) for n, t in self.topics.items()}
        return daemons, topics


def merge(records: Iterable[CoverageRecord]) -> CoverageRecord:
    notes: list[DaemonNote] = []
    topics: dict[str, TopicNote] = {}
    for record in records:
        notes += record.daemons
        topics |= {name: _later(topics.get(name, note), note) for name, note in record.topics.items()}
    ordered = sorted(notes, key=lambda note: (note.id, note.written_at, note.stopped))
    latest = {note.id: note for note in ordered}.values()
    daemons = tuple(
        note for note in latest if not any(other.replaces(note) for other in latest if other != note)
    )
    return CoverageRecord(daemons=daemons, topics=dict(sorted(topics.items())))


def _later(one: TopicNote, other: TopicNote) -> TopicNote:
    return TopicNote(
        system=max(one.system or "", other.system or "") or None,
        seen_at=max(one.seen_at, other.seen_at),
        missing_at=max(one.missing_at, other.missing_at),
        retired_at=max(one.retired_at, other.retired_at),
    )
