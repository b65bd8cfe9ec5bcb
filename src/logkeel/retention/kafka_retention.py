"""What Kafka held of a topic during the retention window, going by the stored contexts. No I/O.

Invariants:
- A log start only rises, so one that was recorded before the window is safe for all of the window.
- Kafka does not tell how far its cleaner has come. So a record counts as gone once the cleaner was free to
  remove it: the topic was compacted throughout the window, and `min.compaction.lag.ms` had passed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from logkeel.archive.objects.ranges import furthest
from logkeel.archive.rules.prune_plan import SourceRetention
from logkeel.formats.topics.context import TopicContext


@dataclass(frozen=True, slots=True, kw_only=True)
class DatedContext:
    written_at: int
    context: TopicContext


def source_retention_since(history: Sequence[DatedContext], horizon: int) -> SourceRetention:
    """`history` is oldest first."""
    before = [each.context for each in history if each.written_at <= horizon]
    in_force = [*before[-1:], *(each.context for each in history if each.written_at > horizon)]
    if in_force and all(context.compacted for context in in_force):
        return SourceRetention(lag=max(_milliseconds(each, "min.compaction.lag.ms") for each in in_force))
    return SourceRetention(starts=furthest(*(context.log_starts for context in before)))


def tombstone_life(history: Sequence[DatedContext]) -> int:
    """The longest that Kafka has kept this topic's tombstones, in ms."""
    return max((_milliseconds(each.context, "delete.retention.ms") for each in history), default=0)


def _milliseconds(context: TopicContext, setting: str) -> int:
    """Redpanda's -1 is for ever."""
    try:
        value = int(context.effective.get(setting, ""))
    except ValueError:
        return 0
    return value if value >= 0 else 2**63
