"""Receiving Kafka's replies, a large one straight into the buffer that will hold it."""

import asyncio
import ctypes
from collections.abc import Callable
from typing import cast

MAX_REPLY_BYTES = 256 * 2**20
"""Twice the largest batch. A reply's buffer is made before its bytes arrive."""
_SLACK_BYTES = 32 * 1024
_NEW_BYTEARRAY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def _blank(size: int) -> memoryview:
    """Of any content. `bytearray(size)` would write zeroes first, and only what has been filled is read."""
    return memoryview(_NEW_BYTEARRAY(None, size))


class Frames(asyncio.BufferedProtocol):
    """Takes over an idle connection. The protocol that it replaces still learns of the connection's end."""

    def __init__(self, transport: asyncio.Transport, deliver: Callable[[memoryview], None]) -> None:
        self._transport = transport
        self._replaced = cast(asyncio.Protocol, transport.get_protocol())
        self._deliver = deliver
        self._length = self._buffer = memoryview(bytearray(4))
        self._filled = 0
        self._staged: memoryview | None = None
        """Takes a read that may reach past the end of `_buffer`."""

    def get_buffer(self, sizehint: int) -> memoryview:
        """Never less than has arrived: under TLS, what does not fit is lost if the server has hung up."""
        size, rest = max(sizehint, 0) + _SLACK_BYTES, self._buffer[self._filled :]
        self._staged = None if len(rest) >= size else _blank(size)
        return rest if self._staged is None else self._staged

    def buffer_updated(self, nbytes: int) -> None:
        staged, self._staged = self._staged, None
        if staged is None:
            self._advance(nbytes)
            return
        data = staged[:nbytes]
        while data:
            size = min(len(data), len(self._buffer) - self._filled)
            self._buffer[self._filled : self._filled + size], data = data[:size], data[size:]
            if not self._advance(size):
                return

    def _advance(self, size: int) -> bool:
        """False if the connection was given up."""
        self._filled += size
        if self._filled < len(self._buffer):
            return True
        full, self._buffer, self._filled = self._buffer, self._length, 0
        if full is not self._length:
            self._deliver(full.toreadonly())
        elif 0 < (length := int.from_bytes(full, "big")) <= MAX_REPLY_BYTES:
            self._buffer = _blank(length)
        else:
            self._transport.abort()
            return False
        return True

    def eof_received(self) -> bool | None:
        return self._replaced.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._buffer = self._length
        self._replaced.connection_lost(exc)
