"""Replaying a timeline, and then the surviving log that carries it on.

A replay takes whole batches, with no offset unaccounted for. A hole is crossed only by a snapshot from behind
it, and then a warning says so.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, replace

from logkeel.archive.reading.reader import read_runs
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.times import format_time
from logkeel.errors import BackupDamaged, MalformedData, Refused, UnsupportedVersion
from logkeel.formats.kafka.batch import walk
from logkeel.formats.kafka.records import read_records
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.codec import decode
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.replay import Fault, Replay, ReplayError
from logkeel.replay.kraft_state import replay_timeline
from logkeel.replay.points import end_of, resolve_cut
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.codes import Warn
from logkeel.restore.kraft.evidence.salvage import SurvivingLog, feed_from, first_snapshot
from logkeel.restore.kraft.plan import Request

_NO_END = 2**63 - 1


class VoterObserver:
    """A static quorum's voters are in its configuration. The log names them only when they elect."""

    def __init__(self) -> None:
        self.voter_ids: tuple[int, ...] = ()

    def before(self, state: ClusterState, record: r.AnyRecord, offset: int, timestamp: int) -> None:
        if isinstance(record, r.LeaderChangeMessage):
            self.voter_ids = _voter_ids(record)

    def applied(self) -> None:
        pass

    def failed(self, fault: Fault) -> None:
        pass


@dataclass(frozen=True, slots=True, kw_only=True)
class History:
    """One timeline, and the surviving log that carries it on."""

    timeline: Timeline
    listed: Catalog
    catalog: Catalog
    """The same without what has proved damaged, which may make it end sooner."""
    tail: SurvivingLog | None = None
    bar: ProgressBar

    @property
    def end(self) -> int:
        return end_of(self.listed)[0]

    @property
    def restorable_end(self) -> int:
        return self.catalog.windows[-1].end if self.catalog.windows else 0


async def replay_to_point(
    history: History, request: Request, elections: VoterObserver, warnings: list[Entry]
) -> tuple[Replay, int]:
    """The replay, and where the backup's share of it ends."""
    timeline, catalog, tail = history.timeline, history.catalog, history.tail
    point = request.point
    if tail and point.at is None and history.end < (point.before_offset or 0) <= tail.tip.offset:
        point = replace(point, before_offset=None)
    cut = await resolve_cut(timeline, history.listed, point)
    end = cut.ends[0]
    if cut.hole and request.at is not None:
        raise Refused(
            f"{timeline} lacks offsets {cut.hole.start} to {cut.hole.end - 1}, and some may be from before "
            f"{format_time(request.at)}. Pass --before-offset {end} to restore what precedes them, or "
            "choose a later time"
        )
    if end > history.restorable_end:
        if not tail or tail.tip.offset < end:
            hint = f"--before-offset {history.restorable_end} restores what precedes the hole"
            raise BackupDamaged(
                f"{timeline} reaches offset {history.end}, but cannot be replayed past "
                f"{history.restorable_end}: offsets are missing or damaged, and no snapshot follows them. "
                f"{hint if history.restorable_end else 'Nothing precedes the hole'}; "
                "`restore kraft --salvage` may fill it"
            )
        end = history.restorable_end
    goes_on = tail is not None and end == history.restorable_end and request.before_offset != end
    replayed = await replay_timeline(
        timeline,
        _up_to(catalog, end) if goes_on else catalog,
        (request.before_offset or _NO_END) if goes_on else end,
        skip_offsets=request.drop_offsets,
        until_timestamp=request.at if goes_on else None,
        observer=elections,
        base_at_most=request.replay_from,
        bar=history.bar,
    )
    replay = replayed.replay
    warnings += (entry(Warn.OLDER_START, reason=reason) for reason in replayed.passed_over)
    for span in [*(span for gap in catalog.gaps for span in gap.spans), *catalog.missing()]:
        if span.end <= end:
            warnings.append(entry(Warn.GAP_CROSSED, first=span.start, last=span.end - 1))
    if goes_on and tail:
        if tail.start > replay.next_offset:
            replay = await _restart_from(tail, replay, request, elections)
            warnings.append(entry(Warn.STATE_FROM_SALVAGE, path=str(tail.disk.path)))
        await asyncio.to_thread(feed_from, tail, replay)
    return replay, end


