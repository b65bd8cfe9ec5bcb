"""How the body of a PUT goes to S3."""

import asyncio
import io
from collections.abc import AsyncIterator
from typing import Any

from logkeel.stores.backend import SMALL_BODY

_PIECE_BYTES = 2**20


class Upload(io.BytesIO):
    """What botocore takes as a body: a file."""

    turn: asyncio.Event | None = None

    @classmethod
    async def of(cls, data: bytes, turn: asyncio.Event | None) -> "Upload":
        if turn and len(data) <= SMALL_BODY:
            await turn.wait()
        upload = cls(data)
        upload.turn = turn
        return upload


class _Stream:
    """What aiohttp is given. It would read a file in small pieces, each on a thread.

    The last byte waits for the turn. A server stores nothing of a request that lacks it, since the length
    and the MD5 were announced.
    """

    def __init__(self, data: bytes, turn: asyncio.Event | None) -> None:
        self._data = data
        self._turn = turn

    def __len__(self) -> int:
        return len(self._data)

    def seek(self, position: int) -> None:
        """botocore rewinds before it follows a redirect. Every iteration starts from the beginning anyway."""

    async def __aiter__(self) -> AsyncIterator[bytes | memoryview]:
        most = memoryview(self._data)[:-1]
        for start in range(0, len(most), _PIECE_BYTES):
            yield most[start : start + _PIECE_BYTES]
        if self._turn:
            await self._turn.wait()
        yield self._data[-1:]


def shape_body(params: dict[str, Any], **_: object) -> None:
    """botocore's hook before a PUT. It asks for `100 Continue` before it sends any file."""
    upload: Upload = params["body"]
    if len(data := upload.getvalue()) <= SMALL_BODY:
        params["body"] = data
        params["headers"].pop("Expect", None)  # saves a round trip
    else:
        params["body"] = _Stream(data, upload.turn)
