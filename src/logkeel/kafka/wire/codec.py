"""kio's messages to and from bytes, safe against servers that are newer than kio.

kio's own entity reader raises on a tagged field or an error code that it does not know, although the
protocol allows both in any version, and an absurd array length makes it abort the process. So messages are
walked here, with kio's schemas and its readers for single values.
"""

import dataclasses
import datetime
import functools
import importlib
import io
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass
from typing import Any, TypeVar, cast

from kio.schema.errors import ErrorCode
from kio.serial import entity_writer, readers
from kio.serial._parse import get_reader
from kio.serial.errors import SerialError
from kio.static.protocol import Entity, Payload

from logkeel.errors import MalformedData, UnsupportedVersion

E = TypeVar("E", bound=Entity)
_Buffer = bytes | memoryview
_Reader = Callable[[_Buffer, int], tuple[Any, int]]  # gives a value and its size in bytes
_ZEROES = {
    "string": "",
    "bytes": b"",
    "records": b"",
    "bool": False,
    "error_code": ErrorCode.none,
    "timedelta_i32": datetime.timedelta(0),
    "timedelta_i64": datetime.timedelta(0),
}
_LARGE_BYTES = 64 * 1024
_UNREADABLE = (SerialError, KeyError, ValueError, IndexError, OverflowError)


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedRequest:
    """A request that can be sent many times. Encoding a Fetch of 1,000 partitions takes tens of ms."""

    schema: type[Payload]
    pieces: Sequence[bytes] = dataclasses.field(repr=False)


class _Pieces:
    """Collects what kio writes. Small values are joined, and record batches are not copied."""

    def __init__(self) -> None:
        self.large: list[bytes] = []
        self.small = io.BytesIO()

    def write(self, data: bytes) -> int:
        if len(data) < _LARGE_BYTES:
            return self.small.write(data)
        self.large += self.small.getvalue(), data
        self.small = io.BytesIO()
        return len(data)


def encode(entity: Entity) -> bytes:
    buffer = io.BytesIO()
    entity_writer(type(entity))(buffer, entity)
    return buffer.getvalue()


def encode_request(request: Payload) -> EncodedRequest:
    written = _Pieces()
    entity_writer(type(request))(cast(Any, written), request)
    return EncodedRequest(schema=type(request), pieces=(*written.large, written.small.getvalue()))


def decode(schema: type[E], data: _Buffer, offset: int = 0) -> tuple[E, int]:
    """An entity and the offset after it. Its record batches are slices of `data`, and so of its type."""
    try:
        entity, size = _entity_reader(cast(type, schema))(data, offset)
    except _UNREADABLE as error:
        raise MalformedData(f"a {schema.__name__} v{schema.__version__} is malformed") from error
    return entity, offset + size


def schema_in(version: int, schema: type[E]) -> type[E]:
    """The same message in another version. Its fields may differ from those that the type promises."""
    package, _, module = schema.__module__.rsplit(".", 2)
    other: type[E] = getattr(importlib.import_module(f"{package}.v{version}.{module}"), schema.__name__)
    return other


def recast(entity: Any, schema: type[E], *, lossless: bool) -> E:
    """`entity` in another version, field by field. A field that is new gets its default, or else zero.

    With `lossless`, a field that the other version lacks must hold its default.
    """
    values = {field.name: field for field in dataclasses.fields(entity)}
    result = {}
    for field in dataclasses.fields(schema):
        if values.pop(field.name, None) is None:
            result[field.name] = _default(field)
            continue
        value, (element, _, _) = getattr(entity, field.name), _shape(field)
        if value is not None and dataclasses.is_dataclass(element):
            convert = functools.partial(recast, schema=cast(Any, element), lossless=lossless)
            value = tuple(map(convert, value)) if isinstance(value, tuple) else convert(value)
        result[field.name] = value
    for name, field in values.items():
        if lossless and getattr(entity, name) != _default(field):
            raise UnsupportedVersion(f"the server's {schema.__name__} v{schema.__version__} has no {name}")
    return schema(**result)


