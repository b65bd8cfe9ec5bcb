"""`logkeel restore topic`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TOPICS
from logkeel.base.times import format_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    BootstrapServers,
    DryRun,
    GoBack,
    TimelineNumber,
    Yes,
    point_of,
)
from logkeel.cli.output import confirmed, count_of, progress_bar, reporting, say, warn
from logkeel.cli.restore.plan_options import TopicTimelines, numbers_of
from logkeel.cli.restore.report import print_list, reporting_refusal
from logkeel.cli.restore.topic_report import print_plan, print_plans, topic_document, topics_document
from logkeel.config.kafka.access import kafka_access
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import BackupDamaged, ConfigError, SourceError, StoreError, UsageError
from logkeel.formats.topics.ksqldb import topic_of_file
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.replay.points import Point, choose_timeline
from logkeel.restore.moment import moment_entries
from logkeel.restore.topics.codes import WORDING
from logkeel.restore.topics.execution import carry_out
from logkeel.restore.topics.origin import Origin, origin_in_file
from logkeel.restore.topics.origin_choice import choose_origin
from logkeel.restore.topics.plan import TopicPlan, TopicRequest, check_name, plan_restore
from logkeel.restore.topics.several import cut_topics, topics_named
from logkeel.sources.topics.selector import is_glob

HELP = Help(
    groups={
        "The target": "--bootstrap-servers --as --preserve-offsets --replication-factor --topic-config",
        "Which records": "--at --timeline --before-offset --skip-offset --skip-damaged",
        "With several topics": "--topic-timeline --go-back",
        "Another source": "--from-ksqldb-file",
    },
    examples=r"""
        logkeel restore topic _schemas --store s3://my-bucket/prod \
          --bootstrap-servers b1:9092

        # A copy as of an hour ago, beside the original
        logkeel restore topic orders --as orders-old --at '1h ago' \
          --store s3://my-bucket/prod --bootstrap-servers b1:9092
    """,
)


async def command(
    invocation: Invocation,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="Topics, by the names that they were backed up under, or globs in quotes.",
        ),
    ] = None,
    new_name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Restore one topic under this other name.")
    ] = None,
    bootstrap_servers: BootstrapServers = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Restore the records, configs and partitions as of this time, such as '10m ago' or "
            "'2026-03-01 14:03:11'. What counts is when logkeel copied a record; its own timestamp "
            "counts only where the backup was catching up. Default: the end of the backup.",
        ),
    ] = None,
    before_offset: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Stop just before this offset. Only for one topic with one partition."
        ),
    ] = None,
    timeline: TimelineNumber = None,
    topic_timeline: TopicTimelines = None,
    go_back: GoBack = None,
    preserve_offsets: Annotated[
        bool | None,
        typer.Option(
            "--preserve-offsets/--no-preserve-offsets",
            show_default=False,
            help="Give every record its original offset, for readers that keep offsets outside Kafka, such "
            "as Flink. Default: only for ksqlDB's command topic and Redpanda's schema registry; other "
            "topics are numbered from 0.",
        ),
    ] = None,
    replication_factor: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=32767,
            metavar="N",
            help="For a new topic. A higher min.insync.replicas is lowered to it. Default: as backed up.",
        ),
    ] = None,
    topic_config: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="A config for the topic, which overrides all others. Repeatable."
        ),
    ] = None,
    skip_offset: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Leave out the record at this offset. Only for one topic with one partition. Repeatable.",
        ),
    ] = None,
    skip_damaged: Annotated[
        bool,
        typer.Option(
            "--skip-damaged",
            help="Restore what is left if objects are damaged or missing, even the snapshot that holds a "
            "pruned topic's older keys.",
        ),
    ] = False,
    from_ksqldb_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Restore ksqlDB's command topic from this ksqlDB backup file, in place of a store.",
        ),
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Produce a topic's committed records back into a running cluster, and read them back to check.

    The topic must be absent or empty. If the restore is interrupted, run the same command again. Several
    topics are restored to one moment, so that each transaction is whole or absent.
    """
    name, others = (names[0], names[1:]) if names else (None, [])
    timelines = numbers_of("--topic-timeline", "TOPIC=N", topic_timeline or ())
    point, chosen = point_of(timeline, at, before_offset), _parse_settings(topic_config or ())
    overrides = {"kafka.bootstrap_servers": bootstrap_servers}
    origin_of = partial(
        choose_origin,
        new_name=new_name,
        preserve_offsets=preserve_offsets,
        skip_offsets=skip_offset or [],
        skip_damaged=skip_damaged,
    )

    async def plan_of(cluster: Cluster, origin: Origin) -> TopicPlan:
        topic_request = TopicRequest(
            name=origin.topic if new_name is None else new_name,
            preserve_offsets=preserve_offsets,
            replication_factor=replication_factor,
            config=chosen,
            groups_options=_groups_options(
                names if several and names else [origin.topic], new_name, point, go_back
            ),
        )
        with progress_bar() as bar:
            return await plan_restore(cluster, origin, topic_request, _now(), bar)

    async def restore_several(cluster: Cluster, backup: Backup, topics: Sequence[str]) -> None:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING):
                with progress_bar() as bar:
                    cut = await cut_topics(
                        backup, topics, point, timelines, bar, go_back=go_back, skip_damaged=skip_damaged
                    )
                edits, warnings = moment_entries(cut, go_back=go_back)
                plans = []
                for each in cut.selections.values():
                    origin = await origin_of(cluster, backup, each.timeline, point, selection=each)
                    plans.append(await plan_of(cluster, origin))
            print_plans(plans, edits, warnings)
            report(topics_document(plans, edits, warnings))
            if confirmed(yes=yes, dry_run=dry_run):
                for plan in plans:
                    await _carry_out(cluster, plan)

    async def restore(cluster: Cluster, read_origin: Callable[[], Awaitable[Origin]]) -> None:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING):
                origin = await read_origin()
                plan = await plan_of(cluster, origin)
            print_plan(plan)
            report(topic_document(plan))
            if confirmed(yes=yes, dry_run=dry_run):
                await _carry_out(cluster, plan)

    several = bool(others) or is_glob(name or "")
    if several and (new_name is not None or before_offset is not None or skip_offset or from_ksqldb_file):
        raise UsageError("--as, --before-offset, --skip-offset and --from-ksqldb-file are for one topic")
    if not several and (timelines or go_back is not None):
        raise UsageError("--topic-timeline, --go-back and --no-go-back are for several topics, or a glob")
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
        if several:
            await restore_several(cluster, backup, await topics_named(backup, names or ()))
        else:
            source = await choose_timeline(backup, name, point.timeline)
            await restore(cluster, partial(origin_of, cluster, backup, source, point))


def cluster_of(settings: KafkaSettings) -> Cluster:
    access = kafka_access(settings)
    if access.brokers is None:
        raise ConfigError(
            "name the cluster to restore into: pass --bootstrap-servers, or set kafka.bootstrap_servers. "
            "If you gave a variable such as $BROKERS, it is empty"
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


def _groups_options(
    patterns: Sequence[str], new_name: str | None, point: Point, go_back: bool | None
) -> list[str]:
    """The time is spelt out, since `10m ago` will be another moment by then."""
    options = [word for each in patterns for word in ("--topic", each.removeprefix(TOPICS))]
    if new_name not in (None, patterns[0]):
        options += ("--as", f"{patterns[0]}={new_name}")
    if point.at is not None:
        options += ("--at", format_time(point.at))
    if go_back is not None:
        options.append("--go-back" if go_back else "--no-go-back")
    return options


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
