"""The state to restore, and all that is known of what came after it.

Invariants:
- The state is a replay of whole batches with no offset unaccounted for. A hole is crossed only by a
  snapshot from behind it, and then a warning says so.
- Whatever a timeline of this cluster or a surviving log holds past the cut is in `later`: brokers may have
  acted on it.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from logkeel.archive.backup import Backup
from logkeel.archive.catalog import Catalog
from logkeel.archive.reader import read_runs
from logkeel.archive.timeline import Timeline
from logkeel.errors import BackupDamaged, MalformedData, Refused, UnsupportedVersion, UsageError
from logkeel.formats.kafka_batch import walk
from logkeel.formats.kafka_records import read_records
from logkeel.inspection.kraft_state import replay_timeline
from logkeel.inspection.meter import Meter
from logkeel.inspection.points import choose_timeline, end_of, resolve_cut
from logkeel.inspection.times import format_time
from logkeel.metadata import records as r
from logkeel.metadata.codec import decode
from logkeel.metadata.replay import Fault, Replay, ReplayError
from logkeel.metadata.state import ClusterState
from logkeel.restore.kraft.disks import Disk
from logkeel.restore.kraft.leap import tip_of
from logkeel.restore.kraft.plan import Position, Request, Source, listed
from logkeel.restore.kraft.plan_file import sealing_key
from logkeel.restore.kraft.salvage import SurvivingLog, examine, feed_from, first_snapshot, fullest
from logkeel.sources.kraft_common import KRAFT_LOG

_NO_END = 2**63 - 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Recovered:
    timeline: Timeline
    source: Source
    state: ClusterState
    key: bytes = field(repr=False)
    voter_ids: tuple[int, ...]
    latest: ClusterState | None
    """The end of this history, if the state is not simply that."""
    elsewhere: tuple[ClusterState, ...]
    """The ends of the other timelines with this cluster id."""
    superseded: bool
    """One of those is newer."""
    complete: bool
    """Nothing that the backup or the salvage knows of was unreadable."""
    dropped: tuple[str, ...]
    logs: tuple[SurvivingLog, ...]
    seen: tuple[Position, ...]
    unreadable_timelines: int
    warnings: tuple[str, ...]

    @property
    def later(self) -> tuple[ClusterState, ...]:
        return (*([self.latest] if self.latest else []), *self.elsewhere)


class _Elections:
    """A static quorum's voters are in its configuration. The log names them only when they elect."""

    def __init__(self) -> None:
        self.voter_ids: tuple[int, ...] = ()

    def before(self, state: ClusterState, record: r.AnyRecord, offset: int, timestamp: int) -> None:
        if isinstance(record, r.LeaderChangeMessage):
            self.voter_ids = tuple(sorted(voter.voter_id for voter in record.voters))

    def applied(self) -> None:
        pass

    def failed(self, fault: Fault) -> None:
        pass


@dataclass(frozen=True, slots=True, kw_only=True)
class _History:
    """One timeline, and the surviving log that carries it on."""

    timeline: Timeline
    listed: Catalog
    catalog: Catalog
    """The same without what has proved damaged, which may make it end sooner."""
    tail: SurvivingLog | None = None
    meter: Meter

    @property
    def end(self) -> int:
        return end_of(self.listed)[0]

    @property
    def restorable_end(self) -> int:
        return self.catalog.windows[-1].end if self.catalog.windows else 0


async def recover(backup: Backup, request: Request, disks: Sequence[Disk], meter: Meter) -> Recovered:
    timeline = await choose_timeline(backup, KRAFT_LOG, request.timeline)
    whole = await timeline.scan()
    tip = await tip_of(timeline, whole)
    while True:
        known = set(timeline.damage)
        history = _History(timeline=timeline, listed=whole, catalog=whole.without(known), meter=meter)
        try:
            return await _recover(backup, history, tip, request, disks)
        except BackupDamaged:
            if known == set(timeline.damage):  # otherwise salvage may fill the hole that has just shown
                raise


