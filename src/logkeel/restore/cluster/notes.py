"""What the steps of planning have to tell the operator."""

from dataclasses import dataclass, field

from logkeel.restore.entries import Entry


@dataclass(slots=True, kw_only=True)
class PlanEntries:
    edits: list[Entry] = field(default_factory=list)
    warnings: list[Entry] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)
    """The names in --leave-out that have proved to be topics."""
    obstacles: dict[str, str] = field(default_factory=dict)
    """By tiered topic: why it cannot be seeded safely."""
    exposed: set[str] = field(default_factory=set)
    """The partitions whose remote segments may hold a transaction that nothing ends."""
