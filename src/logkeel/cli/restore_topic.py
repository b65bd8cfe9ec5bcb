"""`logkeel restore topic`."""

import asyncio
import shlex
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.keys import TOPICS
from logkeel.archive.ranges import position
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import At, BeforeOffset, BootstrapServers, DryRun, TimelineNumber, Yes, point_of
from logkeel.cli.output import (
    confirmed,
    count_of,
    format_size,
    printable,
    progress_bar,
    say,
    say_fitted,
    warn,
)
from logkeel.config.kafka import KafkaSettings
from logkeel.errors import BackupDamaged, ConfigError, SourceError, StoreError, UsageError
from logkeel.formats.ksqldb import topic_of_file
from logkeel.inspection.points import Point, choose_timeline
from logkeel.kafka.cluster import Cluster
from logkeel.restore.topics.execution import carry_out
from logkeel.restore.topics.in_place import own_batches
from logkeel.restore.topics.origin import Origin, origin_in_backup, origin_in_file
from logkeel.restore.topics.plan import TopicPlan, Wishes, check_name, plan_restore, profile_of
from logkeel.restore.topics.profiles import ORDINARY

_MARKERS_PER_MINUTE = 150_000
_FILLER_PER_MINUTE = 40_000_000
_NEW_TIMELINE = (
    "If this is interrupted, run it again with --timeline {}: a daemon opens another for the restored topic."
)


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
) -> None:
    """Produce a topic's committed records back into a running cluster, and read them back.

    The topic must be absent or empty. If the restore is interrupted, run the same command again.
    """
    point, chosen = point_of(timeline, at, before_offset), _parse_settings(topic_config or ())
    overrides = {"kafka.bootstrap_servers": bootstrap_servers}

    async def restore(cluster: Cluster, origin: Origin) -> None:
        wishes = Wishes(
            name=origin.topic if new_name is None else new_name,
            preserve_offsets=preserve_offsets,
            replication_factor=replication_factor,
            config=chosen,
        )
        await _restore(cluster, origin, wishes, yes=yes, dry_run=dry_run)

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
        origin = await origin_in_file(from_ksqldb_file, topic, _now())
        async with cluster_of(invocation.kafka(overrides)) as cluster:
            await restore(cluster, origin)
        return
    if name is None:
        raise UsageError("name the topic to restore; `logkeel status` lists those in the backup")
    settings = invocation.settings(overrides)
    async with invocation.backup(settings) as backup, cluster_of(settings.kafka) as cluster:
        source = await choose_timeline(backup, name, point.timeline)
        topic = source.info.log.removeprefix(TOPICS)
        own = await own_batches(cluster, new_name or topic, source)
        read = partial(origin_in_backup, source, point, skip_offsets=skip_offset or [], own=own or ())
        origin = await read(skip_damaged=skip_damaged, thorough=bool(preserve_offsets))
        if not origin.survey.exact and preserve_offsets is None and profile_of(origin).needs_offsets:
            origin = await read(skip_damaged=False, thorough=True)
        if own is None and point.timeline is None and new_name in (None, topic):
            origin = replace(origin, notes=(*origin.notes, _NEW_TIMELINE.format(source.info.number)))
        await restore(cluster, origin)


def cluster_of(settings: KafkaSettings) -> Cluster:
    access = settings.access()
    if access.brokers is None:
        raise ConfigError(
            "name the cluster to restore into: pass --bootstrap-servers, or set kafka.bootstrap_servers"
        )
    return Cluster(access)


def say_steps(heading: str, lines: Iterable[str]) -> None:
    if lines := list(lines):
        say(f"\n{heading}:")
        for line in lines:
            say_fitted(f"  - {printable(line)}")


