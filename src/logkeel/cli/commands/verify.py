"""`logkeel verify`."""

from collections import defaultdict
from functools import partial
from typing import Annotated

import typer

from logkeel.archive.reading.timeline import REPAIR
from logkeel.base.listing import listed
from logkeel.cli.commands.status import print_restorable
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AsJson,
    BootstrapControllers,
    BootstrapServers,
    MaxAge,
    OnlyLog,
    max_age_of,
)
from logkeel.cli.output import count_of, format_size, print_json, print_row, progress_bar, say
from logkeel.daemon.wiring.cluster_comparison import compare_with_cluster
from logkeel.errors import UsageError
from logkeel.inspection.verify.backup import BackupVerdict, Scope, verify_backup
from logkeel.inspection.verify.completeness import given_up
from logkeel.inspection.verify.timeline import Verdict

HELP = Help(
    groups={
        "What to check": "--max-age --timeline --no-replay",
        "Comparing with the cluster": "--bootstrap-servers --bootstrap-controllers --offline",
    },
    examples="""
        logkeel verify --store s3://my-bucket/prod --max-age 1h
    """,
)


async def command(
    invocation: Invocation,
    log: OnlyLog = None,
    timeline: Annotated[
        int | None,
        typer.Option(
            "--timeline",
            min=1,
            metavar="N",
            help="Check only this timeline, as `logkeel status` numbers them, and do not compare with the "
            "cluster.",
        ),
    ] = None,
    no_replay: Annotated[
        bool,
        typer.Option("--no-replay", help="Check only the stored bytes, and do not replay the KRaft log."),
    ] = False,
    max_age: MaxAge = None,
    bootstrap_servers: BootstrapServers = None,
    bootstrap_controllers: BootstrapControllers = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Do not compare with the cluster that the configuration names.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Read the whole backup back, replay its KRaft log, and compare it with the cluster.

    It names each problem, and exits with status 1 if it finds one, or finds no backup.
    """
    addressed = bool(bootstrap_servers or bootstrap_controllers)
    if addressed and (offline or timeline):
        raise UsageError(
            "with --offline or --timeline, nothing is compared with a cluster; leave its address out"
        )
    oldest = max_age_of(max_age)
    settings = invocation.settings(
        {"kafka.bootstrap_servers": bootstrap_servers, "kafka.bootstrap_controllers": bootstrap_controllers}
    )
    async with invocation.backup(settings) as backup:
        scope = Scope(
            log=log,
            timeline=timeline,
            replay=not no_replay,
            max_age=oldest,
            given_up=await given_up(backup),
            must_compare=addressed,
        )
        compare = None if offline else partial(compare_with_cluster, settings, backup)
        with progress_bar() as bar:
            verdict = await verify_backup(backup, scope, compare, bar)
    if as_json:
        print_json(
            {
                "store": backup.store.url,
                "ok": not verdict.problems,
                "timelines": verdict.timelines,
                "logs": verdict.logs,
                "unreadable_timelines": verdict.unreadable_timelines,
            }
        )
    else:
        _print_backup(verdict)
    return 1 if verdict.problems else 0


def _print_backup(verdict: BackupVerdict) -> None:
    for timeline in verdict.timelines:
        _print_timeline(timeline)
    for folder in verdict.unreadable_timelines:
        say(f"{folder} is unreadable: neither its timeline.json nor any of its objects is sound")
    reasons = defaultdict(list)
    for log in verdict.logs:
        if log.findings:
            say(log.log)
        elif log.not_compared:
            reasons[log.not_compared].append(log.log)
        for finding in log.findings:
            print_row("PROBLEM", finding.message)
    if compared := sum(log.compared for log in verdict.logs):
        say(f"Compared {count_of(compared, 'log')} with the cluster.")
    for reason, logs in reasons.items():
        say(f"Not compared with the cluster: {listed(logs)}: {reason}")
    if any(each.kind in ("damaged", "missing") for x in verdict.timelines for each in x.findings):
        say(f"{REPAIR}. It deletes a damaged part or segment once others have held its offsets for a while.")
    say(f"Found {count_of(verdict.problems, 'problem')}." if verdict.problems else "The backup is sound.")


def _print_timeline(verdict: Verdict) -> None:
    read = f"{count_of(verdict.objects_read, 'object')}, {format_size(verdict.bytes_read)}"
    say(f"{verdict.log}, timeline {verdict.timeline}: read {read}")
    if verdict.snapshots_compared is not None:
        print_row(
            "replayed", f"{count_of(verdict.snapshots_compared, 'snapshot')} found equal to the log before"
        )
    for finding in verdict.findings:
        print_row("PROBLEM", finding.message)
    print_restorable(verdict.status)
