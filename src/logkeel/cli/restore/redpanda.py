"""`logkeel restore redpanda`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.objects.header import shown_id
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.times import format_time, iso_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, At, BeforeOffset, DryRun, TimelineNumber, Yes, point_of
from logkeel.cli.output import COMMAND_INDENT, confirmed, count_of, progress_bar, reporting, say, say_fitted
from logkeel.cli.restore.report import plan_document, print_entries, reporting_refusal
from logkeel.formats.log_kinds import REDPANDA_LOG
from logkeel.formats.redpanda.files import NODE_CONFIG
from logkeel.replay.points import choose_timeline, resolve_cut
from logkeel.restore.redpanda.codes import WORDING
from logkeel.restore.redpanda.execution import plan_restore, require_unused, write_node
from logkeel.restore.redpanda.plan import RedpandaPlan

HELP = Help(
    groups={
        "What to write": "--to --node-id",
        "Which moment to restore": "--at --before-offset --timeline",
    },
    examples=r"""
        logkeel restore redpanda --store s3://my-bucket/prod \
          --node-id 1 --to /var/lib/redpanda/data
    """,
)


async def command(
    invocation: Invocation,
    to: Annotated[
        Path, typer.Option(metavar="DIR", help="The node's data_directory, which must be new or empty.")
    ],
    node_id: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="The node to restore. Needed if the backup has several."),
    ] = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Write a Redpanda node's controller log and kvstore from the backup.

    Experimental: this has never been run against Redpanda itself. Topics return without their records.
    """
    point = point_of(timeline, at, before_offset)
    async with invocation.backup() as backup:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING):
                require_unused(to)
                source = await choose_timeline(backup, REDPANDA_LOG, point.timeline)
                catalog = await source.scan()
                plan = await plan_restore(source, catalog, await resolve_cut(source, catalog, point), node_id)
            steps = _steps(plan, source, to)
            _print_plan(plan, source, to, steps)
            report(plan_document(_plan_fields(plan, source, to), plan.edits, plan.warnings, WORDING, steps))
            if confirmed(yes=yes, dry_run=dry_run):
                with progress_bar() as bar:
                    await write_node(source, plan, to, bar)
                say(f"\nWrote node {plan.node.identity.node_id} to {to}. Go on with the steps above.")


def _plan_fields(plan: RedpandaPlan, source: Timeline, to: Path) -> dict[str, object]:
    node = plan.node.identity
    return {
        "cluster_id": source.info.identity.cluster_id,
        "timeline": source.info.number,
        "target": str(to.absolute()),
        "node_id": node.node_id,
        "node_uuid": node.node_uuid,
        "cores": node.cores,
        "node_ids": plan.node_ids,
        "before_offset": plan.log.end,
        "term": plan.term,
        "time": iso_time(plan.time),
        "snapshot_offset": plan.log.snapshot_end or None,
        "log_start": plan.log.start,
        "kvstore_offset": plan.node.captured_at,
    }


def _print_plan(plan: RedpandaPlan, source: Timeline, to: Path, steps: Sequence[str]) -> None:
    log, node = plan.log, plan.node
    pieces = [f"the snapshot of the offsets below {log.snapshot_end}"] if log.snapshot else []
    pieces += [f"segments of offsets {log.start} to {log.end - 1}"] if log.start < log.end else []
    say(f"Plan: restore node {node.identity.node_id} from {source} to {to}")
    say(f"  cluster     {shown_id(source.info.identity.cluster_id)}")
    say(f"  node        {node.identity.node_uuid or 'no UUID'}, with {count_of(node.identity.cores, 'core')}")
    say(f"  point       up to offset {log.end - 1} of term {plan.term}, {format_time(plan.time)}")
    say(f"  controller  {', and '.join(pieces)}")
    say(f"  kvstore     as captured when the log ended before offset {node.captured_at}")
    print_entries(plan.edits, plan.warnings, WORDING)
    say("\nSteps:")
    for number, step in enumerate(steps, 1):
        say_fitted(f"  {number}. {step}")


def _steps(plan: RedpandaPlan, source: Timeline, to: Path) -> list[str]:
    node, folder = plan.node.identity, shlex.quote(str(to.absolute()))
    point = f"--timeline {source.info.number} --before-offset {plan.log.end}"
    others = [
        f"\n{COMMAND_INDENT}logkeel restore redpanda --store {shlex.quote(source.store.url)} {point} "
        f"--node-id {other} --to {folder}"
        for other in plan.node_ids
        if other != node.node_id
    ]
    config = (
        f"Install {shlex.quote(str(to.absolute() / NODE_CONFIG))} as the node's redpanda.yaml"
        if NODE_CONFIG in plan.node.files
        else "Write the node's redpanda.yaml, with its old RPC address and seeds"
    )
    restore_others = (
        "Restore every other node to the same point, on its own host, adding any --endpoint and --key-file:"
    )
    return [
        "Stop Redpanda on every node, and move each old data directory aside. A node that kept its "
        "controller log would overrule the restored ones.",
        *([restore_others + "".join(others)] if others else []),
        f"{config}. Its data_directory must be {folder}, and its node_id {node.node_id} or unset.",
        f"Hand the files over:\n{COMMAND_INDENT}chown -R redpanda:redpanda {folder}",
        f"Start all nodes at their old addresses, this one with {count_of(node.cores, 'core')} or more. "
        "Start logkeel with them, so that it sees where the new history begins.",
        "Check `rpk cluster health`, `rpk topic list` and `rpk security user list`.",
    ]
