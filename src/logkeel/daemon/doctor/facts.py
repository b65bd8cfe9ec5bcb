"""What one group of checks learns that others are compared with, once all have run."""

from dataclasses import dataclass, field


@dataclass(slots=True, kw_only=True)
class Facts:
    cluster_id: str | None = None
    stored_cluster_ids: dict[str, str] = field(default_factory=dict)
    """By log, of its newest timeline."""
    tiered_topics: list[str] = field(default_factory=list)
    captures_tiered_metadata: bool = False
