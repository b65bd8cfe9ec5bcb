"""How one thing differs between two moments, as data and as a sentence. Diffs and history share this.

Each method takes the thing before and after; None means that it did not exist. A sentence is one line, and
whatever users named is quoted in it unless it is plain.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from logkeel.metadata.describe.views import Json, Views, acl_covers
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.cluster import NO_LEADER, ClusterState, ConfigType, Topic

_T = TypeVar("_T")

Kind = Literal[
    "acl",
    "broker",
    "config",
    "controller",
    "delegation_token",
    "fault",
    "feature",
    "partition",
    "producer_ids",
    "quorum",
    "quota",
    "scram_credential",
    "topic",
    "transaction",
    "voter",
    "zk_migration",
]
Action = Literal["created", "changed", "deleted", "elected", "aborted", "unfinished", "poison", "unsupported"]

_PLAIN = re.compile(r"[\w.:*/@=,+\[\]-]+", re.ASCII)
_EPOCHS = ("leader_epoch", "partition_epoch")
_NEW_AT_EVERY_START = ("incarnation_id", "epoch", "fenced", "in_controlled_shutdown", "cordoned_directories")
_UNKNOWN_FIELD = "a field that this logkeel does not know has another value"


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    kind: Kind
    action: Action
    subject: str
    """The name or id of what changed, unquoted."""
    text: str
    topic: str | None = None
    before: Json | None = None
    after: Json | None = None

    def concerns(self, topic: str) -> bool:
        """Whether it is about `topic`, or about an ACL whose pattern covers it."""
        if self.kind == "acl" and (acl := self.after or self.before):
            return acl_covers(acl, topic)
        return self.topic == topic

    def as_json(self) -> Json:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def quoted(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else repr(text)


def _spoken(value: Any) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return "yes" if value else "no"
        case str():
            return quoted(value)
        case float() if value.is_integer():
            return str(int(value))
        case list():
            return "[" + ", ".join(map(_spoken, value)) + "]"
        case {"min": lowest, "max": highest}:
            return f"{lowest} to {highest}"
        case {"listener": listener, "host": host, "port": port}:
            return quoted(f"{listener}://{host}:{port}")
        case _:
            return str(value)


def _differences(before: Json, after: Json, minor: tuple[str, ...] = ()) -> str:
    """`minor` fields are named only when nothing else differs."""
    names = _differing(before, after)
    names = [name for name in names if name not in minor] or names
    # Views show all that is known, so where they are equal, a masked or nested unknown field differs.
    return ", ".join(x for name in names for x in _phrases(name, before, after)) or _UNKNOWN_FIELD


def _differing(before: Json, after: Json) -> list[str]:
    return [name for name in before | after if before.get(name) != after.get(name)]


def _phrases(name: str, before: Json, after: Json) -> Iterator[str]:
    old, new = before.get(name), after.get(name)
    if name in ("supported_features", "unknown_tags"):
        label, old, new = "supported" if name == "supported_features" else "unknown tag", old or {}, new or {}
        for key in _differing(old, new):
            yield f"{label} {quoted(key)} {_spoken(old.get(key))} -> {_spoken(new.get(key))}"
    elif name == "endpoints" and _spoken(old) == _spoken(new):
        for was, now in zip(before[name], after[name], strict=True):
            if was != now:
                yield f"listener {quoted(now['listener'])} {_differences(was, now)}"
    else:
        yield f"{name.replace('_', ' ')} {_spoken(old)} -> {_spoken(new)}"


def _pair(
    view: Callable[[_T], Json], old: _T | None, new: _T | None
) -> tuple[Json | None, Json | None, Json]:
    """The views before and after, and the later of those that exist."""
    before, after = None if old is None else view(old), None if new is None else view(new)
    return before, after, after or before or {}


def _change(
    kind: Kind, subject: object, text: str, before: Json | None, after: Json | None, topic: str | None = None
) -> Change:
    action: Action = "created" if before is None else "deleted" if after is None else "changed"
    return Change(
        kind=kind, action=action, subject=str(subject), text=text, topic=topic, before=before, after=after
    )


def _setting(before: Json | None, after: Json | None) -> str:
    old, new = (_spoken(view["value"]) if view else None for view in (before, after))
    if old is None:
        return f"set to {new}"
    if new is None:
        return f"removed (was {old})"
    return f"changed from {old} to {new}" if old != new else f"stays {new}, but {_UNKNOWN_FIELD}"


@dataclass(frozen=True, slots=True)
class Describer:
    views: Views

    def topic_created(self, topic: Topic, state: ClusterState) -> Change:
        text = f"topic {quoted(topic.name)} created"
        return _change("topic", topic.name, text, None, self.views.topic(topic, state), topic.name)

    def topic_deleted(self, topic: Topic, state: ClusterState) -> Change:
        """`state` is one that still holds the topic."""
        text = f"topic {quoted(topic.name)} deleted"
        return _change("topic", topic.name, text, self.views.topic(topic, state), None, topic.name)

    def partition(self, topic: str, old: r.PartitionRecord | None, new: r.PartitionRecord | None) -> Change:
        before, after, view = _pair(self.views.partition, old, new)
        subject = f"{topic}-{view['partition']}"
        text = f"partition {quoted(subject)}"
        if before is None:
            text += f" created on brokers {_spoken(view['replicas'])}"
        elif after is None:
            text += " deleted"
        else:
            spoken = [x | {"leader": None} if x["leader"] == NO_LEADER else x for x in (before, after)]
            text += f": {_differences(spoken[0], spoken[1], _EPOCHS)}"
        return _change("partition", subject, text, before, after, topic)

    def config(self, old: r.ConfigRecord | None, new: r.ConfigRecord | None) -> Change:
        before, after, view = _pair(self.views.config, old, new)
        kind, name = view["resource_type"], view["resource_name"]
        owner = f"{kind.replace('_', ' ')} {quoted(name)}" if name or kind != "broker" else "all brokers"
        hidden = old and new and old.value != new.value and before and before["value"] == view["value"]
        outcome = "changed to another hidden value" if hidden else _setting(before, after)
        text = f"config {quoted(view['name'])} of {owner} {outcome}"
        topic = name if kind == ConfigType.TOPIC.name.lower() else None
        return _change("config", name, text, before, after, topic)

    def quota(self, old: r.ClientQuotaRecord | None, new: r.ClientQuotaRecord | None) -> Change:
        before, after, view = _pair(self.views.quota, old, new)
        entity = view["entity"].items()
        owner = " and ".join(
            f"the default {quoted(kind)}" if name is None else f"{quoted(kind)} {quoted(name)}"
            for kind, name in entity
        )
        subject = ",".join(f"{kind}={'<default>' if name is None else name}" for kind, name in entity)
        text = f"quota {quoted(view['name'])} of {owner} {_setting(before, after)}"
        return _change("quota", subject, text, before, after)

    def acl(self, old: r.AccessControlEntryRecord | None, new: r.AccessControlEntryRecord | None) -> Change:
        before, after, view = _pair(self.views.acl, old, new)
        kind, name = view["resource_type"].lower().replace("_", " "), view["resource_name"]
        prefixed = view["pattern_type"] == "PREFIXED"
        resource = f"{kind}s starting with {quoted(name)}" if prefixed else f"{kind} {quoted(name)}"
        verb = "added" if before is None else "removed" if after is None else "replaced"
        text = (
            f"ACL {verb}: {view['permission']} {quoted(view['principal'])} to {view['operation']} {resource} "
            f"from host {quoted(view['host'])}"
        )
        topic = name if kind == "topic" and not prefixed and name != "*" else None
        return _change("acl", view["principal"], text, before, after, topic)

    def scram_credential(
        self, old: r.UserScramCredentialRecord | None, new: r.UserScramCredentialRecord | None
    ) -> Change:
        before, after, view = _pair(self.views.scram_credential, old, new)
        verb = "added" if before is None else "removed" if after is None else "replaced"
        text = f"{view['mechanism']} credential of user {quoted(view['user'])} {verb}"
        if old and new and old.iterations != new.iterations:
            text += f": iterations {old.iterations} -> {new.iterations}"
        return _change("scram_credential", view["user"], text, before, after)

    def token(self, old: r.DelegationTokenRecord | None, new: r.DelegationTokenRecord | None) -> Change:
        before, after, view = _pair(self.views.token, old, new)
        text = f"delegation token {quoted(view['id'])} of {quoted(view['owner'])}"
        text += f": {_differences(before, after)}" if before and after else " issued" if after else " removed"
        return _change("delegation_token", view["id"], text, before, after)

    def broker(self, old: r.RegisterBrokerRecord | None, new: r.RegisterBrokerRecord | None) -> Change:
        before, after, view = _pair(self.views.broker, old, new)
        if before and after and before | {"fenced": after["fenced"]} == after != before:
            text = f"broker {view['id']} {'fenced' if after['fenced'] else 'unfenced'}"
        elif before and after and before | {"in_controlled_shutdown": True} == after != before:
            text = f"broker {view['id']} began a controlled shutdown"
        elif old and new and before == after and old.cordoned_log_dirs != new.cordoned_log_dirs:
            # A broker registers without saying, and then reports them in a heartbeat.
            said = "has not yet reported its" if new.cordoned_log_dirs is None else "reported no"
            text = f"broker {view['id']} {said} cordoned directories"
        else:
            text = f"broker {view['id']}{_registration(before, after)}"
        return _change("broker", view["id"], text, before, after)

    def controller(
        self, old: r.RegisterControllerRecord | None, new: r.RegisterControllerRecord | None
    ) -> Change:
        before, after, view = _pair(self.views.controller, old, new)
        text = f"controller {view['id']}{_registration(before, after)}"
        return _change("controller", view["id"], text, before, after)

    def voters(self, old: r.VotersRecord | None, new: r.VotersRecord | None) -> list[Change]:
        olds, news = ({x.voter_id: x for x in record.voters} if record else {} for record in (old, new))
        changes = []
        for node in sorted(olds.keys() | news.keys()):
            if olds.get(node) == news.get(node):
                continue
            before, after, view = _pair(self.views.voter, olds.get(node), news.get(node))
            if before and after:
                text = f"voter {node}: {_differences(before, after)}"
            else:
                text = (
                    f"voter {node} {'added' if after else 'removed'}, with directory {view['directory_id']}"
                )
            changes.append(_change("voter", node, text, before, after))
        return changes

    def feature(self, old: r.FeatureLevelRecord | None, new: r.FeatureLevelRecord | None) -> Change:
        before, after, view = _pair(self.views.feature, old, new)
        levels = [x and {"value": x["release"] or x["level"]} for x in (before, after)]
        text = f"feature {quoted(view['name'])} {_setting(levels[0], levels[1])}"
        return _change("feature", view["name"], text, before, after)

    def kraft_version(self, old: int, new: int) -> Change:
        before, after = (
            r.FeatureLevelRecord(name="kraft.version", feature_level=level) if level else None
            for level in (old, new)
        )
        return self.feature(before, after)

    def producer_ids(self, old: int, new: int) -> Change:
        text = f"the next producer id moved from {old} to {new}"
        return _change("producer_ids", "", text, {"next_producer_id": old}, {"next_producer_id": new})

    def zk_migration(self, old: r.ZkMigrationStateRecord, new: r.ZkMigrationStateRecord) -> Change:
        before, after = self.views.zk_migration(old), self.views.zk_migration(new)
        return _change(
            "zk_migration", "", f"ZooKeeper migration: {_differences(before, after)}", before, after
        )


def _registration(before: Json | None, after: Json | None) -> str:
    if after is None:
        return " unregistered"
    if before and before["incarnation_id"] == after["incarnation_id"]:
        return f": {_differences(before, after)}"
    text = f" registered{' again' if before else ''}, at {', '.join(map(_spoken, after['endpoints']))}"
    if before is None:
        return text
    names = [name for name in _differing(before, after) if name not in _NEW_AT_EVERY_START]
    return "; ".join([text, *(x for name in names for x in _phrases(name, before, after))])
