"""The plan of `undo` and of `restore metadata`: which changes may be made, and in what order. No I/O.

Invariants:
- Nothing that destroys records, or takes a right from the login, is in a plan without its own consent.
- What is losing records is put right first. What may cost the login its rights comes last.
- Whatever was asked for and is not in the plan is among `left`, with its reason.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import cached_property
from typing import Literal

from logkeel.errors import LogkeelError
from logkeel.live.settings import HIDDEN
from logkeel.metadata.describe.masking import MASK
from logkeel.metadata.describe.views import Json, acl_covers
from logkeel.metadata.state.cluster import ConfigResource, ConfigType
from logkeel.restore.entries import Entry, entry
from logkeel.restore.metadata.codes import Left, Warn
from logkeel.restore.metadata.items import (
    AclItem,
    Config,
    Credential,
    Feature,
    Item,
    PartitionCount,
    TopicItem,
    Value,
)
from logkeel.restore.metadata.record_loss import loses_records
from logkeel.restore.metadata.target import Target
from logkeel.restore.topics.profiles import BROKERS_OWN

_EVERYONE = "User:*"
_CONNECTION_SETTINGS = ("listener", "advertised.", "ssl.", "sasl.", "principal.", "max.connection")


class Stage(IntEnum):
    OWN_RIGHTS = auto()
    URGENT = auto()
    FEATURES = auto()
    DELETIONS = auto()
    TOPICS = auto()
    SETTINGS = auto()
    ACLS = auto()
    RECORDS = auto()
    """Topics that are created by the restore of their records."""
    AFTER_RECORDS = auto()
    CONNECTIONS = auto()
    LATE_ACLS = auto()
    LOGIN = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    item: Item
    current: Value = field(repr=False)
    wanted: Value = field(repr=False)
    offsets: tuple[int, ...] = ()
    """Of the records that it undoes."""
    stage: Stage = Stage.SETTINGS

    @property
    def action(self) -> Literal["add", "remove", "change"]:
        return "add" if self.current is None else "remove" if self.wanted is None else "change"

    @property
    def text(self) -> str:
        item = self.item
        if isinstance(item, AclItem | Credential):
            return f"{self.action} {item}"
        if isinstance(item, TopicItem):
            return f"create {item}: {item.spoken(self.wanted)}" if self.wanted else f"DELETE {item}"
        if self.wanted is None:
            return f"remove {item} (now {item.spoken(self.current)})"
        return f"set {item} to {item.spoken(self.wanted)} (now {item.spoken(self.current)})"

    def as_json(self) -> Json:
        return {
            "kind": self.item.kind,
            "action": self.action,
            "subject": str(self.item),
            "topic": self.item.topic,
            "current": self.item.as_json(self.current),
            "wanted": self.item.as_json(self.wanted),
            "offsets": list(self.offsets),
            "text": self.text,
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Consent:
    record_loss: bool = False
    lockout: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    changes: tuple[Change, ...]
    """In the order in which they are made."""
    left: tuple[Entry, ...] = ()
    warnings: tuple[Entry, ...] = ()
    settled: int = 0
    """How many items already are as they should be."""


def by_detail(code: str, details: Iterable[tuple[Item, str]]) -> list[Entry]:
    """One entry for each reason, since thousands of items can share one."""
    subjects: dict[str, list[str]] = {}
    for item, detail in details:
        subjects.setdefault(detail, []).append(str(item))
    return [entry(code, subjects=names, detail=detail) for detail, names in subjects.items()]


def refusal_of(item: Item, value: Value, error: LogkeelError) -> tuple[Item, str]:
    """Kafka's reason may quote the value that it refuses."""
    secret = isinstance(item, Config) and value and item.as_json(value) == MASK
    return item, str(error).replace(value.strip() or value, MASK) if secret else str(error)


def naming(code: str, items: Iterable[Item], **facts: int | str) -> list[Entry]:
    subjects = [str(item) for item in items]
    return [entry(code, subjects=subjects, **facts)] if subjects else []


def feature_fixed(item: Item, current: int, wanted: int, detail: str) -> Entry:
    levels = {"current": item.spoken(current), "wanted": item.spoken(wanted)}
    return entry(Left.FEATURE_FIXED, subject=str(item), detail=detail, **levels)


