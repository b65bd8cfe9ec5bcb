"""The entries of a plan for controllers, and their sentences. docs/reference/plan-codes.md lists them."""

from enum import StrEnum, auto

from logkeel.restore.entries import Wording


class Seen(StrEnum):
    """Evidence."""

    BROKER_ASKED = auto()
    BROKER_AHEAD = auto()
    BROKER_OF_OTHER_HISTORY = auto()
    LOG_MATCHES = auto()
    LOG_UNPROVEN = auto()
    LOG_ABANDONED = auto()
    LOG_RESTORED = auto()
    LOG_OF_OTHER_HISTORY = auto()
    LOG_UNREADABLE = auto()
    NO_LOG = auto()


class Edit(StrEnum):
    LEARNED = auto()
    UNDONE = auto()
    DROPPED = auto()
    PLACEMENT_KEPT = auto()
    TIERING_KEPT = auto()
    ADOPTED = auto()
    ADOPTED_OVER_NAMESAKE = auto()
    ADOPTED_WITHOUT_CONFIGS = auto()
    ADOPTED_IN_PART = auto()
    EPOCHS_RAISED = auto()
    LEADERS_KEPT = auto()
    HELD = auto()
    REASSIGNMENTS_ENDED = auto()
    PRODUCER_IDS_RAISED = auto()
    DIRECTORIES_UNASSIGNED = auto()
    START_EMPTY = auto()


class Warn(StrEnum):
    OLDER_START = auto()
    GAP_CROSSED = auto()
    STATE_FROM_SALVAGE = auto()
    UNKNOWN_FIELDS = auto()
    OPEN_TRANSACTION = auto()
    UNDONE_INCOMPLETE = auto()
    OBJECT_DAMAGED = auto()
    TIMELINE_UNREPLAYABLE = auto()
    TIMELINE_UNREADABLE = auto()
    FORMATTED_TIMELINE = auto()
    TAIL_UNSEEN = auto()
    NOT_LEARNABLE = auto()
    USERS_NOT_LEARNED = auto()
    CONFIGS_NOT_LEARNED = auto()
    DELETED_TOPICS_EMPTY = auto()
    REVOCATIONS_UNDONE = auto()
    MAYBE_SET_ASIDE = auto()
    STRAYS_DELETED = auto()
    VOTERS_UNKNOWN = auto()
    BACKUP_GREW = auto()
    LATE_NODE = auto()
    ALREADY_RAN = auto()
    PLAN_REPLACED = auto()


class Stop(StrEnum):
    """Why brokers must be stopped first: those that the entry names, or else all."""

    RECORD_DROPPED = auto()
    CHANGES_UNDONE = auto()
    SNAPSHOTS_PASSED_OVER = auto()
    RECORDS_UNREADABLE = auto()
    NEWER_TIMELINE = auto()
    OTHER_HISTORY = auto()
    DIRECTORIES_ADOPTED = auto()
    DIRECTORIES_TO_RENAME = auto()
    WOULD_DELETE = auto()
    LOG_WENT_ON = auto()
    DISKS_REPLACED = auto()


class Restart(StrEnum):
    """Why running brokers must be restarted once the controllers are back."""

    REGISTRATION_LOST = auto()
    VOTERS_CHANGED = auto()


class Refusal(StrEnum):
    QUORUM_ALIVE = auto()
    QUORUM_FORMATTED = auto()
    CONTROLLER_RUNNING = auto()
    BROKERS_RUNNING = auto()
    BROKERS_AHEAD = auto()
    OTHER_CLUSTER = auto()
    PLAN_OVERTAKEN = auto()
    PLAN_SPENT = auto()
    PLAN_SUPERSEDED = auto()
    PLAN_EXISTS = auto()
    CONTROLLERS_NOT_ASKED = auto()
    BROKERS_NOT_ASKED = auto()


_LOG = "node {node}, {path}: its metadata log"
_NEW_PLAN = "make a new plan in another file"

