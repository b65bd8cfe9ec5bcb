"""The files that a source keeps beside its log, and that a restore needs too."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """Side files about one subject, such as a node or a topic. They are stored whenever they change."""

    subject: str
    """Lower-case letters, digits and hyphens."""
    position: int
    """The files are no newer than the log at this position."""
    files: Mapping[str, bytes]
    disk_id: str | None = None
    """What tells this subject's disk from a replacement."""
