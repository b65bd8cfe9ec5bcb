"""A store that counts what goes through it, for metrics."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, runtime_checkable

from logkeel.errors import ObjectMissing, StoreError
from logkeel.stores.protocol import Listed, Store

OPERATIONS = ("put", "get", "list", "delete")


@runtime_checkable
class SendsRequests(Protocol):
    @property
    def http_requests(self) -> Mapping[str, int]:
        """Requests sent so far by operation, every page and retry included."""


@runtime_checkable
class MayIgnoreCreateOnly(Protocol):
    async def enforces_create_only(self, key: str, data: bytes) -> bool:
        """Whether the server itself refuses a create-only write. `key` must hold `data` already."""


class CountingStore:
    """Every mapping has all of `OPERATIONS` from the start. `create` counts as a put, `folders` as a list."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.calls = dict.fromkeys(OPERATIONS, 0)
        self.errors = dict.fromkeys(OPERATIONS, 0)
        """Calls that failed after their retries. A missing object is an answer, and not counted."""
        self.bytes_up = 0
        self.bytes_down = 0

    @property
    def requests(self) -> Mapping[str, int]:
        """What a cloud bills: HTTP requests, with pages and retries. For a directory, the calls."""
        return self._store.http_requests if isinstance(self._store, SendsRequests) else self.calls

    @property
    def url(self) -> str:
        return self._store.url

    async def put(self, key: str, data: bytes, *, turn: asyncio.Event | None = None) -> None:
        with self._counted("put"):
            await self._store.put(key, data, turn=turn)
        self.bytes_up += len(data)

    async def create(self, key: str, data: bytes) -> bool:
        with self._counted("put"):
            held = await self._store.create(key, data)
        self.bytes_up += len(data) if held else 0
        return held

    async def enforces_create_only(self, key: str, data: bytes) -> bool:
        """A bucket is tried with an object, which stays: to delete it would spoil a peer's trial."""
        if not isinstance(self._store, MayIgnoreCreateOnly):
            return True
        await self.create(key, data)
        with self._counted("put"):
            return await self._store.enforces_create_only(key, data)

    async def get(self, key: str, *, start: int = 0, first: int | None = None) -> bytes:
        with self._counted("get"):
            data = await self._store.get(key, start=start, first=first)
        self.bytes_down += len(data)
        return data

    async def list(self, folder: str, *, after: str = "", limit: int | None = None) -> Sequence[Listed]:
        with self._counted("list"):
            return await self._store.list(folder, after=after, limit=limit)

    async def folders(self, folder: str) -> Sequence[str]:
        with self._counted("list"):
            return await self._store.folders(folder)

    async def delete(self, keys: Sequence[str]) -> None:
        with self._counted("delete"):
            await self._store.delete(keys)

    async def close(self) -> None:
        await self._store.close()

    @contextlib.contextmanager
    def _counted(self, operation: str) -> Iterator[None]:
        self.calls[operation] += 1
        try:
            yield
        except ObjectMissing:
            raise
        except StoreError:
            self.errors[operation] += 1
            raise
