"""`logkeel restore metadata`."""

from typing import Annotated

import typer

from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AllowLockout,
    AllowRecordLoss,
    AsJson,
    At,
    BeforeOffset,
    BootstrapServers,
    DryRun,
    OnlyTopics,
    StateLog,
    TimelineNumber,
    Yes,
    point_of,
)
from logkeel.cli.output import confirmed, progress_bar, reporting, say
from logkeel.cli.restore.metadata_report import conclude, print_plan
from logkeel.cli.restore.report import reporting_refusal
from logkeel.cli.restore.topic import cluster_of
from logkeel.metadata.state.cluster import ClusterState
from logkeel.replay.kraft_point import cluster_at
from logkeel.restore.metadata.codes import WORDING
from logkeel.restore.metadata.copy_plan import CopyRequest, plan_copy
from logkeel.restore.metadata.execution import carry_out
from logkeel.restore.metadata.items import Values
from logkeel.restore.metadata.plan import Consent
from logkeel.restore.metadata.selector import RESTORABLE, selector_of
from logkeel.restore.metadata.target import read_target
from logkeel.restore.metadata.vetting import vet

HELP = Help(
    groups={
        "The target cluster": "--bootstrap-servers --replication-factor",
        "What to restore": "--topic --kind",
        "Which moment to restore": "--at --before-offset --timeline --log",
        "Risky changes, which --yes does not allow": "--overwrite --allow-record-loss --allow-lockout",
    },
    examples=r"""
        logkeel restore metadata --store s3://my-bucket/prod \
          --bootstrap-servers staging:9092 --topic 'orders*' --dry-run
    """,
)


async def command(
    invocation: Invocation,
    bootstrap_servers: BootstrapServers = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    timeline: TimelineNumber = None,
    log: StateLog = None,
    topic: OnlyTopics = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            help=f"Only this kind: {', '.join(RESTORABLE)}. A new topic comes with its configs. Repeatable.",
        ),
    ] = None,
    replication_factor: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=32767,
            metavar="N",
            help="For every new topic. A higher min.insync.replicas is lowered to it. Default: as backed up.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Also change what the cluster already has with another value.")
    ] = False,
    allow_record_loss: AllowRecordLoss = False,
    allow_lockout: AllowLockout = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Create the backed-up topics, configs, ACLs and quotas in a running cluster, the same one or another.

    It removes nothing, and restores no records. It is safe to run again.
    """
    point = point_of(timeline, at, before_offset)
    request = CopyRequest(
        selector=selector_of(topic or (), kind or (), RESTORABLE),
        replication_factor=replication_factor,
        overwrite=overwrite,
        consent=Consent(record_loss=allow_record_loss, lockout=allow_lockout),
    )
    settings = invocation.settings({"kafka.bootstrap_servers": bootstrap_servers})
    async with invocation.backup(settings) as backup, cluster_of(settings.kafka) as cluster:
        with reporting(as_json) as report:
            with reporting_refusal(report, WORDING), progress_bar() as bar:
                await cluster.metadata(())  # a wrong address or login shows before the replay
                source = await cluster_at(backup, point, bar, log=log)
                request.selector.require_matches(source.state.topic_ids)
                target = await read_target(cluster, ClusterState(), Values(source.state))
                plan = plan_copy(source.state, target, request, unseen=source.unseen, doubts=source.warnings)
                plan = await vet(cluster, plan)
            cluster_id = target.served.info.cluster_id
            say(f"Plan: restore metadata into cluster {cluster_id or '(no id)'}, from {source.describe()}")
            print_plan(plan, "Not restored")
            outcome = None
            if plan.changes and confirmed(yes=yes, dry_run=dry_run):
                with progress_bar() as bar:
                    outcome = await carry_out(cluster, plan, target, bar, stale=not yes)
            return conclude(report, {"cluster_id": cluster_id, "source": source.as_json()}, plan, outcome)
