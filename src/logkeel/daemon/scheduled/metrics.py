"""What verification and retention have found, by log, and the metrics that tell it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from logkeel.archive.writing.progress import Progress
from logkeel.daemon.metrics import Gauge, Shown, pooled_logs
from logkeel.inspection.verify.kraft_faults import GuardState
from logkeel.inspection.verify.rotation import TimeWindow


@dataclass(slots=True, kw_only=True)
class JobResults:
    """Times are seconds since the epoch."""

    progress: Progress
    interval: float
    last_verified: float = 0.0
    failed: bool = False
    last_pruned: float = 0.0
    guard: GuardState = field(default_factory=GuardState)
    window: TimeWindow | None = None

    @property
    def restorable_end(self) -> float | None:
        """Rounds are hours apart. Between them, the window grows for as long as the backup is in sync."""
        if self.window is None:
            return None
        return self.window.end if self.failed else max(self.window.end, self.progress.last_synced)


_GAUGES: Sequence[Gauge[JobResults]] = (
    Gauge(
        "last_verified_timestamp_seconds",
        "When a round of verification last found the backup sound; 0 until then.",
        lambda log: log.last_verified,
        if_pooled=Shown.ALWAYS,
    ),
    Gauge(
        "verification_failed", "1 if the latest round of verification found a flaw.", lambda log: log.failed
    ),
    Gauge(
        "verification_interval_seconds",
        "Time between rounds of verification; 0 if it is off.",
        lambda log: log.interval,
        if_pooled=Shown.ALWAYS,
    ),
    Gauge(
        "replay_guard_failed",
        "1 while a record or snapshot that fails its replay stops pruning.",
        lambda log: log.guard.fault is not None,
    ),
    Gauge(
        "replay_guard_offset",
        "The offset of that record or snapshot; 0 if there is none.",
        lambda log: log.guard.fault.offset if log.guard.fault else 0,
    ),
    Gauge(
        "restorable_start_timestamp_seconds",
        "The start of the latest unbroken restorable window; absent until a round has found one.",
        lambda log: log.window.start if log.window else None,
        if_pooled=max,
    ),
    Gauge(
        "restorable_end_timestamp_seconds",
        "The end of that window.",
        lambda log: log.restorable_end,
        if_pooled=min,
    ),
    Gauge(
        "last_pruned_timestamp_seconds",
        "When a pass of retention last ran to its end, with or without deletions; 0 until then.",
        lambda log: log.last_pruned,
        if_pooled=min,
    ),
)


class ScheduledMetrics(Collector):
    def __init__(self, job_results: Callable[[], Mapping[str, JobResults]]) -> None:
        self._job_results = job_results

    def collect(self) -> Iterator[Metric]:
        job_results = self._job_results()
        pooled = pooled_logs(frozenset(job_results))
        return (gauge.family(job_results, pooled) for gauge in _GAUGES)
