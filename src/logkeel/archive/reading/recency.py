"""When a timeline was last written, by its objects' headers. Copying a store does not change those."""

from collections.abc import Sequence
from contextlib import suppress

from logkeel.archive.objects.header import Header
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry
from logkeel.archive.rules.prune_plan import is_removed
from logkeel.base.tasks import fetch_all
from logkeel.errors import ObjectMissing


async def last_captured(timeline: Timeline, catalog: Catalog) -> int:
    """When the newest of a timeline was read from its source, in ms."""
    while True:
        catalog = catalog.without(timeline.damage)
        newest = [catalog.newest, *catalog.snapshots[-1:]] if timeline.controller else [catalog.newest]
        headers = [await readable_header(timeline, entry) for entry in newest]
        if not any(entry.key in timeline.damage for entry in newest if entry):
            return max((header.captured_at for header in headers if header), default=timeline.info.opened_at)


async def written_last(timelines: Sequence[Timeline]) -> Timeline:
    """The timeline in use. After a cluster has gone back to an older history, it is not the highest."""

    async def recency(timeline: Timeline) -> tuple[bool, int, int]:
        catalog = await timeline.scan()
        return not is_removed(catalog), await last_captured(timeline, catalog), timeline.info.number

    if len(timelines) == 1:
        return timelines[0]
    ranks = await fetch_all(timelines, recency)
    return timelines[ranks.index(max(ranks))]


async def readable_header(timeline: Timeline, entry: Entry | None) -> Header | None:
    with suppress(ObjectDamaged, ObjectMissing):
        return await timeline.header(entry) if entry else None
    return None
