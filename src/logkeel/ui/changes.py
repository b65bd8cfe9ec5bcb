"""Choosing among changes, and their old and new values. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from logkeel.inspection.history.events import HistoryEvent
from logkeel.metadata.describe.changes import Change
from logkeel.metadata.describe.views import acl_covers
from logkeel.restore.metadata.selector import Selector, is_undoable

PAUSE = 30_000
"""In ms. Longer than a script takes to start Kafka's tool for its next change."""

_NOISE = ("partition_epoch", "leader_epoch", "incarnation_id", "supported_features", "directories")
_TELLING = {
    "config": ("value",),
    "quota": ("value",),
    "acl": ("permission", "principal", "operation"),
    "scram_credential": ("mechanism", "iterations"),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """What is left empty takes all."""

    topics: Selector = field(default_factory=Selector)
    kind: str = ""
    text: str = ""
    only_deletions: bool = False

    def apply(self, events: Iterable[HistoryEvent]) -> list[HistoryEvent]:
        """As in `history`, no filter hides a fault."""
        found = list(events)
        if self.kind:
            found = [x for x in found if x.kind == self.kind or x.fault]
        if self.only_deletions:
            found = [x for x in found if is_deletion(x) or x.fault]
        if text := self.text.casefold():
            found = [x for x in found if text in x.text.casefold() or x.fault]
        if self.topics.topics:
            takes = cache(self.topics.takes_topic)
            found = [x for x in found if x.fault or (takes(x.topic) if x.topic else self._covers(x))]
        return found

    def _covers(self, event: HistoryEvent) -> bool:
        acl = event.details.get("after") or event.details.get("before")
        return (
            event.kind == "acl"
            and isinstance(acl, dict)
            and any(acl_covers(acl, topic) for topic in self.topics.topics)
        )


def nearby(events: Iterable[HistoryEvent], chosen: Sequence[HistoryEvent]) -> list[HistoryEvent]:
    """What was not chosen and may be part of the same accident, as a lowered retention among deletions."""
    since, until = chosen[0].time - PAUSE, chosen[-1].time + PAUSE
    taken = {id(event) for event in chosen}
    return [x for x in events if since <= x.time <= until and id(x) not in taken and is_undoable(x)]


def is_deletion(event: HistoryEvent) -> bool:
    return str(event.details.get("action")).startswith("deleted")


def as_event(change: Change) -> HistoryEvent:
    """A difference between two moments has no time or offset of its own."""
    details = {"action": change.action, "before": change.before, "after": change.after}
    return HistoryEvent(
        time=0, offset=0, kind=change.kind, text=change.text, topic=change.topic, details=details
    )


def old_and_new(event: HistoryEvent) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """The fields that differ, by name, on each side. Secrets were masked when the event was made."""
    old, new = (_fields(event.kind, event.details.get(side)) for side in ("before", "after"))
    names = [name for name in old | new if old.get(name) != new.get(name) or event.kind in _TELLING]
    if not (old and new) and event.kind not in _TELLING:
        names = [name for name in names if (old or new)[name] not in ([], {}, None, False)]
    names = [name for name in names if name not in _NOISE] or names

    def shown(side: Mapping[str, Any]) -> list[tuple[str, str]]:
        return [("" if name == "value" else name, spoken(side[name])) for name in names if name in side]

    return shown(old), shown(new)


def _fields(kind: str, view: object) -> dict[str, Any]:
    if not isinstance(view, dict):
        return {}
    if kind == "acl":
        return {"value": " ".join(view[name] for name in _TELLING[kind])}
    if kind in _TELLING:
        return {name: view[name] for name in _TELLING[kind]}
    if kind == "topic":  # a creation is told before its partitions are
        return {"id": view["id"], "partitions": view["partition_count"] or None, **view["configs"]}
    return {name: value for name, value in view.items() if name != "partition"}


def spoken(value: object) -> str:
    match value:
        case None:
            return "none"
        case str():
            return value
        case bool():
            return "yes" if value else "no"
        case float() if value.is_integer():
            return str(int(value))
        case {"listener": listener, "host": host, "port": port}:
            return f"{listener}://{host}:{port}"
        case Mapping():
            return ", ".join(f"{name}={spoken(each)}" for name, each in value.items())
        case Sequence():
            return ", ".join(map(spoken, value)) or "none"
        case _:
            return str(value)
