"""`logkeel restore kraft`."""

import asyncio
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from logkeel.archive.backup import Backup
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    At,
    BeforeOffset,
    BootstrapControllers,
    BootstrapServers,
    CheckOnly,
    CheckWait,
    DropOffsets,
    DryRun,
    ReplayFrom,
    TimelineNumber,
    Yes,
    point_of,
)
from logkeel.cli.output import confirmed, progress_bar, say
from logkeel.cli.restore_checks import check_kraft
from logkeel.cli.restore_kraft_report import print_plan, print_steps
from logkeel.cli.restore_plans import RequirePlan, Sequel, Voters, existing_plan, new_plan_warning, voters_of
from logkeel.errors import Refused, UsageError
from logkeel.inspection.listing import listed
from logkeel.inspection.times import format_time
from logkeel.kafka.access import KafkaAccess
from logkeel.restore.kraft.live import Liveness, awaits_voter, lost_disk_advice, probe
from logkeel.restore.kraft.plan import Plan, Request, require_agreement
from logkeel.restore.kraft.plan_file import SealedPlan, read_plan, write_plan
from logkeel.restore.kraft.planner import draft_restore, open_plan, since_plan
from logkeel.restore.kraft.target import inspect_target, require_fit, write_controller
from logkeel.sources.kraft_common import KRAFT_LOG

_LATE_VOTER_MS = 24 * 3600 * 1000
"""A plan whose quorum has run for longer than this is from an earlier disaster."""


async def command(
    invocation: Invocation,
    node_id: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, metavar="N", help="The voter to restore.")
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Its metadata log directory, with no metadata log in it."),
    ] = None,
    plan_file: Annotated[
        Path | None,
        typer.Option(
            "--plan", metavar="FILE", help="Written if absent, reused if present. Several voters need it."
        ),
    ] = None,
    require_plan: RequirePlan = False,
    salvage: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="A surviving broker's or controller's log directory. Repeatable."),
    ] = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    drop_offset: DropOffsets = None,
    replay_from: ReplayFrom = None,
    voter: Voters = None,
    adopt: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC", help="Keep this topic's stray partitions. Repeatable."),
    ] = None,
    adopt_all: Annotated[bool, typer.Option("--adopt-all", help="Keep every stray partition.")] = False,
    empty_broker: Annotated[
        list[int] | None,
        typer.Option(min=0, metavar="N", help="This broker has lost its partitions. Repeatable."),
    ] = None,
    check: CheckOnly = False,
    wait: CheckWait = "60s",
    bootstrap_servers: BootstrapServers = None,
    bootstrap_controllers: BootstrapControllers = None,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> int:
    """Write a bootable KRaft controller directory from the backup, after the quorum is lost or stopped."""
    point = point_of(timeline, at, before_offset)
    request = Request(
        timeline=point.timeline,
        at=point.at,
        at_text=at,
        before_offset=point.before_offset,
        drop_offsets=tuple(sorted(set(drop_offset or ()))),
        replay_from=replay_from,
        salvage=tuple(sorted({str(path.absolute()) for path in salvage or ()})),
        voters=voters_of(voter),
        adopt=tuple(sorted(set(adopt or ()))),
        adopt_all=adopt_all,
        empty_brokers=tuple(sorted(set(empty_broker or ()))),
    )
    existing = await asyncio.to_thread(existing_plan, plan_file, required=require_plan)
    sealed = await asyncio.to_thread(read_plan, existing) if existing else None
    settings = invocation.settings(
        {"kafka.bootstrap_servers": bootstrap_servers, "kafka.bootstrap_controllers": bootstrap_controllers}
    )
    access = settings.kafka.access()
    if check:
        if sealed is None:
            absent = f"; {plan_file} does not exist" if plan_file else ""
            raise UsageError(
                f"--check compares the cluster with a plan: give the restore's --plan FILE{absent}"
            )
        require_agreement(sealed.plan, replace(request, salvage=()))
        folders = [*(salvage or ()), *([to] if to else [])]
        async with invocation.backup(settings) as backup:
            return await check_kraft(backup, sealed, access, folders, wait)
    if node_id is None or to is None:
        raise UsageError("say which voter to restore, and where: --node-id N --to DIR")
    if sealed:
        require_agreement(sealed.plan, request)
    if plan_file and _is_inside(plan_file, to):
        raise UsageError(f"keep the plan {plan_file} outside {to}, which is Kafka's directory")

    async with invocation.backup(settings) as backup:
        liveness = await probe(access)
        refusal = await _refusal(backup, liveness, sealed, node_id, access)
        previewing = dry_run and (at is not None or before_offset is not None or bool(drop_offset))
        if refusal and not previewing:
            raise refusal
        here = await asyncio.to_thread(inspect_target, to, node_id)
        with progress_bar() as meter:
            if sealed:
                restore = await open_plan(backup, sealed, meter)
            else:
                restore = (await draft_restore(backup, request, target=to, meter=meter)).finish()
        plan, warnings = restore.plan, list[str]()
        if sealed:
            plan, warnings = await _reconsidered(backup, plan, liveness)
        elif plan_file and len(plan.voters) != 1:
            warnings.append(new_plan_warning(plan_file))

    require_fit(plan, node_id, to, here)
    if plan_file is None and len(plan.voters) != 1 and not dry_run:
        voters = (
            f"has the voters {listed([v.id for v in plan.voters])}"
            if plan.voters
            else "may have several voters"
        )
        raise UsageError(
            f"the quorum {voters}, and all must get the same snapshot: add --plan FILE, and use that file on "
            "every host"
        )
    if sealed:
        say(f"Following the plan in {sealed.path}, made {format_time(plan.made_at)}.\n")
    print_plan(plan, quorum=liveness.describe(), warnings=warnings, whole=dry_run)
    shown_file = plan_file or (Path("FILE") if len(plan.voters) != 1 else None)
    sequel = Sequel(
        invocation=invocation,
        command="kraft",
        plan_file=shown_file,
        bootstrap_controllers=bootstrap_controllers,
        bootstrap_servers=bootstrap_servers,
    )
    print_steps(plan, node_id, to, sequel)
    if refusal:
        raise refusal
    if confirmed(yes=yes, dry_run=dry_run):
        if not yes and liveness.asked:  # controllers may have come back while the question stood
            async with invocation.backup(settings) as backup:
                if refusal := await _refusal(backup, await probe(access), sealed, node_id, access):
                    raise refusal
        if plan_file and not sealed:
            await asyncio.to_thread(write_plan, plan_file, restore)
            say(f"\nWrote the plan to {plan_file}.")
        await asyncio.to_thread(write_controller, to, restore, node_id)
        say(f"\nRestored node {node_id} to {to}.")
    return 0


