"""What `prestart` and `recover` say, and the sentence for each. docs/reference/plan-codes.md lists them."""

from enum import StrEnum, auto

from logkeel.restore.cluster import codes as cluster
from logkeel.restore.entries import Wording
from logkeel.restore.kraft import codes as kraft


class Start(StrEnum):
    """Why the pre-start step lets Kafka start."""

    INTACT = auto()
    FIRST_BOOT = auto()
    QUORUM_LIVES = auto()
    PLAN = auto()


class Wait(StrEnum):
    """Why it does not. These are the values of the metric's label."""

    DIRECTORY_IN_USE = auto()
    STORE_FAILS = auto()
    NO_QUORUM = auto()
    NO_BACKUP = auto()
    QUORUM_FORMATTED = auto()
    MAJORITY_BEHIND = auto()
    RECOVERY_UNFINISHED = auto()
    REPLACING = auto()
    PLAN_FAILS = auto()
    ELECTING = auto()


class Found(StrEnum):
    """What `recover` takes to have happened."""

    QUORUM_HEALTHY = auto()
    NO_LEADER = auto()
    MAJORITY_LOST = auto()
    MAJORITY_INTACT = auto()
    LOGS_BEHIND_BACKUP = auto()
    FORMATTED = auto()
    TIMELINE_CHOSEN = auto()
    REWIND = auto()
    EVERY_DISK_LOST = auto()
    BROKERS_LOST = auto()
    BROKERS_UNSEEN = auto()
    BROKERS_SILENT = auto()
    PASSED_OVER = auto()
    REFILLED = auto()
    PARTITIONS_LOST = auto()
    TIERED_PARTITIONS_LOST = auto()
    RESUMED = auto()


class NodeState(StrEnum):
    RUNNING = auto()
    WAITING_EMPTY = auto()
    WAITING_WITH_DATA = auto()
    SILENT = auto()
    MUST_REPORT = auto()
    MUST_STOP = auto()
    MUST_RESTART = auto()
    LEFT_OUT = auto()
    WRITING = auto()
    STARTING = auto()
    ELECTS = auto()
    SERVING = auto()


_RECOVER = "Run `{command}` from any machine."

PRESTART_WORDING: Wording = {
    Start.INTACT: "the directory is intact",
    Start.FIRST_BOOT: "{store} has seen no cluster, so this is a first boot",
    Start.QUORUM_LIVES: "node {leader} leads the quorum, so this node gets back what others hold; no backup "
    "is used",
    Start.PLAN: "the directories were written from the recovery plan",
    Wait.DIRECTORY_IN_USE: "Kafka, or another pre-start step, is running on {path}. Stop it.",
    Wait.STORE_FAILS: "Without the store it cannot be told whether starting is safe: {error}",
    Wait.NO_QUORUM: f"This node is empty, and the backed-up cluster has no leader. {_RECOVER} It says what "
    "is lost. If the controllers are only slow to start, this ends by itself.",
    Wait.NO_BACKUP: "A cluster has run here, and the store holds no backup of its controllers. Check the "
    "store's URL. To begin a new cluster on purpose, run `{command} --start-empty`.",
    Wait.QUORUM_FORMATTED: "The quorum was formatted: its log is not the one that kraft timeline {timeline} "
    f"holds. {_RECOVER}",
    Wait.MAJORITY_BEHIND: "This voter is empty, and a majority of the voters without it has not yet been "
    "seen to hold offset {offset}. If this lasts, start the other controllers.",
    Wait.RECOVERY_UNFINISHED: f"A recovery is not finished, and may have records for this node. {_RECOVER}",
    Wait.REPLACING: f"With --replace, this node waits for a plan that names its log. {_RECOVER} To start "
    "Kafka on the log as it is, leave --replace out.",
    Wait.PLAN_FAILS: "The plan cannot be written, and is tried again: {error}",
    Wait.ELECTING: "This voter stays behind until every broker serves and no partition is held. If that "
    "takes long, `{command}` says why.",
}

