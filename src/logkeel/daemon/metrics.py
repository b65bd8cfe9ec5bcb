"""The daemon's metrics. Gauges are computed when scraped, so a stuck task cannot freeze them.

A log has about 48 series. A daemon with many topics pools them, and each then keeps ten.

Invariants:
- Pooling changes no alert: a series is left out only where no alert tells its absence from its value.
- The pool's series stand for what its topics do not show, so a sum over all logs counts nothing twice.
"""

import enum
import functools
import itertools
import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from logkeel import __version__
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import position
from logkeel.archive.writing.progress import CAUSES, Progress
from logkeel.base.tasks import monotonic
from logkeel.sources.topics.state_topics import system_of_stored
from logkeel.stores.counting import CountingStore

Report = TypeVar("Report")

POOL = TOPICS + "*"
"""No topic can have this name."""
MOST_UNPOOLED_TOPICS = 200
MOST_UNPOOLED_STATE_TOPICS = 15
"""With these two limits, no number of sound topics up to 1,000 takes more than 12,000 series."""

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, math.inf)
_BOUNDS = (*map(str, _BUCKETS[:-1]), "+Inf")
_UNPOOLED_CAUSE = "source_corrupt"
"""Its alert names the log. The others strike all topics at once, and a counter never returns to zero."""


@functools.lru_cache(maxsize=1)
def pooled_logs(logs: frozenset[str]) -> frozenset[str]:
    topics = sorted(log for log in logs if log.startswith(TOPICS))
    if len(topics) <= MOST_UNPOOLED_TOPICS:
        return frozenset()
    state_topics = (log for log in topics if system_of_stored(log.removeprefix(TOPICS)))
    return frozenset(topics).difference(itertools.islice(state_topics, MOST_UNPOOLED_STATE_TOPICS))


class Shown(enum.Enum):
    ALWAYS = enum.auto()
    UNLESS_ZERO = enum.auto()


@dataclass(frozen=True, slots=True)
class Gauge(Generic[Report]):
    name: str
    meaning: str
    value: Callable[[Report], float | None]
    """None leaves the series out."""
    if_pooled: Shown | Callable[[list[float]], float] = Shown.UNLESS_ZERO
    """When a pooled topic shows its own value, or else how the values become the pool's."""

    def family(self, by_log: Mapping[str, Report], pooled: frozenset[str]) -> Metric:
        family = GaugeMetricFamily(f"logkeel_{self.name}", self.meaning, labels=["log"])
        rule, hidden = self.if_pooled, []
        always, unless_zero = rule is Shown.ALWAYS, rule is Shown.UNLESS_ZERO
        for log, report in by_log.items():
            if (value := self.value(report)) is None:
                continue
            if always or (unless_zero and value) or log not in pooled:
                family.add_metric([log], float(value))
            else:
                hidden.append(value)
        if hidden:
            family.add_metric([POOL], 0.0 if isinstance(rule, Shown) else float(rule(hidden)))
        return family


_GAUGES: Sequence[Gauge[Progress]] = (
    Gauge(
        "durability_lag_seconds",
        "Age of the oldest committed change that is not durable; 0 if none.",
        lambda log: log.lag_seconds(monotonic()),
        if_pooled=Shown.ALWAYS,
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
        if_pooled=Shown.ALWAYS,
    ),
    Gauge(
        "last_gap_timestamp_seconds", "When the newest gap was recorded; 0 if none.", lambda log: log.last_gap
    ),
    Gauge(
        "timeline",
        "The timeline being written; 0 until one is found.",
        lambda log: log.timeline,
        if_pooled=Shown.ALWAYS,
    ),
    Gauge(
        "timeline_opened_timestamp_seconds",
        "When that timeline was opened; 0 until one is found.",
        lambda log: log.timeline_opened,
        if_pooled=Shown.ALWAYS,
    ),
    Gauge(
        "committed_offset",
        "The leader's committed end, summed over partitions.",
        lambda log: position(log.backlog.committed) if log.backlog else 0,
        if_pooled=sum,
    ),
    Gauge(
        "durable_offset",
        "The end of what the store has acknowledged, summed over partitions.",
        lambda log: position(log.backlog.durable) if log.backlog else 0,
        if_pooled=Shown.ALWAYS,
    ),
    Gauge(
        "buffered_bytes",
        "Bytes of batches that are read and not yet durable.",
        lambda log: log.backlog.size if log.backlog else 0,
        if_pooled=sum,
    ),
    Gauge(
        "standby",
        "1 while a peer stores this log and this daemon only checks.",
        lambda log: log.standby,
        if_pooled=Shown.ALWAYS,
    ),
    Gauge(
        "last_snapshot_timestamp_seconds",
        "The moment that the newest stored snapshot shows; 0 if none.",
        lambda log: log.last_snapshot,
        if_pooled=min,
    ),
    Gauge(
        "snapshot_offset",
        "Where the newest stored snapshot ends; 0 if none.",
        lambda log: log.snapshot_position,
        if_pooled=sum,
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
        if_pooled=max,
    ),
)


