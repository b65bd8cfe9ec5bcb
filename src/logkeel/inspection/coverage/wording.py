"""What each reason means to an operator, and the way out."""

from collections.abc import Iterable
from dataclasses import dataclass

from logkeel.inspection.coverage.rules import Reason, TopicFinding

_RETIRE = "`logkeel retire TOPIC`"
_WORDS = {
    Reason.NOT_BACKED_UP: (
        "not backed up",
        "Run a daemon with --bootstrap-servers and a login that may read them; `logkeel doctor` checks that, "
        "and their names in topics.include. To do without, use topics.exclude or `topics: false`.",
    ),
    Reason.STALE: (
        "no daemon has kept the backup up to date",
        f"Start the daemon that backs up topics, or read its log. To give one up, run {_RETIRE}.",
    ),
    Reason.MISSING: (
        "deleted, or hidden from the daemon's login",
        f"Restore them, or allow the login to read them. To give one up, run {_RETIRE}; its backup is kept.",
    ),
    Reason.NO_SETTINGS: (
        "stored without settings, such as cleanup.policy",
        "Allow the daemon's login DescribeConfigs on them; `logkeel doctor` prints the command.",
    ),
    Reason.DELETED: ("deleted from the cluster, and still in the backup", None),
    Reason.UNCONFIRMED: ("quiet, and no daemon has recorded that the backup is up to date", None),
    Reason.EXCLUDED: ("state topics that the settings leave out", None),
    Reason.DESELECTED: ("stored, and NO LONGER backed up, since no daemon selects them", None),
    Reason.RETIRED: ("retired, and still in the cluster", None),
    Reason.CHANGELOG: ("Streams changelogs that are left out; `--topic '*-changelog'` adds them", None),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Group:
    reason: Reason
    topics: list[str]
    meaning: str
    fix: str | None


def grouped(findings: Iterable[TopicFinding]) -> list[Group]:
    topics: dict[Reason, list[str]] = {reason: [] for reason in Reason}
    for finding in findings:
        topics[finding.reason].append(finding.topic)
    return [
        Group(reason=reason, topics=names, meaning=_WORDS[reason][0], fix=_WORDS[reason][1])
        for reason, names in topics.items()
        if names
    ]
