"""The daemon's life: start, serve, flush, stop."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import structlog
from prometheus_client import ProcessCollector, disable_created_metrics

from logkeel import __version__
from logkeel.archive.backup import Backup
from logkeel.base.tasks import alongside
from logkeel.config.settings import Settings
from logkeel.config.topics import TopicsSettings
from logkeel.daemon import coverage, systemd
from logkeel.daemon.allocator import collect_seldom, keep_trimming
from logkeel.daemon.metrics import StoreMetrics
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import ConfigError, LogkeelError, UsageError
from logkeel.formats.framings import FRAMINGS
from logkeel.stores.counting import CountingStore
from logkeel.stores.opening import open_store

CONTROLLERS_UNUSED = (
    "the controllers are named, and their log would not be backed up: give --metadata-log-dir, or set "
    "kraft.remote"
)


@asynccontextmanager
async def open_supervisor(
    settings: Settings, *, once: bool = False, assume_committed: bool = False
) -> AsyncIterator[Supervisor]:
    """Every configured log, at work. Leaving the block flushes them, and raises if changes are left."""
    from_brokers = any(section and section.enabled for section in (settings.topics, settings.metadata))
    if assume_committed and (from_brokers or (settings.kraft and settings.kraft.remote)):
        raise UsageError(
            "--assume-committed asks no server, so it cannot go with `topics`, `metadata` or kraft.remote"
        )
    topics = None if assume_committed else settings.captured_topics()
    polled = not assume_committed and settings.polled_metadata()
    if not (settings.kraft or settings.redpanda or topics or polled):
        raise ConfigError(
            "there is nothing to back up: set kraft.metadata_log_dir, kraft.remote, redpanda.data_directory "
            "or kafka.bootstrap_servers"
        )
    if settings.kafka.bootstrap_controllers and not (settings.kraft or settings.redpanda or from_brokers):
        raise ConfigError(CONTROLLERS_UNUSED + "; to back up only topics here, set `topics: true`")
    keyring = settings.encryption.keyring()
    await asyncio.to_thread(settings.store.require_outside_kafka)
    store = CountingStore(await open_store(settings.store.options(), create=True))
    supervisor = Supervisor(
        Backup(store, FRAMINGS, keyring),
        once=settings.archive.once_timeout if once else None,
        shutdown_timeout=settings.archive.shutdown_timeout,
    )
    supervisor.registry.register(StoreMetrics(store))
    async with supervisor.resources:
        supervisor.resources.push_async_callback(store.close)
        try:
            await _set_up(settings, topics, supervisor, assume_committed)
            yield supervisor
        finally:
            unflushed = await supervisor.stop()
    if unflushed and not once:
        raise LogkeelError(
            f"stopped before the latest changes of {', '.join(unflushed)} were stored; the next start reads "
            "them from the source again"
        )


async def run_daemon(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    collect_seldom()
    logger = structlog.get_logger()
    # The endpoints outlive the supervisor, so probes and scrapes are answered during the last flush.
    async with AsyncExitStack() as endpoints, open_supervisor(settings) as supervisor:
        ProcessCollector(registry=supervisor.registry)
        listening = None
        if address := settings.http.address():
            from logkeel.daemon.http import serving

            listening = await endpoints.enter_async_context(serving(supervisor, *address))
        logger.info("started", version=__version__, store=supervisor.backup.store.url, listen=listening)
        if supervisor.backup.keyring.turned_off:
            logger.warning("encryption.turned_off is set, so passwords are stored in the clear")
        elif not supervisor.backup.keyring.ids:
            logger.warning(
                "no key is set, and controller logs hold passwords in the clear; name the backup's key in "
                "encryption.key_files, or, if it never had one, make one with `logkeel keygen`"
            )
        systemd.notify("READY=1")
        await alongside(stop.wait(), systemd.feed_watchdog(lambda: supervisor.healthy), keep_trimming())
        systemd.notify("STOPPING=1")
        logger.info("stopping after a last flush")


async def _set_up(
    settings: Settings, topics: TopicsSettings | None, supervisor: Supervisor, assume_committed: bool
) -> None:
    """Each kind of source is imported only if it is used: idle memory is mostly code."""
    if settings.kraft:
        from logkeel.daemon.wiring import kraft

        await kraft.set_up(settings, settings.kraft, supervisor, assume_committed=assume_committed)
    if settings.redpanda:
        from logkeel.daemon.wiring import redpanda

        await redpanda.set_up(settings, settings.redpanda, supervisor, assume_committed=assume_committed)
    if metadata := settings.polled_metadata():
        from logkeel.daemon.wiring import polled

        polled.set_up(settings, metadata, supervisor)
    capture = None
    if topics:
        from logkeel.daemon.wiring import topics as topic_logs

        capture = await topic_logs.set_up(settings, topics, supervisor)
    if settings.topics or not assume_committed:
        coverage.set_up(settings, supervisor, capture)
    if not supervisor.once:
        from logkeel.daemon.scheduled import scheduler

        await scheduler.set_up(settings, supervisor)
