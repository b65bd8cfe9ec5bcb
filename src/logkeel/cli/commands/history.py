"""`logkeel history`."""

import glob
import heapq
from collections import defaultdict, deque
from contextlib import aclosing
from typing import Annotated

import typer

from logkeel.base.times import format_time, iso_time, parse_time
from logkeel.cli.help import Help
from logkeel.cli.invocation import Invocation
from logkeel.cli.options import AboutTopic, AsJson, Kinds, ShowSecrets, TimelineNumber
from logkeel.cli.output import print_json, printable, say, warn
from logkeel.formats.log_kinds import is_replayable
from logkeel.inspection.history.events import HistoryEvent, HistoryQuery
from logkeel.inspection.history.logs import log_events
from logkeel.replay.points import choose_timeline
from logkeel.replay.state_log import state_log
from logkeel.restore.metadata.selector import UNDOABLE, is_undoable

HELP = Help(
    groups={
        "Which events": "--since --until --last --topic --kind --timeline",
    },
    examples="""
        logkeel history --store s3://my-bucket/prod --since 2h

        # The last changes to one topic
        logkeel history --store s3://my-bucket/prod --topic orders --last 20
    """,
)


async def command(
    invocation: Invocation,
    log: Annotated[
        str | None,
        typer.Argument(
            metavar="[LOG]",
            help="kraft, metadata, redpanda or topics/NAME. Default: kraft, or metadata if only that is "
            "being backed up.",
        ),
    ] = None,
    topic: AboutTopic = None,
    kind: Kinds = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="From this time on: 2h for two hours ago, or '2026-03-01 14:03', which is local time "
            "unless you add a zone.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Up to this time, written as for --since.")
    ] = None,
    last: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Only the last N events. A topic's partitions are merged by time."
        ),
    ] = None,
    timeline: TimelineNumber = None,
    show_secrets: ShowSecrets = False,
    as_json: AsJson = False,
) -> None:
    """List what changed and when, to find the moment of an accident.

    For a topic, it lists the committed records.
    """
    query = HistoryQuery(
        since=None if since is None else parse_time(since),
        until=None if until is None else parse_time(until),
        topic=topic,
        kinds=tuple(kind or ()),
        show_secrets=show_secrets,
    )
    by_partition: dict[int, deque[HistoryEvent]] = defaultdict(lambda: deque(maxlen=last))
    found, undoable = False, range(0)
    settings = invocation.settings()
    async with invocation.backup(settings) as backup:
        usual = await state_log(backup)
        source = await choose_timeline(backup, log or usual, timeline)
        async with aclosing(log_events(source, query)) as events:
            async for event in events:
                if not query.admits(event):
                    continue
                found = True
                if as_json or last:
                    by_partition[event.partition if last else 0].append(event)
                else:
                    print_event(event)
                    undoable = _widened(undoable, event)
    # Partitions are read one after another within an object, so the last that were read are not the newest.
    held = deque(heapq.merge(*by_partition.values(), key=lambda event: event.time), maxlen=last)
    if as_json:
        events_json = [_as_json(event) for event in held]
        print_json({"log": source.info.log, "timeline": source.info.number, "events": events_json})
        return
    for event in held:
        print_event(event)
        undoable = _widened(undoable, event)
    if undoable and is_replayable(source.info.log):
        listed = f"{undoable[0]}-{undoable[-1]}" if len(undoable) > 1 else str(undoable[0])
        # Without a start, that range would also undo how things were set up in the first place.
        bounded = since is not None or last is not None
        words = ["--offset", listed if bounded else "FIRST-LAST"]
        words += [] if topic is None else ["--topic", glob.escape(topic)]
        words += (x for each in UNDOABLE if each.startswith(query.kinds) for x in ("--kind", each))
        words += [] if source.info.log == usual else ["--log", source.info.log]
        words += [] if timeline is None else ["--timeline", str(timeline)]
        if bounded:
            warn("\nThis reverses ALL of these; narrow its --offset to the bad ones:")
        else:
            warn("\nTo reverse some of these, put in the offsets of the first and the last bad one:")
        warn(f"  {invocation.shell(settings).line('undo', words)}")
    if not found:
        warn("No event matches" + (f" since {format_time(query.since)}." if query.since else "."))


def _widened(offsets: range, event: HistoryEvent) -> range:
    """To take in the event, if `undo` has a word on it."""
    return (
        range(offsets.start if offsets else event.offset, event.offset + 1) if is_undoable(event) else offsets
    )


def print_event(event: HistoryEvent) -> None:
    partition = f" of partition {event.partition}" if event.partition else ""
    say(f"{format_time(event.time)} offset {event.offset}{partition}: {printable(event.text)}")


def _as_json(event: HistoryEvent) -> dict[str, object]:
    return {
        "time": iso_time(event.time),
        "timestamp_ms": event.time,
        "partition": event.partition,
        "offset": event.offset,
        "kind": event.kind,
        "topic": event.topic,
        "text": event.text,
        "fault": event.fault,
        "details": dict(event.details),
    }
