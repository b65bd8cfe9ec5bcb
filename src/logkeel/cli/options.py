"""Options that several commands share."""

from typing import Annotated

import typer

from logkeel.base.times import parse_duration, parse_time
from logkeel.errors import UsageError
from logkeel.replay.points import Point

At = Annotated[
    str | None,
    typer.Option(
        "--at", metavar="TIME", help="The moment: '2026-03-01 14:03:11', with a zone or local, or '10m ago'."
    ),
]
BeforeOffset = Annotated[
    int | None, typer.Option("--before-offset", min=0, metavar="N", help="Stop just before this offset.")
]
TimelineNumber = Annotated[
    int | None, typer.Option("--timeline", min=1, metavar="N", help="Needed where a log has several.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MaxAge = Annotated[
    str | None,
    typer.Option(
        "--max-age",
        metavar="DURATION",
        help="Fail for a log that was last up to date longer ago, such as 1h.",
    ),
]
DropOffsets = Annotated[
    list[int] | None,
    typer.Option(min=0, metavar="N", help="Leave this KRaft record out. Repeatable."),
]
ReplayFrom = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Start from a snapshot at or before this offset.")
]
GoBack = Annotated[
    bool | None,
    typer.Option(
        "--go-back/--no-go-back",
        show_default=False,
        help="Where one topic's capture stopped long before the rest: take them all back to it, or not.",
    ),
]
ShowSecrets = Annotated[bool, typer.Option("--show-secrets", help="Do not mask passwords and credentials.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Carry out the plan without asking.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Stop after the plan.")]
CheckOnly = Annotated[
    bool, typer.Option("--check", help="Write nothing: compare the running cluster with the plan.")
]
CheckWait = Annotated[
    str, typer.Option(metavar="DURATION", help="With --check: how long the cluster may take to settle.")
]
BootstrapServers = Annotated[
    str | None, typer.Option("--bootstrap-servers", metavar="HOST:PORT", help="Brokers, comma-separated.")
]
BootstrapControllers = Annotated[
    str | None,
    typer.Option("--bootstrap-controllers", metavar="HOST:PORT", help="Controllers, comma-separated."),
]
Topics = Annotated[
    list[str] | None,
    typer.Option("--topic", metavar="GLOB", help="Back this up beside the state topics. Repeatable."),
]


def max_age_of(text: str | None) -> float | None:
    """In seconds. A bare number is refused, since hardly anyone would mean seconds by it."""
    if text is None:
        return None
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UsageError(f"--max-age: {error}") from None
    if not seconds or not text.strip()[-1].isalpha():
        raise UsageError("--max-age must be above zero and have a unit, as in 15m, 1h or 2d")
    return seconds


def point_of(timeline: int | None, at: str | None, before_offset: int | None = None) -> Point:
    return Point(timeline=timeline, at=None if at is None else parse_time(at), before_offset=before_offset)
