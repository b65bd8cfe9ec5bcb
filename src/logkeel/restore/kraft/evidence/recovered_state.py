"""The state to restore, and all that is known of what came after it.

Whatever a timeline of this cluster or a surviving log holds past the cut is in `later`: brokers may have
acted on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from logkeel.archive.backup import Backup
from logkeel.archive.reading.recency import last_captured
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.listing import listed
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import BackupDamaged, Refused, UsageError
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.metadata.state.cluster import ClusterState
from logkeel.metadata.state.replay import Fault, Replay, ReplayError
from logkeel.replay.points import end_of
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft import hold
from logkeel.restore.kraft.codes import Warn
from logkeel.restore.kraft.evidence.disks import Disk
from logkeel.restore.kraft.evidence.formatted import Formatted, choose_kraft_timeline, formatted_timelines
from logkeel.restore.kraft.evidence.replays import (
    History,
    VoterObserver,
    last_electors,
    replay_to_end,
    replay_to_point,
    sound_start,
)
from logkeel.restore.kraft.evidence.salvage import LogMatch, SurvivingLog, examine, fullest
from logkeel.restore.kraft.far_position import tip_of
from logkeel.restore.kraft.plan import Position, Request, Source
from logkeel.restore.kraft.plan_records import read_plan_records


@dataclass(frozen=True, slots=True, kw_only=True)
class Recovered:
    timeline: Timeline
    source: Source
    state: ClusterState
    voter_ids: tuple[int, ...]
    latest: ClusterState | None
    """The end of this history, if the state is not simply that."""
    elsewhere: tuple[ClusterState, ...]
    """The ends of the other timelines with this cluster id."""
    superseded: bool
    """One of those is newer, and is not of a formatted quorum."""
    formatted: tuple[Formatted, ...]
    """The formatted quorums that have run since this timeline."""
    complete: bool
    """Nothing that the backup or the salvage knows of was unreadable."""
    dropped: tuple[str, ...]
    logs: tuple[SurvivingLog, ...]
    seen: tuple[Position, ...]
    unreadable_timelines: int
    warnings: tuple[Entry, ...]

    @property
    def later(self) -> tuple[ClusterState, ...]:
        return (*([self.latest] if self.latest else []), *self.elsewhere)


async def recover(
    backup: Backup, request: Request, bar: ProgressBar, *, disks: Sequence[Disk] = ()
) -> Recovered:
    timeline = await choose_kraft_timeline(backup, request.timeline)
    whole = await timeline.scan()
    tip = await tip_of(timeline, whole)
    history = History(timeline=timeline, listed=whole, catalog=timeline.undamaged(whole), bar=bar)
    while True:
        try:
            return await _recover(backup, history, tip, request, disks)
        except BackupDamaged:
            if (left := timeline.undamaged(history.catalog)) is history.catalog:
                raise
            history = replace(history, catalog=left)  # salvage may fill the hole that has just shown


async def _recover(
    backup: Backup, history: History, tip: Position, request: Request, disks: Sequence[Disk]
) -> Recovered:
    timeline, catalog, bar = history.timeline, history.catalog, history.bar
    cluster_id = timeline.info.identity.cluster_id
    for disk in disks:
        if disk.node.cluster_id != cluster_id:
            raise Refused(
                f"{disk.path} belongs to cluster {disk.node.cluster_id}, and {timeline} to {cluster_id}"
            )
    stored = replace(tip, offset=end_of(catalog)[0])
    logs = [await examine(disk, timeline, catalog, stored) for disk in disks if disk.has_metadata_log]
    accidents = await formatted_timelines(backup)
    formatted = tuple(each for each in accidents if each.before == timeline.info.number)
    # In its own epoch, a broker appends a formatted quorum's log to the old one, which then seems to match.
    joined = {broker for each in formatted for broker in each.brokers}
    logs = [
        replace(log, match=LogMatch.OTHER_HISTORY) if log.disk.node.node_id in joined else log for log in logs
    ]
    history = replace(history, tail=fullest(logs, replace(stored, offset=history.restorable_end)))

    elections, warnings = VoterObserver(), list[Entry]()
    try:
        replay, backup_cut = await replay_to_point(history, request, elections, warnings)
    except ReplayError as error:
        if (start := await sound_start(history, request, error.offset)) is not None:
            raise Refused(
                f"{error}. The record is sound, and the snapshot at offset {start + 1} is not: it disagrees "
                f"with the log before it. Pass --replay-from {start}"
            ) from None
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
        ending = await replay_to_end(history, elections, request.replay_from)
        complete = complete and ending is not None and ending.next_offset >= history.end
        latest, faults = (ending.state, ending.faults) if ending else (None, [])
        complete = complete and not any(fault.unsupported for fault in faults)
    if not complete and not replay.unmerged_tags:
        warnings.append(entry(Warn.UNDONE_INCOMPLETE))

    warnings += (entry(Warn.OBJECT_DAMAGED, key=key) for key in sorted(timeline.damage))

    found = await backup.timelines(KRAFT_LOG)
    seen = [tip, *(replace(log.tip, epoch=max(log.tip.epoch, log.disk.voted_epoch)) for log in logs)]
    elsewhere, superseded = [], False
    for other in (each for each in found.readable if each.info.number != timeline.info.number):
        scanned = await other.scan()
        others = History(timeline=other, listed=scanned, catalog=scanned, bar=bar)
        seen.append(await tip_of(other, others.catalog))
        if other.info.identity.cluster_id == cluster_id:
            accident = any(each.timeline == other.info.number for each in formatted)
            superseded = superseded or (other.info.number > timeline.info.number and not accident)
            if ending := await replay_to_end(others, None):
                elsewhere.append(ending.state)
            else:
                warnings.append(entry(Warn.TIMELINE_UNREPLAYABLE, timeline=other.info.number))
    warnings += (entry(Warn.TIMELINE_UNREADABLE, folder=folder) for folder in found.unreadable)
    warnings += (
        entry(Warn.FORMATTED_TIMELINE, timeline=each.timeline, before=each.before)
        for each in accidents
        if each.timeline == timeline.info.number
    )
    seen += (record.far for record in await read_plan_records(backup.store) if record.far)

    voter_ids = elections.voter_ids or tuple(sorted(replay.state.controllers))
    if not voter_ids and replay.state.voters is None:
        voter_ids = await last_electors(history)
    # An earlier restore may not have been finished.
    for state in filter(None, (replay.state, latest, *elsewhere)):
        hold.release(state)
    reasons = {fault.offset: fault.message for fault in faults}
    return Recovered(
        timeline=timeline,
        source=Source(
            timeline=timeline.info.number,
            cluster_id=cluster_id,
            backup_end=history.end,
            backup_written_at=await last_captured(timeline, history.listed),
            backup_cut=backup_cut,
            cut=replay.next_offset,
            cut_timestamp=replay.timestamp,
        ),
        state=replay.state,
        voter_ids=voter_ids,
        latest=latest,
        elsewhere=tuple(elsewhere),
        superseded=superseded,
        formatted=formatted,
        complete=complete,
        dropped=tuple(reasons.get(offset, f"the record at offset {offset}") for offset in replay.skipped),
        logs=tuple(logs),
        seen=tuple(seen),
        unreadable_timelines=len(found.unreadable),
        warnings=tuple(warnings),
    )


def _require_clean_cut(replay: Replay, request: Request) -> None:
    if batch := replay.split_batch:
        raise Refused(
            f"offset {request.before_offset} is inside the batch of offsets {batch.start} to "
            f"{batch.stop - 1}, which Kafka applied as one change. Pass --before-offset {batch.start} to "
            f"leave all of it out, or --before-offset {batch.stop} to keep it"
        )
    if unmet := sorted(set(request.drop_offsets) - set(replay.skipped)):
        raise UsageError(
            f"--drop-offset {listed(unmet)} is not in what is restored, which ends before offset "
            f"{replay.next_offset}; `logkeel history` gives the offsets"
        )


def _replay_warnings(replay: Replay) -> list[Entry]:
    warnings = [
        entry(Warn.UNKNOWN_FIELDS, record=kind, offset=at) for kind, at in replay.unmerged_tags.items()
    ]
    if replay.open_transaction is not None:
        warnings.append(entry(Warn.OPEN_TRANSACTION, offset=replay.open_transaction))
    return warnings
