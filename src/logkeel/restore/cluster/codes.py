"""What a cluster's plan says beyond the controllers' entries. docs/reference/plan-codes.md lists them."""

from enum import StrEnum, auto

from logkeel.formats.topics.context import REMOTE_LOG_METADATA as METADATA_TOPIC
from logkeel.restore import moment, schema_ids
from logkeel.restore.entries import Wording
from logkeel.restore.kraft import codes


class Edit(StrEnum):
    TOPIC_DEFINED = auto()
    TOPIC_GROWN = auto()
    TOPIC_ADOPTED = auto()
    TOPIC_TIERED = auto()
    LEFT_OUT = auto()
    SEGMENTS_FOUND = auto()
    TRANSACTIONS_ABORTED = auto()
    RETENTION_SUSPENDED = auto()
    OFFSETS_MOVED_BACK = auto()
    OFFSETS_DELETED = auto()
    SHARE_OFFSETS_MOVED_BACK = auto()
    CONNECTOR_RESET = auto()
    APPLICATION_RESET = auto()


class Warn(StrEnum):
    NO_COMMON_MOMENT = auto()
    TOPICS_UNKNOWN = auto()
    TOPIC_TIMELINE_UNREADABLE = auto()
    NAMESAKE_NOT_RESTORED = auto()
    TOPIC_TIMELINE_PASSED_OVER = auto()
    RECORDS_LACKING = auto()
    TOPIC_TAIL_DAMAGED = auto()
    UNDECIDED_LEFT_OUT = auto()
    SHARE_OFFSETS_STALE = auto()
    SHARE_OFFSETS_LOST = auto()
    CONNECTOR_KEPT = auto()
    DELETED_CONNECTOR_KEPT = auto()
    APPLICATION_KEPT = auto()
    APPLICATION_STARTS_EMPTY = auto()
    LATER_UPLOADS_UNUSED = auto()
    REMOTE_METADATA_INCOMPLETE = auto()
    LATER_SEGMENTS_UNUSED = auto()
    MANIFESTS_PASSED_OVER = auto()
    SEGMENTS_OF_NO_TOPIC = auto()
    SEGMENTS_ABANDONED = auto()
    SEGMENTS_DOUBTFUL = auto()
    SEGMENTS_OF_LATER_RESTORE = auto()
    SEGMENT_UNREADABLE = auto()
    BACKUP_CONTRADICTS_SEGMENTS = auto()
    OFFSETS_IN_NO_SEGMENT = auto()
    ABORTED_MAY_RETURN = auto()


class Refusal(StrEnum):
    CONNECTOR_AHEAD = auto()
    CONNECTOR_TOPICS_UNKNOWN = auto()
    APPLICATION_AHEAD = auto()


_RESEND = "Add --reset-offsets {argument} to have it send everything again, or --keep-offsets {argument}."
_LOCAL_STATE = "Delete its state.dir on every host before it starts."
_SEGMENTS = "{count} remote segment(s) of {partitions:5}"
_RESET = "Before their consumers start, set them with `kafka-share-groups.sh --reset-offsets`."

