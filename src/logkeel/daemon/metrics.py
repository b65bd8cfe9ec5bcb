"""The daemon's metrics. Gauges are computed when scraped, so a stuck task cannot freeze them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from logkeel import __version__
from logkeel.archive.objects.ranges import position
from logkeel.archive.writing.progress import CAUSES, Progress
from logkeel.base.tasks import monotonic
from logkeel.stores.counting import CountingStore

Report = TypeVar("Report")

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


@dataclass(frozen=True, slots=True)
class Gauge(Generic[Report]):
    name: str
    meaning: str
    value: Callable[[Report], float | None]
    """None leaves the series out."""

    def family(self, by_log: Mapping[str, Report]) -> Metric:
        family = GaugeMetricFamily(f"logkeel_{self.name}", self.meaning, labels=["log"])
        for log, report in by_log.items():
            if (value := self.value(report)) is not None:
                family.add_metric([log], float(value))
        return family


_GAUGES: Sequence[Gauge[Progress]] = (
    Gauge(
        "durability_lag_seconds",
        "Age of the oldest committed change that is not durable; 0 if none.",
        lambda log: log.lag_seconds(monotonic()),
    ),
    Gauge(
        "durability_lag_offsets",
        "Committed offsets that are not durable, no-ops aside.",
        lambda log: log.backlog.lag_offsets if log.backlog else 0,
    ),
    Gauge(
        "last_synced_timestamp_seconds",
        "When the leader last reported a committed end that has since proved durable; 0 until then.",
        lambda log: log.last_synced,
    ),
    Gauge(
        "last_gap_timestamp_seconds", "When the newest gap was recorded; 0 if none.", lambda log: log.last_gap
    ),
    Gauge("timeline", "The timeline being written; 0 until one is found.", lambda log: log.timeline),
    Gauge(
        "timeline_opened_timestamp_seconds",
        "When that timeline was opened; 0 until one is found.",
        lambda log: log.timeline_opened,
    ),
    Gauge(
        "committed_offset",
        "The leader's committed end, summed over partitions.",
        lambda log: position(log.backlog.committed) if log.backlog else 0,
    ),
    Gauge(
        "durable_offset",
        "The end of what the store has acknowledged, summed over partitions.",
        lambda log: position(log.backlog.durable) if log.backlog else 0,
    ),
    Gauge(
        "buffered_bytes",
        "Bytes of batches that are read and not yet durable.",
        lambda log: log.backlog.size if log.backlog else 0,
    ),
    Gauge("standby", "1 while a peer stores this log and this daemon only checks.", lambda log: log.standby),
    Gauge(
        "last_snapshot_timestamp_seconds",
        "The moment that the newest stored snapshot shows; 0 if none.",
        lambda log: log.last_snapshot,
    ),
    Gauge(
        "snapshot_offset",
        "Where the newest stored snapshot ends; 0 if none.",
        lambda log: log.snapshot_position,
    ),
    Gauge(
        "last_disk_change_timestamp_seconds",
        "When a controller was last found on another disk than before; 0 if never.",
        lambda log: log.last_disk_change,
    ),
    Gauge("gaps", "Recorded gaps that no peer has filled.", lambda log: log.gaps),
    Gauge(
        "unaccepted_gaps",
        "Gaps that no snapshot makes good, and that nobody has accepted.",
        lambda log: len(log.unaccepted_gaps),
    ),
    Gauge(
        "last_deletion_timestamp_seconds",
        "When something else was last found to have deleted objects; 0 if not since the start.",
        lambda log: log.last_deletion,
    ),
    Gauge("missing_offsets", "Offsets that were stored and have vanished.", lambda log: log.missing_offsets),
    Gauge("damaged_objects", "Stored objects that have proved unreadable.", lambda log: log.damaged_objects),
    Gauge("disputed_objects", "Stored objects that disagree with others.", lambda log: log.disputed_objects),
    Gauge(
        "snapshot_age_seconds",
        "Age of the newest stored snapshot; absent if none.",
        lambda log: time.time() - log.last_snapshot if log.last_snapshot else None,
    ),
)


class LogMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, logs: Callable[[], Sequence[Progress]]) -> None:
        self._logs = logs
        self._histogram = Histogram(
            "logkeel_commit_to_durable_seconds",
            "For each part, the age of its oldest change when the store acknowledged it.",
            ["log"],
            buckets=_BUCKETS,
            registry=registry,
        )
        registry.register(self)

    def observer(self, log: str) -> Callable[[float], None]:
        return self._histogram.labels(log).observe

    def forget(self, log: str) -> None:
        self._histogram.remove(log)

    def collect(self) -> Iterator[Metric]:
        logs = self._logs()
        by_log = {log.log: log for log in logs}
        yield from (gauge.family(by_log) for gauge in _GAUGES)
        info = GaugeMetricFamily("logkeel_log_info", "The cluster of each log.", labels=["log", "cluster_id"])
        errors = CounterMetricFamily("logkeel_errors", "Failed attempts, by cause.", labels=["log", "cause"])
        for log in logs:
            if log.identity:
                info.add_metric([log.log, log.identity.cluster_id], 1)
            for cause in CAUSES:
                errors.add_metric([log.log, cause], log.errors[cause])
        yield from (info, errors)


class StoreMetrics(Collector):
    def __init__(self, store: CountingStore) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        store = self._store
        transferred = {"up": store.bytes_up, "down": store.bytes_down}
        for name, meaning, label, counts in (
            ("requests", "Requests to the store, pages and retries included.", "operation", store.requests),
            ("errors", "Store calls that failed after their retries.", "operation", store.errors),
            ("bytes", "Bytes of objects sent to and read from the store.", "direction", transferred),
        ):
            family = CounterMetricFamily(f"logkeel_store_{name}", meaning, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
        build = GaugeMetricFamily("logkeel_build_info", "The running version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
