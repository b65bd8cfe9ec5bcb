"""`logkeel restore kraft`."""

import asyncio
import gc
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from logkeel.base.listing import listed
from logkeel.base.times import format_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    At,
    BeforeOffset,
    CheckOnly,
    CheckWait,
    DropOffsets,
    DryRun,
    ReplayFrom,
    TimelineNumber,
    Yes,
    dropped_offsets,
    point_of,
    seconds_of,
)
from logkeel.cli.output import progress_bar, reporting, say
from logkeel.cli.restore.admission import AdmissionPrompt
from logkeel.cli.restore.finish import PostStartSteps
from logkeel.cli.restore.kraft_report import plan_document, print_plan, print_steps, steps_of
from logkeel.cli.restore.plan_options import (
    BrokersStopped,
    ControllersFenced,
    EveryBroker,
    EveryController,
    NewPlan,
    NextCommands,
    RequirePlan,
    Voters,
    existing_plan,
    voters_of,
)
from logkeel.config.kafka.access import kafka_access
from logkeel.errors import UsageError
from logkeel.restore.entries import documents
from logkeel.restore.kraft.admission import Attempt, Statements, refuse_quorum
from logkeel.restore.kraft.codes import WORDING
from logkeel.restore.kraft.finish.elections import Waivers
from logkeel.restore.kraft.plan import Request, require_agreement
from logkeel.restore.kraft.plan_file import read_plan, write_plan
from logkeel.restore.kraft.planner import draft_restore, open_plan
from logkeel.restore.kraft.target import inspect_target, require_fit, write_controller

HELP = Help(
    groups={
        "What to write": "--node-id --to --plan --require-plan --new-plan --voter",
        "Making sure that the old quorum is down": "--bootstrap-controllers --bootstrap-servers "
        "--controllers-fenced --brokers-stopped",
        "Which moment to restore": "--at --before-offset --timeline --drop-offset --replay-from",
        "What is left on the nodes' disks": "--salvage --adopt --adopt-all --empty-broker",
        "After the cluster has started": "--finish --check --wait --without-broker --accept-loss",
    },
    examples=r"""
        # On the first controller. On the others, copy the plan and add --require-plan
        logkeel restore kraft --store s3://my-bucket/prod --plan plan.json \
          --node-id 1 --to /var/lib/kafka/data \
          --bootstrap-controllers c1:9093,c2:9093,c3:9093 \
          --bootstrap-servers b1:9092,b2:9092,b3:9092

        # Once the controllers and brokers run
        logkeel restore kraft --store s3://my-bucket/prod --plan plan.json \
          --finish --bootstrap-servers b1:9092,b2:9092,b3:9092
    """,
)


