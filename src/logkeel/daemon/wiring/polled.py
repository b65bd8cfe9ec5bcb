"""Wiring for the `metadata:` section."""

from collections.abc import Iterator, Sequence

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from logkeel.archive.log_backup import ActiveSession
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.config.controllers import ControllerSettings
from logkeel.config.kafka.access import kafka_access
from logkeel.config.metadata import MetadataSettings
from logkeel.config.settings import Settings
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import ConfigError, LogkeelError, SourceChanged
from logkeel.formats.log_kinds import METADATA_LOG
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.live.unseen import Unseen
from logkeel.metadata.state.snapshot import Snapshot
from logkeel.replay.kraft_state import replay_timeline
from logkeel.sources.polled.source import PolledSource

_REWOUND_AFTER = 30.0


class UnseenReport(Collector):
    """Says what polling cannot see: in the log when that changes, as a metric, and as a run's failure."""

    def __init__(self) -> None:
        self._unseen: Sequence[Unseen] = ()

    def note(self, unseen: Sequence[Unseen]) -> None:
        logger = structlog.get_logger().bind(log=METADATA_LOG)
        for each in unseen:
            if each not in self._unseen:
                say = logger.error if each.cause.fails else logger.warning
                say(f"polling {each.reason}", subject=str(each.subject), cause=str(each.cause))
        for subject in sorted({each.subject for each in self._unseen} - {each.subject for each in unseen}):
            logger.info("polling sees this again", subject=str(subject))
        self._unseen = unseen

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "logkeel_metadata_unseen",
            "1 for each subject that the last poll could not see, or not wholly.",
            labels=["subject", "cause"],
        )
        for labels in sorted({(each.subject, each.cause) for each in self._unseen}):
            family.add_metric(labels, 1)
        yield family

    async def conclude(self) -> dict[str, LogkeelError]:
        reasons = [f"polling {each.reason}" for each in self._unseen if each.cause.fails]
        return (
            {METADATA_LOG: LogkeelError("\n".join(["the rest is stored, but:", *reasons]))} if reasons else {}
        )


def polled_source(
    settings: Settings, metadata: MetadataSettings, supervisor: Supervisor, report: UnseenReport
) -> PolledSource:
    access = kafka_access(settings.kafka)
    if access.brokers is None:
        raise ConfigError("the `metadata` log is polled from the brokers: set kafka.bootstrap_servers")
    cluster = Cluster(access)
    supervisor.resources.push_async_callback(cluster.close)

    def active() -> ActiveSession:
        if (session := supervisor.log_backups[METADATA_LOG].active) is None:
            raise SourceChanged("the session has ended")
        return session

    return PolledSource(
        backup=supervisor.backup,
        cluster=cluster,
        interval=metadata.interval,
        allow_delete=settings.store.allow_delete,
        sole_poller=metadata.sole_poller,
        active=active,
        replay=_state_before,
        report=report.note,
        rewound_after=settings.archive.once_timeout / 2 if supervisor.once else _REWOUND_AFTER,
    )


def set_up(settings: Settings, metadata: MetadataSettings, supervisor: Supervisor) -> None:
    report = UnseenReport()
    supervisor.add(
        polled_source(settings, metadata, supervisor, report), settings.policy(ControllerSettings())
    )
    supervisor.registry.register(report)
    supervisor.conclusions.append(report.conclude)


async def _state_before(timeline: Timeline, catalog: Catalog, end: int) -> Snapshot:
    replay = (await replay_timeline(timeline, catalog, end)).replay
    return Snapshot(state=replay.state, end_offset=end, epoch=replay.epoch, timestamp=replay.timestamp)
