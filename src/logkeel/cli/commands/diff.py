"""`logkeel diff`."""

from functools import partial
from typing import Annotated, NamedTuple

import typer

from logkeel.base.times import format_time, iso_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import (
    AboutTopic,
    AsJson,
    BootstrapServers,
    Kinds,
    ShowSecrets,
    StateLog,
    TimelineNumber,
    point_of,
)
from logkeel.cli.output import count_of, print_json, printable, progress_bar, say, warn
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.errors import UsageError
from logkeel.metadata.describe.changes import Change
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.describe.views import Json
from logkeel.replay.kraft_point import ClusterAt, cluster_at
from logkeel.replay.points import Point

_SIGNS = {"created": "+", "deleted": "-"}


class _Side(NamedTuple):
    """The second point."""

    description: str
    facts: Json
    warnings: tuple[str, ...]
    changes: list[Change]
    whole: bool = True


HELP = Help(
    groups={
        "Compare from": "--from --from-offset --timeline --log",
        "Compare to": "--to --to-offset --to-timeline --live --bootstrap-servers",
        "Which differences": "--topic --kind",
    },
    examples="""
        logkeel diff --store s3://my-bucket/prod --from '2h ago'

        # How does the running cluster differ from the end of the backup?
        logkeel diff --store s3://my-bucket/prod --live --bootstrap-servers b1:9092
    """,
)


async def command(
    invocation: Invocation,
    from_time: Annotated[
        str | None,
        typer.Option(
            "--from",
            "--at",
            metavar="TIME",
            help="The first moment: '2h ago', or '2026-03-01 14:03', which is local time unless you add a "
            "zone. With --live, the default is the end of the backup.",
        ),
    ] = None,
    from_offset: Annotated[
        int | None,
        typer.Option(
            "--from-offset",
            "--before-offset",
            min=0,
            metavar="N",
            help="In place of --from: just before this offset, as `logkeel history` prints it.",
        ),
    ] = None,
    to_time: Annotated[
        str | None,
        typer.Option("--to", metavar="TIME", help="The second moment. Default: the end of the backup."),
    ] = None,
    to_offset: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="In place of --to: just before this offset.")
    ] = None,
    timeline: TimelineNumber = None,
    to_timeline: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The timeline of the second moment. Default: the same as the first."
        ),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Compare with the running cluster, in place of a second moment.")
    ] = False,
    bootstrap_servers: BootstrapServers = None,
    log: StateLog = None,
    topic: AboutTopic = None,
    kind: Kinds = None,
    show_secrets: ShowSecrets = False,
    as_json: AsJson = False,
) -> int:
    """Compare the cluster's metadata at two moments, or the backup with a running cluster.

    The exit status is 0 with or without differences. It is 1 if the login may not see all of the running
    cluster.
    """
    if live and (to_time, to_offset, to_timeline) != (None, None, None):
        raise UsageError("--live is the second point; leave out --to, --to-offset and --to-timeline")
    if bootstrap_servers is not None and not live:
        raise UsageError("--bootstrap-servers is for --live; add that to compare with the running cluster")
    if from_time is None and from_offset is None and to_timeline is None and not live:
        raise UsageError("name the first point with --from TIME or --from-offset N, as in --from '2h ago'")
    for name, time, offset in (("from", from_time, from_offset), ("to", to_time, to_offset)):
        if time is not None and offset is not None:
            raise UsageError(f"give --{name} or --{name}-offset, not both")
    points = point_of(timeline, from_time, from_offset), point_of(to_timeline or timeline, to_time, to_offset)
    settings = invocation.settings({"kafka.bootstrap_servers": bootstrap_servers})
    async with invocation.backup(settings) as backup:
        with progress_bar() as bar:
            before = await cluster_at(backup, points[0], bar, log=log)
            if live:
                after = await _live_side(settings.kafka, before, show_secrets=show_secrets)
            else:
                other = await cluster_at(backup, points[1], bar, log=before.timeline.info.log)
                found = diff(before.state, other.state, show_secrets=show_secrets)
                after = _Side(_describe(points[1], other), other.as_json(), other.warnings, found)
    for warning in dict.fromkeys((*before.warnings, *after.warnings)):
        warn(f"warning: {warning}")
    changes = [
        change
        for change in after.changes
        if (topic is None or change.concerns(topic)) and change.kind.startswith(tuple(kind or [""]))
    ]
    if as_json:
        print_json({"from": before.as_json(), "to": after.facts, "changes": [x.as_json() for x in changes]})
    else:
        say(f"From {_describe(points[0], before)}")
        say(f"To   {after.description}\n")
        for change in changes:
            say(f"{_SIGNS.get(change.action, '~')} {printable(change.text)}")
        none = "No differences." if after.whole else "No differences in what could be compared."
        say(f"{count_of(len(changes), 'difference')}." if changes else none)
    return 0 if after.whole else 1


def _describe(point: Point, cluster: ClusterAt) -> str:
    return ("" if point.at is None else f"{format_time(point.at)}: ") + cluster.describe()


async def _live_side(settings: KafkaSettings, before: ClusterAt, *, show_secrets: bool) -> _Side:
    from logkeel.cli.restore.topic import cluster_of
    from logkeel.kafka.brokers.cluster import retrying
    from logkeel.live.reader import read_cluster
    from logkeel.restore.metadata.comparison import differences

    async with cluster_of(settings) as cluster:
        await cluster.metadata(())  # a wrong address is not waited out
        served = await retrying(partial(read_cluster, cluster, before.state))
    cluster_id = served.info.cluster_id or ""
    same = cluster_id == before.timeline.info.identity.cluster_id
    warnings = tuple(each.reason for each in served.unseen)
    return _Side(
        f"the running cluster {cluster_id}" + ("" if same else ", which is another one"),
        {
            "cluster_id": cluster_id,
            "live": True,
            "time": iso_time(served.asked_at),
            "warnings": list(warnings),
        },
        warnings,
        differences(before.state, served, same_cluster=same, show_secrets=show_secrets),
        whole=not any(each.cause.fails for each in served.unseen),
    )
