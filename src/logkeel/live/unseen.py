"""What brokers were asked for and did not tell. No I/O.

These classes are stored JSON, and that of `status`. An entry names no address, so it stays the same from one
poll to the next.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from logkeel.archive.objects.header import Many
from logkeel.base.listing import listed
from logkeel.kafka.errors import Acl


class Subject(StrEnum):
    TOPICS = "topics"
    TOPIC_CONFIGS = "topic_configs"
    BROKER_CONFIGS = "broker_configs"
    CLIENT_CONFIGS = "client_configs"
    """Of groups and of metrics subscriptions."""
    ACLS = "acls"
    QUOTAS = "quotas"
    USERS = "users"


class Cause(StrEnum):
    DENIED = "denied"
    UNSUPPORTED = "unsupported"
    UNANSWERED = "unanswered"
    """A broker that the cluster lists gave no answer, or another than the rest."""
    DOWN = "down"
    """The cluster does not list the broker that would tell."""

    @property
    def fails(self) -> bool:
        """Whether somebody can cure it, and should."""
        return self in (Cause.DENIED, Cause.UNANSWERED)


_WORDS = {
    Subject.TOPICS: "topics",
    Subject.TOPIC_CONFIGS: "the configs of topics",
    Subject.BROKER_CONFIGS: "the configs of brokers",
    Subject.CLIENT_CONFIGS: "the configs of groups and metrics subscriptions",
    Subject.ACLS: "ACLs",
    Subject.QUOTAS: "quotas",
    Subject.USERS: "SCRAM users",
}
_NEEDS = {
    Subject.TOPICS: Acl(operations=("Describe", "DescribeConfigs"), resource="topic", name="*"),
    Subject.TOPIC_CONFIGS: Acl(operations=("DescribeConfigs",), resource="topic", name="*"),
    Subject.ACLS: Acl(operations=("Describe",)),
    Subject.USERS: Acl(operations=("Describe",)),
}
_ON_THE_CLUSTER = Acl(operations=("DescribeConfigs",))


@dataclass(frozen=True, slots=True, kw_only=True)
class Unseen:
    subject: Subject
    cause: Cause
    names: Many[tuple[str, ...]] = ()
    """Empty if it is all of them, or nobody can tell which."""
    reason: str
    """A whole sentence, with the cure if there is one."""

    @property
    def denied(self) -> bool:
        return self.cause is Cause.DENIED


def unseen(subject: Subject, cause: Cause, why: str, names: Iterable[str] = ()) -> Unseen:
    ordered = tuple(sorted(names))
    which = f" ({listed([name or 'the default' for name in ordered], 5)})" if ordered else ""
    return Unseen(
        subject=subject, cause=cause, names=ordered, reason=f"cannot see {_WORDS[subject]}{which}: {why}"
    )


def denied(subject: Subject, principal: str, names: Iterable[str] = (), needs: Acl | None = None) -> Unseen:
    command = (needs or _NEEDS.get(subject, _ON_THE_CLUSTER)).command(principal)
    return unseen(subject, Cause.DENIED, f"{principal} is not authorized. Allow it with: {command}", names)
