"""Which items `--topic` and `--kind` name. No I/O."""

import difflib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from logkeel.errors import UsageError
from logkeel.inspection.history.events import HistoryEvent
from logkeel.restore.metadata.items import AclItem, Item

RESTORABLE = ("topic", "config", "acl", "quota")
UNDOABLE = (*RESTORABLE, "partition", "scram_credential", "feature", "delegation_token")

_ALSO_CALLED = {"user": "scram_credential", "reassignment": "partition", "token": "delegation_token"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Selector:
    """No topics, or no kinds, means all."""

    topics: tuple[str, ...] = ()
    kinds: frozenset[str] = frozenset()

    def takes_topic(self, name: str) -> bool:
        return not self.topics or any(fnmatchcase(name, pattern) for pattern in self.topics)

    def among(self, topics: Iterable[str]) -> Callable[[Item], bool]:
        """As in `history`, an ACL goes with every topic that its pattern covers."""
        names = sorted(filter(self.takes_topic, topics))

        def covers_one(item: AclItem) -> bool:
            view = item.view
            name = view["resource_name"]
            if view["resource_type"] != "TOPIC":
                return False
            if view["pattern_type"] == "PREFIXED":
                first = bisect_left(names, name)
                return self.takes_topic(name) or any(x.startswith(name) for x in names[first : first + 1])
            return self.takes_topic(name) or (name == "*" and bool(names))

        def takes(item: Item) -> bool:
            if self.kinds and item.kind not in self.kinds:
                return False
            if not self.topics:
                return True
            if isinstance(item, AclItem):
                return covers_one(item)
            return item.topic is not None and self.takes_topic(item.topic)

        return takes

    def require_matches(self, topics: Collection[str]) -> None:
        """A mistyped name must not pass for one that needs nothing."""
        for pattern in self.topics:
            if not any(fnmatchcase(name, pattern) for name in topics):
                close = difflib.get_close_matches(pattern, topics)
                hint = f"; it has {', '.join(close)}" if close else ""
                raise UsageError(f"no topic in the backup matches {pattern!r} at that point{hint}")


def is_undoable(event: HistoryEvent) -> bool:
    """Whether `undo` has a word on it. It has none on leaders and in-sync replicas."""
    before, after = event.details.get("before"), event.details.get("after")
    if event.kind == "partition" and isinstance(before, dict) and isinstance(after, dict):
        return bool(before["replicas"] != after["replicas"])
    return event.kind in UNDOABLE


def selector_of(topics: Iterable[str], kinds: Iterable[str], known: Sequence[str]) -> Selector:
    """No topic's name holds a comma or a blank, so a list in one option is unambiguous."""
    chosen: set[str] = set()
    for text in _split(kinds, "--kind"):
        word = text.lower().replace("-", "_")
        word = word.removesuffix("s") or word
        if not (found := {kind for kind in known if kind.startswith(_ALSO_CALLED.get(word, word))}):
            raise UsageError(f"--kind takes {', '.join(known)}, and not {text!r}")
        chosen |= found
    return Selector(topics=tuple(_split(topics, "--topic")), kinds=frozenset(chosen))


def _split(options: Iterable[str], flag: str) -> list[str]:
    words = [option.replace(",", " ").split() for option in options]
    if not all(words):
        raise UsageError(f"{flag} is empty; leave it out to take all")
    return [word for each in words for word in each]
