"""Which committed offsets do not fit the restored partitions. No I/O.

A group that is ahead of a partition's end would skip the next records that are written there.
"""

from collections.abc import Mapping
from dataclasses import replace

from logkeel.formats.topics.consumer_offsets import Commit, CommitKey
from logkeel.metadata.state.cluster import ClusterState


def corrections(
    commits: Mapping[CommitKey, Commit], state: ClusterState, ends: Mapping[tuple[str, int], int]
) -> dict[CommitKey, Commit | None]:
    """None deletes the offset of a partition that does not return. One that `ends` lacks is empty."""
    changes: dict[CommitKey, Commit | None] = {}
    for key, commit in sorted(commits.items()):
        topic = state.topic_named(key.topic)
        if topic is None or key.partition not in topic.partitions:
            changes[key] = None
        elif commit.offset > (end := ends.get((key.topic, key.partition), 0)):
            changes[key] = moved_to(commit, end)
    return changes


def moved_to(commit: Commit, offset: int) -> Commit:
    """The old epoch would make the consumer report a truncation, and the old topic id be refused."""
    return replace(commit, offset=offset, leader_epoch=-1, tags=())
