"""The terms in which layouts.py describes a record."""

from dataclasses import dataclass
from typing import Any, Literal

Primitive = Literal["bool", "int8", "int16", "uint16", "int32", "int64", "float64", "string", "bytes", "uuid"]

UnknownTags = tuple[tuple[int, bytes], ...]
"""Tagged fields that a newer Kafka added, as (tag, content)."""


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    kind: "Primitive | Struct"
    array: bool = False
    since: int = 0
    tag: int | None = None
    nullable_since: int | None = None


@dataclass(frozen=True, slots=True)
class Struct:
    cls: type[Any]
    fields: tuple[Field, ...]


@dataclass(frozen=True, slots=True)
class Layout:
    type_id: int
    newest_version: int
    struct: Struct
