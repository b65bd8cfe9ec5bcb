"""`logkeel restore groups`."""

from typing import Annotated

import typer

from logkeel.archive.objects.keys import TOPICS
from logkeel.base.times import format_time, iso_time
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, At, BootstrapServers, DryRun, TimelineNumber, Yes, point_of
from logkeel.cli.output import confirmed, count_of, print_table, progress_bar, reporting, say
from logkeel.cli.restore.report import plan_document, print_entries, reporting_refusal
from logkeel.cli.restore.topic import cluster_of
from logkeel.formats.topics.consumer_offsets import TOPIC
from logkeel.replay.points import choose_timeline
from logkeel.restore.groups.codes import WORDING
from logkeel.restore.groups.execution import carry_out, plan_restore
from logkeel.restore.groups.plan import GroupSelector, OffsetChange


async def command(
    invocation: Invocation,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this group or glob. Repeatable.")
    ] = None,
    exclude_group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Not this group or glob. Repeatable.")
    ] = None,
    topic: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only offsets on this topic or glob. Repeatable.")
    ] = None,
    bootstrap_servers: BootstrapServers = None,
    at: At = None,
    timeline: TimelineNumber = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Go on past offsets whose objects are damaged or missing.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Commit the offsets that consumer groups had, from the backup of __consumer_offsets.

    Restore the topics first, and stop the groups' consumers.
    """
    point = point_of(timeline, at)
    choice = GroupSelector(groups=group or (), excluded=exclude_group or (), topics=topic or ())
    settings = invocation.settings({"kafka.bootstrap_servers": bootstrap_servers})
    async with invocation.backup(settings) as backup, cluster_of(settings.kafka) as cluster:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING):
                cluster_id = (await cluster.metadata(())).cluster_id
                source = await choose_timeline(backup, TOPICS + TOPIC, point.timeline)
                with progress_bar() as bar:
                    plan = await plan_restore(cluster, source, point, choice, bar, skip_damaged=skip_damaged)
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
    edge = "end" if move.offset < move.backed_up.offset else "start"
    remark = f"clamped from {move.backed_up.offset} to the partition's {edge}" if move.clamped else ""
    current = "-" if move.current is None else move.current
    return (move.key.group, move.key.topic, move.key.partition, current, move.offset, remark)
