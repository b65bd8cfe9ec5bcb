"""What happened in a KRaft timeline, from the last snapshot before the time that was asked for."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace

from logkeel.archive.objects.ranges import Span
from logkeel.archive.reading.reader import RangeUnavailable
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import BackupDamaged, ObjectMissing
from logkeel.inspection.history.events import HistoryEvent, HistoryQuery
from logkeel.metadata.describe.changes import Change
from logkeel.metadata.describe.diff import diff
from logkeel.metadata.describe.history import History
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import Snapshot
from logkeel.replay.kraft_state import feed_in_steps, find_base, snapshot_after
from logkeel.replay.points import damaged_tail, end_of


async def kraft_events(timeline: Timeline, query: HistoryQuery) -> AsyncGenerator[HistoryEvent, None]:
    """Across offsets that the backup lacks, the states on both sides tell what changed, but not when."""
    catalog = await timeline.scan()
    end = end_of(catalog)[0]
    base = await _first_base(timeline, catalog, query)
    if base and base.end_offset and (query.since is None or query.since <= base.timestamp):
        yield HistoryEvent(
            time=_clamped(base.timestamp, query),
            offset=base.end_offset,
            kind="start",
            text="the backup begins here, with a snapshot; it cannot tell what happened before",
            fault=query.since is not None,
        )
    while not (base and base.end_offset and query.until is not None and base.timestamp > query.until):
        history = History(show_secrets=query.show_secrets, since=query.since)
        replay = Replay(base, until_timestamp=query.until, collect_faults=True, observer=history)
        with suppress(RangeUnavailable):
            async with aclosing(feed_in_steps(timeline, catalog, replay, end)) as steps:
                async for _ in steps:
                    replay.faults.clear()
                    for event in history.take():
                        yield _event(event, event.timestamp, event.offset, query)
        if replay.stopped:
            return
        for event in history.finish():
            yield _event(event, event.timestamp, event.offset, query)
        if replay.next_offset >= end:
            return
        base = await snapshot_after(timeline, catalog, replay.next_offset)
        for told in _events_across_hole(catalog.without(timeline.damage), replay, base, query):
            yield told
        if base is None:
            return


async def _first_base(timeline: Timeline, catalog: Catalog, query: HistoryQuery) -> Snapshot | None:
    latest = 0 if query.since is None else await _last_snapshot_before(timeline, catalog, query.since)
    if latest or any(window.start == 0 for window in catalog.windows):
        with suppress(BackupDamaged):
            return (await find_base(timeline, catalog, latest, latest, NoProgressBar())).snapshot
    return await snapshot_after(timeline, catalog, 0)


async def _last_snapshot_before(timeline: Timeline, catalog: Catalog, moment: int) -> int:
    """By bisection, since a year holds thousands of snapshots. One that cannot be read counts as later."""
    low, high = 0, len(catalog.snapshots)
    while low < high:
        middle, note = (low + high) // 2, None
        with suppress(ObjectDamaged, ObjectMissing):
            note = (await timeline.header(catalog.snapshots[middle])).snapshot
        early = note is not None and (note.timestamp < moment or not note.ends.get(0))
        low, high = (middle + 1, high) if early else (low, middle)
    return catalog.snapshots[low - 1].name.position if low else 0


def _events_across_hole(
    catalog: Catalog, replay: Replay, after: Snapshot | None, query: HistoryQuery
) -> Iterator[HistoryEvent]:
    unseen = Span(
        partition=0, start=replay.next_offset, end=after.end_offset if after else end_of(catalog)[0]
    )
    if after and query.since is not None and after.timestamp < query.since:
        return
    changes = list(diff(replay.state, after.state, show_secrets=query.show_secrets)) if after else []
    hole = next(iter(catalog.covered.holes([unseen])), unseen)
    cause = "a recorded gap" if catalog.excused.holds([hole]) else "missing or damaged objects"
    if after and hole.start >= catalog.ends.get(0, 0) and not damaged_tail(catalog):
        if not changes:  # no-ops wait for minutes, so an idle cluster's snapshot is stored before them
            return
        cause = "the stored log ends there"
    next_commands = (
        f"history resumes at the snapshot at offset {after.end_offset}"
        if after
        else "no later snapshot lets history resume"
    )
    yield HistoryEvent(
        time=_clamped(replay.timestamp if replay.next_offset else catalog.info.opened_at, query),
        offset=unseen.start,
        kind="gap",
        text=f"the backup lacks {hole.describe(name_partition=False)} ({cause}); {next_commands}",
        details={"start": unseen.start, "end": unseen.end},
        fault=True,
    )
    if after is None:
        return
    for change in changes:
        event = _event(change, after.timestamp, unseen.end, query)
        yield replace(
            event,
            text=f"{event.text} (somewhere in {unseen.describe(name_partition=False)})",
            details={**event.details, "in_gap": True},
        )


def _clamped(time: int, query: HistoryQuery) -> int:
    """What the backup cannot tell of is said even if it began or ended outside the time asked for."""
    time = time if query.since is None else max(time, query.since)
    return time if query.until is None else min(time, query.until)


def _event(change: Change, time: int, offset: int, query: HistoryQuery) -> HistoryEvent:
    advice = f"; `restore kraft --drop-offset {offset}` leaves it out" if change.action == "poison" else ""
    return HistoryEvent(
        time=time,
        offset=offset,
        kind=change.kind,
        text=change.text + advice,
        topic=query.topic if query.topic is not None and change.concerns(query.topic) else change.topic,
        details={
            "action": change.action,
            "subject": change.subject,
            "before": change.before,
            "after": change.after,
        },
        fault=change.kind == "fault",
    )