def _is_inside(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


async def _refusal(
    backup: Backup, liveness: Liveness, sealed: SealedPlan | None, node_id: int, access: KafkaAccess
) -> Refused | None:
    quorum = liveness.quorum
    if quorum is None or (sealed and not _is_old(sealed.plan) and awaits_voter(quorum, sealed.plan, node_id)):
        return None
    stored = (await backup.timelines(KRAFT_LOG)).readable
    cluster_id = quorum.cluster_id or (stored[-1].info.identity.cluster_id if stored else "CLUSTER_ID")
    return Refused(lost_disk_advice(quorum, node_id, cluster_id, access))


def _is_old(plan: Plan) -> bool:
    return time.time() * 1000 - plan.made_at > _LATE_VOTER_MS


async def _reconsidered(backup: Backup, plan: Plan, liveness: Liveness) -> tuple[Plan, list[str]]:
    """A plan from a file with today's verdict, and warnings of what has happened since it was made."""
    since, warnings = await since_plan(backup, plan), []
    if since.grown_to is not None:
        warnings.append(
            f"The backup has grown to offset {since.grown_to} since the plan was made, and the plan leaves "
            "that out. If an old controller is still running, stop it and make a new plan."
        )
        unstarted = since.booted is None and liveness.quorum is None
        if unstarted and since.grown_to > plan.source.cut and plan.brokers and not plan.stop_reasons:
            reason = "The log went on after the plan was made, and brokers may have applied what it lacks."
            plan = replace(plan, stop_reasons=(reason,))
    if liveness.quorum and plan.far.epoch < liveness.quorum.leader_epoch:
        warnings.append(
            "The restored quorum is running. Go on only if this voter has never been started in it. If it "
            "has, and lost its disk since, run this without --plan for the safe steps."
        )
    if since.booted is not None and liveness.quorum is None:
        ran = f"The quorum that this plan restored has already run, as kraft timeline {since.booted}."
        if liveness.asked or _is_old(plan):
            raise Refused(f"{ran} To restore it once more, make a new plan in another file")
        warnings.append(f"{ran} Go on only if it is still running, and this voter has never been started.")
    return plan, warnings
