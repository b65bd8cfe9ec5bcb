"""How each kind of log is pruned, if at all."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from logkeel.archive.catalog import Catalog, Entry
from logkeel.archive.keys import TOPICS, Kind
from logkeel.archive.prune_plan import is_removed
from logkeel.archive.reader import read_context
from logkeel.archive.retention import ByAge, Folded, Guarded, Method
from logkeel.archive.runtime import fetch_all
from logkeel.archive.timeline import ObjectDamaged, Timeline
from logkeel.errors import MalformedData, ObjectMissing
from logkeel.formats.topic_context import SUBJECT, decode_context
from logkeel.inspection.topic_fold import fold, settle
from logkeel.inspection.topic_holdings import DatedContext, holding_since, tombstone_life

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
    """`guard` is for the KRaft log."""
    log = timeline.info.log
    if log == "kraft":
        return Guarded(guard=guard)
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
    holding = partial(holding_since, history)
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


async def written_last(timelines: Sequence[Timeline]) -> Timeline:
    """The timeline in use. After a cluster has gone back to an older history, it is not the highest."""

    async def recency(timeline: Timeline) -> tuple[bool, int, int]:
        catalog = await timeline.scan()
        newest = max(catalog.objects, key=lambda entry: entry.name.end, default=None)
        captured_at = int(newest.modified * 1000) if newest else timeline.info.opened_at
        with suppress(ObjectDamaged, ObjectMissing):
            captured_at = (await timeline.header(newest)).captured_at if newest else captured_at
        return not is_removed(catalog), captured_at, timeline.info.number

    if len(timelines) == 1:
        return timelines[0]
    ranks = await fetch_all(timelines, recency)
    return timelines[ranks.index(max(ranks))]
