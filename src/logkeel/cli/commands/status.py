"""`logkeel status`."""

from collections.abc import Sequence

from logkeel.archive.objects.header import GapKind, shown_id
from logkeel.archive.objects.ranges import Span
from logkeel.base.times import format_age, format_time, parse_time
from logkeel.cli.commands.coverage_report import print_coverage
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AsJson, OnlyLog
from logkeel.cli.output import count_of, format_size, print_json, print_row, say, warn
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.inspection.coverage.survey import survey_backup
from logkeel.inspection.status import LogStatus, TimelineStatus, backup_status
from logkeel.replay.points import find_log
from logkeel.restore.kraft.evidence.formatted import newest_if_formatted

_MOST_RANGES = 6


HELP = Help(
    groups={},
    examples="""
        logkeel status --store s3://my-bucket/prod
    """,
)


async def command(
    invocation: Invocation,
    log: OnlyLog = None,
    as_json: AsJson = False,
) -> None:
    """Show what the backup holds: which times can be restored, its age, its gaps, and unprotected topics.

    Each thing that is backed up is a log: kraft, redpanda, metadata or topics/NAME. A timeline is one
    unbroken history of a log. A gap is a range of offsets that the backup lacks.
    """
    settings = invocation.settings()
    async with invocation.backup(settings) as backup:
        logs = await backup_status(backup, [await find_log(backup, log)] if log else None)
        now = backup.runtime.wall_ms()
        coverage = None if log else await survey_backup(backup, settings.wanted_topics(), now=now)
        formatted = await newest_if_formatted(backup) if any(each.log == KRAFT_LOG for each in logs) else None
    if formatted:
        warn(f"warning: {formatted.problem}. {formatted.fix}")
    if as_json:
        print_json(
            {
                "store": backup.store.url,
                "logs": logs,
                "coverage": coverage,
                "formatted_timeline": formatted and formatted.timeline,
            }
        )
    elif logs:
        _print_logs(logs)
        if coverage:
            print_coverage(coverage)
    else:
        say(f"{backup.store.url} holds no backup.")


def _print_logs(logs: Sequence[LogStatus]) -> None:
    for log in logs:
        for status in log.timelines:
            say(f"{log.log}, timeline {status.timeline}")
            print_row(
                "cluster",
                shown_id(status.cluster_id) + (f", topic id {status.topic_id}" if status.topic_id else ""),
            )
            print_row("opened", f"{_local(status.opened_at)} ({status.reason})")
            if status.age_seconds is not None:
                print_row(
                    "captured", f"{format_age(status.age_seconds)} ago, up to position {status.position}"
                )
            counts = (status.parts, "part"), (status.segments, "segment"), (status.snapshots, "snapshot")
            protection = f"encrypted with key {status.key_id}" if status.key_id else "not encrypted"
            objects = ", ".join(count_of(*count) for count in counts)
            print_row("objects", f"{objects}; {format_size(status.stored_bytes)}, {protection}")
            print_restorable(status)
            if status.missing:
                print_row("MISSING", _ranges(status.missing, status))
            for each in status.unseen:
                print_row("UNSEEN" if each.cause.fails else "unseen", f"polling {each.reason}")
            for key in status.damaged:
                print_row("DAMAGED", key)
        for folder in log.unreadable_timelines:
            say(f"{folder} is unreadable")


def print_restorable(status: TimelineStatus) -> None:
    if status.removed:
        print_row("restorable", "nothing: the timeline was removed")
    elif not status.restorable:
        print_row("restorable", "nothing" if status.controller else "no records")
    elif not status.controller:
        print_row("restorable", _ranges(status.restorable, status))
    for window in status.restorable if status.controller else ():
        times = f"{_local(window.start_time)} to {_local(window.end_time)}"
        print_row("restorable", f"from offset {window.start} to {window.end}: {times}")
    for gap in status.gaps:
        why = f"{gap.kind}: {gap.detail}" if gap.detail else gap.kind
        no_offsets = gap.kind == GapKind.LOST and not any(span.width for span in gap.ranges)
        what = "earlier moments" if no_offsets else _ranges(gap.ranges, status)
        text = f"{what} ({why}), recorded {_local(gap.recorded_at)}"
        print_row(*(("GAP", f"{text}, not accepted") if gap.unaccepted else ("gap", text)))


def _ranges(spans: Sequence[Span], status: TimelineStatus) -> str:
    shown = [span.describe(name_partition=not status.controller) for span in spans[:_MOST_RANGES]]
    more = len(spans) - len(shown)
    return ", ".join(shown) + (f", and {more} more (see --json)" if more else "")


def _local(iso: str | None) -> str:
    return format_time(parse_time(iso)) if iso else "an unknown time"
