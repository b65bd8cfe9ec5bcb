"""Cutting the backups of several topics together.

Only the recent past is read: from shortly before the point, or before the last time at which every log was
in sync. What ended earlier is whole in all of them.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from logkeel.archive.backup import Backup
from logkeel.archive.heartbeats import Heartbeats
from logkeel.archive.objects.keys import TOPICS
from logkeel.archive.objects.ranges import furthest, position
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.tasks import fetch_all
from logkeel.errors import BackupDamaged, MalformedData, UnsupportedVersion, UsageError
from logkeel.formats.topics.context import REMOTE_LOG_METADATA
from logkeel.formats.topics.transaction_state import TOPIC as TRANSACTION_STATE
from logkeel.inspection.coverage.folder import CoverageFolder
from logkeel.inspection.coverage.record import TopicNote
from logkeel.inspection.coverage.stored import stored_names
from logkeel.replay.cuts.history import FOREVER, NEVER, Decisions, PartitionHistory
from logkeel.replay.cuts.reading import StoredLog, read_decisions, read_histories
from logkeel.replay.cuts.sound_cut import SoundCut, sound_cut
from logkeel.replay.points import Point, resolve_cut
from logkeel.replay.selection import Selection, select
from logkeel.sources.topics.cut_evidence import EvidenceFolder
from logkeel.sources.topics.state_topics import holds_positions, system_of_stored

_LONGEST_TRANSACTION = 15 * 60_000
"""In ms: the default of `transaction.max.timeout.ms`."""
_LOOK_BACK = _LONGEST_TRANSACTION + 5 * 60_000
_LOOK_AHEAD = 60_000


@dataclass(frozen=True, slots=True, kw_only=True)
class CommonCut:
    selections: Mapping[str, Selection]
    """By topic: those that were asked for, cut."""
    offered: Mapping[str, Selection]
    """The same, as they were before."""
    sound: SoundCut
    given_up: Mapping[str, int]
    """The topics whose capture had stopped and that hold nothing back, each with the time."""
    others: Mapping[str, Selection] = field(default_factory=dict)
    """By topic: those that were not asked for, as the same cut leaves them."""


async def cut_together(
    backup: Backup, selections: Mapping[str, Selection], at: int | None, bar: ProgressBar, *, go_back: bool
) -> CommonCut:
    """These topics return, and no others. Without `go_back`, one that had stopped holds nothing back."""
    notes = (await CoverageFolder(backup).read()).topics
    logs = {name: each for name, each in selections.items() if name != REMOTE_LOG_METADATA}
    coordinators = await _nearest(backup, list(logs.values()), at, TRANSACTION_STATE) if logs else None
    stored = await _stored_logs(
        backup, logs | ({TRANSACTION_STATE: coordinators} if coordinators else {}), at, notes
    )
    since = (
        min([FOREVER if at is None else at, *await fetch_all(stored, StoredLog.caught_up_at)]) - _LOOK_BACK
    )
    while True:
        histories, decisions = await _read(stored, since, bar)
        given_up: dict[str, int] = {}
        while (sound := sound_cut(histories, decisions, given_up=given_up)).stopped and not go_back:
            given_up |= sound.stopped
        if since <= NEVER or sound.earliest >= since + _LONGEST_TRANSACTION:
            break
        since = NEVER
    cut = {name: _applied(name, each, sound) for name, each in selections.items()}
    return CommonCut(selections=cut, offered=selections, sound=sound, given_up=given_up)


async def cut_among_all(
    backup: Backup,
    selections: Mapping[str, Selection],
    at: int | None,
    bar: ProgressBar,
    *,
    go_back: bool,
    present: Collection[str] = (),
) -> CommonCut:
    """Cuts these topics together with all the others of their cluster, so that separate commands agree.

    A topic that the daemons have lost sight of counts only if it is `present` again.
    """
    passed_over = {*selections, TRANSACTION_STATE, *(await out_of_sight(backup)).difference(present)}
    names = [name for name in await stored_names(backup) if name not in passed_over]
    found = await fetch_all(names, partial(_nearest, backup, list(selections.values()), at))
    others = {name: each for name, each in zip(names, found, strict=True) if each}
    whole = await cut_together(backup, {**others, **selections}, at, bar, go_back=go_back)
    return replace(
        whole,
        selections={name: whole.selections[name] for name in selections},
        offered=selections,
        others={name: whole.selections[name] for name in others},
    )


async def out_of_sight(backup: Backup) -> set[str]:
    """The topics that were deleted or retired, state topics aside."""
    notes = (await CoverageFolder(backup).read()).topics
    return {name for name, note in notes.items() if (note.missing or note.retired) and not note.system}


async def _nearest(
    backup: Backup, chosen: Sequence[Selection], at: int | None, name: str
) -> Selection | None:
    """A topic's timeline that was being written at the point, or else closest to it."""
    cluster_id = chosen[0].timeline.info.identity.cluster_id
    moment = max(map(_captured_at, chosen)) if at is None else at

    async def distance(timeline: Timeline) -> int:
        last = await last_captured(timeline, await timeline.scan())
        return max(timeline.info.opened_at - moment, moment - last, 0)

    found = (await backup.timelines(TOPICS + name)).readable
    own = [each for each in reversed(found) if each.info.identity.cluster_id == cluster_id]
    if len(own) > 1:
        distances = await fetch_all(own, distance)
        own = [own[distances.index(min(distances))]]
    with suppress(UsageError, BackupDamaged):  # retention has given up that time, or copies disagree
        return await select(own[0], Point(at=at), skip_damaged=True) if own else None
    return None


