"""`logkeel restore groups`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from logkeel.archive.objects.keys import TOPICS
from logkeel.base.times import format_time, iso_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, At, BootstrapServers, DryRun, GoBack, Yes, point_of
from logkeel.cli.output import confirmed, count_of, print_table, progress_bar, reporting, say
from logkeel.cli.restore.plan_options import numbers_of
from logkeel.cli.restore.report import plan_document, print_entries, reporting_refusal
from logkeel.cli.restore.topic import cluster_of
from logkeel.errors import UsageError
from logkeel.formats.topics.consumer_offsets import TOPIC
from logkeel.replay.points import choose_timeline
from logkeel.restore.groups.codes import WORDING
from logkeel.restore.groups.execution import carry_out, plan_restore
from logkeel.restore.groups.plan import GroupSelector, OffsetChange, TopicMapping
from logkeel.restore.topics.plan import check_name

HELP = Help(
    groups={
        "The target cluster": "--bootstrap-servers",
        "Which offsets": "--group --exclude-group --topic --exclude-topic",
        "Which moment to restore": "--at --timeline --go-back --skip-damaged",
        "Matching offsets to restored topics": "--as --topic-timeline --same-offsets --ignore-outputs",
    },
    examples=r"""
        logkeel restore groups --store s3://my-bucket/prod \
          --bootstrap-servers b1:9092 --group 'billing-*' --at '20m ago'
    """,
)


async def command(
    invocation: Invocation,
    group: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Only this group, by name or glob. Default: every group. Repeatable."
        ),
    ] = None,
    exclude_group: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave out this group, by name or glob. Repeatable."),
    ] = None,
    topic: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only offsets on this topic, by name or glob. Default: every topic. Repeatable.",
        ),
    ] = None,
    exclude_topic: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave out offsets on this topic, by name or glob. Repeatable."),
    ] = None,
    new_name: Annotated[
        list[str] | None,
        typer.Option(
            "--as",
            metavar="OLD=NEW",
            help="Topic OLD was restored under the name NEW. With a single --topic, NEW alone is enough. "
            "Repeatable.",
        ),
    ] = None,
    topic_timeline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC=N",
            help="If logkeel asks: the timeline of this topic's backup on which the offsets were committed. "
            "Repeatable.",
        ),
    ] = None,
    same_offsets: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Give your word that this topic's records are at their original offsets, so that logkeel "
            "compares nothing. A name or a glob. Repeatable.",
        ),
    ] = None,
    bootstrap_servers: BootstrapServers = None,
    at: At = None,
    timeline: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Which timeline of __consumer_offsets to read, as `logkeel status` numbers them. Needed if "
            "there are several.",
        ),
    ] = None,
    skip_damaged: Annotated[
        bool,
        typer.Option(
            "--skip-damaged", help="Restore what is left if objects of the backup are damaged or missing."
        ),
    ] = False,
    go_back: GoBack = None,
    ignore_outputs: Annotated[
        bool,
        typer.Option(
            "--ignore-outputs",
            help="Commit even if the topics that the groups wrote in transactions were restored to another "
            "moment. The groups then skip or repeat input, as in a replay that you want.",
        ),
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Commit the offsets that consumer groups had, from the backup of __consumer_offsets.

    Restore the topics first, and stop the groups' consumers. If restored records have new offsets, logkeel
    translates the commits to match.
    """
    point = point_of(timeline, at)
    choice = GroupSelector(
        groups=group or (),
        excluded=exclude_group or (),
        topics=topic or (),
        excluded_topics=exclude_topic or (),
    )
    mapping = TopicMapping(
        names=_new_names(new_name or (), choice.topics),
        timelines=numbers_of("--topic-timeline", "TOPIC=N", topic_timeline or ()),
        same_offsets=same_offsets or (),
    )
    settings = invocation.settings({"kafka.bootstrap_servers": bootstrap_servers})
    async with invocation.backup(settings) as backup, cluster_of(settings.kafka) as cluster:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING):
                cluster_id = (await cluster.metadata(())).cluster_id
                source = await choose_timeline(backup, TOPICS + TOPIC, point.timeline)
                with progress_bar() as bar:
                    plan = await plan_restore(
                        cluster,
                        backup,
                        source,
                        point,
                        choice,
                        bar,
                        skip_damaged=skip_damaged,
                        mapping=mapping,
                        go_back=go_back,
                        ignore_outputs=ignore_outputs,
                    )
            moves = [move for each in plan.moves.values() for move in each]
            what = f"{count_of(len(moves), 'offset')} of {count_of(len(plan.moves), 'group')}"
            moment = "at its end" if point.at is None else f"as of {format_time(point.at)}"
            say(f"Plan: commit {what} in cluster {cluster_id or '(no id)'}, from {source} {moment}\n")
            print_table(("GROUP", "TOPIC", "PARTITION", "NOW", "RESTORED", ""), map(_row, moves), indent="  ")
            print_entries(plan.edits, plan.warnings, WORDING)
            facts = {
                "cluster_id": cluster_id,
                "timeline": source.info.number,
                "at": None if point.at is None else iso_time(point.at),
                "offsets": [_document(move) for move in moves],
            }
            report(plan_document(facts, plan.edits, plan.warnings, WORDING))
            if confirmed(yes=yes, dry_run=dry_run):
                with progress_bar() as bar:
                    await carry_out(cluster, plan, bar)
                say(f"\nCommitted {what}, and read them back.")


def _new_names(texts: Sequence[str], topics: Sequence[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for text in texts:
        old, equals, new = (part.strip() for part in text.rpartition("="))
        if not equals and len(topics) == 1:
            old = topics[0]
        if not (old and new):
            raise UsageError(f"--as {text!r} is not OLD=NEW: a topic's name in the backup, and its name now")
        check_name(new)
        if names.setdefault(old, new) != new:
            raise UsageError(f"--as names {old} twice")
    return names


def _document(move: OffsetChange) -> dict[str, object]:
    return {
        "group": move.key.group,
        "topic": move.key.topic,
        "partition": move.key.partition,
        "current": move.current,
        "backed_up": move.backed_up.offset,
        "restored": move.offset,
    }


def _row(move: OffsetChange) -> tuple[object, ...]:
    remark = f"translated from {move.backed_up.offset}" if move.translated else ""
    if move.clamped_to:
        remark = f"clamped from {move.backed_up.offset} to the partition's {move.clamped_to}"
    current = "-" if move.current is None else move.current
    return (move.key.group, move.key.topic, move.key.partition, current, move.offset, remark)
