"""The entries of a plan of `undo` or `restore metadata`. docs/reference/plan-codes.md lists the codes."""

from enum import StrEnum, auto

from logkeel.restore.entries import Wording


class Left(StrEnum):
    """What is not brought about. Any of these makes the exit status 1."""

    CONFLICT = auto()
    TOPIC_GONE = auto()
    TOPIC_RECREATED = auto()
    WOULD_DELETE_TOPIC = auto()
    WOULD_LOSE_RECORDS = auto()
    WOULD_LOCK_OUT = auto()
    RECORDS_LOST = auto()
    RECORDS_NOT_RESTORED = auto()
    RECORDS_END_EARLY = auto()
    GROUPS_NOT_RESTORED = auto()
    INTERNAL_TOPIC_DELETED = auto()
    TOO_MANY_PARTITIONS = auto()
    PASSWORD_NEEDED = auto()
    VALUE_UNKNOWN = auto()
    TOKEN_ISSUED = auto()
    TOKEN_REMOVED = auto()
    FEATURE_FIXED = auto()
    BEFORE_BACKUP = auto()
    GAP = auto()
    RECORD_UNREADABLE = auto()
    BACKUP_BEHIND = auto()
    ONLY_SEEN_LATER = auto()
    NOT_BACKED_UP = auto()
    DIFFERS = auto()
    TOO_FEW_BROKERS = auto()
    UNSEEN = auto()
    REFUSED = auto()
    CHANGED_MEANWHILE = auto()
    NOT_READ_BACK = auto()
    NOT_CONFIRMED = auto()


class Warn(StrEnum):
    BACKUP_INCOMPLETE = auto()
    SECRETS_UNCHECKED = auto()
    SECRETS_KEPT = auto()
    RECORDS_MAY_BE_GONE = auto()
    TIERING_STAYS = auto()
    DATA_MOVES = auto()
    CAME_AND_WENT = auto()
    DELETED_AGAIN = auto()
    MORE_SEEN_LATER = auto()
    TOPIC_RESTORE = auto()
    INTERNAL_LEFT_OUT = auto()
    HOST_SETTINGS_LEFT_OUT = auto()
    USERS_LEFT_OUT = auto()
    MIN_ISR_LOWERED = auto()
    FACTOR_DIFFERS = auto()
    ONLY_IN_CLUSTER = auto()
    LOGIN_MAY_LOSE_RIGHTS = auto()
    READ_BACK_DENIED = auto()


class Refusal(StrEnum):
    OTHER_CLUSTER = auto()


