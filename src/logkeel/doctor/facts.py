"""What one group of checks learns that others are compared with, once all have run."""

from dataclasses import dataclass, field


@dataclass(slots=True, kw_only=True)
class Facts:
    cluster_id: str | None = None
    stored_cluster_ids: dict[str, str] = field(default_factory=dict)
    """By log, of its newest timeline."""
    visible_topics: set[str] | None = None
    """None unless this configuration backs up topics, and a broker has answered."""
    selected_topics: dict[str, str | None] = field(default_factory=dict)
    """With the system whose state each holds."""
    left_out_topics: tuple[str, ...] = ()
    tiered_topics: list[str] = field(default_factory=list)
    captures_tiered_metadata: bool = False
