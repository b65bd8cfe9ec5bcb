"""Replaying a stretch of a KRaft timeline, and holding its snapshots against the result.

The log is the truth: a snapshot that disagrees is reported, and the replay goes on from its own state. Only
after offsets that the backup lacks does it take the next snapshot on trust. Damaged objects are recorded in
the timeline, and are no fault of the log.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from logkeel.archive.objects.ranges import Coverage, Span
from logkeel.archive.objects.runs import Disagreement, Run
from logkeel.archive.reading.reader import read_runs, read_snapshot_file
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.base.progress_bar import NoProgressBar, ProgressBar
from logkeel.errors import MalformedData, ObjectMissing, Refused, UnsupportedVersion
from logkeel.formats.kafka.batch import walk
from logkeel.inspection.verify.kraft_faults import ReplayFault
from logkeel.metadata.describe.diff import disagreements, exact_diff
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.replay import Replay
from logkeel.metadata.state.snapshot import fold_snapshot, load_snapshot
from logkeel.replay.kraft_state import DECODING_COST
from logkeel.replay.points import end_of

_MOST_FAULTS = 10
_FOLDING_COST = 2**30
"""Always worth a thread: the size of a state is not known before it is folded."""


@dataclass(slots=True, kw_only=True)
class Audit:
    faults: list[ReplayFault] = field(default_factory=list)
    replayed: list[Span] = field(default_factory=list)
    """The stretches that were replayed without a break."""
    agreed: list[int] = field(default_factory=list)
    """The offsets of snapshots that equal the replay of the log before them."""
    disagreement: str | None = None
    """Overlapping objects differ, which ended the audit."""
    resume: int | None = None
    """The snapshot at which the budget ran out."""
    tiered: tuple[str, ...] = ()
    """The topics that use tiered storage, if the replay reached its end."""
    too_early: bool = False
    """The log ends before the cluster was set up, so there is nothing to restore."""

    def covers(self, start: int, end: int) -> bool:
        return any(span.start <= start and end <= span.end for span in self.replayed)


async def audit_log(
    timeline: Timeline,
    catalog: Catalog,
    *,
    start: int = 0,
    end: int | None = None,
    only: Collection[int] | None = None,
    budget: int | None = None,
    try_folding: bool = False,
    bar: ProgressBar | None = None,
) -> Audit:
    """From the last snapshot at or below `start`, but not from below the floor.

    `only` names the offsets whose snapshots are compared (default: all). With a `budget`, the audit ends at
    the first snapshot after that many bytes. `try_folding` encodes the state as a restore does, and reads it
    back, wherever a stretch of the log ends.
    """
    floor, end = catalog.pruned.get(0, 0), end_of(catalog)[0] if end is None else end
    first = max([floor, *(e.name.position for e in catalog.snapshots if e.name.position <= start)])
    snapshots = [entry for entry in catalog.snapshots if first <= entry.name.position <= end]
    auditor = _Auditor(timeline, snapshots, only, budget, from_nothing=first == 0, try_folding=try_folding)
    bar = bar or NoProgressBar()
    bar.begin(f"Replaying {timeline}", end - first)
    stops = sorted({entry.name.position for entry in snapshots})
    anything = Coverage([Span(partition=0, start=0, end=end)])
    try:
        async with aclosing(read_runs(timeline, catalog, {0: first}, {0: end}, skipping=anything)) as runs:
            async for run in runs:
                for offset, data in _split(run, stops):
                    await auditor.reach(offset)
                    await auditor.feed(offset, data)
                    if auditor.over:
                        return auditor.audit
                bar.advance(run.width)
    except Disagreement as error:
        auditor.audit.disagreement = str(error)
    else:
        await auditor.reach(end)
        await auditor.end_stretch()
        auditor.require_known_changes()
        auditor.audit.tiered = auditor.tiered_topics()
    return auditor.audit


def _folding_flaw(state: ClusterState) -> str | None:
    try:
        loaded = load_snapshot(fold_snapshot(state, epoch=0, timestamp=0), end_offset=1).state
    except (MalformedData, UnsupportedVersion) as error:
        return str(error)
    changes = exact_diff(state, loaded)
    return f"its snapshot would differ from it; in the snapshot: {changes[0].text}" if changes else None


def _split(run: Run, stops: Sequence[int]) -> Iterator[tuple[int, memoryview]]:
    """A run's batches in pieces, each with its first offset, so that a piece starts at every stop."""
    view, offset, begin, place = memoryview(run.data), run.start, 0, 0
    ahead = deque(stop for stop in stops[bisect_right(stops, run.start) :] if stop < run.end)
    for header, batch in walk(view, check_crc=False) if ahead else ():
        if header.base_offset >= ahead[0]:
            yield offset, view[begin:place]
            offset, begin = header.base_offset, place
            while ahead and ahead[0] <= offset:
                ahead.popleft()
            if not ahead:
                break
        place += len(batch)
    yield offset, view[begin:]


