"""`logkeel restore cluster`."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from logkeel.base.times import format_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    At,
    CheckOnly,
    CheckWait,
    DropOffsets,
    DryRun,
    GoBack,
    ReplayFrom,
    Yes,
    dropped_offsets,
    point_of,
)
from logkeel.cli.output import progress_bar, reporting, say
from logkeel.cli.restore import cluster_aiven as aiven
from logkeel.cli.restore.admission import AdmissionPrompt
from logkeel.cli.restore.checks import check_whole_cluster, report_checks
from logkeel.cli.restore.cluster_report import plan_document, print_plan, steps_of
from logkeel.cli.restore.kraft_report import print_steps
from logkeel.cli.restore.plan_options import (
    EveryBroker,
    EveryController,
    KeepOffsets,
    NewPlan,
    NextCommands,
    RequirePlan,
    ResetOffsets,
    TopicTimelines,
    Voters,
    existing_plan,
    is_number,
    numbers_of,
    voters_of,
)
from logkeel.cli.restore.report import reporting_refusal
from logkeel.config.kafka.access import kafka_access
from logkeel.errors import UsageError
from logkeel.restore.cluster.codes import WORDING
from logkeel.restore.cluster.plan import ClusterRequest, require_same_options
from logkeel.restore.cluster.plan_file import read_cluster_plan, write_cluster_plan
from logkeel.restore.cluster.planner import plan_cluster
from logkeel.restore.cluster.writer import require_empty_targets, write_nodes
from logkeel.restore.kraft.admission import Attempt, Statements
from logkeel.restore.kraft.plan import Request, require_agreement
from logkeel.restore.kraft.planner import open_plan

_DEFAULT_PLAN = "plan.json"
_MOST_LOG_DIRS = 256


HELP = Help(
    groups={
        "What to write": "--to --node-id --plan --require-plan --new-plan",
        "Making sure that the old cluster is down": "--bootstrap-controllers --bootstrap-servers "
        "--controllers-fenced",
        "Which moment to restore": "--at --timeline --topic-timeline --go-back",
        "Topics and their consumers": "--leave-out --adopt --reset-offsets --keep-offsets",
        "If the new nodes differ from the old": "--voter --log-dirs --separate-metadata",
        "If the backup is damaged": "--skip-damaged --before-offset --drop-offset --replay-from",
        "Aiven's tiered-storage plugin": aiven.FLAGS,
        "After the cluster has started": "--check --wait",
    },
    examples=r"""
        # Write all nodes, and the plan, under restored/
        logkeel restore cluster --store s3://my-bucket/prod --to restored \
          --bootstrap-controllers c1:9093,c2:9093,c3:9093 \
          --bootstrap-servers b1:9092,b2:9092,b3:9092

        # Once the nodes run
        logkeel restore cluster --store s3://my-bucket/prod --check \
          --plan restored/plan.json --bootstrap-servers b1:9092
    """,
)


async def command(
    invocation: Invocation,
    to: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where the nodes go. Each is written to DIR/node-ID, which must be new or empty.",
        ),
    ] = None,
    node_id: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=2**31 - 1,
            metavar="N",
            help="Write only this node. It needs --plan. Default: every node.",
        ),
    ] = None,
    plan_file: Annotated[
        Path | None,
        typer.Option(
            "--plan",
            metavar="FILE",
            help="The plan file: written if absent, followed if present. All nodes must come from one plan. "
            "Default: plan.json in the --to directory.",
        ),
    ] = None,
    require_plan: RequirePlan = False,
    new_plan: NewPlan = False,
    at: At = None,
    before_offset: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Stop the controller log just before this offset. Topics' records are not cut by it, but a "
            "topic that was created later is not restored.",
        ),
    ] = None,
    drop_offset: DropOffsets = None,
    replay_from: ReplayFrom = None,
    timeline: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Which timeline of the controller log to restore, as `logkeel status` numbers them. Needed "
            "if there are several.",
        ),
    ] = None,
    topic_timeline: TopicTimelines = None,
    voter: Voters = None,
    log_dirs: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID=N",
            help="Give this broker N log directories, from 1 to 256. Default: as many as it had. Repeatable.",
        ),
    ] = None,
    separate_metadata: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            metavar="ID",
            help="This broker has a metadata.log.dir of its own. The backup shows that only for the voters "
            "of a dynamic quorum. Repeatable.",
        ),
    ] = None,
    leave_out: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC", help="Rebuild the cluster without this topic. Repeatable."),
    ] = None,
    adopt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC",
            help="Keep this tiered topic, which is newer than the backed-up metadata, by defining it from "
            "its remote segments. Repeatable.",
        ),
    ] = None,
    skip_damaged: Annotated[
        bool,
        typer.Option(
            "--skip-damaged",
            help="Restore what is left despite damaged or missing objects of topics, gaps in "
            "__remote_log_metadata, unusable manifests of remote segments, and tiered topics whose "
            "segments are all gone.",
        ),
    ] = False,
    go_back: GoBack = None,
    reset_offsets: ResetOffsets = None,
    keep_offsets: KeepOffsets = None,
    aiven_bucket: aiven.Url = None,
    aiven_prefix: aiven.Prefix = "",
    aiven_endpoint: aiven.Endpoint = None,
    aiven_region: aiven.Region = None,
    aiven_key: aiven.Keys = None,
    controllers_fenced: Annotated[
        bool,
        typer.Option(
            "--controllers-fenced",
            help="In place of the addresses: give your word that no old controller or broker runs or can "
            "start.",
        ),
    ] = False,
    check: CheckOnly = False,
    wait: CheckWait = "60s",
    bootstrap_servers: EveryBroker = None,
    bootstrap_controllers: EveryController = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Write every node's log directories from the backup, after all disks are lost.

    `logkeel recover` does this for you. Topics that are neither backed up nor tiered return empty. It refuses
    while an old controller or broker runs.
    """
    point = Request(
        timeline=timeline,
        at=point_of(timeline, at, before_offset).at,
        at_text=at,
        before_offset=before_offset,
        drop_offsets=dropped_offsets(drop_offset),
        replay_from=replay_from,
        voters=voters_of(voter),
    )
    request = ClusterRequest(
        leave_out=tuple(sorted(set(leave_out or ()))),
        adopt=tuple(sorted(set(adopt or ()))),
        topic_timeline=numbers_of("--topic-timeline", "TOPIC=N", topic_timeline or ()),
        log_dirs=_log_dirs(log_dirs or ()),
        separate_metadata=tuple(sorted(set(separate_metadata or ()))),
        skip_damaged=skip_damaged,
        aiven_bucket=aiven_bucket,
        go_back=go_back,
        reset_offsets=tuple(sorted(set(reset_offsets or ()))),
        keep_offsets=tuple(sorted(set(keep_offsets or ()))),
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
    access = kafka_access(settings.kafka)
    if check:
        if sealed is None:
            raise UsageError("--check compares the cluster with a plan: give the restore's --plan FILE")
        async with invocation.backup(settings) as backup:
            with reporting(as_json) as report:
                return report_checks(await check_whole_cluster(backup, sealed, access, wait), report)
    if to is None or plan_file is None:
        raise UsageError("say where to write the nodes: --to DIR")

    stated = Statements(controllers_fenced=controllers_fenced, new_plan=new_plan)
    attempt = Attempt(
        node_id=node_id, following=sealed is not None, stated=stated, now=int(time.time() * 1000)
    )
    async with invocation.backup(settings) as backup:
        gate = await AdmissionPrompt(backup=backup, access=access, attempt=attempt).look()
        if sealed:
            restore = sealed.complete(await open_plan(backup, sealed.controllers))
        else:
            place = aiven.BucketOptions(
                aiven_bucket, aiven_prefix, aiven_endpoint, aiven_region, aiven_key or []
            )
            with reporting(as_json) as report, reporting_refusal(report, WORDING), progress_bar() as bar:
                async with aiven.opened(place, settings.store.options()) as bucket:
                    restore = await plan_cluster(backup, point, request, bucket, bar)
        nodes = restore.plan.nodes if node_id is None else (restore.plan.node(node_id),)
        await asyncio.to_thread(require_empty_targets, to, nodes)
        next_commands = NextCommands(
            invocation=invocation,
            command="cluster",
            plan_file=plan_file,
            bootstrap_controllers=bootstrap_controllers,
            bootstrap_servers=bootstrap_servers,
            stated=stated,
        )
        plan = restore.controllers.plan
        admission, steps = gate.admit(plan), steps_of(restore, node_id, next_commands)
        with reporting(as_json) as report:
            report(plan_document(restore, admission, steps))
            gate.refuse_if_obsolete(admission)
            if sealed:
                say(f"Following the plan in {plan_file}, made {format_time(plan.made_at)}.\n")
            print_plan(restore, admission, to, quorum=gate.describe(), whole=dry_run)
            print_steps(steps, admission.questions if dry_run else ())
            if await gate.passes(plan, yes=yes, dry_run=dry_run):
                if not sealed:
                    await gate.publish(plan, plan_file, partial(write_cluster_plan, plan_file, restore))
                with progress_bar() as bar:
                    await write_nodes(backup, restore, to, nodes, bar)
                say(f"\nRestored node {', '.join(str(node.id) for node in nodes)} to {to}.")
    return 0


def _log_dirs(texts: Sequence[str]) -> dict[int, int]:
    counts = numbers_of("--log-dirs", "ID=N", texts)
    if not all(is_number(node) and count <= _MOST_LOG_DIRS for node, count in counts.items()):
        raise UsageError(f"--log-dirs takes a broker's id and a count up to {_MOST_LOG_DIRS}, as in 101=2")
    return {int(node): count for node, count in counts.items()}
