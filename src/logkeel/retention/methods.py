"""How each kind of log is pruned, if at all."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from logkeel.archive.maintenance.retention import BehindSnapshot, ByAge, Folded, Method
from logkeel.archive.objects.keys import TOPICS, Kind
from logkeel.archive.reading.reader import read_context
from logkeel.archive.reading.timeline import Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.base.tasks import fetch_all
from logkeel.errors import MalformedData
from logkeel.formats.log_kinds import is_replayable
from logkeel.formats.topics.context import SUBJECT, decode_context
from logkeel.retention.kafka_retention import DatedContext, source_retention_since, tombstone_life
from logkeel.retention.topic_fold import fold, settle

_NEVER = {
    "_confluent-ksql-*_command_topic": "ksqlDB needs every command, at its original offset",
    "__remote_log_metadata": "it is the only index of the tiered data",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Exempt:
    reason: str


async def method_for(
    timeline: Timeline,
    guard: Callable[[Timeline, Catalog, int], Awaitable[str | None]],
    *,
    exclude: Sequence[str] = (),
    least_gain: float = 0.0,
) -> Method | Exempt:
    """`guard` is for a log that can be replayed."""
    log = timeline.info.log
    if is_replayable(log):
        return BehindSnapshot(guard=guard)
    if timeline.controller:
        return Exempt(
            reason="logkeel cannot replay this log, so cannot show that a snapshot stands in for it"
        )
    name = log.removeprefix(TOPICS)
    for pattern, reason in _NEVER.items():
        if fnmatchcase(name, pattern):
            return Exempt(reason=reason)
    if any(name == pattern or fnmatchcase(name, pattern) for pattern in exclude):
        return Exempt(reason="it is named in retention.exclude")
    listed = [entry for entry in await timeline.list(Kind.CONTEXT) if entry.name.subject == SUBJECT]
    found = await fetch_all(listed, partial(_dated_context, timeline))
    history = sorted(filter(None, found), key=lambda each: each.written_at)
    holding = partial(source_retention_since, history)
    # A switch to `delete` may be the very accident that the backup is for, so it never costs old keys.
    if any(each.context.compacted for each in history) or await timeline.list(Kind.SNAPSHOT):
        folding = partial(fold, tombstone_life=tombstone_life(history))
        return Folded(settle=settle, holding=holding, fold=folding, least_gain=least_gain)
    if all(found) and any("cleanup.policy" in each.context.effective for each in history):
        return ByAge(settle=settle, holding=holding)
    return Exempt(reason="the backup does not tell its cleanup.policy")


async def _dated_context(timeline: Timeline, entry: Entry) -> DatedContext | None:
    """None if it is unreadable."""
    if stored := await read_context(timeline, [entry], SUBJECT):
        with suppress(MalformedData):
            return DatedContext(written_at=stored.written_at, context=decode_context(stored.context.files))
    return None
