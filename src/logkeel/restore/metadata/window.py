"""Reading from a backup the changes that an operator has chosen to undo."""

from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from logkeel.archive.reading.reader import RangeUnavailable
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import UsageError
from logkeel.formats.log_kinds import METADATA_LOG
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import Snapshot
from logkeel.replay.kraft_state import UNUSABLE_SNAPSHOT, feed_in_steps, load_stored_snapshot, snapshot_after
from logkeel.replay.points import Point, end_of, resolve_cut
from logkeel.restore.entries import Entry, entry
from logkeel.restore.metadata.codes import Left
from logkeel.restore.metadata.items import AclItem
from logkeel.restore.metadata.selector import Selector
from logkeel.restore.metadata.steps import Step, StepRecorder, steps_across_gap


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    """Times, or else offsets."""

    since: int | None = None
    until: int | None = None
    offsets: tuple[range, ...] = ()
    selector: Selector = field(default_factory=Selector)

    def holds(self, offset: int, earliest: int, latest: int) -> bool:
        if self.since is None:
            return any(offset in span for span in self.offsets)
        return self.since <= earliest and (self.until is None or latest <= self.until)

    def overlaps(self, offsets: range, earliest: int, latest: int | None) -> bool:
        if self.since is None:
            return any(span.start < offsets.stop and offsets.start < span.stop for span in self.offsets)
        return (latest is None or self.since <= latest) and (self.until is None or earliest <= self.until)

    def takes(self, step: Step) -> bool:
        """A config that its topic was created with is taken only if its very offset is named."""
        if step.founding:
            return range(step.offset, step.offset + 1) in self.offsets
        earliest = step.timestamp if step.earliest is None else step.earliest
        return self.holds(step.offset, earliest, step.timestamp)


@dataclass(frozen=True, slots=True, kw_only=True)
class Window:
    choice: Choice
    chosen: Sequence[Step]
    others: Sequence[Step]
    """The steps among and after those that were not chosen."""
    latest: ClusterState
    """At the end of the backup."""
    unknown: Sequence[Entry] = ()
    """Where the backup cannot tell what happened."""
    ends_at: int = 0
    """The time of the backup's last record."""
    seen_later: Sequence[Step] = ()
    """What the first poll after `until` found. It may have happened before that."""


async def read_window(timeline: Timeline, choice: Choice, bar: ProgressBar) -> Window:
    catalog = await timeline.scan()
    end = end_of(catalog)[0]
    if beyond := [span.start for span in choice.offsets if span.start >= end]:
        raise UsageError(f"{timeline} ends before offset {end}, so it has no offset {beyond[0]}")
    start = await _start(timeline, catalog, choice)
    base = await _base(timeline, catalog, start)
    steps: list[Step] = []
    unknown: list[Entry] = []
    if base and base.end_offset and choice.overlaps(range(base.end_offset), 0, base.timestamp):
        unknown.append(entry(Left.BEFORE_BACKUP, offset=base.end_offset, timestamp=base.timestamp))
    bar.begin("Reading the changes", end - (base.end_offset if base else 0))
    while True:
        recorder = StepRecorder(start)
        replay = Replay(base, collect_faults=True, observer=recorder)
        with suppress(RangeUnavailable):
            async with aclosing(feed_in_steps(timeline, catalog, replay, end)) as fed:
                async for offsets in fed:
                    bar.advance(offsets)
        steps += recorder.steps
        unknown += (
            entry(Left.RECORD_UNREADABLE, offset=fault.offset, detail=fault.message)
            for fault in recorder.faults
            if choice.holds(fault.offset, fault.timestamp, fault.timestamp)
        )
        if replay.next_offset >= end:
            break
        base = await snapshot_after(timeline, catalog, replay.next_offset)
        gap = range(replay.next_offset, base.end_offset if base else end)
        lacking = entry(Left.GAP, first_offset=gap.start, last_offset=gap.stop - 1)
        if base is None:
            unknown += [lacking] if choice.overlaps(gap, replay.timestamp, None) else []
            break
        across = steps_across_gap(
            replay.state, base.state, offset=gap.stop, earliest=replay.timestamp, timestamp=base.timestamp
        )
        steps += across
        if choice.overlaps(gap, replay.timestamp, base.timestamp) and not all(map(choice.takes, across)):
            unknown.append(lacking)
    polled = timeline.info.log == METADATA_LOG
    return window_of(choice, steps, replay.state, unknown, ends_at=replay.timestamp, polled=polled)


def window_of(
    choice: Choice,
    steps: Sequence[Step],
    latest: ClusterState,
    unknown: Sequence[Entry] = (),
    *,
    ends_at: int = 0,
    polled: bool = False,
) -> Window:
    topics = {*latest.topic_ids, *filter(None, (step.item.topic for step in steps))}
    acls = {step.item.acl.resource_name for step in steps if isinstance(step.item, AclItem)}
    if not unknown:
        choice.selector.require_matches(topics | acls)
    named = choice.selector.among(topics)
    chosen: list[Step] = []
    others: list[Step] = []
    for step in steps:
        (chosen if choice.takes(step) and named(step.item) else others).append(step)
    later = [x for x in others if polled and choice.until is not None and x.timestamp > choice.until]
    return Window(
        choice=choice,
        chosen=chosen,
        others=others,
        latest=latest,
        unknown=unknown,
        ends_at=ends_at,
        seen_later=[x for x in later if x.timestamp == later[0].timestamp and named(x.item)],
    )


async def _start(timeline: Timeline, catalog: Catalog, choice: Choice) -> int:
    """No chosen change is before this offset."""
    if choice.since is None:
        return min(span.start for span in choice.offsets)
    try:
        return (await resolve_cut(timeline, catalog, Point(at=choice.since - 1))).ends[0]
    except UsageError:  # the backup is younger
        return 0


async def _base(timeline: Timeline, catalog: Catalog, start: int) -> Snapshot | None:
    """From before `start` if there is one, since the changes in a gap bear the offset of the next."""
    for each in reversed(catalog.snapshots):
        if each.name.position < start:
            with suppress(*UNUSABLE_SNAPSHOT):
                return await load_stored_snapshot(timeline, each)
    if any(window.start == 0 for window in catalog.windows):
        return None
    return await snapshot_after(timeline, catalog, 0)