WORDING: Wording = {
    **cluster.WORDING,
    kraft.Edit.HELD: "{count} partition(s) are held ({first}): they serve nothing until their brokers run, "
    "and their replicas have been compared.",
    kraft.Warn.TAIL_UNSEEN: "Broker {brokers} has not told what it knows, so what only it has of the "
    "time after the backup's end is lost, ACLs too. It will set the partitions of a newer topic aside, as "
    "`-stray`. `logkeel prestart --replace` on it, before you confirm, prevents that.",
    kraft.Warn.NOT_LEARNABLE: "Running brokers do not tell of changed passwords, delegation tokens, "
    "reassignments in progress or their own restarts. Any after the backup's end are lost, unless a stopped "
    "broker reports its log with `logkeel prestart --replace`.",
    kraft.Warn.MAYBE_SET_ASIDE: "A formatted quorum has run. If broker {brokers} was started under it, its "
    "partitions stay held until `logkeel prestart --replace` has run on it.",
    Found.QUORUM_HEALTHY: "The quorum lives: node {leader} leads it in epoch {epoch}. No backup is needed.",
    Found.NO_LEADER: "The quorum has no leader, and it is not yet known what is lost. Start every controller "
    "that has its disk: with a majority of them, no backup is needed.",
    Found.MAJORITY_LOST: "The quorum is lost: voter {empty} of {voters} has no log of this cluster left.",
    Found.MAJORITY_INTACT: "Nothing is lost: voter {intact} has its log, and that is a majority. Start them "
    "without --replace. If Kafka dies on a record, pass --drop-offset.",
    Found.LOGS_BEHIND_BACKUP: "The log of voter {voters} ends before the backup does, as on a disk that was "
    "put back from an old copy.",
    Found.FORMATTED: "The controllers were formatted, and began an empty cluster with the old one's id. "
    "Restart no broker while they run: it would set its partitions aside.",
    Found.TIMELINE_CHOSEN: "Of the backup's timelines, {timeline} is restored, because {reason}.",
    Found.REWIND: "You have asked for another state than the latest. That stops the whole cluster; "
    "while it runs, only --dry-run shows the plan.",
    Found.EVERY_DISK_LOST: "Every broker has lost its partitions, so the whole cluster comes from the "
    "backup.",
    Found.BROKERS_LOST: "Broker {brokers} has lost its partitions. Each keeps its fullest replica.",
    Found.BROKERS_UNSEEN: "Broker {brokers} is silent, as one is that restarts without a quorum. Its disk "
    "may know of topics, ACLs and passwords that are newer than the backup. --without-reports goes on "
    "without that.",
    Found.BROKERS_SILENT: "Broker {brokers} is silent, and is not asked to report. Its partitions are "
    "compared once it runs.",
    Found.PASSED_OVER: "Node {nodes} is not waited for. What only it holds is lost.",
    Found.REFILLED: "{partitions:#} partition(s) have no replica left, and come from their topic's backup: "
    "{partitions}. Their offsets then leap by {leap}, so that no reader skips a new record.",
    Found.PARTITIONS_LOST: "{partitions:#} partition(s) have no replica left and no backup, and start empty. "
    "Their records are LOST: {partitions}.",
    Found.TIERED_PARTITIONS_LOST: "{partitions:#} tiered partition(s) have no replica left: {partitions}. "
    "They stay held, since an empty leader deletes the tiered data.",
    Found.RESUMED: "The recovery that was planned {made:time} is not finished, and goes on.",
}

NODE_WORDING: Wording = {
    NodeState.RUNNING: "runs, and can stay up",
    NodeState.WAITING_EMPTY: "waits, with an empty disk",
    NodeState.WAITING_WITH_DATA: "waits, and has reported what it holds",
    NodeState.SILENT: "is silent",
    NodeState.MUST_REPORT: "MUST REPORT: run the command below there",
    NodeState.MUST_STOP: "RUNS, and must stop: run the command below there",
    NodeState.MUST_RESTART: "MUST BE RESTARTED, once the controllers run",
    NodeState.LEFT_OUT: "is not waited for",
    NodeState.WRITING: "writes its directories",
    NodeState.STARTING: "is written; Kafka must now start",
    NodeState.ELECTS: "stays behind to elect leaders",
    NodeState.SERVING: "serves",
}
