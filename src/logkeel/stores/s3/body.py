"""How the body of a PUT goes to S3."""

import asyncio
import io
from typing import Any

from aiohttp import Payload
from aiohttp.abc import AbstractStreamWriter

from logkeel.stores.bucket.backend import SMALL_BODY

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


class _Stream(Payload):
    """What aiohttp is given. It would read a file in small pieces, each on a thread.

    The last byte waits for the turn. A server stores nothing of a request that lacks it, since the length
    and the MD5 were announced.
    """

    def __init__(self, data: bytes, turn: asyncio.Event | None) -> None:
        super().__init__(data)
        self._size = len(data)
        self._turn = turn

    def __len__(self) -> int:
        return len(self._value)

    def seek(self, position: int) -> None:
        """botocore rewinds before it follows a redirect. Every `write` starts from the beginning anyway."""

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("an object is not text")

    async def write(self, writer: AbstractStreamWriter) -> None:
        most = memoryview(self._value)[:-1]
        for start in range(0, len(most), _PIECE_BYTES):
            await writer.write(most[start : start + _PIECE_BYTES])
        if self._turn:
            await self._turn.wait()
        await writer.write(self._value[-1:])


def shape_body(params: dict[str, Any], **_: object) -> None:
    """botocore's hook before a PUT."""
    upload: Upload = params["body"]
    data = upload.getvalue()
    params["body"] = data if len(data) <= SMALL_BODY else _Stream(data, upload.turn)
    # aiohttp would wait without end for a `100 Continue`, which some servers and proxies never send.
    params["headers"].pop("Expect", None)
