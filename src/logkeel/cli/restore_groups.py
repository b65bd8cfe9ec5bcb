"""`logkeel restore groups`."""

from typing import Annotated

import typer

from logkeel.archive.keys import TOPICS
from logkeel.archive.ranges import Coverage, between
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import At, BootstrapServers, DryRun, TimelineNumber, Yes, point_of
from logkeel.cli.output import confirmed, count_of, print_table, progress_bar, say
from logkeel.cli.restore_topic import cluster_of, say_steps
from logkeel.formats.consumer_offsets import TOPIC
from logkeel.inspection.points import Selection, choose_timeline, require_sound_tail, resolve_cut
from logkeel.inspection.times import format_time
from logkeel.inspection.topic_records import route_to
from logkeel.restore.groups import carry_out, plan_restore, read_groups
from logkeel.restore.groups_plan import Choice, Move, choose, idle_exclusions
from logkeel.restore.topics.origin import lack_notes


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
) -> None:
    """Commit the offsets that consumer groups had, from the backup of __consumer_offsets.

    Restore the topics first, and stop the groups' consumers.
    """
    point = point_of(timeline, at)
    choice = Choice(groups=group or (), excluded=exclude_group or (), topics=topic or ())
    settings = invocation.settings({"kafka.bootstrap_servers": bootstrap_servers})
    async with invocation.backup(settings) as backup, cluster_of(settings.kafka) as cluster:
        cluster_id = (await cluster.metadata(())).cluster_id
        source = await choose_timeline(backup, TOPICS + TOPIC, point.timeline)
        catalog = await source.scan()
        cut = await resolve_cut(source, catalog, point)
        if not skip_damaged:
            require_sound_tail(catalog, cut)
        skipping = Coverage(between({}, cut.ends)) if skip_damaged else catalog.excused
        with progress_bar() as meter:
            selection = Selection(timeline=source, catalog=catalog, ends=cut.ends, skipping=skipping)
            backed_up = await read_groups(selection, meter)
        plan = await plan_restore(cluster, choose(backed_up, choice))
        moves = [move for each in plan.moves.values() for move in each]
        what = f"{count_of(len(moves), 'offset')} of {count_of(len(plan.moves), 'group')}"
        moment = "at its end" if point.at is None else f"as of {format_time(point.at)}"
        say(f"Plan: commit {what} in cluster {cluster_id or '(no id)'}, from {source} {moment}\n")
        print_table(("GROUP", "TOPIC", "PARTITION", "NOW", "RESTORED", ""), map(_row, moves), indent="  ")
        lacks = lack_notes(route_to(catalog.without(source.damage), cut.ends), cut)
        say_steps("Note", [*lacks, *plan.notes, *idle_exclusions(backed_up, choice)])
        say("\nThe offsets fit only topics whose records are at their original offsets.")
        if confirmed(yes=yes, dry_run=dry_run):
            with progress_bar() as meter:
                await carry_out(cluster, plan, meter)
            say(f"\nCommitted {what}, and read them back.")


def _row(move: Move) -> tuple[object, ...]:
    edge = "end" if move.offset < move.backed_up.offset else "start"
    remark = f"clamped from {move.backed_up.offset} to the partition's {edge}" if move.clamped else ""
    current = "-" if move.current is None else move.current
    return (move.key.group, move.key.topic, move.key.partition, current, move.offset, remark)
