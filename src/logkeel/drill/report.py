"""What a drill found. These classes are its JSON."""

from dataclasses import dataclass

from logkeel.base.checks import Check, Outcome
from logkeel.inspection.coverage.rules import TopicCoverage


@dataclass(frozen=True, slots=True, kw_only=True)
class LogResult:
    log: str
    timeline: int | None
    outcome: Outcome
    detail: str
    """What was restored, or why nothing was."""
    warnings: tuple[str, ...] = ()
    last_written: str | None = None
    """When its newest batch was captured."""
    current_to: str | None = None
    """When it was last known to lack no change."""
    seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class KafkaResult:
    version: str | None
    boot_seconds: float | None
    """From its launch until its broker served. None if it never did."""
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        return all(check.outcome is not Outcome.FAILED for check in self.checks)


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    store: str
    ok: bool
    started: str | None
    recovery_seconds: float | None
    """Restoring every log, one after the other, and booting Kafka. None unless all of that worked."""
    logs: tuple[LogResult, ...]
    kafka: KafkaResult | None
    """None if no Kafka was started."""
    coverage: TopicCoverage
