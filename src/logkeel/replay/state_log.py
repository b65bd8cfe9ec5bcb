"""Which log tells a cluster's state, where a command names none."""

from collections.abc import Sequence

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.reading.recency import last_captured, written_last
from logkeel.archive.reading.timeline import Timeline
from logkeel.formats.log_kinds import KRAFT_LOG, METADATA_LOG

ABANDONED_AFTER = 15 * 60_000
"""In ms. A working daemon shows itself in the store at least every 9 minutes."""


async def state_log(backup: Backup) -> str:
    """`kraft` holds more, so it counts unless only `metadata` is there, or is still being kept."""
    if not (polled := (await backup.timelines(METADATA_LOG)).readable):
        return KRAFT_LOG
    if not (kraft := (await backup.timelines(KRAFT_LOG)).readable):
        return METADATA_LOG
    heartbeats = await Heartbeats(backup).read()

    async def kept_until(timelines: Sequence[Timeline]) -> int:
        timeline = await written_last(timelines)
        beat = heartbeats.get(timeline.info.log)
        return max(await last_captured(timeline, await timeline.scan()), beat.synced_at if beat else 0)

    return METADATA_LOG if await kept_until(polled) - await kept_until(kraft) > ABANDONED_AFTER else KRAFT_LOG
