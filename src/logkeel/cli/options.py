"""Options that several commands share."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

import typer

from logkeel.base.times import parse_duration, parse_time
from logkeel.errors import UsageError
from logkeel.formats.log_kinds import KRAFT_LOG, METADATA_LOG
from logkeel.replay.points import Point

_OFFSETS = re.compile(r"([0-9]{1,19})(?:\s*(?:-|\u2013|\.\.)\s*([0-9]{1,19}))?")
_MOST_DROPPED = 100_000


class _StateLog(StrEnum):
    KRAFT = KRAFT_LOG
    METADATA = METADATA_LOG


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
    list[str] | None,
    typer.Option(metavar="N", help="Leave this KRaft record out, or a range as in 120-135. Repeatable."),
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
OnlyTopics = Annotated[
    list[str] | None,
    typer.Option("--topic", metavar="GLOB", help="Only these topics, their configs and ACLs. Repeatable."),
]
StateLog = Annotated[
    _StateLog | None, typer.Option("--log", help="Where the backup has both, and the other is wanted.")
]
AllowRecordLoss = Annotated[
    bool, typer.Option("--allow-record-loss", help="Also set configs under which Kafka deletes more records.")
]
AllowLockout = Annotated[
    bool, typer.Option("--allow-lockout", help="Also take rights from this very login, as the last step.")
]


def offset_ranges(texts: Iterable[str], flag: str) -> tuple[range, ...]:
    """Each is `N`, or `A-B` with both ends. A comma is refused: in `1,204` it may be part of a number."""
    ranges = []
    for text in texts:
        found = _OFFSETS.fullmatch(text.strip())
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise UsageError(
                f"{flag} takes an offset or a rising range, as in 120 or 120-135, not {text!r}; repeat it "
                "for several"
            )
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return tuple(ranges)


def dropped_offsets(texts: Iterable[str] | None) -> tuple[int, ...]:
    ranges = offset_ranges(texts or (), "--drop-offset")
    if sum(each.stop - each.start for each in ranges) > _MOST_DROPPED:
        raise UsageError(
            f"--drop-offset takes at most {_MOST_DROPPED:,} offsets; --before-offset stops short of more"
        )
    return tuple(sorted({offset for each in ranges for offset in each}))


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


def seconds_of(text: str, flag: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None
