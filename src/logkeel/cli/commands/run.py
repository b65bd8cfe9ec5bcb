"""`logkeel run`."""

import asyncio
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from logkeel.archive.objects.ranges import position
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import alongside
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.late_imports import late_imports
from logkeel.cli.options import BootstrapControllers, BootstrapServers, MetadataLogDir, Topics
from logkeel.cli.output import progress_bar, say, warn
from logkeel.daemon.service import CONTROLLERS_UNUSED, open_supervisor, run_daemon
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import ConfigError, UsageError

HELP = Help(
    groups={
        "What to back up": "--metadata-log-dir --bootstrap-controllers --bootstrap-servers --topic",
        "A single pass": "--once --assume-committed",
    },
    examples=r"""
        # On a controller's host
        logkeel run --store s3://my-bucket/prod \
          --metadata-log-dir /var/lib/kafka/data \
          --bootstrap-controllers c1:9093 --bootstrap-servers b1:9092

        # From cron
        logkeel run --config /etc/logkeel/logkeel.yaml --once
    """,
)


async def command(
    invocation: Invocation,
    once: Annotated[
        bool, typer.Option("--once", help="Back up what is new, merge small objects, and exit.")
    ] = False,
    assume_committed: Annotated[
        bool,
        typer.Option(
            "--assume-committed",
            help="With --once, for a node that is stopped for good: copy its files as they are, and ask no "
            "server. They may end in records that were never committed.",
        ),
    ] = False,
    metadata_log_dir: MetadataLogDir = None,
    bootstrap_servers: BootstrapServers = None,
    bootstrap_controllers: BootstrapControllers = None,
    topic: Topics = None,
) -> int:
    """Back up a cluster's metadata and state topics continuously, until SIGTERM.

    On a KRaft node, logkeel copies the controller log from the node's directory. Given brokers alone, it
    polls them for metadata. With brokers it also backs up the topics that hold state, such as
    __consumer_offsets and _schemas.
    """
    if assume_committed and not once:
        raise UsageError("--assume-committed needs --once: a running node's files hold uncommitted batches")
    overrides = {
        "kraft.metadata_log_dir": metadata_log_dir,
        "kafka.bootstrap_servers": bootstrap_servers,
        "kafka.bootstrap_controllers": bootstrap_controllers,
    }
    settings = invocation.settings(overrides, quiet=once).with_topics(topic)
    if bootstrap_controllers and not settings.kraft:
        raise UsageError(CONTROLLERS_UNUSED)
    if not once:
        await run_daemon(settings)
        return 0
    async with AsyncExitStack() as stack:
        with late_imports():
            supervisor = await stack.enter_async_context(
                open_supervisor(settings, once=True, assume_committed=assume_committed)
            )
        with progress_bar() as bar:
            failures = await alongside(supervisor.finish(), _show_progress(supervisor, bar))
    if not (supervisor.log_backups or failures):
        raise ConfigError("nothing was backed up: no topic matches topics.include and topics.exclude")
    for log, log_backup in supervisor.log_backups.items():
        progress = log_backup.progress
        if log in failures:
            warn(f"error: {log}: {failures[log]}")
        elif progress.backlog:
            say(f"{log}: timeline {progress.timeline} is durable up to {position(progress.backlog.durable)}")
    for subject in sorted(failures.keys() - supervisor.log_backups.keys()):
        warn(f"error: {subject}: {failures[subject]}")
    return max((error.exit_status for error in failures.values()), default=0)


async def _show_progress(supervisor: Supervisor, bar: ProgressBar) -> None:
    while True:
        backlogs = [backlog for f in supervisor.log_backups.values() if (backlog := f.progress.backlog)]
        bar.begin("Catching up", sum(position(backlog.committed) for backlog in backlogs))
        bar.advance(sum(position(backlog.durable) for backlog in backlogs))
        await asyncio.sleep(0.2)