async def sound_start(history: History, request: Request, offset: int) -> int | None:
    """A --replay-from with which the record at `offset` does not fail. A snapshot is then at fault."""
    catalog, latest = history.catalog, min(offset, request.replay_from or _NO_END, *request.drop_offsets)
    for snapshot in reversed([each for each in catalog.snapshots if 0 < each.name.position <= latest]):
        try:
            await replay_timeline(
                history.timeline,
                catalog,
                offset + 1,
                skip_offsets=request.drop_offsets,
                base_at_most=snapshot.name.position - 1,
            )
        except BackupDamaged:
            return None
        except ReplayError:
            continue
        return snapshot.name.position - 1
    return None


async def _restart_from(
    tail: SurvivingLog, replay: Replay, request: Request, elections: VoterObserver
) -> Replay:
    snapshot = await asyncio.to_thread(first_snapshot, tail)
    named = [n for n in (*request.drop_offsets, request.before_offset, request.replay_from) if n is not None]
    if any(offset < snapshot.end_offset for offset in named) or snapshot.timestamp > (request.at or _NO_END):
        raise Refused(
            f"neither the backup nor {tail.disk.path} holds offsets {replay.next_offset} to "
            f"{tail.start - 1}, and that directory's snapshot at offset {snapshot.end_offset} already "
            "contains what is to be left out. Leave that directory out, or choose a later point"
        )
    return Replay(
        snapshot,
        before_offset=request.before_offset,
        until_timestamp=request.at,
        skip_offsets=request.drop_offsets,
        observer=elections,
    )


def _up_to(catalog: Catalog, end: int) -> Catalog:
    """The catalog without what follows a last hole, which nothing in it can reach."""
    if end == end_of(catalog)[0]:
        return catalog
    objects = tuple(entry for entry in catalog.objects if entry.name.end <= end)
    return replace(catalog, objects=objects, gap_records=())


async def replay_to_end(
    history: History, elections: VoterObserver | None, replay_from: int | None = None
) -> Replay | None:
    """As far as it goes, past poison records too. None if nothing can be had."""
    end, tail = history.restorable_end, history.tail
    catalog = _up_to(history.catalog, end)
    try:
        replayed = await replay_timeline(
            history.timeline,
            catalog,
            end,
            collect_faults=True,
            observer=elections,
            base_at_most=replay_from,
            bar=history.bar,
        )
    except (BackupDamaged, MalformedData):
        return None
    replay = replayed.replay
    if tail:
        if tail.start > replay.next_offset:
            snapshot = await asyncio.to_thread(first_snapshot, tail)
            replay = Replay(snapshot, collect_faults=True, observer=elections)
        await asyncio.to_thread(feed_from, tail, replay)
    return replay


async def last_electors(history: History) -> tuple[int, ...]:
    """Before Kafka 3.7 controllers do not register, and the last election may precede the snapshot."""
    for span in reversed(list(history.catalog.covered)):
        voter_ids: tuple[int, ...] = ()
        reader = read_runs(history.timeline, history.catalog, {0: span.start}, {0: span.end})
        try:
            async with aclosing(reader) as runs:
                async for run in runs:
                    for batch in (batch for header, batch in walk(run.data) if header.is_control):
                        record = decode(next(iter(read_records(batch))), control=True).record
                        if isinstance(record, r.LeaderChangeMessage):
                            voter_ids = _voter_ids(record)
        except (BackupDamaged, MalformedData, UnsupportedVersion):
            continue
        if voter_ids:
            return voter_ids
    return ()


def _voter_ids(election: r.LeaderChangeMessage) -> tuple[int, ...]:
    return tuple(sorted(voter.voter_id for voter in election.voters))