def admit(draft: Plan, target: Target, consent: Consent, *, filled: Collection[str] = ()) -> Plan:
    """Withhold what lacks consent, and order the rest. `filled` are the topics whose records are restored."""
    login, left = _Login(target), list(draft.left)
    holds_records = bool(filled or target.values.state.topic_ids.keys() - BROKERS_OWN.keys())
    guarded = holds_records and not consent.record_loss
    changes: list[Change] = []
    for change in draft.changes:
        item = change.item
        if isinstance(item, Config) and change.wanted == HIDDEN:
            left.append(entry(Left.VALUE_UNKNOWN, subject=str(item)))
        elif guarded and _loses(item, change.current, change.wanted, target):
            current, wanted = item.spoken(change.current), item.spoken(change.wanted)
            left.append(entry(Left.WOULD_LOSE_RECORDS, subject=str(item), current=current, wanted=wanted))
        elif not consent.lockout and login.locked_out_by(change):
            left.append(
                entry(Left.WOULD_LOCK_OUT, subject=str(item), action=change.action, principal=login.name)
            )
        else:
            changes.append(replace(change, stage=_stage(change, target, login, filled)))
    # Kafka checks a topic's settings against each other, so they go in one request.
    urgent = {change.item.topic for change in changes if change.stage is Stage.URGENT} - {None}
    changes = [
        replace(change, stage=Stage.URGENT)
        if isinstance(change.item, Config) and change.item.topic in urgent
        else change
        for change in changes
    ]
    changes.sort(key=lambda change: (change.stage, _rank(change, login)))
    warnings = list(draft.warnings)
    if not login.governed and any(each.stage is Stage.LOGIN and each.item.kind == "acl" for each in changes):
        warnings.append(entry(Warn.LOGIN_MAY_LOSE_RIGHTS, principal=login.name))
    order = {code: place for place, code in enumerate(Left)}
    left.sort(key=lambda each: order[Left(each.code)])
    return replace(draft, changes=tuple(changes), left=tuple(left), warnings=tuple(warnings))


def endangers(change: Change, target: Target) -> bool:
    """Whether records are being lost for as long as the change is not made."""
    return _loses(change.item, change.wanted, change.current, target)


def _loses(item: Item, old: Value, new: Value, target: Target) -> bool:
    return isinstance(item, Config) and loses_records(item, old, new, target.settings_for(item.resource))


def _stage(change: Change, target: Target, login: "_Login", filled: Collection[str]) -> Stage:
    match item := change.item:
        case Config() if item.topic in filled:
            return Stage.AFTER_RECORDS
        case Config() if endangers(change, target):
            return Stage.URGENT
        case Config(resource=ConfigResource(type=ConfigType.BROKER)):
            return Stage.CONNECTIONS if item.name.startswith(_CONNECTION_SETTINGS) else Stage.SETTINGS
        case Feature():
            return Stage.FEATURES
        case TopicItem() if change.wanted is None:
            return Stage.DELETIONS
        case TopicItem() | PartitionCount():
            return Stage.RECORDS if item.topic in filled else Stage.TOPICS
        case Credential() if login.locked_out_by(change):
            return Stage.LOGIN
        case AclItem():
            return login.stage_of(item.view, adding=change.wanted is not None, filled=filled)
    return Stage.SETTINGS


def _rank(change: Change, login: "_Login") -> int:
    """Within a stage. In this order no client has less than before and after, and none has more."""
    if not isinstance(change.item, AclItem):
        return 0 if change.item.topic is None else 1
    allows = change.item.view["permission"] == "ALLOW"
    if change.wanted is None:
        return 3 if allows else 4
    return 1 if not allows else 0 if change.item.acl.principal == login.name else 2


class _Login:
    """What the ACLs say about the principal that makes the changes.

    Where none gives it Alter on the cluster, it is a super user, or brokers know it by another name, or the
    cluster is open to all wherever no ACL applies. A client cannot tell which.
    """

    def __init__(self, target: Target) -> None:
        self.name = target.principal
        self._target = target

    @cached_property
    def _may_alter_as(self) -> set[str]:
        own = (AclItem(acl).view for acl in self._target.values.acls if self._is_meant(acl.principal))
        return {
            view["principal"]
            for view in own
            if (view["resource_type"], view["permission"]) == ("CLUSTER", "ALLOW")
            and view["operation"] in ("ALL", "ALTER")
        }

    @property
    def governed(self) -> bool:
        return bool(self._may_alter_as)

    def locked_out_by(self, change: Change) -> bool:
        if isinstance(change.item, Credential):
            return f"User:{change.item.key.user}" == self.name
        if not isinstance(change.item, AclItem) or not self._is_meant(change.item.acl.principal):
            return False
        view, adding = change.item.view, change.wanted is not None
        if not _restricts(view, adding):
            return False
        if view["principal"] == self.name:
            return True
        return view["resource_type"] == "CLUSTER" and (adding or self._may_alter_as == {_EVERYONE})

    def stage_of(self, view: Json, *, adding: bool, filled: Collection[str]) -> Stage:
        on_cluster, meant = view["resource_type"] == "CLUSTER", self._is_meant(view["principal"])
        if meant and _restricts(view, adding):
            return Stage.LOGIN if on_cluster else Stage.LATE_ACLS
        if not self.governed and on_cluster:
            return Stage.LOGIN
        if self.governed and view["principal"] == self.name:
            return Stage.OWN_RIGHTS
        # A topic's clients get back in only once its records are there.
        if any(acl_covers(view, topic) for topic in filled) and view["resource_name"] != "*":
            return Stage.LATE_ACLS
        touched = view["resource_type"] == "GROUP" or any(acl_covers(view, topic) for topic in filled)
        return Stage.LATE_ACLS if filled and touched and not self.governed else Stage.ACLS

    def _is_meant(self, principal: str) -> bool:
        return principal in (self.name, _EVERYONE)


def _restricts(acl: Json, adding: bool) -> bool:
    return adding if acl["permission"] == "DENY" else not adding
