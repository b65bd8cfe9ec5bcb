"""`logkeel recover`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    At,
    BeforeOffset,
    DropOffsets,
    DryRun,
    GoBack,
    ReplayFrom,
    Yes,
    dropped_offsets,
    point_of,
    seconds_of,
)
from logkeel.cli.output import reporting
from logkeel.cli.recovery.report import RecoveryReport
from logkeel.cli.recovery.session import Session
from logkeel.cli.restore import cluster_aiven as aiven
from logkeel.cli.restore.checks import brokers_of
from logkeel.cli.restore.plan_options import (
    BrokersStopped,
    EveryBroker,
    EveryController,
    KeepOffsets,
    ResetOffsets,
    TopicTimelines,
    Voters,
    numbers_of,
    voters_of,
)
from logkeel.config.kafka.access import kafka_access
from logkeel.errors import LogkeelError, UsageError
from logkeel.recovery.planner import Choices, Planner
from logkeel.restore.cluster.plan import ClusterRequest
from logkeel.restore.kraft.finish.elections import Waivers
from logkeel.restore.kraft.plan import Request
from logkeel.restore.kraft.voters import parse_voters

HELP = Help(
    groups={
        "The cluster": "--bootstrap-controllers --bootstrap-servers --voter --wait",
        "If nodes do not answer": "--without-node --without-reports --brokers-stopped",
        "Going back to an earlier state": "--at --before-offset --timeline --drop-offset --replay-from",
        "If the backup and the brokers' disks differ": "--adopt --adopt-all --accept-loss --skip-damaged",
        "If every disk is lost": "--leave-out --topic-timeline --go-back --reset-offsets --keep-offsets",
        "Aiven's tiered-storage plugin": aiven.FLAGS,
        "Starting over": "--new-plan --start-empty",
    },
    examples=r"""
        logkeel recover --store s3://my-bucket/prod \
          --bootstrap-controllers c1:9093,c2:9093,c3:9093 \
          --bootstrap-servers b1:9092,b2:9092,b3:9092
    """,
)


async def command(
    invocation: Invocation,
    bootstrap_controllers: EveryController = None,
    bootstrap_servers: EveryBroker = None,
    at: At = None,
    before_offset: BeforeOffset = None,
    drop_offset: DropOffsets = None,
    replay_from: ReplayFrom = None,
    timeline: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Which timeline of the controller log to restore, as `logkeel status` numbers them. "
            "Default: the one that the cluster last used, before any accidental formatting.",
        ),
    ] = None,
    voter: Voters = None,
    adopt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC",
            help="Keep this topic, which is on the brokers' disks or in tiered storage but not in the "
            "restored metadata. Repeatable.",
        ),
    ] = None,
    adopt_all: Annotated[
        bool,
        typer.Option(
            "--adopt-all",
            help="Keep every partition that is on the brokers' disks but not in the restored metadata.",
        ),
    ] = False,
    without_node: Annotated[
        list[int] | None,
        typer.Option(
            min=0, metavar="N", help="Do not wait for this node, which is gone for good. Repeatable."
        ),
    ] = None,
    without_reports: Annotated[
        bool,
        typer.Option(
            "--without-reports",
            help="Do not wait for silent brokers to report what their disks hold. Metadata that is newer "
            "than the backup, and that only they have, is lost.",
        ),
    ] = False,
    brokers_stopped: BrokersStopped = False,
    accept_loss: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC",
            help="Elect leaders for this topic although it has lost records. For a tiered topic with no "
            "replica left, Kafka then deletes the tiered data. Repeatable.",
        ),
    ] = None,
    new_plan: Annotated[
        bool, typer.Option("--new-plan", help="Abandon an unfinished recovery, and make a new plan.")
    ] = False,
    start_empty: Annotated[
        bool,
        typer.Option(
            "--start-empty",
            help="Restore nothing: let empty nodes begin a new cluster, or accept a quorum that is already "
            "formatted. The old backup stays.",
        ),
    ] = False,
    leave_out: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC", help="Rebuild the cluster without this topic. Repeatable."),
    ] = None,
    topic_timeline: TopicTimelines = None,
    skip_damaged: Annotated[
        bool,
        typer.Option(
            "--skip-damaged",
            help="Restore what is left of topics whose backup has damaged or missing objects.",
        ),
    ] = False,
    reset_offsets: ResetOffsets = None,
    keep_offsets: KeepOffsets = None,
    go_back: GoBack = None,
    aiven_bucket: aiven.Url = None,
    aiven_prefix: aiven.Prefix = "",
    aiven_endpoint: aiven.Endpoint = None,
    aiven_region: aiven.Region = None,
    aiven_key: aiven.Keys = None,
    wait: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            help="Exit with status 1 when the recovery has made no progress for this long.",
        ),
    ] = "10m",
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> int:
    """Find out what the cluster has lost, show one plan, and carry it out until the cluster serves.

    Start here after losing controllers or disks. Each node does its part through `logkeel prestart`. If this
    command is interrupted, run it again: it goes on. Exit status 0 means that the cluster serves.
    """
    point, adopted = point_of(timeline, at, before_offset), tuple(sorted(set(adopt or ())))
    choices = Choices(
        request=Request(
            timeline=timeline,
            at=point.at,
            at_text=at,
            before_offset=before_offset,
            drop_offsets=dropped_offsets(drop_offset),
            replay_from=replay_from,
            voters=voters_of(voter),
            adopt=adopted,
            adopt_all=adopt_all,
        ),
        cluster=ClusterRequest(
            leave_out=tuple(sorted(set(leave_out or ()))),
            adopt=adopted,
            topic_timeline=numbers_of("--topic-timeline", "TOPIC=N", topic_timeline or ()),
            skip_damaged=skip_damaged,
            aiven_bucket=aiven_bucket,
            go_back=go_back,
            reset_offsets=tuple(sorted(set(reset_offsets or ()))),
            keep_offsets=tuple(sorted(set(keep_offsets or ()))),
        ),
        without=frozenset(without_node or ()),
        without_reports=without_reports,
        brokers_stopped=brokers_stopped,
    )
    parse_voters(choices.request.voters)
    if start_empty and choices != Choices():
        raise UsageError("--start-empty restores nothing, so it takes no option of a restore")
    seconds = seconds_of(wait, "--wait")
    settings = invocation.settings(
        {"kafka.bootstrap_servers": bootstrap_servers, "kafka.bootstrap_controllers": bootstrap_controllers}
    )
    access = kafka_access(settings.kafka)
    brokers_of(access, "recover")
    place = aiven.BucketOptions(aiven_bucket, aiven_prefix, aiven_endpoint, aiven_region, aiven_key or [])
    async with invocation.backup(settings) as backup, aiven.opened(place, settings.store.options()) as bucket:
        with reporting(as_json) as emit, tempfile.TemporaryDirectory() as scratch:
            report = RecoveryReport(invocation)
            session = Session(
                backup=backup,
                access=access,
                choices=choices,
                planner=Planner(backup, access, choices, Path(scratch), bucket),
                report=report,
                waivers=Waivers(brokers=choices.without, topics=set(accept_loss or ())),
                seconds=seconds,
                yes=yes,
                dry_run=dry_run,
                new_plan=new_plan,
            )
            try:
                return await (session.start_empty() if start_empty else session.run())
            except LogkeelError as error:
                report.failed(error)
                raise
            finally:
                emit(report.document())