async def _recover(
    backup: Backup, history: _History, tip: Position, request: Request, disks: Sequence[Disk]
) -> Recovered:
    timeline, catalog, meter = history.timeline, history.catalog, history.meter
    cluster_id = timeline.info.identity.cluster_id
    for disk in disks:
        if disk.node.cluster_id != cluster_id:
            raise Refused(
                f"{disk.path} belongs to cluster {disk.node.cluster_id}, and {timeline} to {cluster_id}"
            )
    stored = replace(tip, offset=end_of(catalog)[0])
    logs = [await examine(disk, timeline, catalog, stored) for disk in disks if disk.has_metadata_log]
    history = replace(history, tail=fullest(logs, replace(stored, offset=history.restorable_end)))

    elections, warnings = _Elections(), list[str]()
    try:
        replay, backup_cut, key = await _replay_to_point(history, request, elections, warnings)
    except ReplayError as error:
        raise Refused(
            f"{error}. Kafka's controllers die on such a record. Leave it out with --drop-offset "
            f"{error.offset}, or stop short of it with --before-offset"
        ) from None
    _require_clean_cut(replay, request)
    warnings += _replay_warnings(replay)

    latest, faults, complete = None, list[Fault](), not replay.unmerged_tags
    if replay.skipped or replay.next_offset < max(
        history.end, history.tail.tip.offset if history.tail else 0
    ):
        ending = await _replay_to_end(history, elections, request.replay_from)
        complete = complete and ending is not None and ending.next_offset >= history.end
        latest, faults = (ending.state, ending.faults) if ending else (None, [])
        complete = complete and not any(fault.unsupported for fault in faults)
    if not complete and not replay.unmerged_tags:
        warnings.append(
            "Part of what followed the cut cannot be read, so the list of what is undone is short."
        )

    warnings += (f"{key} is damaged, and the restore does without it." for key in sorted(timeline.damage))

    found = await backup.timelines(KRAFT_LOG)
    seen = [tip, *(replace(log.tip, epoch=max(log.tip.epoch, log.disk.voted_epoch)) for log in logs)]
    elsewhere, superseded = [], False
    for other in (each for each in found.readable if each.info.number != timeline.info.number):
        scanned = await other.scan()
        others = _History(timeline=other, listed=scanned, catalog=scanned, meter=meter)
        seen.append(await tip_of(other, others.catalog))
        if other.info.identity.cluster_id == cluster_id:
            superseded = superseded or other.info.number > timeline.info.number
            if ending := await _replay_to_end(others, None):
                elsewhere.append(ending.state)
            else:
                warnings.append(f"{other} cannot be replayed, so its leader epochs are unknown.")
    warnings += (f"{folder} is unreadable, so the leap is made longer for it." for folder in found.ruined)

    voter_ids = elections.voter_ids or tuple(sorted(replay.state.controllers))
    if not voter_ids and replay.state.voters is None:
        voter_ids = await _last_electors(history)
    reasons = {fault.offset: fault.message for fault in faults}
    written = max(
        (entry.modified for entry in history.listed.entries), default=timeline.info.opened_at / 1000
    )
    return Recovered(
        timeline=timeline,
        source=Source(
            timeline=timeline.info.number,
            cluster_id=cluster_id,
            backup_end=history.end,
            backup_written_at=int(written * 1000),
            backup_cut=backup_cut,
            cut=replay.next_offset,
            cut_timestamp=replay.timestamp,
        ),
        state=replay.state,
        key=key,
        voter_ids=voter_ids,
        latest=latest,
        elsewhere=tuple(elsewhere),
        superseded=superseded,
        complete=complete,
        dropped=tuple(reasons.get(offset, f"the record at offset {offset}") for offset in replay.skipped),
        logs=tuple(logs),
        seen=tuple(seen),
        unreadable_timelines=len(found.ruined),
        warnings=tuple(warnings),
    )


