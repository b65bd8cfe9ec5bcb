"""Listing whole logs. Topics that ask at the same moment share one listing, if that takes fewer requests."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from logkeel.archive.objects.keys import TOPICS, log_folder
from logkeel.errors import StoreError
from logkeel.stores.protocol import Listed, Store

PAGE = 1000
"""Keys that one request lists, in every cloud."""
_GATHER_SECONDS = 0.05


@dataclass(slots=True, kw_only=True)
class _Round:
    folders: set[str] = field(default_factory=set)
    answer: dict[str, list[Listed]] | StoreError | None = None


class SharedListing:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self._next = _Round()
        self._pages = 1
        """What listing all topics took, the last time."""

    async def list(self, log: str) -> Sequence[Listed]:
        """Every object of every timeline, by a listing that begins after the call."""
        folder, joined = log_folder(log), self._next
        if log.startswith(TOPICS):
            joined.folders.add(folder)
            async with self._lock:
                if joined.answer is None:
                    await self._list_together(joined)
            if isinstance(joined.answer, StoreError):
                raise joined.answer.with_traceback(None)
            if joined.answer:
                return joined.answer[folder]
        return await self._store.list(folder)

    async def _list_together(self, joined: _Round) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        if self._next is joined:
            self._next = _Round()
        if len(joined.folders) <= self._pages:
            joined.answer = {}
            return
        try:
            listed = await self._store.list(TOPICS)
        except StoreError as error:
            joined.answer = error
            return
        self._pages = len(listed) // PAGE + 1
        joined.answer = {folder: [] for folder in joined.folders}
        for found in listed:
            folder = found.key[: found.key.find("/", len(TOPICS)) + 1]
            if folder in joined.answer:
                joined.answer[folder].append(found)
