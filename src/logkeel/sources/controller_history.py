"""Whether a controller has the history that a timeline holds.

Cluster ids prove nothing: a wiped cluster is often formatted with the same one. Bytes do: two logs that
share one batch share all before it. Where the source and the backup have no offset in common, only epochs
are left to go by. When in doubt the answer is a new timeline, which costs a copy and can damage nothing.
"""

import asyncio
from dataclasses import dataclass, replace
from typing import Protocol

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Disagreement, Run
from logkeel.archive.objects.timeline_file import Origin
from logkeel.archive.reading.reader import compare_with_store
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.source import Continues, Contradicts
from logkeel.errors import SourceUnavailable

EPOCH_LEAP = 1000
"""An epoch that rises by this much across a gap is taken for a restore. Restores leap much further."""
STALE_LEADER_SECONDS = 5.0
"""A leader that has lost its majority goes on answering, with an old high watermark, for up to 3.5 s."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Extent:
    """What a controller holds that is known to be committed."""

    start: int
    first_epoch: int
    """The epoch of the batch at `start`, or of the snapshot there if the log is empty."""
    tip: Origin
    """The last committed batch, or that snapshot."""
    leader_end: int
    leader_epoch: int


class ControllerLog(Protocol):
    async def extent(self) -> Extent:
        """By a fresh answer from the leader."""

    async def reread(self, span: Span, limit: int) -> Run: ...


async def judge_controller(
    log: ControllerLog, timeline: Timeline, catalog: Catalog, *, settle: float = STALE_LEADER_SECONDS
) -> Continues | Contradicts:
    extent, origin = await log.extent(), catalog.info.origin
    end, stored_end = extent.tip.end, catalog.ends.get(0, 0)
    continues = Continues(cursor={0: min(end, stored_end)})

    shared = catalog.covered.within(Span(partition=0, start=extent.start, end=end))
    if shared:
        try:
            await compare_with_store(timeline, catalog.objects, [await _batch_before(log, shared[-1].end)])
        except Disagreement as error:
            return Contradicts(
                reason=f"the controller has other committed batches at offset {error.span.start}"
            )

    if origin is not None and end < origin.end:
        # Two histories can share a beginning. The shipper compares as the source catches up, but only
        # where the store holds something to compare with.
        if shared and catalog.covered.holds([Span(partition=0, start=end, end=origin.end)]):
            return continues
        return await _judge_lagging(log, extent, origin, settle)
    if origin is not None and extent.start < origin.end:
        own = await _batch_before(log, origin.end)
        same_time = origin.timestamp is None or own.timestamps == (origin.timestamp, origin.timestamp)
        if (own.end, own.epoch_at(origin.end - 1)) != (origin.end, origin.epoch) or not same_time:
            return Contradicts(
                reason=f"the controller has other committed batches at offset {origin.end - 1}"
            )
        return continues
    if shared:
        return continues

    earlier = origin.epoch if origin else 0
    latest = max(earlier, await _last_epoch(timeline, catalog))
    lowest = latest if extent.start >= stored_end else earlier
    if extent.first_epoch < lowest:
        return Contradicts(reason=f"the controller's epoch fell from {lowest} to {extent.first_epoch}")
    if extent.first_epoch >= latest + EPOCH_LEAP:
        return Contradicts(
            reason=f"the epoch leapt from {latest} to {extent.first_epoch}, as after a restore"
        )
    return replace(continues, proved=False)


async def _judge_lagging(log: ControllerLog, extent: Extent, origin: Origin, settle: float) -> Contradicts:
    if extent.leader_epoch + EPOCH_LEAP <= origin.epoch:
        return Contradicts(reason=f"the cluster's epoch {extent.leader_epoch} is from before a restore")
    if extent.leader_end < origin.end:
        await asyncio.sleep(settle)
        # A young cluster may pass the origin meanwhile. Then the next attempt compares bytes.
        if (await log.extent()).leader_end < origin.end:
            return Contradicts(
                reason=f"the cluster's log ends before offset {origin.end}, which it once held"
            )
    raise SourceUnavailable(
        f"this node has reached offset {extent.tip.end}, and must reach {origin.end} before it can be "
        "compared with the backup"
    )


async def _batch_before(log: ControllerLog, end: int) -> Run:
    run = await log.reread(Span(partition=0, start=end - 1, end=end), 1)
    if not run.data:
        raise SourceUnavailable(f"offset {end - 1} was dropped while it was being compared with the backup")
    return run


async def _last_epoch(timeline: Timeline, catalog: Catalog) -> int:
    epochs = [
        entry.name.epoch for entry in catalog.snapshots if entry.name.position <= catalog.ends.get(0, 0)
    ]
    if newest := max(catalog.objects, key=lambda entry: entry.name.end, default=None):
        epochs += [
            epoch for section in (await timeline.header(newest)).partitions for epoch, _ in section.epochs
        ]
    return max(epochs, default=0)
