"""Which source connectors have offsets that are ahead of the records that return. No I/O.

Connect's offsets topic says how far a connector has read its source, and its status topic which topics it
wrote. If those do not return, the connector runs and never sends their records again.

Invariant: a connector with offsets passes only if it is known what it wrote, and all of that returns.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

_WROTE = re.compile(rb"status-topic-([^:]+):connector-(.*)", re.DOTALL)
_DEFINED = b"connector-"
_ROLE = re.compile(r"offsets?|status(es)?|configs?", re.IGNORECASE)

Keys = Mapping[tuple[int, bytes], int]
"""The keys of a compacted topic that are not deleted, each with its partition, and its timestamp."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectTopics:
    """By name. They may be of several Connect clusters."""

    offsets: Mapping[str, Keys]
    statuses: Mapping[str, Keys]
    configs: Mapping[str, Keys]


@dataclass(frozen=True, slots=True, kw_only=True)
class Connector:
    name: str
    offsets_topic: str
    keys: tuple[tuple[int, bytes], ...]
    """Of its offsets, by partition."""
    lost: tuple[str, ...]
    """The topics that it wrote, and that do not return whole. Empty if it is unknown what it wrote."""
    deleted: bool


def connectors_ahead(topics: ConnectTopics, is_lost: Callable[[str, int], bool]) -> list[Connector]:
    """`is_lost` is given a topic, and when the connector first wrote to it."""
    found = []
    for offsets_topic, keys in sorted(topics.offsets.items()):
        wrote = _topics_written(_beside(offsets_topic, topics.statuses))
        configs = _beside(offsets_topic, topics.configs)
        defined = {_text(k.removeprefix(_DEFINED)) for c in configs for _, k in c if k.startswith(_DEFINED)}
        for name, own in sorted(_by_connector(keys).items()):
            lost = tuple(sorted(topic for topic, at in wrote.get(name, {}).items() if is_lost(topic, at)))
            if lost or name not in wrote:
                deleted = bool(configs) and name not in defined and name not in wrote
                found.append(
                    Connector(
                        name=name, offsets_topic=offsets_topic, keys=tuple(own), lost=lost, deleted=deleted
                    )
                )
    return found


def _beside(offsets_topic: str, others: Mapping[str, Keys]) -> Collection[Keys]:
    """Only workers' files say which topics belong together. Where names do not show it, any may."""
    stem = _ROLE.sub("", offsets_topic)
    return [keys for name, keys in others.items() if _ROLE.sub("", name) == stem] or list(others.values())


def _topics_written(statuses: Iterable[Keys]) -> dict[str, dict[str, int]]:
    wrote: dict[str, dict[str, int]] = {}
    for keys in statuses:
        for (_, key), timestamp in keys.items():
            if match := _WROTE.fullmatch(key):
                wrote.setdefault(_text(match[2]), {})[_text(match[1])] = timestamp
    return wrote


def _by_connector(keys: Keys) -> dict[str, list[tuple[int, bytes]]]:
    found: dict[str, list[tuple[int, bytes]]] = {}
    for partition, key in keys:
        try:
            parsed = json.loads(key)
        except (ValueError, RecursionError):
            continue  # Connect passes over such a key too
        match parsed:
            case [str(name), _] | {"payload": [str(name), _]}:
                found.setdefault(name, []).append((partition, key))
    return found


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
