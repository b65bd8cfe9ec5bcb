"""`logkeel restore cluster`."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.backup import Backup
from logkeel.cli import restore_cluster_aiven as aiven
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    At,
    BootstrapControllers,
    BootstrapServers,
    CheckOnly,
    CheckWait,
    DropOffsets,
    DryRun,
    ReplayFrom,
    Yes,
    point_of,
)
from logkeel.cli.output import confirmed, progress_bar, say
from logkeel.cli.restore_checks import check_whole_cluster
from logkeel.cli.restore_cluster_report import print_plan, print_steps
from logkeel.cli.restore_plans import RequirePlan, Sequel, Voters, existing_plan, new_plan_warning, voters_of
from logkeel.errors import Refused, UsageError
from logkeel.inspection.times import format_time
from logkeel.restore.cluster.plan import ClusterRequest, ClusterRestore, require_same_options
from logkeel.restore.cluster.plan_file import read_cluster_plan, write_cluster_plan
from logkeel.restore.cluster.planner import plan_cluster
from logkeel.restore.cluster.writer import require_room, write_nodes
from logkeel.restore.kraft.live import Liveness, is_restored_by, probe
from logkeel.restore.kraft.plan import Request, require_agreement
from logkeel.restore.kraft.planner import open_plan, since_plan

_DEFAULT_PLAN = "plan.json"
_MOST_LOG_DIRS = 256


async def command(
    invocation: Invocation,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Each node is written to DIR/node-<id>.")
    ] = None,
    node_id: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, metavar="N", help="Write only this node.")
    ] = None,
    plan_file: Annotated[
        Path | None,
        typer.Option(
            "--plan", metavar="FILE", help="Written if absent, reused if present. Default: DIR/plan.json."
        ),
    ] = None,
    require_plan: RequirePlan = False,
    at: At = None,
    before_offset: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Stop the controller log just before this offset.")
    ] = None,
    drop_offset: DropOffsets = None,
    replay_from: ReplayFrom = None,
    timeline: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The controller log's, where it has several.")
    ] = None,
    topic_timeline: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC=N", help="A topic's, where several fit. Repeatable.")
    ] = None,
    voter: Voters = None,
    log_dirs: Annotated[
        list[str] | None,
        typer.Option(metavar="ID=N", help="This broker gets another number of log directories. Repeatable."),
    ] = None,
    separate_metadata: Annotated[
        list[int] | None,
        typer.Option(min=0, metavar="ID", help="This broker has a metadata.log.dir of its own. Repeatable."),
    ] = None,
    leave_out: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC", help="Rebuild without this topic. Repeatable.")
    ] = None,
    adopt: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC", help="Define a newer tiered topic from its segments. Repeatable."),
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Restore around what is damaged or missing.")
    ] = False,
    aiven_bucket: aiven.Url = None,
    aiven_prefix: aiven.Prefix = "",
    aiven_endpoint: aiven.Endpoint = None,
    aiven_region: aiven.Region = None,
    aiven_key: aiven.Keys = None,
    check: CheckOnly = False,
    wait: CheckWait = "60s",
    bootstrap_servers: BootstrapServers = None,
    bootstrap_controllers: BootstrapControllers = None,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> int:
    """Write every node's log directories from the backup, after all disks are lost."""
    point = Request(
        timeline=timeline,
        at=point_of(timeline, at, before_offset).at,
        at_text=at,
        before_offset=before_offset,
        drop_offsets=tuple(sorted(set(drop_offset or ()))),
        replay_from=replay_from,
        voters=voters_of(voter),
    )
    request = ClusterRequest(
        leave_out=tuple(sorted(set(leave_out or ()))),
        adopt=tuple(sorted(set(adopt or ()))),
        topic_timeline=_numbers("--topic-timeline", "TOPIC=N", topic_timeline or ()),
        log_dirs=_log_dirs(log_dirs or ()),
        separate_metadata=tuple(sorted(set(separate_metadata or ()))),
        skip_damaged=skip_damaged,
        aiven_bucket=aiven_bucket,
    )
    if node_id is not None and plan_file is None and not (check or dry_run):
        raise UsageError(
            "all nodes must come from one plan: add --plan FILE, and use that file on every host"
        )
    plan_file = plan_file or (to / _DEFAULT_PLAN if to else None)
    existing = await asyncio.to_thread(existing_plan, plan_file, required=require_plan)
    sealed = await asyncio.to_thread(read_cluster_plan, existing) if existing else None
    if sealed:
        require_agreement(sealed.controllers.plan, point)
        require_same_options(sealed.plan, request)
    settings = invocation.settings(
        {"kafka.bootstrap_servers": bootstrap_servers, "kafka.bootstrap_controllers": bootstrap_controllers}
    )
    access = settings.kafka.access()
    if check:
        if sealed is None:
            raise UsageError("--check compares the cluster with a plan: give the restore's --plan FILE")
        async with invocation.backup(settings) as backup:
            return await check_whole_cluster(backup, sealed, access, wait)
    if to is None or plan_file is None:
        raise UsageError("say where to write the nodes: --to DIR")

    async with invocation.backup(settings) as backup:
        liveness = await probe(access)
        with progress_bar() as meter:
            if sealed:
                restore = sealed.complete(await open_plan(backup, sealed.controllers, meter))
            else:
                place = aiven.Place(aiven_bucket, aiven_prefix, aiven_endpoint, aiven_region, aiven_key or [])
                async with aiven.opened(place, settings.store.options()) as bucket:
                    restore = await plan_cluster(backup, point, request, bucket, meter)
        nodes = restore.plan.nodes if node_id is None else (restore.plan.node(node_id),)
        await asyncio.to_thread(require_room, to, nodes)
        warnings = []
        if sealed:
            warnings = await _reuse_warnings(backup, restore, whole=node_id is None)
            say(f"Following the plan in {plan_file}, made {format_time(restore.controllers.plan.made_at)}.\n")
        elif len(nodes) < len(restore.plan.nodes):
            warnings = [new_plan_warning(plan_file)]
        print_plan(restore, to, quorum=liveness.describe(), warnings=warnings, whole=dry_run)
        sequel = Sequel(
            invocation=invocation,
            command="cluster",
            plan_file=plan_file,
            bootstrap_controllers=bootstrap_controllers,
            bootstrap_servers=bootstrap_servers,
        )
        print_steps(restore, node_id, sequel)
        late_node = sealed is not None and node_id is not None
        if not dry_run:
            _require_dead(liveness, restore, late_node=late_node)
        if confirmed(yes=yes, dry_run=dry_run):
            if not yes:  # controllers may have come back while the question stood
                _require_dead(await probe(access), restore, late_node=late_node)
            if not sealed:
                await asyncio.to_thread(write_cluster_plan, plan_file, restore)
                say(f"\nWrote the plan to {plan_file}.")
            with progress_bar() as meter:
                await write_nodes(backup, restore, to, nodes, meter)
            say(f"\nRestored node {', '.join(str(node.id) for node in nodes)} to {to}.")
    return 0


