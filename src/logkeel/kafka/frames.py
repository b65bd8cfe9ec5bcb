"""Receiving Kafka's replies, each straight into the buffer that will hold it."""

import asyncio
from collections.abc import Callable
from typing import cast

MAX_REPLY_BYTES = 256 * 2**20
"""Twice the largest batch. A reply's buffer is made before its bytes arrive."""


class Frames(asyncio.BufferedProtocol):
    """Takes over an idle connection. The protocol that it replaces still learns of the connection's end."""

    def __init__(self, transport: asyncio.Transport, deliver: Callable[[memoryview], None]) -> None:
        self._transport = transport
        self._replaced = cast(asyncio.Protocol, transport.get_protocol())
        self._deliver = deliver
        self._length = self._buffer = memoryview(bytearray(4))
        self._filled = 0

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled < len(self._buffer):
            return
        full, self._buffer, self._filled = self._buffer, self._length, 0
        if full is not self._length:
            self._deliver(full.toreadonly())
        elif 0 < (size := int.from_bytes(full, "big")) <= MAX_REPLY_BYTES:
            self._buffer = memoryview(bytearray(size))
        else:
            self._transport.abort()

    def eof_received(self) -> bool | None:
        return self._replaced.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._buffer = self._length
        self._replaced.connection_lost(exc)
