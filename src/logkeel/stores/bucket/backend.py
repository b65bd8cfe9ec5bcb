"""What a cloud must offer for `BucketStore` to make a store of it: single attempts on full object names.

A backend raises only `StoreError`. Its message is the cause and the fix; the store adds what was being done.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from logkeel.errors import StoreDenied, StoreError
from logkeel.stores.protocol import Listed

T = TypeVar("T")

CONNECTIONS = 32

# Up to here a checksum takes less time than a hop to a thread and back.
SMALL_BODY = 256 * 1024


class AlreadyExists(StoreError):
    """A create-only write found the key taken, perhaps by an earlier attempt of its own."""


class Unsupported(StoreError):
    """The server lacks create-only writes, or deletes of several keys at once."""


class CredentialsRejected(StoreDenied):
    """The server does not accept who we are. Credentials fetched afresh may do."""


class TlsFailure(StoreError):
    """No trusted connection could be made."""


class PerhapsMissing(StoreError):
    """An answer that may or may not mean that the object is absent. Only a listing can tell."""

    def __init__(self, if_present: StoreError) -> None:
        super().__init__(str(if_present))
        self.if_present = if_present


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    prefix: str
    after: str = ""
    shallow: bool = False
    limit: int = 1
    token: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    objects: Sequence[Listed]
    folders: Sequence[str]
    next_token: str | None


class Backend(Protocol):
    @property
    def delete_batch(self) -> int:
        """How many names `remove` takes."""

    async def upload(self, name: str, data: bytes, *, exclusive: bool, turn: asyncio.Event | None) -> None:
        """The request must not be complete before `turn` is set."""

    async def download(
        self, name: str, start: int, first: int | None, receive: Callable[[bytes], None]
    ) -> int:
        """Pass the object to `receive` piece by piece, and return the offset of the first piece.

        A server may ignore the range, so bytes before `start` may come, and more than `first`.
        """

    async def page(self, query: Query) -> Page: ...

    async def remove(self, names: Sequence[str]) -> None: ...

    async def close(self) -> None: ...


async def checksum(function: Callable[[bytes], T], data: bytes) -> T:
    return function(data) if len(data) <= SMALL_BODY else await asyncio.to_thread(function, data)


def range_header(start: int, first: int | None) -> dict[str, str]:
    if first is None:
        return {"Range": f"bytes={start}-"} if start else {}
    return {"Range": f"bytes={start}-{start + max(first, 1) - 1}"}  # HTTP cannot ask for no bytes


def offset_of(status: int, content_range: str | None) -> int:
    """Where in the object the body of a reply starts."""
    if found := re.match(r"bytes (\d{1,20})-", content_range or ""):
        return int(found[1])
    if status == 206:
        raise StoreError("the server sent a part without saying which; check any proxy in front of it")
    return 0