def _numbers(flag: str, form: str, texts: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for text in texts:
        name, _, number = text.rpartition("=")
        if not (name and _is_number(number) and int(number)):
            raise UsageError(f"{flag} {text!r} is not {form}, with N from 1 up")
        if found.setdefault(name, int(number)) != int(number):
            raise UsageError(f"{flag} names {name} twice")
    return found


def _log_dirs(texts: Sequence[str]) -> dict[int, int]:
    counts = _numbers("--log-dirs", "ID=N", texts)
    if not all(_is_number(node) and count <= _MOST_LOG_DIRS for node, count in counts.items()):
        raise UsageError(f"--log-dirs takes a broker's id and a count up to {_MOST_LOG_DIRS}, as in 101=2")
    return {int(node): count for node, count in counts.items()}


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10


def _require_dead(liveness: Liveness, restore: ClusterRestore, *, late_node: bool) -> None:
    quorum = liveness.quorum
    if quorum and not (late_node and is_restored_by(quorum, restore.controllers.plan)):
        raise Refused(
            f"the cluster is alive: node {quorum.leader_id} leads its quorum. A restored controller would "
            "win the next election and erase every later change. Stop every node first; a node that has lost "
            "its disk beside a living quorum needs no backup"
        )


async def _reuse_warnings(backup: Backup, restore: ClusterRestore, *, whole: bool) -> list[str]:
    since, warnings = await since_plan(backup, restore.controllers.plan), []
    if since.grown_to is not None:
        warnings.append(
            "The controller log's backup has grown since the plan was made. If a node of the old cluster is "
            "still running, stop it and make a new plan."
        )
    if since.booted is not None:
        ran = f"The cluster that this plan rebuilt has already run, as kraft timeline {since.booted}."
        if whole:
            raise Refused(f"{ran} To rebuild it once more, make a new plan in another file")
        warnings.append(f"{ran} Go on only if it is still running, and this node has never been started.")
    return warnings
