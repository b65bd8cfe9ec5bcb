"""`logkeel restore topic`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    At,
    BeforeOffset,
    BootstrapServers,
    DryRun,
    TimelineNumber,
    Yes,
    point_of,
)
from logkeel.cli.output import confirmed, count_of, progress_bar, reporting, say, warn
from logkeel.cli.restore.report import print_list, reporting_refusal
from logkeel.cli.restore.topic_report import print_plan, topic_document
from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import BackupDamaged, ConfigError, SourceError, StoreError, UsageError
from logkeel.formats.topics.ksqldb import topic_of_file
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.replay.points import Point, choose_timeline
from logkeel.restore.topics.codes import WORDING
from logkeel.restore.topics.execution import carry_out
from logkeel.restore.topics.origin import Origin, origin_in_file
from logkeel.restore.topics.origin_choice import choose_origin
from logkeel.restore.topics.plan import TopicPlan, TopicRequest, check_name, plan_restore


async def command(
    invocation: Invocation,
    name: Annotated[str | None, typer.Argument(help="The topic, as it was called when backed up.")] = None,
    new_name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Restore under this name.")
    ] = None,
    bootstrap_servers: BootstrapServers = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    preserve_offsets: Annotated[
        bool | None,
        typer.Option(
            "--preserve-offsets/--no-preserve-offsets",
            show_default=False,
            help="Give every record its original offset. The default where the topic's system needs that.",
        ),
    ] = None,
    replication_factor: Annotated[
        int | None, typer.Option(min=1, max=32767, metavar="N", help="In place of the backed-up one.")
    ] = None,
    topic_config: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting for the topic. Repeatable.")
    ] = None,
    skip_offset: Annotated[
        list[int] | None, typer.Option(min=0, metavar="N", help="Leave this record out. Repeatable.")
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Go on past offsets whose objects are damaged or missing.")
    ] = False,
    from_ksqldb_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read a ksqlDB backup file, and no store.")
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Produce a topic's committed records back into a running cluster, and read them back.

    The topic must be absent or empty. If the restore is interrupted, run the same command again.
    """
    point, chosen = point_of(timeline, at, before_offset), _parse_settings(topic_config or ())
    overrides = {"kafka.bootstrap_servers": bootstrap_servers}

    async def restore(cluster: Cluster, read_origin: Callable[[], Awaitable[Origin]]) -> None:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING):
                origin = await read_origin()
                topic_request = TopicRequest(
                    name=origin.topic if new_name is None else new_name,
                    preserve_offsets=preserve_offsets,
                    replication_factor=replication_factor,
                    config=chosen,
                )
                with progress_bar() as bar:
                    plan = await plan_restore(cluster, origin, topic_request, _now(), bar)
            print_plan(plan)
            report(topic_document(plan))
            if confirmed(yes=yes, dry_run=dry_run):
                await _carry_out(cluster, plan)

    if new_name is not None:
        check_name(new_name)
    if from_ksqldb_file:
        if point != Point() or skip_offset or skip_damaged:
            raise UsageError(
                "a ksqlDB file has no times or offsets to choose by; remove lines from a copy of it"
            )
        topic = (name or "").removeprefix("topics/") or new_name or topic_of_file(from_ksqldb_file.name)
        if topic is None:
            raise UsageError(
                "name the topic: logkeel restore topic _confluent-ksql-SERVICE_ID_command_topic ..."
            )
        async with cluster_of(invocation.kafka(overrides)) as cluster:
            await restore(cluster, partial(origin_in_file, from_ksqldb_file, topic, _now()))
        return
    if name is None:
        raise UsageError("name the topic to restore; `logkeel status` lists those in the backup")
    settings = invocation.settings(overrides)
    async with invocation.backup(settings) as backup, cluster_of(settings.kafka) as cluster:
        source = await choose_timeline(backup, name, point.timeline)
        read_origin = partial(
            choose_origin,
            cluster,
            backup,
            source,
            point,
            new_name=new_name,
            preserve_offsets=preserve_offsets,
            skip_offsets=skip_offset or [],
            skip_damaged=skip_damaged,
        )
        await restore(cluster, read_origin)


def cluster_of(settings: KafkaSettings) -> Cluster:
    access = kafka_access(settings)
    if access.brokers is None:
        raise ConfigError(
            "name the cluster to restore into: pass --bootstrap-servers, or set kafka.bootstrap_servers"
        )
    return Cluster(access)


async def _carry_out(cluster: Cluster, plan: TopicPlan) -> None:
    try:
        with progress_bar() as bar:
            outcome = await carry_out(cluster, plan, _now(), bar)
    except (SourceError, StoreError, BackupDamaged, asyncio.CancelledError):
        warn("\nThe restore is unfinished: do not use the topic yet. The same command goes on from here.")
        raise
    earlier = f" ({plan.records_held} were there already)" if plan.records_held else ""
    say(
        f"\nRestored {count_of(outcome.records, 'record')} to topic {plan.name}{earlier}, and read them back."
    )
    if not outcome.offsets_kept and not plan.origin.is_file:
        say("Their offsets differ from the original ones, and `logkeel restore groups` allows for that.")
    print_list("Next", plan.next_steps)


def _parse_settings(pairs: Iterable[str]) -> dict[str, str]:
    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--topic-config takes KEY=VALUE, as in retention.ms=-1, not {pair!r}")
        settings[key.strip()] = value.strip()
    return settings


def _now() -> int:
    return int(time.time() * 1000)
