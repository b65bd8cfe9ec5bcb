"""The entries of a plan for a topic, and the sentence for each. docs/reference/plan-codes.md lists them."""

from enum import StrEnum, auto

from logkeel.restore import missing_records, moment, schema_ids
from logkeel.restore.entries import Wording


class Edit(StrEnum):
    RECORD_SKIPPED = auto()
    ABORTED_LEFT_OUT = auto()
    UNFINISHED_LEFT_OUT = auto()
    FROM_EARLIER_RESTORE = auto()
    REPEATS_LEFT_OUT = auto()
    SETTING_REQUIRED = auto()
    SETTING_LEFT_OUT = auto()
    RETENTION_TIME_LIFTED = auto()
    RETENTION_SIZE_LIFTED = auto()
    MIN_ISR_LOWERED = auto()
    MESSAGE_LIMIT_RAISED = auto()


class Warn(StrEnum):
    UNDECIDED_LEFT_OUT = auto()
    NO_RECORDS = auto()
    NO_CONFIG = auto()
    OFFSETS_CHANGE = auto()
    OFFSETS_NEEDED = auto()
    NEEDS_ONE_PARTITION = auto()
    SETTING_OVERRULED = auto()
    RETENTION_TIME_SHORT = auto()
    RETENTION_SIZE_SMALL = auto()
    MIN_ISR_HIGH = auto()
    HOLDS_REFUSED = auto()
    REPEAT_WITH_TIMELINE = auto()
    CUT_ALONE = auto()


class Refusal(StrEnum):
    TOO_MANY_PARTITIONS = auto()
    TOPIC_NOT_EMPTY = auto()
    REPLICATION_FACTOR_DIFFERS = auto()
    TOO_FEW_BROKERS = auto()
    HOLES_UNFILLABLE = auto()
    TIMESTAMPS_OVERWRITTEN = auto()


_BECOMES = "{key} becomes {value}: with {old}, "
_WHEN_READY = ". Change it when you are ready."
_CHOSEN = "With {key}={value}, as you chose, "
_AGED = "Kafka would delete restored records within the hour"
_OVERSIZED = "Kafka would delete restored records at once"
_UNDERSIZED = "the topic has too few replicas"

WORDING: Wording = {
    **missing_records.WORDING,
    **moment.WORDING,
    **schema_ids.WORDING,
    Edit.RECORD_SKIPPED: "The record at offset {offset} is left out, as asked.",
    Edit.ABORTED_LEFT_OUT: "Records of aborted transactions are left out: {count}.",
    Edit.UNFINISHED_LEFT_OUT: "Records of transactions that are unfinished at that point are left out: "
    "{count}.",
    Edit.FROM_EARLIER_RESTORE: "The topic was emptied and restored in place, so the records are taken from "
    "that restore on: from offset {offset} of partition {partition}. An --at before it gives the earlier "
    "ones.",
    Edit.REPEATS_LEFT_OUT: "What an earlier restore wrote into the emptied topic repeats its records, and is "
    "left out.",
    Edit.SETTING_REQUIRED: "{key} becomes {value}, not {old}: {system} needs that.",
    Edit.SETTING_LEFT_OUT: "{key} is left out: {detail}",
    Edit.RETENTION_TIME_LIFTED: _BECOMES + _AGED + _WHEN_READY,
    Edit.RETENTION_SIZE_LIFTED: _BECOMES + _OVERSIZED + _WHEN_READY,
    Edit.MIN_ISR_LOWERED: _BECOMES + _UNDERSIZED + _WHEN_READY,
    Edit.MESSAGE_LIMIT_RAISED: "max.message.bytes is raised while larger records are written, and then put "
    "back.",
    Warn.UNDECIDED_LEFT_OUT: "Records of transactions whose outcome the backup lacks are left out: {count}.",
    Warn.NO_RECORDS: "There is no record to restore at that point; see --timeline and --at.",
    Warn.CUT_ALONE: "Transactions may span this topic and others. If those are lost too, name them all in "
    "one command: restored one by one, they can hold halves of transactions.",
    Warn.NO_CONFIG: "The backup holds no config of this topic, so the cluster's defaults apply.",
    Warn.OFFSETS_CHANGE: "The records get other offsets. `logkeel restore groups` translates those of "
    "consumer groups. For a reader that keeps its own, such as Flink, restore with --preserve-offsets, into "
    "a topic that has never had a record.",
    Warn.OFFSETS_NEEDED: "Offsets are not preserved, and {detail}.",
    Warn.NEEDS_ONE_PARTITION: "The backup has {count} partitions, and {system} must have one.",
    Warn.SETTING_OVERRULED: "You chose {key}={value}, and {system} needs {needed}.",
    Warn.RETENTION_TIME_SHORT: f"{_CHOSEN}{_AGED}.",
    Warn.RETENTION_SIZE_SMALL: f"{_CHOSEN}{_OVERSIZED}.",
    Warn.MIN_ISR_HIGH: f"{_CHOSEN}{_UNDERSIZED}.",
    Warn.HOLDS_REFUSED: "The restore does without changing {keys}: the cluster does not allow it.",
    Warn.REPEAT_WITH_TIMELINE: "If this is interrupted, run it again with --timeline {timeline}: a daemon "
    "opens another for the restored topic.",
    Refusal.TOO_MANY_PARTITIONS: "topic {topic} has {count} partitions and needs {needed}, or keys would go "
    "to other partitions than their earlier records. Delete it, or restore --as another name",
    Refusal.TOPIC_NOT_EMPTY: "{detail}. Only an empty topic, or an interrupted restore with the same "
    "options, is written to. Restore --as another name, or delete the topic if what it holds is not needed",
    Refusal.REPLICATION_FACTOR_DIFFERS: "topic {topic} exists with replication factor {factor}; delete it, "
    "or leave out --replication-factor",
    Refusal.TOO_FEW_BROKERS: "replication factor {factor} needs more brokers than the {brokers} that the "
    "cluster has up; start the others, or pass --replication-factor {brokers}",
    Refusal.HOLES_UNFILLABLE: "{count} offsets hold no record, and this cluster cannot leave an offset empty "
    "(it does not serve WriteTxnMarkers); pass --no-preserve-offsets",
    Refusal.TIMESTAMPS_OVERWRITTEN: "every record would get the present time, since message.timestamp.type "
    "is LogAppendTime and cannot be changed for the restore. Allow AlterConfigs on the topic, or pass "
    "--topic-config message.timestamp.type=CreateTime",
}