def _shape(field: dataclasses.Field[Any]) -> tuple[Any, bool, bool]:
    """The type of a field's elements, whether it is an array, and whether it may be null."""
    kind: Any = field.type
    nullable = typing.get_origin(kind) in (types.UnionType, typing.Union)
    if nullable:
        kind = next(option for option in typing.get_args(kind) if option is not types.NoneType)
    is_array = typing.get_origin(kind) is tuple
    return (typing.get_args(kind)[0] if is_array else kind), is_array, nullable


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default is not MISSING:
        return field.default
    element, is_array, nullable = _shape(field)
    if nullable:
        return None
    if is_array:
        return ()
    if isinstance(element, type) and dataclasses.is_dataclass(element):
        return element(**{inner.name: _default(inner) for inner in dataclasses.fields(element)})
    return _ZEROES.get(field.metadata["kafka_type"], 0)


def read_error_code(data: _Buffer, offset: int) -> tuple[ErrorCode, int]:
    number, size = readers.read_int16(data, offset)
    try:
        return ErrorCode(number), size
    except ValueError:
        code = int.__new__(ErrorCode, number)
        code._name_, code._value_, code.retriable = f"error_{number}", number, False
        return code, size


def _field_reader(field: dataclasses.Field[Any], flexible: bool) -> _Reader:
    element, is_array, nullable = _shape(field)
    read: _Reader
    if dataclasses.is_dataclass(element):
        read = _entity_reader(cast(type, element))
        if nullable and not is_array:
            read = functools.partial(_read_nullable, read)
    elif field.metadata["kafka_type"] == "error_code":
        read = read_error_code
    elif field.metadata["kafka_type"] == "records":
        read = functools.partial(_read_records, flexible)
    else:
        kind = field.metadata["kafka_type"]
        may_be_null = kind in ("string", "bytes", "uuid", "datetime_i64")
        read = get_reader(kind, flexible, may_be_null and nullable and not is_array)
    return functools.partial(_read_array, read, flexible) if is_array else read


def _read_records(flexible: bool, data: _Buffer, offset: int) -> tuple[_Buffer | None, int]:
    length, size = (readers.read_compact_array_length if flexible else readers.read_int32)(data, offset)
    if length is None or length < 0:
        return None, size
    if offset + size + length > len(data):
        raise ValueError("the records run past the end")
    return data[offset + size : offset + size + length], size + length


def _read_nullable(read: _Reader, data: _Buffer, offset: int) -> tuple[Any, int]:
    if readers.read_int8(data, offset)[0] < 0:
        return None, 1
    value, size = read(data, offset + 1)
    return value, size + 1


def _read_array(read: _Reader, flexible: bool, data: _Buffer, start: int) -> tuple[Any, int]:
    count, size = (readers.read_compact_array_length if flexible else readers.read_int32)(data, start)
    if count is None or count < 0:
        return None, size
    items, offset = [], start + size
    for _ in range(count):
        item, size = read(data, offset)
        items.append(item)
        offset += size
    return tuple(items), offset - start


@functools.cache
def _entity_reader(schema: Any) -> _Reader:
    flexible = schema.__flexible__
    plain, tagged, defaults = [], {}, {}
    for field in dataclasses.fields(schema):
        entry = field.name, _field_reader(field, flexible)
        if "tag" in field.metadata:
            tagged[field.metadata["tag"]] = entry
            defaults[field.name] = _default(field)
        else:
            plain.append(entry)

    def read_entity(data: _Buffer, start: int) -> tuple[Any, int]:
        values, offset = dict(defaults), start
        for name, read in plain:
            values[name], size = read(data, offset)
            offset += size
        if flexible:
            offset = offset + 1 if data[offset] == 0 else _read_tags(tagged, values, data, offset)
        return schema(**values), offset - start

    return read_entity


def _read_tags(
    known: dict[int, tuple[str, _Reader]], values: dict[str, Any], data: _Buffer, offset: int
) -> int:
    def varint() -> int:
        nonlocal offset
        value, size = readers.read_unsigned_varint(data, offset)
        offset += size
        return value

    for _ in range(varint()):
        tag, size = varint(), varint()
        if offset + size > len(data):
            raise ValueError("a tagged field runs past the end")
        if tag in known:
            name, read = known[tag]
            values[name] = read(data, offset)[0]
        offset += size
    return offset