async def command(
    invocation: Invocation,
    node_id: Annotated[
        int | None,
        typer.Option(min=0, max=2**31 - 1, metavar="N", help="The node.id of the controller to restore."),
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="That controller's metadata.log.dir. It must hold no metadata log."),
    ] = None,
    plan_file: Annotated[
        Path | None,
        typer.Option(
            "--plan",
            metavar="FILE",
            help="The plan file: written if absent, followed if present. With several voters it is "
            "required, so that all get the same snapshot. Keep it outside --to.",
        ),
    ] = None,
    require_plan: RequirePlan = False,
    new_plan: NewPlan = False,
    salvage: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            help="A surviving broker's or controller's log directory. logkeel reads it for metadata that is "
            "newer than the backup, and for its replicas. Repeatable.",
        ),
    ] = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    drop_offset: DropOffsets = None,
    replay_from: ReplayFrom = None,
    voter: Voters = None,
    adopt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC",
            help="Keep this topic's partitions that are on the brokers' disks but not in the restored "
            "metadata. Kafka would set them aside as strays, or before 3.7 delete them. Repeatable.",
        ),
    ] = None,
    adopt_all: Annotated[bool, typer.Option("--adopt-all", help="As --adopt, for every such topic.")] = False,
    empty_broker: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            metavar="N",
            help="This broker has lost its partitions. Never required: with --salvage of the other brokers, "
            "it lets their partitions have leaders before --finish. Repeatable.",
        ),
    ] = None,
    controllers_fenced: ControllersFenced = False,
    brokers_stopped: BrokersStopped = False,
    finish: Annotated[
        bool,
        typer.Option(
            "--finish",
            help="Elect the fullest replica of each partition that was restored without a leader, then "
            "check the cluster.",
        ),
    ] = False,
    without_broker: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            metavar="N",
            help="With --finish or --check: do not wait for this broker. Records that only it holds are "
            "lost. Repeatable.",
        ),
    ] = None,
    accept_loss: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC",
            help="With --finish or --check: go on although this topic has lost records. For a tiered topic "
            "with only empty replicas, Kafka then deletes the tiered data. Repeatable.",
        ),
    ] = None,
    check: CheckOnly = False,
    wait: CheckWait = "60s",
    bootstrap_servers: EveryBroker = None,
    bootstrap_controllers: EveryController = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Write a KRaft controller's metadata directory from the backup, after the quorum is lost or stopped.

    `logkeel recover` does all of this for you. By hand, run this for each voter with the same --plan file,
    start the cluster, and then run it once with --finish.
    """
    # A state may hold millions of objects, and walking them by default takes a fifth of the time.
    gc.set_threshold(50_000)
    point = point_of(timeline, at, before_offset)
    request = Request(
        timeline=point.timeline,
        at=point.at,
        at_text=at,
        before_offset=point.before_offset,
        drop_offsets=dropped_offsets(drop_offset),
        replay_from=replay_from,
        salvage=tuple(sorted({str(path.absolute()) for path in salvage or ()})),
        voters=voters_of(voter),
        adopt=tuple(sorted(set(adopt or ()))),
        adopt_all=adopt_all,
        empty_brokers=tuple(sorted(set(empty_broker or ()))),
    )
    existing = await asyncio.to_thread(existing_plan, plan_file, required=require_plan)
    sealed = await asyncio.to_thread(read_plan, existing) if existing else None
    addresses = {
        "kafka.bootstrap_servers": bootstrap_servers,
        "kafka.bootstrap_controllers": bootstrap_controllers,
    }
    waivers = Waivers(brokers=set(without_broker or ()), topics=set(accept_loss or ()))
    if check and finish:
        raise UsageError("--finish checks too, and --check changes nothing: give one of them")
    if check or finish:
        if sealed is None and (check or plan_file or salvage):
            absent = f"; {plan_file} does not exist" if plan_file else ""
            raise UsageError(
                f"the check compares the cluster with a plan: give the restore's --plan FILE{absent}"
            )
        if sealed:
            require_agreement(sealed.plan, replace(request, salvage=()))
        after = PostStartSteps(
            access=kafka_access(invocation.kafka(addresses)),
            waivers=waivers,
            seconds=seconds_of(wait, "--wait"),
            folders=[*(salvage or ()), *([to] if to else [])],
            as_json=as_json,
        )
        if finish:
            return await after.finish(invocation, sealed, yes=yes, dry_run=dry_run)
        return await after.check(invocation, sealed)
    if waivers.brokers or waivers.topics:
        raise UsageError("--without-broker and --accept-loss go with --finish or --check")
    if node_id is None or to is None:
        raise UsageError("say which voter to restore, and where: --node-id N --to DIR")
    if sealed:
        require_agreement(sealed.plan, request)
    if plan_file and _is_inside(plan_file, to):
        raise UsageError(f"keep the plan {plan_file} outside {to}, which is Kafka's directory")

    settings = invocation.settings(addresses)
    access = kafka_access(settings.kafka)
    stated = Statements(
        controllers_fenced=controllers_fenced, brokers_stopped=brokers_stopped, new_plan=new_plan
    )
    attempt = Attempt(
        node_id=node_id, following=sealed is not None, stated=stated, now=int(time.time() * 1000)
    )
    async with invocation.backup(settings) as backup:
        with reporting(as_json) as report:
            gate = await AdmissionPrompt(backup=backup, access=access, attempt=attempt).look()
            previewing = dry_run and (at is not None or before_offset is not None or bool(drop_offset))
            if not previewing and (alive := refuse_quorum(gate.liveness)):
                refusals = gate.admit(sealed.plan).refusals if sealed else (alive,)
                if refusals:
                    report(
                        {"plan": None, "refusals": documents(refusals, WORDING), "questions": [], "steps": []}
                    )
                gate.refuse(refusals)
            here = await asyncio.to_thread(inspect_target, to, node_id)
            if sealed:
                restore = await open_plan(backup, sealed)
            else:
                with progress_bar() as bar:
                    running = gate.liveness.running_brokers
                    draft = await draft_restore(
                        backup, request, target=to, access=access, running=running, bar=bar
                    )
                restore = draft.finish()
            plan = restore.plan
            require_fit(plan, node_id, to, here)
            if plan_file is None and len(plan.voters) != 1 and not dry_run:
                ids = [voter.id for voter in plan.voters]
                raise UsageError(
                    f"the quorum {f'has the voters {listed(ids)}' if ids else 'may have several voters'}, "
                    "and all must get the same snapshot: add --plan FILE, and use that file on every host"
                )
            next_commands = NextCommands(
                invocation=invocation,
                command="kraft",
                plan_file=plan_file or (Path("FILE") if len(plan.voters) != 1 else None),
                bootstrap_controllers=bootstrap_controllers,
                bootstrap_servers=bootstrap_servers,
                stated=stated,
            )
            admission = gate.admit(plan)
            steps = steps_of(admission.plan, node_id, to, next_commands)
            report(plan_document(admission, steps))
            gate.refuse_if_obsolete(admission)
            if sealed:
                say(f"Following the plan in {sealed.path}, made {format_time(plan.made_at)}.\n")
            print_plan(admission.plan, quorum=gate.describe(), whole=dry_run)
            print_steps(steps, admission.questions if dry_run else ())
            if await gate.passes(plan, yes=yes, dry_run=dry_run):
                if plan_file and not sealed:
                    await gate.publish(plan, plan_file, partial(write_plan, plan_file, restore))
                await asyncio.to_thread(write_controller, to, restore, node_id)
                say(f"\nRestored node {node_id} to {to}.")
                if plan.held:
                    say(
                        f"{plan.held} partition(s) serve nothing until the last step: "
                        f"{next_commands.after_start('--finish')}"
                    )
    return 0


def _is_inside(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
