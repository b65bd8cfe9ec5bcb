"""`logkeel diff`."""

from typing import Annotated

import typer

from logkeel.base.times import format_time
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, ShowSecrets, TimelineNumber, point_of
from logkeel.cli.output import count_of, print_json, printable, progress_bar, say, warn
from logkeel.errors import UsageError
from logkeel.metadata.describe.diff import diff
from logkeel.replay.kraft_point import cluster_at

_SIGNS = {"created": "+", "deleted": "-"}


async def command(
    invocation: Invocation,
    from_time: Annotated[
        str | None, typer.Option("--from", "--at", metavar="TIME", help="The first point, as a time.")
    ] = None,
    from_offset: Annotated[
        int | None,
        typer.Option(
            "--from-offset", "--before-offset", min=0, metavar="N", help="The same, just before this offset."
        ),
    ] = None,
    to_time: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The second point. The default is the end.")
    ] = None,
    to_offset: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The same, just before this offset.")
    ] = None,
    timeline: TimelineNumber = None,
    to_timeline: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The second point's timeline, if it is another.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="Only what concerns this topic.")] = None,
    kind: Annotated[list[str] | None, typer.Option(help="Only kinds that start so. Repeatable.")] = None,
    show_secrets: ShowSecrets = False,
    as_json: AsJson = False,
) -> None:
    """Compare the cluster's state at two points."""
    if from_time is None and from_offset is None and to_timeline is None:
        raise UsageError("name the first point with --from TIME or --from-offset N, as in --from '2h ago'")
    for name, time, offset in (("from", from_time, from_offset), ("to", to_time, to_offset)):
        if time is not None and offset is not None:
            raise UsageError(f"give --{name} or --{name}-offset, not both")
    points = point_of(timeline, from_time, from_offset), point_of(to_timeline or timeline, to_time, to_offset)
    async with invocation.backup() as backup:
        with progress_bar() as bar:
            before, after = [await cluster_at(backup, point, bar) for point in points]
    for warning in dict.fromkeys((*before.warnings, *after.warnings)):
        warn(f"warning: {warning}")
    changes = [
        change
        for change in diff(before.state, after.state, show_secrets=show_secrets)
        if (topic is None or change.concerns(topic)) and change.kind.startswith(tuple(kind or [""]))
    ]
    if as_json:
        print_json(
            {"from": before.as_json(), "to": after.as_json(), "changes": [x.as_json() for x in changes]}
        )
        return
    for label, point, cluster in zip(("From", "To"), points, (before, after), strict=True):
        asked = "" if point.at is None else f"{format_time(point.at)}: "
        say(f"{label:<5}{asked}{cluster.describe()}")
    say()
    for change in changes:
        say(f"{_SIGNS.get(change.action, '~')} {printable(change.text)}")
    say(f"{count_of(len(changes), 'difference')}." if changes else "No differences.")