class _Auditor:
    def __init__(
        self,
        timeline: Timeline,
        snapshots: Sequence[Entry],
        only: Collection[int] | None,
        budget: int | None,
        *,
        from_nothing: bool,
        try_folding: bool,
    ) -> None:
        self.audit = Audit()
        self._timeline = timeline
        self._snapshots = deque(snapshots)
        self._only = only
        self._budget = budget
        self._try_folding = try_folding
        self._spent = 0
        self._replay: Replay | None = None
        if from_nothing:
            self._begin(Replay(collect_faults=True))

    @property
    def over(self) -> bool:
        """After a record that is too new, the state is incomplete and all further findings would be noise."""
        faults = self.audit.faults
        too_new = any(fault.kind == "unsupported" for fault in faults)
        return self.audit.resume is not None or too_new or len(faults) >= _MOST_FAULTS

    def tiered_topics(self) -> tuple[str, ...]:
        if self._replay is None:
            return ()
        state = self._replay.state
        return tuple(name for name in sorted(state.topic_ids) if state.is_tiered(name))

    async def reach(self, offset: int) -> None:
        """Deal with the snapshots up to this offset, all of whose stored log has been fed."""
        while self._snapshots and self._snapshots[0].name.position <= offset and not self.over:
            entry = self._snapshots.popleft()
            await self._check_snapshot(entry)
            place = entry.name.position
            last_here = not self._snapshots or self._snapshots[0].name.position > place
            if self._budget is not None and self._spent >= self._budget and last_here and self.audit.agreed:
                self.audit.resume = place

    async def feed(self, offset: int, data: memoryview) -> None:
        if self._replay is not None and offset > self._replay.next_offset:
            await self.end_stretch()
            self._replay = None
        if (replay := self._replay) is None or self.over:
            return
        self._spent += len(data)
        try:
            await self._timeline.runtime.compute(len(data) * DECODING_COST, partial(replay.feed, data))
            ending = []
        except (MalformedData, UnsupportedVersion) as error:
            ending = [ReplayFault(kind="poison", offset=replay.next_offset, message=str(error))]
            self._replay = None
        found = [
            ReplayFault(kind="unsupported" if x.unsupported else "poison", offset=x.offset, message=x.message)
            for x in replay.faults
        ]
        replay.faults.clear()
        for fault in (*found, *ending):
            if not self.over:
                self.audit.faults.append(fault)
        stretch = self.audit.replayed[-1]
        self.audit.replayed[-1] = Span(partition=0, start=stretch.start, end=replay.next_offset)

    async def end_stretch(self) -> None:
        if (replay := self._replay) is None or not self._try_folding or self.over:
            return
        try:
            flaw = await self._timeline.runtime.compute(_FOLDING_COST, partial(_folding_flaw, replay.state))
        except Refused:
            self.audit.too_early = True
            return
        self.audit.too_early = False
        if flaw:
            message = f"the state before offset {replay.next_offset} cannot be restored: {flaw}"
            self.audit.faults.append(
                ReplayFault(kind="unrestorable", offset=replay.next_offset, message=message)
            )

    def require_known_changes(self) -> None:
        """A restore replays what follows the newest snapshot, and cannot apply an unknown field."""
        if self._replay is None or not self._try_folding or self.over:
            return
        for kind, offset in self._replay.unmerged_tags.items():
            message = (
                f"the {kind} at offset {offset} has fields that this logkeel does not know, so until Kafka's "
                "next snapshot a restore lacks what they changed; upgrade logkeel"
            )
            self.audit.faults.append(ReplayFault(kind="unrestorable", offset=offset, message=message))

    def _begin(self, replay: Replay) -> None:
        self._replay = replay
        self.audit.replayed.append(Span(partition=0, start=replay.next_offset, end=replay.next_offset))

    async def _check_snapshot(self, entry: Entry) -> None:
        offset, runtime = entry.name.position, self._timeline.runtime
        replay = self._replay if offset and self._replay and self._replay.next_offset >= offset else None
        if replay and self._only is not None and offset not in self._only:
            return
        try:
            data = await read_snapshot_file(self._timeline, entry)
        except (ObjectDamaged, ObjectMissing):
            return
        self._spent += len(data)
        cost = len(data) * DECODING_COST
        try:
            snapshot = await runtime.compute(cost, partial(load_snapshot, data, end_offset=offset))
        except MalformedData as error:
            self._report_bad_snapshot(entry, f"cannot be loaded: {error}")
            return
        except UnsupportedVersion as error:
            message = f"the snapshot at offset {offset} cannot be loaded: {error}"
            self.audit.faults.append(
                ReplayFault(kind="unsupported", offset=offset, message=message, key=entry.key)
            )
            return
        if replay is None:
            await self.end_stretch()
            self._begin(Replay(snapshot, collect_faults=True))
        elif replay.next_offset > offset:
            self._report_bad_snapshot(entry, "ends inside a batch of the log")
        elif changes := await runtime.compute(cost, partial(disagreements, replay.state, snapshot.state)):
            more = f", and {len(changes) - 1} more" if len(changes) > 1 else ""
            self._report_bad_snapshot(
                entry,
                f"disagrees with a replay of the log from offset {self.audit.replayed[-1].start}; "
                f"in the snapshot: {changes[0].text}{more}",
            )
        else:
            self.audit.agreed.append(offset)
            replay.unmerged_tags.clear()

    def _report_bad_snapshot(self, entry: Entry, flaw: str) -> None:
        offset = entry.name.position
        message = f"the snapshot at offset {offset} {flaw}"
        self.audit.faults.append(
            ReplayFault(kind="bad_snapshot", offset=offset, message=message, key=entry.key)
        )
