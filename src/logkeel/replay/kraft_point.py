"""The cluster at a point that an operator names, with all that should be said about it."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.reading.timeline import Timeline
from logkeel.base.progress_bar import ProgressBar
from logkeel.base.times import format_time, iso_time
from logkeel.errors import UsageError
from logkeel.live.unseen import Unseen
from logkeel.metadata.describe.views import Json
from logkeel.metadata.state.cluster import ClusterState
from logkeel.replay.kraft_state import Replayed, replay_timeline
from logkeel.replay.points import Cut, Point, choose_timeline, resolve_cut
from logkeel.replay.state_log import state_log
from logkeel.sources.polled.coverage import stored_unseen

_MOST_FAULTS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterAt:
    timeline: Timeline
    state: ClusterState
    offset: int
    """The first offset that the state does not hold."""
    epoch: int
    timestamp: int | None
    """Of the last record that it holds."""
    warnings: tuple[str, ...]
    unseen: tuple[Unseen, ...] = ()
    """Of a polled log: what the brokers did not tell at that point."""

    def describe(self) -> str:
        last = "" if self.timestamp is None else f" (last record: {format_time(self.timestamp)})"
        return f"{self.timeline}, before offset {self.offset}{last}"

    def as_json(self) -> Json:
        return {
            "log": self.timeline.info.log,
            "cluster_id": self.timeline.info.identity.cluster_id,
            "timeline": self.timeline.info.number,
            "before_offset": self.offset,
            "epoch": self.epoch,
            "time": iso_time(self.timestamp),
            "warnings": list(self.warnings),
            "unseen": list(map(asdict, self.unseen)),
        }


async def cluster_at(
    backup: Backup,
    point: Point,
    bar: ProgressBar,
    *,
    log: str | None = None,
    skip_offsets: Collection[int] = (),
    replay_from: int | None = None,
) -> ClusterAt:
    """A record that cannot be replayed is left out with a warning: looking must work when Kafka does not."""
    timeline = await choose_timeline(backup, log or await state_log(backup), point.timeline)
    catalog = await timeline.scan()
    cut = await resolve_cut(timeline, catalog, point)
    end = cut.ends[0]
    if beyond := [offset for offset in skip_offsets if offset >= end]:
        raise UsageError(f"offset {beyond[0]} cannot be dropped: this point is before offset {end}")
    replayed = await replay_timeline(
        timeline,
        catalog,
        end,
        skip_offsets=skip_offsets,
        collect_faults=True,
        base_at_most=replay_from,
        bar=bar,
    )
    replay = replayed.replay
    return ClusterAt(
        timeline=timeline,
        state=replay.state,
        offset=replay.next_offset,
        epoch=replay.epoch,
        timestamp=replay.timestamp if replay.next_offset else None,
        warnings=tuple(_warnings(cut, replayed)),
        unseen=await stored_unseen(timeline, at=replay.next_offset) or (),
    )


def _warnings(cut: Cut, replayed: Replayed) -> Iterator[str]:
    replay = replayed.replay
    yield from replayed.passed_over
    if cut.hole:
        lacking = cut.hole.describe(name_partition=False)
        yield f"the backup lacks {lacking}, which may be from before the time that was asked for"
    for fault in replay.faults[:_MOST_FAULTS]:
        yield f"{fault.message}; this state leaves it out"
    if (more := len(replay.faults) - _MOST_FAULTS) > 0:
        yield f"{more} more records are left out; `logkeel history --kind fault` lists them"
    if replay.open_transaction is not None:
        yield f"the transaction that began at offset {replay.open_transaction} is unfinished, and left out"
    if batch := replay.split_batch:
        yield f"offsets {batch.start} to {batch.stop - 1} are one batch, so the cluster never had this state"
