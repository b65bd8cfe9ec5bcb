"""What `__remote_log_metadata` says is in the bucket. No I/O.

Memory grows with the segments that exist, as in a broker, and not with those that were ever deleted.
"""

from dataclasses import dataclass, field, replace

from logkeel.archive.objects.runs import Epochs
from logkeel.errors import MalformedData
from logkeel.metadata.records.ids import Uuid
from logkeel.restore.cluster.tiered.remote_records import (
    PartitionDeleteRecord,
    RemoteRecord,
    SegmentRecord,
    SegmentState,
    TieredPartition,
    UpdateRecord,
    encode_remote,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    record: SegmentRecord
    state: int = SegmentState.COPY_STARTED
    finish: UpdateRecord | None = None

    @property
    def id(self) -> Uuid:
        return self.record.segment.id

    @property
    def start(self) -> int:
        return self.record.start_offset

    @property
    def end(self) -> int:
        return self.record.last_offset + 1

    @property
    def epochs(self) -> Epochs:
        """Those that have offsets in it. The first is taken to begin where the segment does."""
        rows = sorted((entry.epoch, max(entry.offset, self.start)) for entry in self.record.epochs)
        ends = [*(first for _, first in rows[1:]), self.end]
        held = [row for row, end in zip(rows, ends, strict=True) if row[1] < min(end, self.end)] or rows[-1:]
        return ((held[0][0], self.start), *held[1:])

    @property
    def custom_metadata(self) -> bytes | None:
        return self.finish.custom_metadata if self.finish else None

    def announcement(self, end: int) -> tuple[bytes, bytes]:
        """The two records that make a broker serve it, for the offsets up to `end`."""
        record = replace(self.record, last_offset=end - 1)
        finish = self.finish or UpdateRecord(
            segment=record.segment,
            broker_id=record.broker_id,
            event_timestamp=record.event_timestamp,
            state=SegmentState.COPY_FINISHED,
        )
        return encode_remote(record), encode_remote(finish)


@dataclass(slots=True, kw_only=True)
class RemotePartition:
    name: str
    segments: dict[Uuid, Segment] = field(default_factory=dict)
    deleted_up_to: dict[int, int] = field(default_factory=dict)
    """By their last epoch: the highest end of the whole segments that Kafka has set out to delete."""
    highest_epoch: int = -1
    missing: set[Uuid] = field(default_factory=set)
    """Segments that the bucket does not hold."""

    def add(self, segment: Segment) -> None:
        record = segment.record
        if not record.epochs or not 0 <= record.start_offset <= record.last_offset:
            raise MalformedData("it describes a segment without offsets or leader epochs")
        self.segments[segment.id] = segment
        self.highest_epoch = max(self.highest_epoch, *(entry.epoch for entry in record.epochs))

    def note_deleted(self, segment: Segment) -> None:
        epoch = segment.epochs[-1][0]
        self.deleted_up_to[epoch] = max(segment.end, self.deleted_up_to.get(epoch, 0))


class RemoteSegments:
    """Is shown every record of the topic, in each of its partitions' order."""

    def __init__(self) -> None:
        self.partitions: dict[tuple[Uuid, int], RemotePartition] = {}

    def of(self, owner: TieredPartition) -> RemotePartition:
        return self.partitions.setdefault((owner.topic_id, owner.partition), RemotePartition(name=owner.name))

    def observe(self, record: RemoteRecord) -> None:
        if isinstance(record, PartitionDeleteRecord):
            self.partitions.pop((record.owner.topic_id, record.owner.partition), None)
            return
        partition = self.of(record.segment.owner)
        segment = partition.segments.get(record.segment.id)
        if segment is None:
            # For an update to a segment that it does not know, a broker only logs an error.
            if isinstance(record, SegmentRecord) and record.state == SegmentState.COPY_STARTED:
                partition.add(Segment(record=record))
            return
        if isinstance(record, UpdateRecord) and _may_follow(segment.state, record.state):
            if record.state == SegmentState.COPY_FINISHED:
                segment = replace(segment, finish=record)
            elif segment.state == SegmentState.COPY_FINISHED:
                partition.note_deleted(segment)
            segment = replace(segment, state=record.state)
        if segment.state == SegmentState.DELETE_FINISHED:
            del partition.segments[segment.id]
        else:
            partition.segments[segment.id] = segment


def _may_follow(state: int, target: int) -> bool:
    """Kafka drops any other change of state."""
    return target == state + 1 or (state, target) == (SegmentState.COPY_STARTED, SegmentState.DELETE_STARTED)
