"""A store whose topics were listed once. Asking for each topic's folders takes eight requests a topic."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import TIMELINE_FILE, TOPICS
from logkeel.errors import StoreDenied
from logkeel.formats.framings import FRAMINGS
from logkeel.stores.protocol import Listed, Store

_READ_ONLY = "a listing is only read"
_AFTER_ALL = "\U0010ffff"


async def list_topics_once(backup: Backup) -> Backup:
    """The backup with its topics as they are now. Its parts in journals are soon merged, and gone."""
    await backup.journals.look()
    journals = backup.journals.frozen()
    store = ListedStore(backup.store, await backup.store.list(TOPICS))
    listed = Backup(store, FRAMINGS, backup.keyring, backup.runtime)
    listed.journals = journals
    return listed


class ListedStore:
    """The listing misses what a merge moved meanwhile, so look again before believing a fault."""

    def __init__(self, store: Store, topics: Sequence[Listed]) -> None:
        self._store = store
        self._listed = topics
        self._keys = [each.key for each in topics]
        self._timeline_files: dict[tuple[str, int | None], bytes] = {}

    @property
    def url(self) -> str:
        return self._store.url

    async def get(self, key: str, *, start: int = 0, first: int | None = None) -> bytes:
        if start or not (key.startswith(TOPICS) and key.endswith(TIMELINE_FILE)):
            return await self._store.get(key, start=start, first=first)
        if (key, first) not in self._timeline_files:
            self._timeline_files[key, first] = await self._store.get(key, first=first)
        return self._timeline_files[key, first]

    async def list(self, folder: str, *, after: str = "", limit: int | None = None) -> Sequence[Listed]:
        if not folder.startswith(TOPICS):
            return await self._store.list(folder, after=after, limit=limit)
        start = max(bisect_left(self._keys, folder), bisect_right(self._keys, after))
        return self._listed[start : bisect_left(self._keys, folder + _AFTER_ALL)][:limit]

    async def folders(self, folder: str) -> Sequence[str]:
        if not folder.startswith(TOPICS):
            return await self._store.folders(folder)
        paths = (each.key.removeprefix(folder).partition("/") for each in await self.list(folder))
        return sorted({name for name, slash, _ in paths if slash})

    async def put(self, key: str, data: bytes, *, turn: asyncio.Event | None = None) -> None:
        raise StoreDenied(_READ_ONLY)

    async def create(self, key: str, data: bytes) -> bool:
        raise StoreDenied(_READ_ONLY)

    async def delete(self, keys: Sequence[str]) -> None:
        raise StoreDenied(_READ_ONLY)

    async def close(self) -> None:
        """The store belongs to whoever opened it."""
