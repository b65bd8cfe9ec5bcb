"""What `history` asks for and prints, whatever the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryEvent:
    time: int
    offset: int
    kind: str
    text: str
    """A sentence such as "topic orders deleted"."""
    partition: int = 0
    topic: str | None = None
    """The topic that the event is about."""
    details: Mapping[str, object] = field(default_factory=dict)
    """Further fields for JSON output."""
    fault: bool = False
    """A record that cannot be replayed, or offsets that the backup lacks. No filter but time hides it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryQuery:
    """A reader may use these to read less. The caller applies `admits` in any case."""

    since: int | None = None
    until: int | None = None
    topic: str | None = None
    kinds: tuple[str, ...] = ()
    show_secrets: bool = False

    def admits(self, event: HistoryEvent) -> bool:
        if (self.since is not None and event.time < self.since) or (
            self.until is not None and event.time > self.until
        ):
            return False
        kind_wanted = not self.kinds or any(event.kind.startswith(kind) for kind in self.kinds)
        return event.fault or (kind_wanted and self.topic in (None, event.topic))
