"""Finding the timeline that a source continues, or opening the next one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.objects.header import Identity, shown_id
from logkeel.archive.objects.ranges import Offsets
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.prune_plan import REMOVED, floor_detail
from logkeel.archive.source import Continues, Contradicts, Session
from logkeel.errors import ObjectMissing, StoreUnavailable

_ATTEMPTS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Attachment:
    timeline: Timeline
    catalog: Catalog
    cursor: Offsets
    opened: bool
    proved: bool = True


async def attach(backup: Backup, log: str, session: Session, ruled_out: Mapping[int, str]) -> Attachment:
    """`ruled_out` holds the timelines, with the reason, where this source has met another history."""
    await backup.encryption.require_writable()
    for _ in range(_ATTEMPTS):
        timelines = await backup.timelines(log)
        found = await find_timeline(timelines.readable, session, ruled_out)
        if isinstance(found, Attachment):
            # Meanwhile a peer that could still compare bytes may have opened a timeline for this history.
            if found.proved or (await backup.timelines(log)).next_number == timelines.next_number:
                return found
            continue
        opening = await session.opening()
        info = TimelineInfo(
            log=log,
            number=timelines.next_number,
            identity=session.identity,
            opened_at=backup.runtime.wall_ms(),
            reason=found,
            parent=timelines.readable[-1].info.number if timelines.readable else None,
            starts=dict(opening.starts),
            origin=opening.origin,
        )
        if opened := await backup.create_timeline(info):
            return Attachment(timeline=opened, catalog=Catalog(info=info), cursor=info.starts, opened=True)
    raise StoreUnavailable(f"other writers keep opening timelines of {log}")


async def find_timeline(
    timelines: Sequence[Timeline], session: Session, ruled_out: Mapping[int, str]
) -> Attachment | str:
    """The one that the source continues, or else why the newest is not. It only reads."""
    reasons, plausible = [], []
    for timeline in _candidates(timelines, session.identity):
        reason = _mismatch(timeline.info.identity, session.identity) or ruled_out.get(timeline.info.number)
        if reason is None:
            catalog, verdict = await _judge(timeline, session)
            if isinstance(verdict, Continues):
                found = Attachment(
                    timeline=timeline,
                    catalog=catalog,
                    cursor=verdict.cursor,
                    opened=False,
                    proved=verdict.proved,
                )
                if found.proved:
                    return found
                plausible.append(found)
                continue
            reason = verdict.reason
        reasons.append(reason)
    if plausible:
        return plausible[0]
    return reasons[0] if reasons else "no earlier timeline"


def _candidates(timelines: Sequence[Timeline], own: Identity) -> Iterator[Timeline]:
    """Newest first. A topic never goes back to an older timeline of its cluster.

    If it were quiet, nothing in the store would show that, and restores and `prune` would take the newest for
    the one in use. A controller log is never quiet for long.
    """
    for timeline in reversed(timelines):
        yield timeline
        if not own.controller and timeline.info.identity.cluster_id == own.cluster_id:
            return


def _mismatch(stored: Identity, own: Identity) -> str | None:
    if stored.admits(own):
        return None
    if stored.cluster_id != own.cluster_id:
        return f"the cluster id changed from {shown_id(stored.cluster_id)} to {shown_id(own.cluster_id)}"
    if stored.topic_id != own.topic_id:
        return f"the topic id changed from {stored.topic_id} to {own.topic_id}"
    return "the kind of source changed"


async def _judge(timeline: Timeline, session: Session) -> tuple[Catalog, Continues | Contradicts]:
    catalog = await timeline.scan()
    while True:
        try:
            if floor_detail(catalog) == REMOVED:
                # Nothing is left to contradict a source, and all below its floor would never be captured.
                return catalog, Contradicts(reason=f"timeline {timeline.info.number} was removed")
            await _require_key(timeline, catalog)
            return catalog, await session.judge(timeline, catalog)
        except ObjectDamaged:
            catalog = catalog.without(timeline.damage)
        except ObjectMissing:
            catalog = await timeline.scan()


async def _require_key(timeline: Timeline, catalog: Catalog) -> None:
    """A daemon that cannot read a timeline's end must not go on with it under another key, or none."""
    if newest := catalog.newest:
        timeline.keyring.require((await timeline.header(newest)).encryption)
