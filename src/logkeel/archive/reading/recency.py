"""The times of a timeline, by its objects' headers. Copying a store does not change those."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from logkeel.archive.objects.header import Header
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog, Entry, Window
from logkeel.archive.rules.prune_plan import is_removed
from logkeel.base.tasks import fetch_all
from logkeel.errors import ObjectMissing


async def last_captured(timeline: Timeline, catalog: Catalog) -> int:
    """When the newest of a timeline was read from its source, in ms."""

    def newest(catalog: Catalog) -> list[Entry | None]:
        return [catalog.newest, *catalog.snapshots[-1:]] if timeline.controller else [catalog.newest]

    _, headers = await sound_headers(timeline, catalog, newest)
    return max((header.captured_at for header in headers.values()), default=timeline.info.opened_at)


async def written_last(timelines: Sequence[Timeline]) -> Timeline:
    """The timeline in use. After a cluster has gone back to an older history, it is not the highest."""

    async def recency(timeline: Timeline) -> tuple[bool, int, int]:
        catalog = await timeline.scan()
        return not is_removed(catalog), await last_captured(timeline, catalog), timeline.info.number

    if len(timelines) == 1:
        return timelines[0]
    ranks = await fetch_all(timelines, recency)
    return timelines[ranks.index(max(ranks))]


async def read_headers(
    timeline: Timeline, entries: Iterable[Entry | None]
) -> tuple[dict[str, Header], list[str]]:
    """The headers by key, and the keys of the damaged objects. One that has vanished is in neither."""
    headers, damaged = {}, []

    async def read(entry: Entry) -> None:
        try:
            with suppress(ObjectMissing):
                headers[entry.key] = await timeline.header(entry)
        except ObjectDamaged:
            damaged.append(entry.key)

    await fetch_all({entry.key: entry for entry in entries if entry}.values(), read)
    return headers, damaged


async def sound_headers(
    timeline: Timeline, catalog: Catalog, choose: Callable[[Catalog], Iterable[Entry | None]]
) -> tuple[Catalog, dict[str, Header]]:
    """Choose again until no chosen object is damaged. Returns the catalog that is left, and the headers."""
    while True:
        catalog = catalog.without(timeline.damage)
        headers, damaged = await read_headers(timeline, choose(catalog))
        if not damaged:
            return catalog, headers


def window_edges(catalog: Catalog, window: Window) -> tuple[Entry, Entry]:
    """The objects whose headers date a window's start and end."""
    inside = [entry for entry in catalog.objects if window.start < entry.name.end <= window.end]
    first = window.base or min(inside, key=lambda entry: entry.name.position)
    return first, max(inside, key=lambda entry: entry.reach, default=first)


def window_times(edges: tuple[Entry, Entry], headers: Mapping[str, Header]) -> tuple[int | None, int | None]:
    """In ms, of a window's start and end."""
    return _moment(headers.get(edges[0].key), 0), _moment(headers.get(edges[1].key), 1)


def _moment(header: Header | None, which: int) -> int | None:
    if header is None:
        return None
    if header.snapshot:
        return header.snapshot.timestamp
    times = header.partitions[0].timestamps
    return times[which] if times else None