WORDING: Wording = {
    Left.CONFLICT: "{subject}: it went from {before} to {after} at offset {offsets:3}, and has been changed "
    "again. It is now {current}. --force undoes it all the same.",
    Left.TOPIC_GONE: "{subject}: the cluster has no such topic or partition. Bring the topic back first.",
    Left.TOPIC_RECREATED: "Topic {topic} was deleted, and someone or some client has created it again. It "
    "had {before}, and has {current}. `--recreated keep` keeps its new records and gives it the old "
    "partitions and configs. `--recreated replace` deletes it with those records, and restores the old one.",
    Left.WOULD_DELETE_TOPIC: "Topic {topic} was created. To undo that destroys its records, and takes "
    "--delete-topics.",
    Left.WOULD_LOSE_RECORDS: "{subject}: it is {current}, and with {wanted} Kafka may delete records. That "
    "takes --allow-record-loss.",
    Left.WOULD_LOCK_OUT: "{subject}: to {action} it would take rights from this login, {principal}. Use "
    "another login, or pass --allow-lockout.",
    Left.RECORDS_LOST: "The records of topic {topic} and its groups' offsets do not return: they were not "
    "backed up. Produce them again from their source.",
    Left.RECORDS_NOT_RESTORED: "The records of topic {topic} are backed up, and are not restored: {detail}. "
    "`logkeel restore topic {topic} --timeline {timeline}` has more options, such as --as NAME.",
    Left.RECORDS_END_EARLY: "The backup of topic {topic} is known to be up to date only as of "
    "{timestamp:time}. Any records from then until its deletion do not return. Produce them again from their "
    "source.",
    Left.GROUPS_NOT_RESTORED: "Groups' offsets on topic {topic} are not restored: {detail}. `logkeel "
    "restore groups --topic {topic} --at '{timestamp:time}'` also moves a group that has committed since.",
    Left.INTERNAL_TOPIC_DELETED: "Topic {topic} was deleted, and only brokers can write it: {detail}.",
    Left.TOO_MANY_PARTITIONS: "Topic {topic} has {current} partitions in place of {wanted}, and Kafka cannot "
    "remove any. Copy its records to a new topic, or make producers use the first {wanted} alone.",
    Left.PASSWORD_NEEDED: "{subject}: it was changed or removed, and Kafka sets one only from its password. "
    "Set it again with kafka-configs.sh. Without the password, only `logkeel restore kraft` brings it back.",
    Left.VALUE_UNKNOWN: "{subject}: it is a secret, which polling cannot see. Set it with kafka-configs.sh.",
    Left.TOKEN_ISSUED: "{subject}: only its owner or a renewer can end it, with kafka-delegation-tokens.sh "
    "--expire.",
    Left.TOKEN_REMOVED: "{subject}: a token that was removed cannot return. Issue a new one.",
    Left.FEATURE_FIXED: "{subject}: it cannot go from {current} back to {wanted} ({detail}). Only `logkeel "
    "restore kraft` goes back to before that.",
    Left.BEFORE_BACKUP: "The backup begins at offset {offset}, at {timestamp:time}, and cannot tell what "
    "changed before. Choose a later start.",
    Left.GAP: "GAP: the backup lacks offsets {first_offset} to {last_offset}, and cannot tell when what "
    "changed there. `logkeel history` shows what it knows, with an offset for --offset.",
    Left.RECORD_UNREADABLE: "The record at offset {offset} cannot be undone: {detail}.",
    Left.BACKUP_BEHIND: "The cluster has {subjects:#} change(s) that the backup lacks: {subjects:3}. Check "
    "`logkeel status`, and run this again once the backup has them.",
    Left.ONLY_SEEN_LATER: "No change is dated in that stretch. But a change bears the time of the poll that "
    "saw it, and the one at {timestamp:time} found {subjects:3}. To undo that, pass --offset "
    "{first_offset}-{last_offset} in place of the times.",
    Left.NOT_BACKED_UP: "The backup is not whole. At that point its daemon {detail}",
    Left.DIFFERS: "{subject}: it is {current} in the cluster, and {wanted} in the backup. --overwrite takes "
    "the backup's.",
    Left.TOO_FEW_BROKERS: "Replication factor {factor} needs more brokers than the {brokers} that are up, "
    "for {topics:5}. Start the others, or pass --replication-factor {brokers}.",
    Left.UNSEEN: "{subjects:3}: not compared, so not changed: {detail}",
    Left.REFUSED: "{subjects:3}: {detail}",
    Left.CHANGED_MEANWHILE: "{subjects:3}: changed since the plan was made. Run this again.",
    Left.NOT_READ_BACK: "{subjects:3}: the cluster took the change, and does not show it. Something else may "
    "be setting it, such as an operator or a pipeline.",
    Left.NOT_CONFIRMED: "{subjects:3}: the cluster took the change, and it cannot be read back: {detail}",
    Warn.BACKUP_INCOMPLETE: "Of the backup: {detail}",
    Warn.SECRETS_UNCHECKED: "Brokers do not tell the value of {subjects:3}. A change that the backup does "
    "not hold yet would be overwritten.",
    Warn.SECRETS_KEPT: "Brokers do not tell the value of {subjects:3}, so theirs stays without --overwrite.",
    Warn.RECORDS_MAY_BE_GONE: "Records that Kafka has deleted under {subjects:3} do not return. If the topic "
    "is backed up, `logkeel restore topic --as NAME` has them.",
    Warn.TIERING_STAYS: "Topic {topic} stays tiered, since to turn that off deletes its remote records. It "
    "stops copying instead.",
    Warn.DATA_MOVES: "{count} partition(s) get other replicas. Kafka copies them in the background, after "
    "this command has ended.",
    Warn.CAME_AND_WENT: "Topic {topic} was both created and deleted, so nothing is done. --offset {offset} "
    "undoes its deletion alone.",
    Warn.MORE_SEEN_LATER: "The poll at {timestamp:time} found {subjects:3}, which may have changed before "
    "--until, and is left alone. --offset {first_offset}-{last_offset} undoes that.",
    Warn.DELETED_AGAIN: "Topic {topic} was deleted more than once, and returns as it was the first time, "
    "without the records that were written since. --offset {offset} undoes its last deletion instead.",
    Warn.TOPIC_RESTORE: "Topic {topic}: {detail}",
    Warn.INTERNAL_LEFT_OUT: "Internal topics are left out: {topics:5}.",
    Warn.HOST_SETTINGS_LEFT_OUT: "Settings that are tied to a host are left out: {subjects:3}.",
    Warn.USERS_LEFT_OUT: "Kafka makes a SCRAM user only from its password, so create these yourself: "
    "{users:5}.",
    Warn.MIN_ISR_LOWERED: "min.insync.replicas becomes {factor}, as the replication factor is, in "
    "{subjects:3}.",
    Warn.FACTOR_DIFFERS: "These topics exist with another replication factor, which they keep: {topics:5}.",
    Warn.ONLY_IN_CLUSTER: "The cluster has settings that the backup does not, and keeps them: {subjects:3}.",
    Warn.LOGIN_MAY_LOSE_RIGHTS: "No ACL names {principal} on the cluster. Unless it is a super user, it may "
    "lose its rights by the cluster's ACLs, so those are changed last.",
    Warn.READ_BACK_DENIED: "The cluster took the last {count} change(s), and this login may no longer read "
    "them back.",
    Refusal.OTHER_CLUSTER: "the backup is of cluster {backed_up}, and these brokers are of cluster {live}. "
    "Check --store and --bootstrap-servers; `logkeel restore metadata` copies into another cluster",
}
