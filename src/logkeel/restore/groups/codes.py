"""The entries of a plan for consumer groups, and the sentence for each. docs/plans.md lists the codes."""

from enum import StrEnum, auto

from logkeel.restore import missing_records
from logkeel.restore.entries import Wording


class Edit(StrEnum):
    OFFSETS_CLAMPED = auto()


class Warn(StrEnum):
    PARTITIONS_ABSENT = auto()
    OFFSETS_DELETED = auto()
    EXCLUSION_UNMATCHED = auto()
    NEEDS_ORIGINAL_OFFSETS = auto()


class Refusal(StrEnum):
    GROUPS_LIVE = auto()
    TOPICS_ABSENT = auto()


WORDING: Wording = {
    **missing_records.WORDING,
    Edit.OFFSETS_CLAMPED: "Offsets that lie outside their partition's range, and are clamped to it: {count}.",
    Warn.PARTITIONS_ABSENT: "Left out: the cluster has no partition {partitions} of topic {topic}. Restore "
    "the topic, then run this again.",
    Warn.OFFSETS_DELETED: "Offsets on topic {topic} were deleted, the last at {timestamp:time}; an earlier "
    "--at has them.",
    Warn.EXCLUSION_UNMATCHED: "--exclude-group {pattern!r} matches no group; the backup has "
    "{similar:quoted}.",
    Warn.NEEDS_ORIGINAL_OFFSETS: "The offsets fit only topics whose records are at their original offsets.",
    Refusal.GROUPS_LIVE: "these groups have live members: {groups:quoted}. Stop their consumers and wait for "
    "their sessions to end, or leave them out with {options}; nothing was committed",
    Refusal.TOPICS_ABSENT: "the cluster lacks the partitions of {topics}; restore the topics first",
}
