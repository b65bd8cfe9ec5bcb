"""Kafka's flexible encoding: compact strings and arrays, and tagged fields.

A struct and a version are turned once into a reader and a writer, so that no record pays for the look-up.
A reader that runs past its data raises IndexError or struct.error; codec.py turns these into our own errors.
"""

import dataclasses
import functools
import struct
from collections.abc import Callable
from typing import Any

from logkeel.errors import MalformedData
from logkeel.formats.kafka.varints import read_unsigned, unsigned
from logkeel.metadata.records.ids import id_bytes, id_text
from logkeel.metadata.records.schema import Field, Primitive, Struct

Reader = Callable[[bytes, int], tuple[Any, int]]
Writer = Callable[[Any], bytes]

MAX_STRING_BYTES = 0x7FFF
"""Kafka neither writes nor reads a longer string."""
FEW_NODES = 16

_FIXED = {"bool": "?", "int8": "b", "int16": "h", "uint16": "H", "int32": "i", "int64": "q", "float64": "d"}


def struct_reader(layout: Struct, version: int) -> Reader:
    cls = layout.cls
    present = [field for field in layout.fields if field.since <= version]
    plain = [(field.name, _field_reader(field, version)) for field in present if field.tag is None]
    tagged = {field.tag: (field.name, _field_reader(field, version)) for field in present}
    too_new = {field.tag for field in layout.fields if field.since > version}

    def read(data: bytes, position: int) -> tuple[Any, int]:
        values = {}
        for name, read_field in plain:
            values[name], position = read_field(data, position)
        if data[position] == 0:
            return cls(**values), position + 1
        count, position = read_unsigned(data, position)
        unknown = {}
        for _ in range(count):
            tag, position = read_unsigned(data, position)
            size, position = read_unsigned(data, position)
            content, position = _take(data, position, size)
            if tag in too_new:
                raise MalformedData(f"tag {tag} is not valid in version {version}")
            if tag in tagged:
                name, read_field = tagged[tag]
                values[name], used = read_field(content, 0)
                if used != size:
                    raise MalformedData(f"its field {name} has the wrong size")
            else:
                unknown[tag] = content
        return cls(**values, unknown_tags=tuple(sorted(unknown.items()))), position

    return read


def _take(data: bytes, position: int, size: int) -> tuple[bytes, int]:
    end = position + size
    if end > len(data):
        raise MalformedData("it ends inside a field")
    return data[position:end], end


def _is_nullable(field: Field, version: int) -> bool:
    return field.nullable_since is not None and field.nullable_since <= version


def _field_reader(field: Field, version: int) -> Reader:
    nullable = _is_nullable(field, version)
    if not field.array:
        return _value_reader(field.name, field.kind, version, nullable)
    read_item = _value_reader(field.name, field.kind, version, nullable=False)
    holds_node_ids = field.kind == "int32"

    def read_array(data: bytes, position: int) -> tuple[Any, int]:
        count, position = _read_length(data, position, field.name, nullable)
        if count < 0:
            return None, position
        if holds_node_ids:
            raw, position = _take(data, position, 4 * count)
            return (shared_int32s if count <= FEW_NODES else _int32s)(raw), position
        items = []
        for _ in range(count):
            item, position = read_item(data, position)
            items.append(item)
        return tuple(items), position

    return read_array


def _int32s(raw: bytes) -> tuple[int, ...]:
    return struct.unpack(f">{len(raw) // 4}i", raw)


# A cluster has few distinct replica lists, however many partitions it has.
shared_int32s = functools.lru_cache(maxsize=4096)(_int32s)


def _read_length(data: bytes, position: int, name: str, nullable: bool) -> tuple[int, int]:
    length, position = read_unsigned(data, position)
    if length == 0 and not nullable:
        raise MalformedData(f"its field {name} is null")
    return length - 1, position


def _value_reader(name: str, kind: Primitive | Struct, version: int, nullable: bool) -> Reader:
    if isinstance(kind, Struct):
        return struct_reader(kind, version)
    if kind in _FIXED:
        packing = struct.Struct(">" + _FIXED[kind])
        unpack, width = packing.unpack_from, packing.size
        return lambda data, position: (unpack(data, position)[0], position + width)

    def read_uuid(data: bytes, position: int) -> tuple[Any, int]:
        raw, position = _take(data, position, 16)
        return id_text(raw), position

    def read_sized(data: bytes, position: int) -> tuple[Any, int]:
        size, position = _read_length(data, position, name, nullable)
        if size < 0:
            return None, position
        raw, position = _take(data, position, size)
        if kind == "bytes":
            return raw, position
        _check_string(name, raw)
        return raw.decode(errors="surrogateescape"), position

    return read_uuid if kind == "uuid" else read_sized


def _check_string(name: str, raw: bytes) -> None:
    if len(raw) > MAX_STRING_BYTES:
        raise MalformedData(f"its field {name} has {len(raw)} bytes; Kafka allows {MAX_STRING_BYTES}")


def struct_writer(layout: Struct, version: int) -> Writer:
    defaults = {field.name: field.default for field in dataclasses.fields(layout.cls)}
    present = [field for field in layout.fields if field.since <= version]
    plain = [(field.name, _field_writer(field, version)) for field in present if field.tag is None]
    tagged = [
        (field.tag, field.name, _field_writer(field, version)) for field in present if field.tag is not None
    ]
    too_new = [field.name for field in layout.fields if field.since > version]

    def write(record: Any) -> bytes:
        for name in too_new:
            if getattr(record, name) != defaults[name]:
                raise MalformedData(f"version {version} has no room for its field {name}")
        parts = [write_field(getattr(record, name)) for name, write_field in plain]
        tags = list(record.unknown_tags)
        for tag, name, write_field in tagged:
            if (value := getattr(record, name)) != defaults[name]:
                tags.append((tag, write_field(value)))
        parts.append(unsigned(len(tags)))
        for tag, content in sorted(tags):
            parts += (unsigned(tag), unsigned(len(content)), content)
        return b"".join(parts)

    return write


def _field_writer(field: Field, version: int) -> Writer:
    write_value = _value_writer(field.name, field.kind, version)
    nullable = _is_nullable(field, version)

    def write(value: Any) -> bytes:
        if value is None:
            if not nullable:
                raise MalformedData(f"its field {field.name} is null")
            return b"\x00"
        if field.array:
            return unsigned(len(value) + 1) + b"".join(map(write_value, value))
        return write_value(value)

    return write


def _value_writer(name: str, kind: Primitive | Struct, version: int) -> Writer:
    if isinstance(kind, Struct):
        return struct_writer(kind, version)
    if kind in _FIXED:
        return struct.Struct(">" + _FIXED[kind]).pack
    if kind == "uuid":
        return id_bytes

    def write_bytes(raw: bytes) -> bytes:
        return unsigned(len(raw) + 1) + raw

    def write_string(text: str) -> bytes:
        raw = text.encode(errors="surrogateescape")
        _check_string(name, raw)
        return write_bytes(raw)

    return write_bytes if kind == "bytes" else write_string
