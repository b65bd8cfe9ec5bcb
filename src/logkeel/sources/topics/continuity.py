"""Whether a partition continues its backup, and whether tombstones may have been missed. No I/O.

Invariants:
- Bytes are never compared, since compaction changes them. Only leader epochs and the log's end count.
- Where a server has no topic ids, a topic that was created again may repeat both. It is then told by a batch
  that is younger than any stored at its offsets, which compaction cannot bring about.
- A leader that has the last stored batch's epoch, up to that batch's end, has all that came before it.
- A high watermark proves nothing by being low: a new leader's is behind until its followers have fetched.
- What a stale broker could also say is only a doubt. It counts once it has lasted.
- Kafka keeps a tombstone for `delete.retention.ms` after it has removed the key's older records. So where
  compaction has removed unread offsets, a missed one is ruled out only if that setting was watched for as
  long as the partition was behind, and was always longer. The store tells neither: a restart starts blind.
"""

import math
from dataclasses import dataclass, replace

from logkeel.archive.objects.ranges import Offsets, Span, between, furthest
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.rules.prune_plan import BY_AGE, floor_detail
from logkeel.formats.kafka.batch import BatchHeader
from logkeel.kafka.brokers.leaders import EpochEnd

_LONGEST_UNWATCHED = 30.0
"""A purge takes two passes of the cleaner, which by default looks for work every 15 s."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tip:
    """The last batch that was read from a partition."""

    epoch: int
    end: int
    newest: int | None = None
    """The highest timestamp of the run that it ended."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadPosition:
    """How far a partition has been read."""

    offset: int
    tip: Tip | None = None
    """It ends below `offset` after a gap."""
    has_keys: bool = False
    """The backup may hold keys of this partition, which a missed tombstone would bring back."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TombstoneWatch:
    """What is known of `delete.retention.ms` since a partition had no unread tombstone to miss.

    Times are seconds. The default knows nothing.
    """

    since: float = -math.inf
    seen_at: float = -math.inf
    shortest: float = math.inf

    @staticmethod
    def begun(now: float) -> "TombstoneWatch":
        return TombstoneWatch(since=now, seen_at=now)

    def seen(self, setting: str | None, now: float) -> "TombstoneWatch":
        kept = tombstone_seconds(setting) if now - self.seen_at <= _LONGEST_UNWATCHED else 0.0
        return replace(self, seen_at=now, shortest=min(self.shortest, kept))

    @property
    def rules_out_a_miss(self) -> bool:
        """Up to when the setting was last seen."""
        return 0 <= self.seen_at - self.since < self.shortest


@dataclass(frozen=True, slots=True, kw_only=True)
class Discontinuity:
    reason: str
    certain: bool


def read_positions(catalog: Catalog) -> dict[int, ReadPosition]:
    """Where a timeline's partitions stand, from headers that listing it has already read."""
    tips: dict[int, Tip] = {}
    for header in filter(None, (entry.header for entry in catalog.objects)):
        for section in header.partitions:
            partition, known = section.partition, tips.get(section.partition)
            if section.epochs and (known is None or section.end > known.end):
                newest = section.timestamps[1] if section.timestamps else None
                tips[partition] = Tip(epoch=section.epochs[-1][0], end=section.end, newest=newest)
    # A snapshot may hold keys of a partition that has no stored batch.
    in_snapshots = furthest(catalog.pruned, *(entry.snapshot_ends for entry in catalog.snapshots))
    begun = tips.keys() | {span.partition for span in between(catalog.info.starts, in_snapshots)}
    return {
        partition: ReadPosition(offset=offset, tip=tips.get(partition), has_keys=partition in begun)
        for partition, offset in (dict.fromkeys(begun, 0) | dict(catalog.ends)).items()
    }


def offsets_of(places: dict[int, ReadPosition]) -> Offsets:
    return {partition: place.offset for partition, place in places.items()}


def check_floor(catalog: Catalog, log_starts: Offsets) -> Discontinuity | None:
    """Release 0.1.0 pruned by age alone. A floor cannot be lowered, so only a new timeline is whole again."""
    if floor_detail(catalog) == BY_AGE:
        for partition, start in sorted(log_starts.items()):
            if start < (floor := catalog.pruned.get(partition, 0)):
                span = Span(partition=partition, start=start, end=floor).describe(name_partition=True)
                return Discontinuity(
                    reason=f"retention has pruned {span}, which Kafka still holds", certain=True
                )
    return None


def check_leader_epoch(partition: int, tip: Tip, leader_epoch: int) -> Discontinuity | None:
    if not 0 <= leader_epoch < tip.epoch:
        return None
    reason = f"the leader epoch of partition {partition} fell from {tip.epoch} to {leader_epoch}"
    return Discontinuity(reason=reason, certain=False)


def check_epoch_end(partition: int, tip: Tip, found: EpochEnd, leader_epoch: int) -> Discontinuity | None:
    """`found` is the leader's answer about the tip's epoch."""
    if found.end < tip.end:
        reason = f"partition {partition} was truncated to offset {found.end}; the backup reaches {tip.end}"
        # For its own epoch, a server may answer with a high watermark that is yet to recover.
        return Discontinuity(reason=reason, certain=tip.epoch < leader_epoch)
    if found.epoch != tip.epoch:
        reason = f"partition {partition} lacks leader epoch {tip.epoch}, which wrote offset {tip.end - 1}"
        return Discontinuity(reason=reason, certain=True)
    return None


def check_log_end(partition: int, offset: int, log_end: int) -> Discontinuity | None:
    if log_end >= offset:
        return None
    reason = f"partition {partition} ends at offset {log_end}; the backup reaches {offset}"
    return Discontinuity(reason=reason, certain=False)


def check_batch_time(partition: int, tip: Tip, batch: BatchHeader) -> Discontinuity | None:
    """`batch` is the leader's first at or after the tip's last offset."""
    # The base timestamp of a compacted batch may be a delete horizon, which lies in the future.
    oldest = min(batch.base_timestamp, batch.max_timestamp)
    if tip.newest is None or batch.base_offset >= tip.end or oldest <= tip.newest:
        return None
    reason = f"offset {tip.end - 1} of partition {partition} was written anew; the topic was created again"
    return Discontinuity(reason=reason, certain=True)


def tombstone_seconds(setting: str | None) -> float:
    """How long a topic keeps tombstones, given its `delete.retention.ms`. Redpanda's -1 is for ever.

    A setting that cannot be read promises nothing.
    """
    try:
        milliseconds = int(setting or "")
    except ValueError:
        return 0.0
    return milliseconds / 1000 if milliseconds >= 0 else math.inf
