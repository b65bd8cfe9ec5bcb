"""Which topics are tiered, and whether each can be seeded. No I/O.

Invariants:
- Every partition of a tiered topic gets a seed, or the topic is an obstacle and nothing is written.
- The rebuilt `__remote_log_metadata` tells only of seeds. So a broker never hears of a segment whose
  partition is empty, is left out or is made later, and cannot delete it.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from logkeel.formats.topics.context import TieredTopic
from logkeel.metadata.records.ids import Uuid
from logkeel.metadata.state.cluster import ClusterState, Topic
from logkeel.restore.cluster.cluster_state import grow, make_tiered
from logkeel.restore.cluster.codes import Edit, Warn
from logkeel.restore.cluster.notes import PlanEntries
from logkeel.restore.cluster.plan import ClusterRequest
from logkeel.restore.cluster.tiered.remote_records import METADATA_TOPIC, SegmentState, metadata_partition
from logkeel.restore.cluster.tiered.remote_segments import RemotePartition, RemoteSegments
from logkeel.restore.cluster.tiered.seeding import Seed, plan_seed
from logkeel.restore.cluster.topic_backups import ControllerCut
from logkeel.restore.entries import entry

_BUCKET_CURES = "With Aiven's plugin, --aiven-bucket finds its segments"


@dataclass(slots=True, kw_only=True)
class RemoteEvidence:
    """All that is known of the remote segments."""

    segments: RemoteSegments = field(default_factory=RemoteSegments)
    opened_at: int | None = None
    """When the timeline of the metadata topic's backup was. None if there is no such backup."""
    watched: Mapping[str, TieredTopic] = field(default_factory=dict)
    """The tiered topics that the daemon saw while it captured the metadata topic."""
    incomplete: set[int] = field(default_factory=set)
    """The partitions of the metadata topic that its backup lacks offsets of."""
    whole: set[int] = field(default_factory=set)
    """Those that it holds from offset 0 on."""
    bucket_read: bool = False

    def log_starts(self, name: str, topic_id: Uuid) -> Mapping[int, int] | None:
        watched = self.watched.get(name)
        return watched.log_starts if watched and watched.topic_id == topic_id else None


def define_tiered_topics(
    state: ClusterState,
    evidence: RemoteEvidence,
    moment: ControllerCut,
    request: ClusterRequest,
    notes: PlanEntries,
) -> set[str]:
    """Gives the state what the segments show to have happened after its end. Returns the adopted names."""
    by_topic: dict[tuple[str, Uuid], dict[int, RemotePartition]] = defaultdict(dict)
    for (topic_id, number), partition in evidence.segments.partitions.items():
        if any(each.state == SegmentState.COPY_FINISHED for each in partition.segments.values()):
            by_topic[partition.name, topic_id][number] = partition
    adopted = set()
    for (name, topic_id), partitions in sorted(by_topic.items(), key=lambda item: _last_upload(item[1])):
        newer = moment.is_latest and _last_upload(partitions) > moment.cut_timestamp
        count = max((*partitions, *(evidence.log_starts(name, topic_id) or ()))) + 1
        topic = state.topics.get(topic_id)
        if name in request.leave_out:
            notes.left_out.add(name)
        elif topic is None and name in request.adopt and (newer or name not in state.topic_ids):
            if name in state.topic_ids:
                state.remove_topic(state.topic_ids[name])
            grow(state, state.add_topic(name, topic_id), count)
            make_tiered(state, name)
            adopted.add(name)
            notes.edits.append(entry(Edit.TOPIC_ADOPTED, topic=name, partitions=count))
        elif topic is None and newer:
            what = "another topic of that name" if name in state.topic_ids else "no such topic"
            notes.obstacles[name] = (
                f"it is newer than the controller log's backup, which has {what}. --adopt {name} defines it "
                "from its segments, with default settings"
            )
        elif topic is None or not (newer or state.is_tiered(name)):
            notes.warnings.append(entry(Warn.SEGMENTS_OF_NO_TOPIC, topic=name, topic_id=topic_id))
        else:
            if not state.is_tiered(name):
                make_tiered(state, name)
                notes.edits.append(entry(Edit.TOPIC_TIERED, topic=name))
            if moment.is_latest and grow(state, topic, count):
                notes.edits.append(entry(Edit.TOPIC_GROWN, topic=name, partitions=count))
    return adopted


def obstacle(
    state: ClusterState, topic: Topic, evidence: RemoteEvidence, *, skip_damaged: bool
) -> str | None:
    metadata = state.topic_named(METADATA_TOPIC)
    if metadata is None:
        return (
            f"the cluster has no {METADATA_TOPIC}. Its brokers may keep the list of remote segments "
            "elsewhere, and would delete them all on finding the topic empty"
        )
    if evidence.bucket_read:
        return None
    if evidence.opened_at is None:
        return f"{METADATA_TOPIC} is not in the backup, so its remote segments are unknown. {_BUCKET_CURES}"
    homes = {metadata_partition(topic.id, number, len(metadata.partitions)) for number in topic.partitions}
    if homes & evidence.incomplete and not skip_damaged:
        return (
            f"the backup of {METADATA_TOPIC} lacks records that may be about it. {_BUCKET_CURES}; "
            "--skip-damaged does with those that are known"
        )
    heard_of = any((topic.id, number) in evidence.segments.partitions for number in topic.partitions)
    if not heard_of and evidence.log_starts(topic.name, topic.id) is None:
        return (
            f"it is newer than the backup of {METADATA_TOPIC}, so its remote segments are unknown. "
            f"{_BUCKET_CURES}"
        )
    return None


def seeds_of(
    topic: Topic,
    evidence: RemoteEvidence,
    at: int | None,
    starts: Mapping[int, int],
    limits: Mapping[int, int],
) -> dict[int, Seed]:
    """`starts` are the log starts in the topic's own backup. No segment reaches past its `limits`."""
    watched = evidence.log_starts(topic.name, topic.id) or {}
    seeds = {}
    for number in topic.partitions:
        known = evidence.segments.partitions.get((topic.id, number), RemotePartition(name=topic.name))
        seeds[number] = plan_seed(
            (each for each in known.segments.values() if each.end <= limits.get(number, each.end)),
            deleted_up_to=known.deleted_up_to,
            log_start=max(watched.get(number, 0), starts.get(number, 0)),
            missing=known.missing,
            at=at,
        )
    return seeds


def _last_upload(partitions: Mapping[int, RemotePartition]) -> int:
    return max(s.record.event_timestamp for each in partitions.values() for s in each.segments.values())
