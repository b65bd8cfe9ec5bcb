"""What sound objects cannot show: whether a backup has all that it should have, and is recent enough.

Times come from headers and heartbeats, and never from the store, since a copy has new file times.
"""

from collections.abc import Sequence

from logkeel.archive.backup import Backup, Timelines
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.objects.keys import TOPICS, timeline_folder
from logkeel.archive.objects.ranges import reached
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.reading.vanished_end import vanished_end
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.deletions import same_timeline
from logkeel.archive.rules.flush_policy import LONGEST_HEARTBEAT_INTERVAL
from logkeel.archive.writing.gaps import explain, unaccepted_gaps, way_out
from logkeel.base.times import format_age, format_time
from logkeel.errors import UsageError
from logkeel.inspection.coverage.folder import CoverageFolder
from logkeel.inspection.coverage.stored import stored_names
from logkeel.inspection.verify.timeline import Finding
from logkeel.replay.points import find_log
from logkeel.sources.polled.coverage import stored_unseen
from logkeel.sources.topics.state_topics import system_of_stored

_BEHIND_MS = 120_000
"""A daemon that has not been in sync for this long stores something, and yet not everything."""


async def find_known_log(backup: Backup, name: str) -> str:
    """As `find_log`, but a log may be known by a heartbeat alone."""
    try:
        return await find_log(backup, name)
    except UsageError:
        heartbeats = await Heartbeats(backup).read()
        if log := next((log for log in (name, TOPICS + name) if log in heartbeats), None):
            return log
        raise


async def given_up(backup: Backup) -> set[str]:
    """The stored topics that are retired, or that no daemon selects any more. They are expected to age."""
    record = await CoverageFolder(backup).read()
    choices = [daemon.choice for daemon in record.daemons if daemon.choice]

    def is_given_up(name: str) -> bool:
        note = record.topics.get(name)
        system = (note.system if note else None) or system_of_stored(name)
        unwanted = bool(choices) and not any(choice.selects(name, system) for choice in choices)
        return unwanted or bool(note and note.retired)

    return {TOPICS + name for name in await stored_names(backup) if is_given_up(name)}


def gap_findings(catalog: Catalog) -> list[Finding]:
    info = catalog.info
    return [
        Finding(
            kind="gap",
            key=gap.key,
            message=f"{explain(gap, controller=info.identity.controller)}; {way_out(info.log)}",
        )
        for gap in unaccepted_gaps(catalog)
    ]


async def unseen_findings(timeline: Timeline) -> list[Finding]:
    """What polling should see, and did not when it last looked."""
    unseen = await stored_unseen(timeline) or ()
    return [Finding(kind="unseen", message=f"polling {each.reason}") for each in unseen if each.cause.fails]


async def vanished(found: Timelines, heartbeat: LogHeartbeat | None) -> list[str]:
    """What a daemon had stored and the log no longer has, though no hole shows it.

    The heartbeat must have been read before the timelines were listed.
    """
    if heartbeat is None:
        return [end for timeline in found.readable[-1:] if (end := await vanished_end(timeline, None))]
    log, number = heartbeat.timeline.log, heartbeat.timeline.number
    stored = {timeline.info.number: timeline for timeline in found.readable}
    if number in stored and not same_timeline(stored[number].info, heartbeat.timeline):
        del stored[number]
    lost = [
        f"all of timeline {each}"
        for each in sorted({number, *heartbeat.others})
        if each not in stored and timeline_folder(log, each) not in found.unreadable
    ]
    if number in stored and (end := await vanished_end(stored[number], heartbeat)):
        lost.append(end)
    return lost


def vanished_findings(log: str, lost: Sequence[str]) -> list[Finding]:
    advice = "A daemon puts back what the cluster still has; otherwise, " + way_out(log)
    return [
        Finding(kind="vanished", message=f"{what} was stored, and has vanished from the store. {advice}")
        for what in lost
    ]


async def current_to(timeline: Timeline, catalog: Catalog, heartbeat: LogHeartbeat | None) -> int:
    """The last moment, in ms, at which the timeline is known to have lacked no change of its source."""
    captured = await last_captured(timeline, catalog)
    if heartbeat is None or not same_timeline(heartbeat.timeline, timeline.info):
        return captured
    if not reached(catalog.ends, heartbeat.ends):
        return captured
    still_beating = captured - heartbeat.said_at < 2000 * LONGEST_HEARTBEAT_INTERVAL
    if still_beating and heartbeat.said_at - (heartbeat.synced_at or timeline.info.opened_at) > _BEHIND_MS:
        return heartbeat.synced_at or timeline.info.opened_at
    return max(captured, heartbeat.synced_at)


def age_findings(moment: int, *, now: int, max_age: float | None) -> list[Finding]:
    age = (now - moment) / 1000
    if max_age is None or age <= max_age:
        return []
    message = (
        f"the backup was last known to be up to date {format_age(age)} ago, at {format_time(moment)}, "
        "which is more than --max-age. Check that a daemon runs, and writes to this store. For a topic that "
        "is gone on purpose, run `logkeel retire`"
    )
    return [Finding(kind="too_old", message=message)]
