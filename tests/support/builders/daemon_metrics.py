"""A daemon's collectors over sound topics with no server behind them. A scrape needs a running loop."""

from types import SimpleNamespace

from prometheus_client import CollectorRegistry

from logkeel.archive.objects.header import Identity
from logkeel.archive.writing.progress import Progress
from logkeel.base.tasks import monotonic
from logkeel.daemon.metrics import LogMetrics
from logkeel.daemon.scheduled.metrics import JobResults, ScheduledMetrics
from logkeel.inspection.verify.rotation import TimeWindow

_IDENTITY = Identity(cluster_id="A", batch_format="kafka", controller=False)


class TopicsDaemon:
    def __init__(self, topics, others=()):
        self.registry = CollectorRegistry()
        self.results = {}
        self._metrics = LogMetrics(self.registry, lambda: [each.progress for each in self.results.values()])
        self.registry.register(ScheduledMetrics(lambda: self.results))
        for log in (*(f"topics/topic-{number}" for number in range(topics)), *others):
            self.add(log)

    def add(self, log):
        progress = Progress(
            log=log,
            on_durable=self._metrics.observer(log),
            identity=_IDENTITY,
            timeline=1,
            timeline_opened=-1_000_000,
            last_synced=1,
            backlog=SimpleNamespace(
                committed={0: 9}, durable={0: 9}, size=0, lag_offsets=0, lagging_since=None
            ),
        )
        self.results[log] = JobResults(
            progress=progress, interval=21600, last_verified=1, window=TimeWindow(start=-60, end=1)
        )

    def remove(self, log):
        del self.results[log]
        self._metrics.forget(log)

    def change(self, log, *, lag=None, errors=(), stored_after=(), **fields):
        results = self.results[log]
        progress = results.progress
        progress.errors.update(errors)
        for seconds in stored_after:
            progress.on_durable(seconds)
        if lag:
            backlog = progress.backlog
            backlog.committed, backlog.size, backlog.lag_offsets = {0: 12}, 100, 3
            backlog.lagging_since = monotonic() - lag
        for name, value in fields.items():
            setattr(progress if hasattr(progress, name) else results, name, value)

    def series(self, *logs):
        """Values by name and labels, of these logs or of all."""
        samples = [sample for family in self.registry.collect() for sample in family.samples]
        found = {(each.name, tuple(each.labels.items())): each.value for each in samples}
        assert len(found) == len(samples)
        return {key: value for key, value in found.items() if not logs or dict(key[1])["log"] in logs}

    def value(self, name, **labels):
        """The sum of the series of `logkeel_<name>` that have these labels; None if there is none."""
        found = [
            value
            for (each, has), value in self.series().items()
            if each == f"logkeel_{name}" and labels.items() <= set(has)
        ]
        return sum(found) if found else None
