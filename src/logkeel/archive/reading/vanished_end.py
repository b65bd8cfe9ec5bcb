"""Whether a timeline has lost its newest objects. No hole shows that."""

from logkeel.archive.heartbeats import LogHeartbeat
from logkeel.archive.objects.journal import JOURNALS
from logkeel.archive.objects.ranges import between
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.deletions import same_timeline
from logkeel.base.listing import listed


async def vanished_end(timeline: Timeline, heartbeat: LogHeartbeat | None) -> str | None:
    """What was stored and is gone, by a listing that is newer than the heartbeat."""
    number = timeline.info.number
    if heartbeat and same_timeline(timeline.info, heartbeat.timeline):
        catalog = await timeline.scan()
        spans = [] if catalog.damaged else between(catalog.ends, heartbeat.ends)
        ranges = [span.describe(name_partition=not timeline.controller) for span in spans]
        return f"the end of timeline {number} ({listed(ranges)})" if ranges else None
    # A daemon that has written journals leaves some, or a heartbeat. A copy of `topics/` alone has neither.
    if not (heartbeat or timeline.controller) and await timeline.heartbeats.none_stored():
        await timeline.scan()
        if timeline.marked and not timeline.journals.listed:
            return f"whatever timeline {number} had under {JOURNALS}"
    return None
