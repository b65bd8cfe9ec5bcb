"""What `logkeel doctor` finds."""

from dataclasses import dataclass
from enum import StrEnum


class Outcome(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Backups work, but something puts them or a restore at risk."""
    FAILED = "failed"
    SKIPPED = "skipped"
    """It could not be checked, usually because another check failed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    name: str
    """`<area>.<what>`, such as `store.write`. Scripts depend on it, and several findings may share one."""
    outcome: Outcome
    detail: str
    """What was found, on one line."""
    fix: str | None = None
    """What to do about a warning or a failure. It may have several lines."""


def passed(name: str, detail: str) -> Check:
    return Check(name=name, outcome=Outcome.OK, detail=detail)


def warned(name: str, detail: str, fix: str) -> Check:
    return Check(name=name, outcome=Outcome.WARNING, detail=detail, fix=fix)


def failed(name: str, detail: str, fix: str) -> Check:
    return Check(name=name, outcome=Outcome.FAILED, detail=detail, fix=fix)


def skipped(name: str, why: str) -> Check:
    return Check(name=name, outcome=Outcome.SKIPPED, detail=why)
