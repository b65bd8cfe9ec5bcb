"""Whether a segment that only the bucket knows of belongs to the restored history. No I/O.

A restore deletes no remote segment, so the bucket keeps those that it left out, under the same topic id and
at offsets that were given out again. Every restore raises leader epochs by a margin, so a segment's epoch
tells on which side of one it was written.

Invariants:
- A segment that the backup of `__remote_log_metadata` tells of is never judged here.
- An older segment is left out only if that backup is whole, and began after the segment's upload did.
- Whatever is left out, or kept in doubt, is in the plan. Its epochs are passed all the same.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.cluster.codes import Warn
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC, metadata_partition
from logkeel.restore.cluster.tiered.remote_segments import Segment
from logkeel.restore.cluster.tiered.topics import RemoteEvidence
from logkeel.restore.cluster.topic_backups import ControllerCut
from logkeel.restore.entries import entry
from logkeel.restore.kraft.edits import LEADER_EPOCH_MARGIN

_RESTORE_APART = LEADER_EPOCH_MARGIN // 2
"""Less than the margin, for a restore counts from the last epoch that it knew, and a later one may exist."""


class _Lineage(Enum):
    OWN = auto()
    ABANDONED = auto()
    DOUBTFUL = auto()
    LATER = auto()


_WARNINGS = {
    _Lineage.ABANDONED: Warn.SEGMENTS_ABANDONED,
    _Lineage.DOUBTFUL: Warn.SEGMENTS_DOUBTFUL,
    _Lineage.LATER: Warn.SEGMENTS_OF_LATER_RESTORE,
}


def drop_other_histories(
    state: ClusterState,
    evidence: RemoteEvidence,
    found: Iterable[Segment],
    moment: ControllerCut,
    notes: PlanEntries,
) -> int:
    """Takes them out of the evidence, and returns their number. `found` are those that the backup lacks."""
    judged, dropped = defaultdict(list), 0
    for segment in found:
        owner, lineage = segment.record.segment.owner, _judge(segment, state, evidence, moment)
        judged[lineage].append(f"{owner.name}-{owner.partition}")
        if lineage in (_Lineage.ABANDONED, _Lineage.LATER):
            del evidence.segments.of(owner).segments[segment.id]
            dropped += 1
    notes.warnings += (
        entry(code, count=len(names), partitions=sorted(set(names)))
        for lineage, code in _WARNINGS.items()
        if (names := judged[lineage])
    )
    return dropped


def _judge(
    segment: Segment, state: ClusterState, evidence: RemoteEvidence, moment: ControllerCut
) -> _Lineage:
    owner = segment.record.segment.owner
    topic, metadata = state.topics.get(owner.topic_id), state.topic_named(METADATA_TOPIC)
    partition = topic.partitions.get(owner.partition) if topic else None
    if partition is None or metadata is None:
        return _Lineage.OWN
    ahead = segment.epochs[-1][0] - partition.leader_epoch
    if ahead >= _RESTORE_APART and not moment.is_latest:
        return _Lineage.LATER
    if ahead > -_RESTORE_APART:
        return _Lineage.OWN
    # A restored broker uploads old records too: those that it got from a backup, or still had on its disk.
    if evidence.opened_at is not None and segment.record.event_timestamp >= evidence.opened_at:
        return _Lineage.OWN
    home = metadata_partition(owner.topic_id, owner.partition, len(metadata.partitions))
    return _Lineage.ABANDONED if home in evidence.whole else _Lineage.DOUBTFUL
