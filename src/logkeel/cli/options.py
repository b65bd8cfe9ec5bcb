"""Options that several commands share."""

import re
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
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
        "--at",
        metavar="TIME",
        help="Use the backup up to and including this time: '10m ago', or '2026-03-01 14:03:11', which "
        "is local time unless you add a zone. Default: the end of the backup.",
    ),
]
BeforeOffset = Annotated[
    int | None,
    typer.Option(
        "--before-offset",
        min=0,
        metavar="N",
        help="Stop just before this offset, as `logkeel history` prints it. Default: the end of the backup.",
    ),
]
TimelineNumber = Annotated[
    int | None,
    typer.Option(
        "--timeline",
        min=1,
        metavar="N",
        help="Which timeline to use. A log gets a new one when its source is wiped, re-created or "
        "rewound; `logkeel status` lists them. Needed if there are several, as the newest is often "
        "the accident.",
    ),
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON. Any other text goes to standard error.")
]
MaxAge = Annotated[
    str | None,
    typer.Option(
        "--max-age",
        metavar="DURATION",
        help="Fail if a log was last up to date longer ago than this, such as 1h. Give a unit, and "
        "allow at least 15m: an idle log is confirmed only every 9 minutes.",
    ),
]
DropOffsets = Annotated[
    list[str] | None,
    typer.Option(
        metavar="N",
        help="Leave out the KRaft record at this offset, such as one that crashes Kafka, or a range "
        "such as 120-135. At most 100,000 offsets in all. Repeatable.",
    ),
]
ReplayFrom = Annotated[
    int | None,
    typer.Option(
        min=0,
        metavar="N",
        help="Start from a KRaft snapshot at or before this offset, not from the newest. Use it when "
        "`logkeel verify` says that a later snapshot disagrees with the log.",
    ),
]
GoBack = Annotated[
    bool | None,
    typer.Option(
        "--go-back/--no-go-back",
        show_default=False,
        help="Your answer when one topic's backup ends over a minute before the others. --go-back takes "
        "all that depends on it back to that time: consistent, but older. --no-go-back does not, "
        "so transactions return without their records in that topic. Default: stop and show the "
        "cost.",
    ),
]
ShowSecrets = Annotated[
    bool, typer.Option("--show-secrets", help="Print passwords and credentials, which are masked by default.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Carry out the plan without asking for confirmation.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")]
CheckOnly = Annotated[
    bool,
    typer.Option(
        "--check",
        help="Change nothing: compare the running cluster with --plan, and exit with status 1 if they "
        "differ.",
    ),
]
CheckWait = Annotated[
    str,
    typer.Option(
        metavar="DURATION", help="How long to wait for brokers to answer and for the cluster to settle."
    ),
]
BootstrapServers = Annotated[
    str | None,
    typer.Option(
        "--bootstrap-servers",
        metavar="HOST:PORT",
        help="The brokers, comma-separated. Overrides kafka.bootstrap_servers.",
    ),
]
BootstrapControllers = Annotated[
    str | None,
    typer.Option(
        "--bootstrap-controllers",
        metavar="HOST:PORT",
        help="The KRaft controllers, comma-separated. Overrides kafka.bootstrap_controllers.",
    ),
]
MetadataLogDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The KRaft node's directory that holds meta.properties. Overrides kraft.metadata_log_dir.",
    ),
]
OnlyLog = Annotated[
    str | None,
    typer.Argument(
        metavar="[LOG]", help="Only this log, such as kraft or topics/orders. Default: every log."
    ),
]
AboutTopic = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Only this topic, with its partitions, its configs and the ACLs that cover it."
    ),
]
Kinds = Annotated[
    list[str] | None,
    typer.Option(
        "--kind",
        metavar="KIND",
        help="Only changes whose kind starts with this, such as topic, config, acl or quota. Repeatable.",
    ),
]
Topics = Annotated[
    list[str] | None,
    typer.Option(
        "--topic",
        metavar="GLOB",
        help="A topic to back up, besides those in which Kafka, Connect, ksqlDB and schema registries "
        "keep their state. Adds to topics.include. Repeatable.",
    ),
]
OnlyTopics = Annotated[
    list[str] | None,
    typer.Option(
        "--topic",
        metavar="GLOB",
        help="Only topics that match, with their partitions, their configs and the ACLs that cover "
        "them. Repeatable.",
    ),
]
StateLog = Annotated[
    _StateLog | None,
    typer.Option(
        "--log",
        metavar="LOG",
        help="Which log to read if the backup has both: kraft (the controllers' log) or metadata "
        "(polled from the brokers). Default: kraft, unless only metadata is still being backed up.",
    ),
]
AllowRecordLoss = Annotated[
    bool,
    typer.Option(
        "--allow-record-loss",
        help="Also set configs under which Kafka may delete records: lower retention or compaction lag, "
        "another cleanup.policy, unclean elections, or deletion of remote records.",
    ),
]
AllowLockout = Annotated[
    bool,
    typer.Option(
        "--allow-lockout",
        help="Also make changes that take rights or the credential from the login that runs this "
        "command. They are made last.",
    ),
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
