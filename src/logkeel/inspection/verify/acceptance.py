"""Accepting what a backup has lost, so that checks pass again and show the next loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats, LogHeartbeat
from logkeel.archive.objects.ranges import reached
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Gap
from logkeel.archive.rules.deletions import same_timeline
from logkeel.archive.writing.gaps import accept, unaccepted_gaps
from logkeel.archive.writing.writer import Writer
from logkeel.base.tasks import fetch_all
from logkeel.inspection.verify.completeness import vanished


@dataclass(frozen=True, slots=True, kw_only=True)
class Losses:
    """Of one log. Only these are accepted, whatever is recorded while a person reads them."""

    log: str
    gaps: Sequence[tuple[Timeline, Gap]]
    vanished: Sequence[str]
    left: LogHeartbeat | None
    """What a heartbeat should say of the log once the vanished objects are given up."""


async def find_losses(backup: Backup, logs: Sequence[str] | None) -> list[Losses]:
    """By default of every log, those of which only a heartbeat is left included."""
    heartbeats = await Heartbeats(backup).read()

    async def losses_of(log: str) -> Losses:
        found, heartbeat = await backup.timelines(log), heartbeats.get(log)
        gaps, left = [], None
        for timeline in found.readable:
            catalog = await timeline.scan()
            gaps += [(timeline, gap) for gap in unaccepted_gaps(catalog)]
            if heartbeat and same_timeline(heartbeat.timeline, timeline.info):
                others = tuple(each.info.number for each in found.readable if each is not timeline)
                whole = reached(catalog.ends, heartbeat.ends)
                left = replace(heartbeat, others=others) if whole else None
        return Losses(log=log, gaps=gaps, vanished=await vanished(found, heartbeat), left=left)

    every = await fetch_all(logs or sorted({*await backup.logs(), *heartbeats}), losses_of)
    return [losses for losses in every if losses.gaps or losses.vanished]


async def accept_losses(backup: Backup, every: Sequence[Losses]) -> None:
    """It only adds objects."""
    await backup.encryption.require_writable()
    for losses in every:
        for timeline, gap in losses.gaps:
            await accept(Writer(timeline), gap)
    if corrected := {losses.log: losses.left for losses in every if losses.vanished}:
        await Heartbeats(backup).write(corrected, allow_delete=False)