async def key_of(
    timeline: Timeline, catalog: Catalog, source: Source, request: Request, meter: Meter
) -> bytes:
    """The key that sealed a plan, from the backup as it is now."""
    replayed = await replay_timeline(
        timeline,
        catalog,
        source.backup_cut,
        skip_offsets=request.drop_offsets,
        base_at_most=request.replay_from,
        meter=meter,
    )
    return sealing_key(replayed.replay.state)


async def _replay_to_point(
    history: _History, request: Request, elections: _Elections, warnings: list[str]
) -> tuple[Replay, int, bytes]:
    """The replay, where the backup's share of it ends, and the sealing key at that offset."""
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
                f"{hint if history.restorable_end else 'Nothing precedes the hole'}; --salvage may fill it"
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
        meter=history.meter,
    )
    replay, key = replayed.replay, sealing_key(replayed.replay.state)
    warnings += (f"An older start was needed: {reason}." for reason in replayed.passed_over)
    for span in [*(span for gap in catalog.gaps for span in gap.spans), *catalog.missing()]:
        if span.end <= end:
            warnings.append(
                f"The backup lacks offsets {span.start} to {span.end - 1}. "
                "A later snapshot holds their effect."
            )
    if goes_on and tail:
        if tail.start > replay.next_offset:
            replay = await _restart_from(tail, replay, request, elections)
            warnings.append(f"The state comes from a snapshot in {tail.disk.path}, not from the backup.")
        await asyncio.to_thread(feed_from, tail, replay)
    return replay, end, key


async def _restart_from(
    tail: SurvivingLog, replay: Replay, request: Request, elections: _Elections
) -> Replay:
    snapshot = await asyncio.to_thread(first_snapshot, tail)
    named = [n for n in (*request.drop_offsets, request.before_offset, request.replay_from) if n is not None]
    if any(offset < snapshot.end_offset for offset in named) or snapshot.timestamp > (request.at or _NO_END):
        raise Refused(
            f"neither the backup nor {tail.disk.path} holds offsets {replay.next_offset} to "
            f"{tail.start - 1}, "
            f"and that directory's snapshot at offset {snapshot.end_offset} already contains what is to be "
            "left out. Leave that directory out, or choose a later point"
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


async def _replay_to_end(
    history: _History, elections: _Elections | None, replay_from: int | None = None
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
            meter=history.meter,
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


def _require_clean_cut(replay: Replay, request: Request) -> None:
    if batch := replay.split_batch:
        raise Refused(
            f"offset {request.before_offset} is inside the batch of offsets {batch.start} to "
            f"{batch.stop - 1}, "
            f"which Kafka applied as one change. Pass --before-offset {batch.start} to leave all of it out, "
            f"or --before-offset {batch.stop} to keep it"
        )
    if unmet := sorted(set(request.drop_offsets) - set(replay.skipped)):
        raise UsageError(
            f"--drop-offset {listed(unmet)} is not in what is restored, which ends before offset "
            f"{replay.next_offset}; `logkeel history` gives the offsets"
        )


def _replay_warnings(replay: Replay) -> list[str]:
    warnings = [
        f"A {kind} (first at offset {offset}) has fields that this logkeel does not know, and whatever they "
        "changed is not restored. A newer logkeel may know them."
        for kind, offset in replay.unmerged_tags.items()
    ]
    if replay.open_transaction is not None:
        warnings.append(
            f"The metadata transaction that began at offset {replay.open_transaction} had not ended at the "
            "cut. Nothing of it is restored."
        )
    return warnings


async def _last_electors(history: _History) -> tuple[int, ...]:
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
                            voter_ids = tuple(sorted(voter.voter_id for voter in record.voters))
        except (BackupDamaged, MalformedData, UnsupportedVersion):
            continue
        if voter_ids:
            return voter_ids
    return ()