WORDING: Wording = {
    **codes.WORDING,
    **moment.WORDING,
    **schema_ids.WORDING,
    Refusal.CONNECTOR_AHEAD: "connector {connector!r} would never send again what it wrote to {topics}, "
    f"which does not return whole. {_RESEND}",
    Refusal.CONNECTOR_TOPICS_UNKNOWN: "connector {connector!r} has offsets in {offsets_topic}, and no status "
    f"topic in the backup tells what it wrote. It would never send again what does not return. {_RESEND}",
    Refusal.APPLICATION_AHEAD: "Streams application {application!r} would go on from its offsets without "
    "{topics}, which does not return whole. Add --reset-offsets {argument} to have it process its input "
    "again, and repeat its output, or --keep-offsets {argument}.",
    Edit.TOPIC_DEFINED: "Topic {topic} is newer than the controller log's backup, and is defined from its "
    "own.",
    Edit.TOPIC_GROWN: "Topic {topic} grows to the {partitions} partitions that its records show.",
    Edit.TOPIC_ADOPTED: "Topic {topic} is adopted with {partitions} partition(s). Its other settings are not "
    "known.",
    Edit.TOPIC_TIERED: "Topic {topic} became tiered after the controller log's backup ends.",
    Edit.LEFT_OUT: "Left out: {topics}. Any remote segments stay, unused.",
    Edit.SEGMENTS_FOUND: "{count} remote segment(s) that the backup lacks were found in {bucket}.",
    Edit.TRANSACTIONS_ABORTED: "{count} open transaction(s) in {topic} are aborted.",
    Edit.RETENTION_SUSPENDED: "Retention is off for tiered topics until you put it back.",
    Edit.OFFSETS_MOVED_BACK: "{offsets:#} group offset(s) move back to the end: {offsets:5}.",
    Edit.SHARE_OFFSETS_MOVED_BACK: "{offsets:#} share group offset(s) move back to the end: {offsets:5}.",
    Edit.CONNECTOR_RESET: "Connector {connector!r} is reset: its offsets in {offsets_topic} are deleted, so "
    "it starts as a new one does.",
    Edit.APPLICATION_RESET: "Streams application {application!r} is reset to the start of its input, with "
    f"nothing in {{topics}}. {_LOCAL_STATE}",
    Edit.OFFSETS_DELETED: "{count} group offset(s) on partitions that do not return are deleted.",
    Warn.NO_COMMON_MOMENT: "Outside transactions, each topic is restored to its own end, so of two writes to "
    "different topics only the later may return. --at TIME cuts those at one moment too.",
    Warn.CONNECTOR_KEPT: "Connector {connector!r} keeps its offsets in {offsets_topic}, as asked: what it "
    "had sent, and does not return, is lost.",
    Warn.DELETED_CONNECTOR_KEPT: "Connector {connector!r} no longer exists, and keeps its offsets in "
    "{offsets_topic}. One of that name would go on from there.",
    Warn.APPLICATION_KEPT: "Streams application {application!r} keeps its offsets, as asked, and goes on "
    f"without what {{topics}} held. {_LOCAL_STATE}",
    Warn.APPLICATION_STARTS_EMPTY: "Streams application {application!r} starts with empty stores: neither "
    f"{{topics}} nor any input that it had read returns. {_LOCAL_STATE}",
    Warn.TOPICS_UNKNOWN: "Backed up, but unknown to the controller log at this point, and so not restored: "
    "{topics}. `logkeel restore topic` can produce them into the running cluster.",
    Warn.TOPIC_TIMELINE_UNREADABLE: "{topic}: GAP: {folder} is unreadable, and is passed over.",
    Warn.NAMESAKE_NOT_RESTORED: "topics/{topic} timeline {timeline} is of another topic with that name, and "
    "is not restored. `logkeel restore topic` can produce it into the running cluster.",
    Warn.TOPIC_TIMELINE_PASSED_OVER: "topics/{topic} timeline {timeline} is passed over: it ends before the "
    "controllers' timeline begins. If the later one is the accident, add --topic-timeline "
    "{topic}={timeline}.",
    Warn.RECORDS_LACKING: "{topic}: {detail}",
    Warn.TOPIC_TAIL_DAMAGED: "{topic}: GAP: the last objects of its backup are damaged.",
    Warn.UNDECIDED_LEFT_OUT: "{topic}: {count} record(s) of transactions whose outcome the backup lacks are "
    "left out.",
    Warn.SHARE_OFFSETS_STALE: "Share groups' offsets are not moved back, since {detail}. A group that is "
    f"past a partition's end skips the next records there. {_RESET}",
    Warn.SHARE_OFFSETS_LOST: "Share groups' offsets are lost, since {topic} is not in the backup, and a "
    f"group may fail every fetch. {_RESET}",
    Warn.LATER_UPLOADS_UNUSED: "The last change to the remote segments was captured {captured:time}. Any "
    "later upload stays in the bucket unused, and its offsets are given out again.",
    Warn.REMOTE_METADATA_INCOMPLETE: f"GAP: the backup of {METADATA_TOPIC} lacks records. Uploads that they "
    "told of stay unused too, and reads fail at segments whose deletion they told of.",
    Warn.LATER_SEGMENTS_UNUSED: "Remote segments with later records stay in the bucket, unused.",
    Warn.MANIFESTS_PASSED_OVER: "{count} manifest(s) of {topic} are passed over, such as {example}.",
    Warn.SEGMENTS_OF_NO_TOPIC: "The remote segments of {topic} ({topic_id}) are of no tiered topic at this "
    "point. They stay in the bucket, unused.",
    Warn.SEGMENTS_ABANDONED: f"{_SEGMENTS} precede an earlier restore, and the backup of {METADATA_TOPIC} "
    "since then does not tell of them. They were left out then, and stay in the bucket, unused.",
    Warn.SEGMENTS_DOUBTFUL: f"{_SEGMENTS} precede an earlier restore. If that left some out, they may return "
    f"now: only a whole backup of {METADATA_TOPIC} since then would tell.",
    Warn.SEGMENTS_OF_LATER_RESTORE: f"{_SEGMENTS} are of a cluster that was restored after this point. They "
    "stay in the bucket, unused.",
    Warn.SEGMENT_UNREADABLE: "The last remote segment of {partition} cannot be read: {reason}.",
    Warn.BACKUP_CONTRADICTS_SEGMENTS: "The backup of {partition} contradicts its remote segments, and is not "
    "used.",
    Warn.OFFSETS_IN_NO_SEGMENT: "No segment holds offsets {spans:5} of {partition}. Consumers pass over "
    "them.",
    Warn.ABORTED_MAY_RETURN: "At risk: read_committed may return aborted records of {partitions}, if a "
    "transaction's records were uploaded and its marker is lost. With Aiven's plugin, --aiven-bucket and "
    "--aiven-key close that hole at the log's end.",
}
