"""Which topic of its name a set of commits was made on. No I/O.

Kafka deletes a topic's offsets along with the topic. So the commits that exist at one moment were all made on
the topic that existed then. Only newer brokers write its id into them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from logkeel.formats.topics.consumer_offsets import Commit
from logkeel.metadata.records.ids import ZERO_ID, id_text

_LATE_CAPTURE_MS = 60_000
"""A topic's last records can be stored after it is deleted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicTimeline:
    number: int
    topic_id: str | None
    opened_at: int
    captured_at: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Numbering:
    topic_id: str | None = None
    timelines: tuple[int, ...] = ()
    """Those that hold this topic, the likeliest first."""
    certain: bool = False
    """Otherwise the topic may be a namesake that was created after the commits."""


def numbering_of(
    commits: Collection[Commit],
    timelines: Sequence[TopicTimeline],
    *,
    moment: int,
    cleared_at: int | None,
    live_id: str | None,
) -> Numbering | None:
    """None if it could be either of two topics.

    `timelines` are of the commits' cluster, oldest first, and `live_id` is set only in that cluster.
    `cleared_at` is when an offset on the topic was last deleted.
    """
    opened = [each for each in timelines if each.opened_at <= moment]
    likeliest = [*reversed(opened), *(each for each in timelines if each not in opened)]
    named = [each for each in commits if each.topic_id and id_text(each.topic_id) != ZERO_ID]
    if named:
        topic_id = id_text(max(named, key=lambda each: each.timestamp).topic_id or b"")
        numbers = tuple(each.number for each in likeliest if each.topic_id in (topic_id, None))
        return Numbering(topic_id=topic_id, timelines=numbers, certain=True)
    if not likeliest:
        return Numbering()
    chosen = likeliest[0]
    # A daemon opens the next timeline some time after the topic was created again, or never.
    successors = {live_id, *(each.topic_id for each in timelines if each.number > chosen.number)}
    if cleared_at is not None and successors - {None, chosen.topic_id}:
        silent_since = max(chosen.opened_at, chosen.captured_at - _LATE_CAPTURE_MS)
        if silent_since < cleared_at <= min(each.timestamp for each in commits):
            return None
    numbers = tuple(each.number for each in likeliest if each.topic_id and each.topic_id == chosen.topic_id)
    return Numbering(topic_id=chosen.topic_id, timelines=numbers or (chosen.number,), certain=bool(opened))