WORDING: Wording = {
    Seen.BROKER_ASKED: "broker {broker} runs, with {replicas} replica(s), and has applied nothing that the "
    "backup lacks",
    Seen.BROKER_AHEAD: "broker {broker} runs, with {replicas} replica(s), and has applied {ahead} offsets "
    "more",
    Seen.BROKER_OF_OTHER_HISTORY: "broker {broker} runs, and follows another history than this timeline's",
    Seen.LOG_MATCHES: f"{_LOG} matches the backup, and adds {{ahead}} offsets",
    Seen.LOG_UNPROVEN: f"{_LOG} adds {{ahead}} offsets; it shares no batch with the backup, so only cluster "
    "id and epochs were compared",
    Seen.LOG_ABANDONED: f"{_LOG} ends in records that were never committed, and is not used",
    Seen.LOG_RESTORED: f"{_LOG} was replaced by another restore, and is not used",
    Seen.LOG_OF_OTHER_HISTORY: f"{_LOG} is of another history, as after a format, and is not used. Its "
    "partitions are",
    Seen.LOG_UNREADABLE: f"{_LOG} is unreadable from offset {{offset}} on ({{fault}})",
    Seen.NO_LOG: "node {node}, {path}: {replicas} partition directories, no metadata log",
    Edit.LEARNED: "{change}",
    Edit.UNDONE: "{change}",
    Edit.DROPPED: "Dropped: {record}.",
    Edit.PLACEMENT_KEPT: "{count} partition(s) were reassigned after the cut, and stay where their data now "
    "is.",
    Edit.TIERING_KEPT: "Topic {topic} became tiered after the cut, and its older records may be only in the "
    "bucket. So it gets {configs}.",
    Edit.ADOPTED: "Topic {topic} is adopted, with {partitions} partition(s).",
    Edit.ADOPTED_OVER_NAMESAKE: "It takes the place of the earlier topic {topic} ({replaced_id}).",
    Edit.ADOPTED_WITHOUT_CONFIGS: "The configs of {topic} are unknown, so it gets {configs}.",
    Edit.ADOPTED_IN_PART: "No disk holds partitions {numbers} of {topic}, which start empty.",
    Edit.EPOCHS_RAISED: "Leader and partition epochs rise by {by}.",
    Edit.LEADERS_KEPT: "{count} partition(s) keep their leader, which was seen to have the fullest replica.",
    Edit.HELD: "{count} partition(s) are held ({first}): they have no leader, and serve nothing, until "
    "`--finish` has compared their replicas.",
    Edit.REASSIGNMENTS_ENDED: "The reassignment of {partitions:5} ends where it stood, with old and new "
    "replicas. Run it again afterwards.",
    Edit.PRODUCER_IDS_RAISED: "Producer ids go on from {next}.",
    Edit.DIRECTORIES_UNASSIGNED: "Broker {brokers} will report anew which directory holds each replica.",
    Edit.START_EMPTY: "Partitions with no replica but on an empty broker start empty, in topic {topics}.",
    Warn.OLDER_START: "An older start was needed: {reason}.",
    Warn.GAP_CROSSED: "The backup lacks offsets {first} to {last}. A later snapshot holds their effect.",
    Warn.STATE_FROM_SALVAGE: "The state comes from a snapshot in {path}, not from the backup.",
    Warn.UNKNOWN_FIELDS: "A {record} (first at offset {offset}) has fields that this logkeel does not know, "
    "and whatever they changed is not restored. A newer logkeel may know them.",
    Warn.OPEN_TRANSACTION: "The metadata transaction that began at offset {offset} had not ended at the cut. "
    "Nothing of it is restored.",
    Warn.UNDONE_INCOMPLETE: "Part of what followed the cut cannot be read, so the list of what is undone is "
    "short.",
    Warn.OBJECT_DAMAGED: "{key} is damaged, and the restore does without it.",
    Warn.TIMELINE_UNREPLAYABLE: "kraft timeline {timeline} cannot be replayed, so its leader epochs are "
    "unknown.",
    Warn.TIMELINE_UNREADABLE: "{folder} is unreadable, so the leap is made longer for it.",
    Warn.FORMATTED_TIMELINE: "kraft timeline {timeline} is of a quorum that was formatted, and has none of "
    "the topics of timeline {before}. If that was an accident, restore with --timeline {before}.",
    Warn.TAIL_UNSEEN: "Broker {brokers} was neither asked nor salvaged, so what only it knows of the time "
    "after the backup's end is lost. It will set the partitions of a newer topic aside, as `-stray`. "
    "--salvage with its log directories prevents that.",
    Warn.NOT_LEARNABLE: "Brokers do not tell of changed passwords, delegation tokens, reassignments in "
    "progress or their own restarts. Any after the backup's end are lost, unless --salvage reads a broker's "
    "metadata log.",
    Warn.USERS_NOT_LEARNED: "Set the SCRAM password of {users} again: it is newer than the backup.",
    Warn.CONFIGS_NOT_LEARNED: "Set {configs} again: it is newer than the backup, and brokers hide its value.",
    Warn.DELETED_TOPICS_EMPTY: "The records of a deleted topic do not return. Brokers have erased them, so "
    "{topics} will exist again, empty.",
    Warn.REVOCATIONS_UNDONE: "Rewinding also revives credentials and ACLs that were revoked, and older "
    "retention limits.",
    Warn.MAYBE_SET_ASIDE: "A formatted quorum has run. If broker {brokers} was started under it, its "
    "partitions are renamed to `-stray`, and they stay held until they are renamed back. --salvage with its "
    "log directories prints the renames.",
    Warn.STRAYS_DELETED: "Brokers older than Kafka 3.7 DELETE stray directories. Adopt them, or move them "
    "away.",
    Warn.VOTERS_UNKNOWN: "The backup does not name the voters: restore each one in controller.quorum.voters.",
    Warn.BACKUP_GREW: "The backup has grown to offset {end} since the plan was made, and the plan leaves "
    "that out. If an old controller is still running, stop it and make a new plan.",
    Warn.LATE_NODE: "The restored quorum is running. Go on only if this node has never been started in it. "
    "If it has, and lost its disk since, it needs no backup.",
    Warn.ALREADY_RAN: "The quorum that this plan restored has already run, as kraft timeline {timeline}. Go "
    "on only if it is still running, and this node has never been started.",
    Warn.PLAN_REPLACED: "This plan replaces the one made {made:time} on {host}. Restore every node again "
    "that was restored from that one.",
    Stop.RECORD_DROPPED: "A record is dropped, and brokers have met it.",
    Stop.CHANGES_UNDONE: "Changes that brokers have applied are undone.",
    Stop.SNAPSHOTS_PASSED_OVER: "Newer snapshots are passed over, and brokers may have loaded one that "
    "differs.",
    Stop.RECORDS_UNREADABLE: "Some records could not be read, and brokers may have applied them.",
    Stop.NEWER_TIMELINE: "This cluster id has a newer timeline, which brokers may have followed.",
    Stop.OTHER_HISTORY: "Broker {brokers} follows a formatted quorum or another restore.",
    Stop.DIRECTORIES_ADOPTED: "Directories of broker {brokers} are adopted, and it looks at those only when "
    "it starts.",
    Stop.DIRECTORIES_TO_RENAME: "Directories of broker {brokers} must be renamed back.",
    Stop.WOULD_DELETE: "Broker {brokers} holds strays, and would delete them if it ran.",
    Stop.LOG_WENT_ON: "The log went on after the plan was made, and brokers may have applied what it lacks.",
    Stop.DISKS_REPLACED: "This plan replaces every broker's directories, by `logkeel restore cluster`.",
    Restart.REGISTRATION_LOST: "Broker {brokers} may have registered after the backup's end, so the restored "
    "quorum would not know it.",
    Restart.VOTERS_CHANGED: "The voters are named anew, and broker {brokers} reads their addresses only when "
    "it starts.",
    Refusal.QUORUM_ALIVE: "the quorum is alive: node {leader} leads it in epoch {epoch}. A backup must not "
    "be used, since its snapshot would win the next election and erase every later change. To rewind the "
    "cluster on purpose, stop every controller first.",
    Refusal.QUORUM_FORMATTED: "the quorum was formatted: node {leader} leads it, but its log is not the one "
    "that kraft timeline {timeline} holds. Restart no broker, or it sets its partitions aside. If --store "
    "and the addresses are right, stop every controller, move its __cluster_metadata-0 away, and run this "
    "again. See docs/runbooks/formatted-quorum.md.",
    Refusal.CONTROLLER_RUNNING: "a controller runs at {addresses}, without a leader. It may hold what the "
    "backup lacks, or regain its majority. Stop it, and give its directory to --salvage.",
    Refusal.BROKERS_RUNNING: "broker {brokers} is running, and this plan needs it stopped: a running broker "
    "deletes the partitions that a snapshot does not give it. Stop it, and run this again, if you can with "
    "its log directories as --salvage. Without a quorum a stop takes five minutes; killing it is safe.",
    Refusal.BROKERS_AHEAD: "broker {brokers} is running, and has applied metadata that this plan has not "
    f"seen, so it might delete partitions. Stop it, or {_NEW_PLAN}, with --bootstrap-servers.",
    Refusal.OTHER_CLUSTER: "the broker at {address} belongs to cluster {found}, and the backup to "
    "{expected}. Check --bootstrap-servers and --store.",
    Refusal.PLAN_OVERTAKEN: "kraft timeline {timeline} comes from another restore than this plan's, and is "
    f"ahead of it; {_NEW_PLAN}.",
    Refusal.PLAN_SPENT: "the quorum that this plan restored has already run, as kraft timeline {timeline}. "
    f"To restore it once more, {_NEW_PLAN}.",
    Refusal.PLAN_SUPERSEDED: "a newer plan was made {made:time} on {host}, in {path}. Every node must come "
    "from one plan: copy that file here.",
    Refusal.PLAN_EXISTS: "a plan for this cluster was made {made:time} on {host}, in {path}. Every node must "
    "come from one plan: copy that file here, and name it with --plan. To abandon it, pass --new-plan, and "
    "restore every node again.",
    Refusal.CONTROLLERS_NOT_ASKED: "it is not known whether a quorum is alive, and a restored controller "
    "would take it over. Give the address of every old controller with --bootstrap-controllers. If they are "
    "stopped and cannot start again, say so with --controllers-fenced.",
    Refusal.BROKERS_NOT_ASKED: "it is not known whether broker {brokers} is running, and a running one "
    "deletes the partitions that a snapshot does not give it. Give the address of every broker with "
    "--bootstrap-servers. If those that do not answer are stopped, say so with --brokers-stopped.",
}