def _captured_at(selection: Selection) -> int:
    times = (entry.header.captured_at for entry in selection.catalog.objects if entry.header)
    return max(times, default=selection.catalog.info.opened_at)


async def _stored_logs(
    backup: Backup, selections: Mapping[str, Selection], at: int | None, notes: Mapping[str, TopicNote]
) -> list[StoredLog]:
    heartbeats = await Heartbeats(backup).read()
    systems = {name: notes.get(name, TopicNote()).system or system_of_stored(name) for name in selections}
    readers = [name for name, system in systems.items() if holds_positions(name, system)]
    rounds = await fetch_all(readers, lambda name: EvidenceFolder(backup, selections[name].timeline).read())

    async def stored(name: str) -> StoredLog:
        selection, horizon_at = selections[name], None if at is None else at + _LOOK_AHEAD
        timeline, horizon = selection.timeline, selection.ends
        if horizon_at is not None:
            horizon = furthest(
                horizon, (await resolve_cut(timeline, selection.catalog, Point(at=horizon_at))).ends
            )
        watched = (each.watermarks[name] for each in rounds if name in each.watermarks)
        return StoredLog(
            topic=name,
            selection=selection,
            horizon=horizon,
            at=at,
            horizon_at=horizon_at,
            heartbeat=heartbeats.get(TOPICS + name),
            watermarks=tuple(each for each in watched if each.topic_id == timeline.info.identity.topic_id),
            is_state=systems[name] is not None,
            holds_positions=name in readers,
        )

    return await fetch_all(sorted(selections), stored)


async def _read(
    logs: Sequence[StoredLog], since: int, bar: ProgressBar
) -> tuple[list[PartitionHistory], Decisions | None]:
    """A log that cannot be read counts as not stored. Whoever restores it meets the same fault."""
    bar.begin("Finding the cut", sum(position(log.horizon) - position(log.starts(since)) for log in logs))
    histories, decisions = [], None
    for log in logs:
        with suppress(BackupDamaged, MalformedData, UnsupportedVersion):
            if log.topic == TRANSACTION_STATE:
                decisions = await read_decisions(log, since, bar)
            else:
                histories += await read_histories(log, since, bar)
    return histories, decisions


def _applied(name: str, selection: Selection, sound: SoundCut) -> Selection:
    numbers = selection.ends
    ends = {number: min(end, sound.ends.get((name, number), end)) for number, end in numbers.items()}
    return replace(
        selection,
        cut=replace(selection.cut, ends=ends),
        commits=frozenset((n, producer) for n in numbers for producer in sound.commits.get((name, n), ())),
        withheld={n: sound.withheld[name, n] for n in numbers if (name, n) in sound.withheld},
    )
