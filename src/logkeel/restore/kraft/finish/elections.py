"""Who is elected for a held partition, or why nobody is yet. No I/O.

Invariant: no replica is elected while another may hold more, or while it has less than the partition is known
to have had, unless the operator has named that broker or that topic.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from logkeel.kafka.brokers.replica_logs import EMPTY, LogEnd
from logkeel.restore.kraft.hold import Held


class Obstacle(StrEnum):
    ABSENT = auto()
    SET_ASIDE = auto()
    SHORT = auto()
    TIERED_AND_EMPTY = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Waivers:
    brokers: Collection[int] = ()
    """They are not waited for."""
    topics: Collection[str] = ()
    """They may return shorter than they were."""


@dataclass(frozen=True, slots=True)
class Blocked:
    obstacle: Obstacle
    brokers: tuple[int, ...] = ()


def choose_leader(
    held: Held,
    topic: str,
    replicas: tuple[int, ...],
    ends: Mapping[int, LogEnd],
    blank: Collection[int],
    waivers: Waivers,
) -> int | Blocked:
    """`ends` has the replicas that answered. `blank` brokers hold no record of any partition."""
    awaited = [node for node in replicas if node not in waivers.brokers]
    if absent := tuple(node for node in (awaited if ends else awaited or replicas) if node not in ends):
        return Blocked(Obstacle.ABSENT, absent)
    if set_aside := tuple(node for node in awaited if node in held.doubted and node in blank):
        return Blocked(Obstacle.SET_ASIDE, set_aside)
    # Of equals, the preferred replica.
    fullest = max(
        (node for node in dict.fromkeys((*held.replicas, *replicas)) if node in ends), key=ends.__getitem__
    )
    if topic not in waivers.topics:
        if held.reached.exceeds(ends[fullest]):
            return Blocked(Obstacle.SHORT)
        if held.tiered and ends[fullest] == EMPTY:
            return Blocked(Obstacle.TIERED_AND_EMPTY)
    return fullest
