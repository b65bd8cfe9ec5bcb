"""Walking a reply field by field, for the few that are too frequent or too long to decode whole."""

import struct
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from kio.schema.errors import ErrorCode
from kio.static.protocol import Entity, Payload

from logkeel.errors import MalformedData
from logkeel.kafka.wire import codec
from logkeel.kafka.wire.connection import Connection

E = TypeVar("E", bound=Entity)
T = TypeVar("T")

_INT16, _INT32 = struct.Struct(">h"), struct.Struct(">i")
_VARINT_BITS = 35


class Reply:
    """It begins after the header. Every method raises `MalformedData` if the bytes do not fit."""

    def __init__(self, data: memoryview, *, flexible: bool) -> None:
        self.data = data
        self.place = _INT32.size
        self._flexible = flexible
        self.skip_tags()

    def take(self, size: int) -> memoryview:
        start, self.place = self.place, self.place + size
        if self.place > len(self.data):
            raise MalformedData("it is cut short")
        return self.data[start : self.place]

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        try:
            values = layout.unpack_from(self.data, self.place)
        except struct.error:
            raise MalformedData("it is cut short") from None
        self.place += layout.size
        return values

    def int32(self) -> int:
        return int(self.unpack(_INT32)[0])

    def error_code(self) -> ErrorCode:
        return codec.read_error_code(self.take(_INT16.size), 0)[0]

    def count(self) -> int:
        """The length of an array or of records; 0 for null."""
        count = self._varint() - 1 if self._flexible else self.int32()
        return count if count > 0 else 0

    def text(self) -> str | None:
        size = self._varint() - 1 if self._flexible else self.unpack(_INT16)[0]
        try:
            return None if size < 0 else str(self.take(size), "utf-8")
        except UnicodeDecodeError:
            raise MalformedData("it holds bytes that are not text") from None

    def entity(self, schema: type[E], version: int) -> E:
        """Read in this version, and converted to that of `schema`."""
        spoken = codec.schema_in(version, schema)
        entity, self.place = codec.decode(spoken, self.data, self.place)
        return entity if spoken is schema else codec.recast(entity, schema, lossless=False)

    def skip_if(self, known: bytes) -> bool:
        """Pass over these bytes if they come next."""
        end = self.place + len(known)
        if self.data[self.place : end].tobytes() != known:
            return False
        self.place = end
        return True

    def since(self, start: int) -> bytes:
        return self.data[start : self.place].tobytes()

    def skip_tags(self) -> None:
        if self._flexible and (count := self._varint()):
            for _ in range(count):
                self._varint()
                self.take(self._varint())

    def _varint(self) -> int:
        value = shift = 0
        try:
            while (byte := self.data[self.place]) >= 0x80 and shift < _VARINT_BITS:
                value |= (byte & 0x7F) << shift
                shift += 7
                self.place += 1
        except IndexError:
            raise MalformedData("it is cut short") from None
        if byte >= 0x80:
            raise MalformedData("it holds a varint that is too wide")
        self.place += 1
        return value | byte << shift


async def ask_and_walk(
    connection: Connection, request: Payload, or_versions: Iterable[int], walk: Callable[[Reply, int], T]
) -> T:
    """Like `Connection.send`. `walk` gets the reply, and the version that was spoken."""
    version = connection.version(type(request), [request.__version__, *or_versions])
    if version != request.__version__:
        request = codec.recast(request, codec.schema_in(version, type(request)), lossless=True)
    return await connection.send_and_read(
        codec.encode_request(request), lambda data: walk(Reply(data, flexible=request.__flexible__), version)
    )