async def _restore(cluster: Cluster, origin: Origin, wishes: Wishes, *, yes: bool, dry_run: bool) -> None:
    with progress_bar() as meter:
        plan = await plan_restore(cluster, origin, wishes, _now(), meter)
    _print_plan(plan)
    if not confirmed(yes=yes, dry_run=dry_run):
        return
    try:
        with progress_bar() as meter:
            outcome = await carry_out(cluster, plan, _now(), meter)
    except (SourceError, StoreError, BackupDamaged, asyncio.CancelledError):
        warn("\nThe restore is unfinished: do not use the topic yet. The same command goes on from here.")
        raise
    earlier = f" ({plan.records_held} were there already)" if plan.records_held else ""
    say(
        f"\nRestored {count_of(outcome.records, 'record')} to topic {plan.name}{earlier}, and read them back."
    )
    if not outcome.offsets_kept and not origin.is_file:
        say("Their offsets differ from the original ones, so backed-up group offsets do not fit this topic.")
    if outcome.offsets_kept or plan.profile is not ORDINARY:
        say_steps("Next", plan.profile.after)


def _print_plan(plan: TopicPlan) -> None:
    origin, survey = plan.origin, plan.origin.survey
    records = f"{count_of(survey.records, 'record')}, {format_size(sum(survey.sizes.values()))}"
    rows = {
        "From": origin.description,
        "Kind": plan.profile.system,
        "Records": records if survey.exact else f"up to {records}; only committed ones are written",
        "Topic": _describe_target(plan),
        "Offsets": _describe_offsets(plan),
        "Config": _listed(plan.config.final) or "the cluster's defaults",
        "Changes": _listed(plan.config_changes),
        "Meanwhile": _listed(plan.config.holds),
    }
    say(f"Plan: restore topic {plan.name} into cluster {plan.cluster_id or '(no id)'}\n")
    for label, text in rows.items():
        if text:
            say_fitted(f"  {label + ':':<11}{printable(text)}")
    notes = list(plan.notes)
    if survey.largest_batch > plan.config.number("max.message.bytes", 2**20):
        notes.append("max.message.bytes is raised while larger records are written, and then put back.")
    if not survey.records:
        notes.append("WARNING: there is no record to restore at that point; see --timeline and --at.")
    holes = survey.records != position(origin.ends) or any(each.start for each in plan.standings.values())
    misfit = plan.profile is ORDINARY and plan.filling is None and holes
    if misfit:
        notes.append(
            "WARNING: the records get other offsets, so `logkeel restore groups` would make consumers skip "
            "or repeat some. If groups read this topic, restore it with --preserve-offsets."
        )
    say_steps("Note", notes)
    say_steps("Before you go on", plan.profile.before)
    say_steps("Afterwards", () if misfit else plan.profile.after)


def _describe_target(plan: TopicPlan) -> str:
    factor = plan.replication_factor or "the cluster's default"
    shape = f"{count_of(plan.origin.partitions, 'partition')}, replication factor {factor}"
    if plan.existing is None:
        return f"will be created: {shape}"
    if plan.records_held:
        return (
            f"holds {count_of(plan.records_held, 'record')} of this restore, which will be resumed: {shape}"
        )
    growth = (
        f", and grows from {len(plan.existing.partitions)} to"
        if len(plan.existing.partitions) < plan.origin.partitions
        else ":"
    )
    return f"exists, is empty{growth} {shape}"


def _describe_offsets(plan: TopicPlan) -> str:
    filling = plan.filling
    if filling is None:
        return "numbered anew, without holes; --preserve-offsets keeps the original ones"
    if plan.origin.is_file:
        return "spaced as ksqlDB's transactions space them, and past every query number in the file"
    text, deleted = "preserved", sum(filling.deleted.values())
    if filling.unused:
        means = (
            "markers, which consumers never see" if filling.markers else "records that the registry ignores"
        )
        text += f"; {filling.unused} without a record are filled with {means}"
    if deleted:
        text += f"; the first {deleted} are filled and deleted"
    if minutes := filling.unused // _MARKERS_PER_MINUTE + deleted // _FILLER_PER_MINUTE:
        text += f" (this may take {count_of(minutes, 'minute')}; `logkeel restore cluster` needs no filling)"
    return text


def _listed(config: Mapping[str, str | None]) -> str:
    pairs = sorted(config.items())
    return " ".join(
        f"{key} (removed)" if value is None else shlex.quote(f"{key}={value}") for key, value in pairs
    )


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
