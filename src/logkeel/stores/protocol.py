"""What the archive needs from a store.

Keys are relative to the store's prefix and use `/` between folders. Every call has a deadline, retries
what is worth retrying, and then raises a `StoreError`; no library's exception gets out.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True, kw_only=True)
class Listed:
    key: str
    size: int
    modified: float
    """Seconds since the epoch, by the store's clock. For display: safety never depends on it."""


class Store(Protocol):
    @property
    def url(self) -> str:
        """Where this is, for messages. Holds no secret."""

    async def put(self, key: str, data: bytes, *, turn: asyncio.Event | None = None) -> None:
        """Write a whole object. It is durable once this returns, and never visible in part.

        It does not appear before `turn` is set, though it may be sent meanwhile.
        """

    async def create(self, key: str, data: bytes) -> bool:
        """Write unless the key exists. True if the key now holds `data`, even from a resent request."""

    async def get(self, key: str, *, start: int = 0, first: int | None = None) -> bytes:
        """Read an object from offset `start`: to its end, or at most the `first` bytes from there.

        Past the end there are no bytes, and no error. Raises `ObjectMissing`.
        """

    async def list(self, folder: str, *, after: str = "", limit: int | None = None) -> Sequence[Listed]:
        """Every object at any depth under `folder` ("" or ending in `/`) whose key sorts after `after`.

        Sorted by key. Pages are fetched one by one, so this is not a view of a single moment. But if an
        object is deleted meanwhile, and one that sorts later was written before that, one of them is listed.

        With `limit`, only the first so many; fewer means that there are no more. Use it where no name is a
        sibling folder's name followed by a character below `/`: SeaweedFS gives `a/1` before `a-b/1`.
        """

    async def folders(self, folder: str) -> Sequence[str]:
        """The sorted names, without `/`, of the folders directly under `folder`."""

    async def delete(self, keys: Sequence[str]) -> None:
        """Remove objects. A key that is already gone is no error."""

    async def close(self) -> None: ...
