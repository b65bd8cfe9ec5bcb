"""Whether a config change makes Kafka give up records that it would have kept. No I/O.

Invariants:
- A setting that is absent counts as what each broker would then use.
- Where that is unknown, the change counts as a loss.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from logkeel.metadata.state.cluster import ConfigType
from logkeel.restore.metadata.items import Config

BrokerSettings = Mapping[tuple[str, int], str]
"""One broker's values, by name and by the source that DescribeConfigs gives them."""

_OWN, _CLUSTER, _STATIC, _BUILT_IN = 2, 3, 4, 5
_COARSER = {"log.retention.ms": (("log.retention.minutes", 60_000), ("log.retention.hours", 3_600_000))}


def _limit(text: str) -> float:
    return math.inf if int(text) < 0 else int(text)


def _lower(old: str, new: str) -> bool:
    return _limit(new) < _limit(old)


def _policies(text: str) -> set[str]:
    return {part.strip() for part in text.split(",")} - {""}


def _is_on(text: str) -> bool:
    return text.strip().lower() == "true"


@dataclass(frozen=True, slots=True)
class _Rule:
    broker_name: str | None
    """None if topics alone have it. It is then off by default."""
    loses: Callable[[str, str], bool]
    harshest: str
    mildest: str


def _amount(broker_name: str, mildest: str) -> _Rule:
    return _Rule(broker_name, _lower, "0", mildest)


def _switch(broker_name: str | None) -> _Rule:
    return _Rule(broker_name, lambda old, new: _is_on(new) and not _is_on(old), "true", "false")


_OF_TOPICS = {
    "retention.ms": _amount("log.retention.ms", "-1"),
    "retention.bytes": _amount("log.retention.bytes", "-1"),
    "delete.retention.ms": _amount("log.cleaner.delete.retention.ms", "-1"),
    "min.compaction.lag.ms": _amount("log.cleaner.min.compaction.lag.ms", "-1"),
    "cleanup.policy": _Rule(
        "log.cleanup.policy", lambda old, new: bool(_policies(new) - _policies(old)), "compact,delete", ""
    ),
    "unclean.leader.election.enable": _switch("unclean.leader.election.enable"),
    "remote.log.delete.on.disable": _switch(None),
    "remote.storage.enable": _Rule(None, lambda old, new: _is_on(old) and not _is_on(new), "false", "true"),
}
_OF_BROKERS = {rule.broker_name: rule for rule in _OF_TOPICS.values() if rule.broker_name}

BROKER_NAMES = (*_OF_BROKERS, *(name for units in _COARSER.values() for name, _ in units))
"""What `BrokerSettings` should hold."""


def loses_records(item: Config, old: str | None, new: str | None, brokers: Sequence[BrokerSettings]) -> bool:
    if item.resource.type == ConfigType.TOPIC:
        rule, below = _OF_TOPICS.get(item.name), _OWN
    elif item.resource.type == ConfigType.BROKER:
        rule, below = _OF_BROKERS.get(item.name), _CLUSTER if item.resource.name else _STATIC
    else:
        return False
    if rule is None:
        return False
    for settings in brokers or [{}]:
        inherited = _inherited(rule.broker_name, below, settings)
        was = next(value for value in (old, inherited, rule.mildest) if value is not None)
        becomes = next(value for value in (new, inherited, rule.harshest) if value is not None)
        try:
            if rule.loses(was, becomes):
                return True
        except ValueError:
            return True
    return False


def _inherited(name: str | None, first_source: int, settings: BrokerSettings) -> str | None:
    if name is None:
        return "false"
    for spelling, unit in ((name, 1), *_COARSER.get(name, ())):
        for source in range(first_source, _BUILT_IN + 1):
            if (value := settings.get((spelling, source))) is not None:
                return value if unit == 1 else str(int(value) * unit)
    return None
