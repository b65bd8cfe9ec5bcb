"""Which topics are backed up: names, globs, and how state topics are recognised. No I/O."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from logkeel.formats.topic_context import REMOTE_LOG_METADATA

STATE_TOPICS = ("_confluent-ksql-*_command_topic", "_schemas", "__consumer_offsets", REMOTE_LOG_METADATA)
_CONNECT_NAME = re.compile(
    r"(.*[._-])?(kafka)?(connect|mm2|mirrormaker2?)([._-].*)?[._-](configs?|offsets?|status(es)?)([._-].*)?",
    re.IGNORECASE,
)
# A Connect key's prefix, and fields of which its value has one.
_CONNECT_RECORDS = (
    (b"session-key", {"algorithm"}),
    (b"connector-", {"properties"}),
    (b"task-", {"properties"}),
    (b"commit-", {"tasks"}),
    (b"target-state-", {"state"}),
    (b"status-connector-", {"worker_id"}),
    (b"status-task-", {"worker_id"}),
    (b"status-topic-", {"topic"}),
)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


@dataclass(frozen=True, slots=True, kw_only=True)
class Choice:
    include: tuple[str, ...] | None = None
    """None for the state topics."""
    exclude: tuple[str, ...] = ()

    @property
    def named(self) -> list[str]:
        """The topics that must exist."""
        return [name for name in self.include or () if not is_glob(name) and not self.excludes(name)]

    @property
    def searches(self) -> bool:
        return self.include is None or any(map(is_glob, self.include))

    def excludes(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.exclude)

    def matches(self, name: str) -> bool:
        """Whether the name alone selects a topic."""
        patterns = STATE_TOPICS if self.include is None else self.include
        return any(fnmatchcase(name, pattern) for pattern in patterns) and not self.excludes(name)


def named_like_connect(name: str) -> bool:
    return _CONNECT_NAME.fullmatch(name) is not None


def is_state_record(key: bytes, value: bytes) -> bool:
    """Whether Kafka Connect or a schema registry would have written this."""
    fields = _json(value)
    if not isinstance(fields, dict):
        fields = {}
    if any(key.startswith(prefix) and wanted & fields.keys() for prefix, wanted in _CONNECT_RECORDS):
        return True
    match _json(key):
        case {"keytype": str(), "magic": int()}:
            return True
        case [str(), dict()] | {"payload": [str(), dict()]}:  # a connector's name and its source partition
            return bool(fields)
        case _:
            return False


def _json(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
