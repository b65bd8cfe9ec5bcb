"""What replaying a KRaft log can find. It imports no decoder, so that a daemon can hold these cheaply."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayFault:
    kind: Literal["poison", "unsupported", "bad_snapshot", "unrestorable"]
    offset: int
    message: str
    key: str | None = None
    """The snapshot at fault."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GuardState:
    """What one check of a timeline hands to the next, so that none replays it all."""

    fault: ReplayFault | None = None
    """It stands until a replay of the same place is clean."""
    clean_through: int = 0
    """The log has replayed cleanly from the floor to this snapshot, which agreed."""
    cursor: int = 0
    """Where the rotation through the older log goes on."""
    objection: str | None = None
    """Why the last request to prune was refused."""
    tiered: tuple[str, ...] = ()
    """The topics that used tiered storage at the end of the last scheduled replay."""
