"""The entries of a plan for groups, and the sentence for each. docs/reference/plan-codes.md lists them."""

from enum import StrEnum, auto

from logkeel.restore import missing_records, moment
from logkeel.restore.entries import Wording


class Edit(StrEnum):
    OFFSETS_TRANSLATED = auto()
    OFFSETS_CLAMPED = auto()


class Warn(StrEnum):
    PARTITIONS_ABSENT = auto()
    OFFSETS_DELETED = auto()
    EXCLUSION_UNMATCHED = auto()
    TOPIC_ENDS_EARLY = auto()


class Refusal(StrEnum):
    GROUPS_LIVE = auto()
    TOPICS_ABSENT = auto()
    TOPIC_NOT_BACKED_UP = auto()
    TOPIC_NEWER = auto()
    RECORDS_DIFFER = auto()
    TIMELINE_UNCLEAR = auto()
    OUTPUT_OUT_OF_STEP = auto()


_WAYS_OUT = (
    "Pass --exclude-topic {topic} to leave it out, or --same-offsets {topic} if you know that its records "
    "are at their original offsets"
)

WORDING: Wording = {
    **missing_records.WORDING,
    **moment.WORDING,
    Edit.OFFSETS_TRANSLATED: "The records of topic {topic} have other offsets than they had, and commits "
    "follow their records: {count}.",
    Edit.OFFSETS_CLAMPED: "Offsets that lie outside their partition's range, and are clamped to it: {count}.",
    Warn.PARTITIONS_ABSENT: "Left out: the cluster has no partition {partitions} of topic {topic}. Restore "
    "the topic, then run this again.",
    Warn.OFFSETS_DELETED: "Offsets on topic {topic} were deleted, the last at {timestamp:time}; an earlier "
    "--at has them.",
    Warn.EXCLUSION_UNMATCHED: "--exclude-group {pattern!r} matches no group; the backup has "
    "{similar:quoted}.",
    Warn.TOPIC_ENDS_EARLY: "Topic {topic} ends before commits on it, so those groups will pass over all that "
    "it holds. If it was restored with --at, give the same here. If it is yet to be restored, run this again "
    "afterwards.",
    Refusal.OUTPUT_OUT_OF_STEP: "topic {topic} was restored to another moment than the commits of "
    "{groups:quoted}, whose transactions wrote it: input would be skipped, or processed twice. Give this "
    "command the --at and --go-back that `restore topic` had. Or delete the restored topics, and restore "
    "them in one command with this one's. --ignore-outputs commits all the same",
    Refusal.GROUPS_LIVE: "these groups have live members: {groups:quoted}. Stop their consumers and wait for "
    "their sessions to end, or leave them out with {options}; nothing was committed",
    Refusal.TOPICS_ABSENT: "the cluster lacks the partitions of {topics}; restore the topics first. For one "
    "that has another name now, add --as OLD=NEW",
    Refusal.TOPIC_NOT_BACKED_UP: "topic {topic} is not the one that the offsets were committed on, and "
    f"there is no backup of that one to translate them by. {_WAYS_OUT}",
    Refusal.TOPIC_NEWER: "topic {topic} seems to have been created again: its first records are newer than "
    f"the commits that are past them. {_WAYS_OUT}",
    Refusal.RECORDS_DIFFER: "partition {partitions} of topic {target} holds other records than timeline "
    "{timeline} of topics/{topic}, so the offsets cannot be translated. Restore the topic first, or name "
    f"another timeline with --topic-timeline {{topic}}=N. {_WAYS_OUT}",
    Refusal.TIMELINE_UNCLEAR: "topic {topic} was created again about when these offsets were committed. Pass "
    "an --at before that, or name the timeline that they were committed on with --topic-timeline {topic}=N: "
    f"it has {{timelines}}. {_WAYS_OUT}",
}