@dataclass(slots=True)
class _Counts:
    """The histogram and the failed attempts of one log, or of the pool."""

    parts: list[int] = field(default_factory=lambda: [0] * len(_BUCKETS))
    seconds: float = 0.0
    errors: Counter[str] = field(default_factory=Counter)

    def observe(self, seconds: float) -> None:
        self.parts[bisect_left(_BUCKETS, seconds)] += 1
        self.seconds += seconds


def _total(counts: Sequence[_Counts]) -> _Counts:
    errors: Counter[str] = Counter()
    for each in counts:
        errors.update(each.errors)
    del errors[_UNPOOLED_CAUSE]
    parts = list(map(sum, zip(*(each.parts for each in counts), strict=True)))
    return _Counts(parts, sum(each.seconds for each in counts), errors)


class LogMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, logs: Callable[[], Sequence[Progress]]) -> None:
        self._logs = logs
        self._counts: dict[str, _Counts] = {}
        self._pool: dict[str, _Counts] = {}
        self._departed = _Counts()
        """Of topics that have left the pool. Prometheus would take a counter that falls for a restart."""
        registry.register(self)

    def observer(self, log: str) -> Callable[[float], None]:
        return self._counts.setdefault(log, _Counts()).observe

    def forget(self, log: str) -> None:
        self._counts.pop(log, None)

    def collect(self) -> Iterator[Metric]:
        by_log = {log.log: log for log in self._logs()}
        pooled = pooled_logs(frozenset(by_log))
        yield from (gauge.family(by_log, pooled) for gauge in _GAUGES)
        info = GaugeMetricFamily("logkeel_log_info", "The cluster of each log.", labels=["log", "cluster_id"])
        for log, progress in by_log.items():
            self._counts.setdefault(log, _Counts()).errors = progress.errors
            if progress.identity:
                info.add_metric([log, progress.identity.cluster_id], 1)
        yield info
        self._update_pool(pooled)
        yield from self._counters()

    def _update_pool(self, pooled: frozenset[str]) -> None:
        pool = {log: counts for log, counts in self._counts.items() if log in pooled}
        left = [counts for log, counts in self._pool.items() if pool.get(log) is not counts]
        self._pool, self._departed = pool, _total([self._departed, *left]) if pool else _Counts()

    def _counters(self) -> Iterator[Metric]:
        ages = HistogramMetricFamily(
            "logkeel_commit_to_durable_seconds",
            "For each part, the age of its oldest change when the store acknowledged it.",
            labels=["log"],
        )
        errors = CounterMetricFamily("logkeel_errors", "Failed attempts, by cause.", labels=["log", "cause"])
        pool = self._pool
        shown = {log: counts for log, counts in self._counts.items() if log not in pool}
        if pool:
            shown[POOL] = _total([self._departed, *pool.values()])
        for log, counts in shown.items():
            buckets = zip(_BOUNDS, itertools.accumulate(counts.parts), strict=True)
            ages.add_metric([log], list(buckets), counts.seconds)
            for cause in CAUSES:
                errors.add_metric([log, cause], counts.errors[cause])
        for log, counts in pool.items():
            if count := counts.errors[_UNPOOLED_CAUSE]:
                errors.add_metric([log, _UNPOOLED_CAUSE], count)
        yield from (ages, errors)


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
