"""`logkeel restore redpanda`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.header import shown_id
from logkeel.archive.timeline import Timeline
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import At, BeforeOffset, DryRun, TimelineNumber, Yes, point_of
from logkeel.cli.output import confirmed, count_of, progress_bar, say, warn
from logkeel.formats.redpanda_files import NODE_CONFIG
from logkeel.inspection.points import choose_timeline, end_of, resolve_cut
from logkeel.inspection.staging import require_empty
from logkeel.inspection.times import format_time
from logkeel.restore.redpanda import plan_restore, write_node
from logkeel.restore.redpanda_plan import RedpandaPlan

_EXPERIMENTAL = (
    "`restore redpanda` is experimental. It was checked against real Redpanda files, and never against a\n"
    "running Redpanda. Keep the old data directories, and try the result on a spare machine first."
)


async def command(
    invocation: Invocation,
    to: Annotated[Path, typer.Option(metavar="DIR", help="The node's new data_directory: new or empty.")],
    node_id: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Needed where the backup has several nodes.")
    ] = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Write a Redpanda node's controller directory and kvstore. Experimental: never run against Redpanda."""
    point = point_of(timeline, at, before_offset)
    require_empty(to)
    async with invocation.backup() as backup:
        source = await choose_timeline(backup, "redpanda", point.timeline)
        catalog = await source.scan()
        cut = await resolve_cut(source, catalog, point)
        plan = await plan_restore(source, catalog, cut.ends[0], node_id)
        _print_plan(plan, source, to, left_out=end_of(catalog)[0] - plan.log.end)
        for key, damage in sorted(source.damage.items()):
            warn(f"warning: {key} is damaged, and is not used: {damage.reason}")
        if cut.hole:
            lacking = cut.hole.describe(name_partition=False)
            warn(f"warning: the backup lacks {lacking}, which may be from before that time")
        if not confirmed(yes=yes, dry_run=dry_run):
            return
        with progress_bar() as meter:
            await write_node(source, plan, to, meter)
    say(f"\nWrote node {plan.node.identity.node_id} to {to}. Go on with the steps above.")


def _print_plan(plan: RedpandaPlan, source: Timeline, to: Path, *, left_out: int) -> None:
    log, node = plan.log, plan.node
    pieces = [f"the snapshot of the offsets below {log.snapshot_end}"] if log.snapshot else []
    pieces += [f"segments of offsets {log.start} to {log.end - 1}"] if log.start < log.end else []
    kvstore = f"as captured when the log ended before offset {node.captured_at}"
    if node.rewound:
        kvstore += ", rewound to this point: identity and vote are kept"
    say(f"{_EXPERIMENTAL}\n")
    say(f"Plan: restore node {node.identity.node_id} from {source} to {to}")
    say(f"  cluster     {shown_id(source.info.identity.cluster_id)}")
    say(f"  node        {node.identity.node_uuid or 'no UUID'}, with {count_of(node.identity.cores, 'core')}")
    say(f"  point       up to offset {log.end - 1} of term {plan.term}, {format_time(plan.time)}")
    if left_out:
        say(f"  left out    the last {count_of(left_out, 'offset')} of the backup")
    say(f"  controller  {', and '.join(pieces)}")
    say(f"  kvstore     {kvstore}")
    say("  topics      come back with their configuration, and without their records")
    say("\nSteps:")
    for number, step in enumerate(_steps(plan, source, to), 1):
        say(f"  {number}. {step}")


def _steps(plan: RedpandaPlan, source: Timeline, to: Path) -> list[str]:
    node, folder = plan.node.identity, shlex.quote(str(to.absolute()))
    point = f"--timeline {source.info.number} --before-offset {plan.log.end}"
    others = [
        f"\n       logkeel restore redpanda --store {shlex.quote(source.store.url)} {point} "
        f"--node-id {other} --to {folder}"
        for other in plan.node_ids
        if other != node.node_id
    ]
    config = (
        f"Install {shlex.quote(str(to.absolute() / NODE_CONFIG))} as the node's redpanda.yaml"
        if NODE_CONFIG in plan.node.files
        else "The backup lacks this node's redpanda.yaml. Write one with its old RPC address and seeds"
    )
    return [
        "Stop Redpanda on every node, and move each old data directory aside. A node that kept its\n"
        "     controller log would overrule the restored ones.",
        "Restore every other node to the same point, on its own host, adding any --endpoint and --key-file:"
        + "".join(others)
        if others
        else "The backup has no other node. A majority of the controller's voters must return, so this\n"
        "     works only for a cluster of one node.",
        f"{config}.\n     Its data_directory must be {folder}, and its node_id {node.node_id} or unset.",
        f"Hand the files over: chown -R redpanda:redpanda {folder}",
        f"Start all nodes at their old addresses, this one with {count_of(node.cores, 'core')} or more.\n"
        "     Start logkeel with them, so that it sees where the new history begins.",
        "Check `rpk cluster health`, `rpk topic list` and `rpk security user list`.",
    ]
